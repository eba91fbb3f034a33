"""`make bench`. Each run is reported on standard error as it ends, and the tables go to standard output.

A first argument that names a script of this folder runs that instead: `make bench ARGS="tracking --rounds 1"`.
"""

import os
import sys
from functools import partial
from pathlib import Path

import click

from stream_app.extensions import core_description, why_uncompiled

from . import live, steady, throughput
from .figures import Figures
from .stage import open_stage

POINT_ROWS = ("product", "streams", "peers", "features", "rich", "foreign", "uncompiled", "scale")
ROWS = ("live", "rates", "path", *POINT_ROWS, "polygons", "send", "latency", "cost", "memory")
SCRIPTS = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if '"__main__"' in path.read_text())


@click.command(epilog=f"These stand alone, with options of their own: {', '.join(SCRIPTS)}.")
@click.argument("rows", nargs=-1, type=click.Choice(ROWS))
@click.option("--rounds", default=3, show_default=True, help="How often each engine is run on the main job.")
@click.option("--other-rounds", default=3, show_default=True, help="How often each other measure is taken.")
@click.option("--events", default=3_000_000, show_default=True, help="The size of the main job.")
@click.option("--scale", default=1.0, show_default=True, help="Multiplies every size and duration.")
def main(rows: tuple[str, ...], rounds: int, other_rounds: int, events: int, scale: float) -> None:
    """Measure the named rows, or all of them. Leave the machine alone meanwhile."""
    if why_uncompiled():
        raise click.ClickException(f"The benchmark is of the compiled core, and this is an {core_description()}.")
    chosen, figures = set(rows or ROWS), Figures()
    with open_stage(scale) as stage:
        engines, others = [], []
        if chosen & {*POINT_ROWS, "send"}:
            engines, others = throughput.points(stage, figures, chosen, events)
        if "live" in chosen:
            engines += live.engines_at(stage, figures, live.MAIN_RATE)
        if "rates" in chosen:
            others += [turn for rate in live.OTHER_RATES for turn in live.engines_at(stage, figures, rate)]
        if "path" in chosen:
            others.append(partial(live.whole_path, stage, figures))
        for row in throughput.polygons, throughput.send, steady.latency, steady.cost:
            if row.__name__ in chosen:
                others += row(stage, figures)
        try:
            for number in range(max(rounds, other_rounds)):
                for turn in engines * (number < rounds) + others * (number < other_rounds):
                    turn()
            if "memory" in chosen:
                throughput.memory(stage, figures)
        finally:
            print(figures.tables())
    if "peers" in chosen:
        from . import chart  # Only this needs matplotlib.

        chart.draw(figures)


if len(sys.argv) > 1 and sys.argv[1] in SCRIPTS:
    # A new process, since some of them measure their children's memory, which starts from their own.
    os.execv(sys.executable, [sys.executable, "-m", f"bench.{sys.argv[1]}", *sys.argv[2:]])
main()
