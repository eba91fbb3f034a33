"""What expiry and fences cost a real worker: `make bench ARGS=tracking`."""

import re
import time
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from urllib.request import urlopen

import click
import orjson
import shapely

from stream_app.core.formats.schemas import TICK
from stream_app.extensions import core_description, why_uncompiled
from stream_app.kafka.reading import read
from stream_app.kafka.topic_setup import ensure_topics
from tests.operate.support import address_of
from tests.support.instance import Instance

from . import engines
from .fenced import FencedFleet, fence
from .figures import (
    BEFORE,
    COLD,
    EXPIRING,
    EXPIRY,
    LONGEST_COMMIT,
    MEMORY,
    PLAIN,
    RATE,
    STANDING,
    WARM,
    Figures,
    fenced,
)
from .stage import Stage, broadcast, cleared_after, count_records, fill, measure, open_stage, peak_memory_mib
from .throughput import Turn, add_run, run
from .workload import Workload

_PARTS = "off", "expiry", "fences", "most", "still"
_BARE_EVENTS = 50_000
_WAIT_S = 600


def unfenced(stage: Stage, figures: Figures, events: int, chosen: set[str], before: str) -> list[Turn]:
    workload, starts = Workload(events), {PLAIN: engines.product}
    if "off" in chosen:
        starts[BEFORE] = partial(engines.product, python=engines.product_at(before))
    if "expiry" in chosen:
        starts[EXPIRY] = partial(engines.product, flags=(*engines.JOB, "--expire-after", "10min"))
    (log,) = stage.load(workload, 4)
    return [partial(run, figures, what, log, start, workload) for what, start in starts.items()]


def with_fences(stage: Stage, figures: Figures, events: int, count: int) -> Turn:
    fleet, what = FencedFleet(count, 50_000), fenced(count)
    workload = Workload(events, shape=fleet)
    fences, arrivals = list(fleet.fences()), list(workload.arrivals())

    def turn() -> None:
        instance = stage.instance()
        ensure_topics(instance.settings, extra=["crossings"])
        start = partial(engines.product, instance, flags=(*engines.JOB, "--data-dir", "data-fenced"))
        broadcast(instance, fences)
        with cleared_after(instance):
            # A first worker takes the fences, or one partition's load would be counted in another's rate.
            began, (loader,) = time.monotonic(), start().processes
            instance.settle(timeout=_WAIT_S)
            figures.add(what, "s to load them into 4 partitions", time.monotonic() - began)
            instance.stop(loader)
            fill([instance], arrivals)
            add_run(figures, what, measure(instance, start(), workload))
            if (found := count_records(instance, "crossings")) != fleet.crossings:
                raise RuntimeError(f"The job committed {found:,} crossings of {fleet.crossings:,}.")
        figures.add(f"{what}, bare loop", RATE, bare_rate(fences, [value for _, value in arrivals[:_BARE_EVENTS]]))

    return turn


def bare_rate(fences: list[bytes], values: list[bytes]) -> float:
    """What one would write first: an STRtree and a dictionary, with no broker, order, store or output."""
    tree = shapely.STRtree([shapely.polygons(orjson.loads(one)["geometry"]["coordinates"][0]) for one in fences])
    stays: dict[str, set[int]] = {}
    began = time.perf_counter()
    for value in values:
        event = orjson.loads(value)
        inside = set(tree.query(shapely.points(event["geometry"]["coordinates"]), "intersects").tolist())
        for number in inside ^ stays.get(event["feature_id"], set()):
            orjson.dumps(event | {"fence": number})
        stays[event["feature_id"]] = inside
    return len(values) / (time.perf_counter() - began)


def standing_still(stage: Stage, figures: Figures, features: int) -> Turn:
    """A fence that holds one feature in a hundred is moved twice, and then every feature expires."""
    workload = Workload(features, features)
    arrivals = list(workload.arrivals())
    positions = [orjson.loads(value)["geometry"]["coordinates"] for value in dict(arrivals).values()]
    rings = [[[west, 40.4], [west + 0.1, 40.4], [west + 0.1, 40.5], [west, 40.5]] for west in (-73.9, -73.7, -73.5)]
    inside = [int(shapely.intersects_xy(shapely.polygons(ring), positions).sum()) for ring in rings]

    def turn() -> None:
        instance = stage.instance()
        ensure_topics(instance.settings, extra=["crossings"])
        flags = *engines.JOB, "--data-dir", "data-standing", "--port", "0"
        broadcast(instance, [fence("zone", rings[0])])
        fill([instance], arrivals)
        with cleared_after(instance):
            (worker,) = engines.product(instance, flags=flags).processes
            instance.settle(timeout=_WAIT_S)
            figures.add(STANDING, MEMORY, peak_memory_mib(worker.pid))
            instance.stop(worker)

            (worker,) = engines.product(instance, flags=flags).processes
            broadcast(instance, [TICK])
            instance.settle(timeout=_WAIT_S)
            for number, what in enumerate((COLD, WARM), 1):
                count = inside[number - 1] + inside[number]
                figures.add(what, "s", _seconds_to_cross(instance, fence("zone", rings[number]), count))
            instance.stop(worker)

            starts, began = instance.cluster.end_offsets(instance.topic("state")), time.monotonic()
            (worker,) = engines.product(instance, flags=(*flags, "--expire-after", "1s")).processes
            _wait_for_records(instance, "state", starts, features)
            figures.add(EXPIRING, "s from the worker's start", time.monotonic() - began)
            figures.add(EXPIRING, LONGEST_COMMIT, _longest_commit_s(address_of(worker)))
            figures.add(EXPIRING, MEMORY, peak_memory_mib(worker.pid))

    return turn


def _seconds_to_cross(instance: Instance, record: bytes, count: int) -> float:
    """From before the fence is sent until a reader has its last crossing."""
    starts, began = instance.cluster.end_offsets(instance.topic("crossings")), time.monotonic()
    broadcast(instance, [record])
    _wait_for_records(instance, "crossings", starts, count)
    return time.monotonic() - began


def _wait_for_records(instance: Instance, role: str, starts: dict[int, int], count: int) -> None:
    found, deadline = 0, time.monotonic() + _WAIT_S
    with closing(read(instance.settings, instance.settings.topic(role), starts)) as batches:
        while found < count and time.monotonic() < deadline:
            found += len(next(batches))
    if found != count:
        raise RuntimeError(f"`{role}` got {found:,} records, and not {count:,}.")


def _longest_commit_s(address: str) -> float:
    """The bound of the first bucket of the worker's histogram that has every commit."""
    with urlopen(f"{address}/metrics") as response:
        buckets = re.findall(r'commit_seconds_bucket\{.*le="([^"]+)".*\} (\S+)', response.read().decode())
    counts = dict.fromkeys((float(bound) for bound, _ in buckets), 0.0)
    for bound, count in buckets:
        counts[float(bound)] += float(count)
    return min(bound for bound, count in counts.items() if count == max(counts.values()))


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
@click.option("--rounds", default=3, show_default=True, help="How often each rate is taken, but that of most fences.")
@click.option("--events", default=1_000_000, show_default=True)
@click.option("--fences", default=(10_000, 100_000), nargs=2, show_default=True)
@click.option("--features", default=500_000, show_default=True, help="How many stand still, and then expire.")
@click.option("--before", default="794e495", show_default=True, help="The commit to compare the plain job with.")
def main(parts: tuple[str, ...], rounds: int, events: int, fences: Iterable[int], features: int, before: str) -> None:
    """Measure the named parts, or all of them. Leave the machine alone meanwhile."""
    if why_uncompiled():
        raise click.ClickException(f"The benchmark is of the compiled core, and this is an {core_description()}.")
    chosen, figures, (few, most) = set(parts or _PARTS), Figures(), fences
    with open_stage() as stage:
        try:
            turns = unfenced(stage, figures, events, chosen, before) if chosen != {"still"} else []
            if "fences" in chosen:
                turns.append(with_fences(stage, figures, events, few))
            for turn in turns * rounds:
                turn()
            if "most" in chosen:
                with_fences(stage, figures, events, most)()
            if "still" in chosen:
                standing_still(stage, figures, features)()
        finally:
            print(figures.tables())


if __name__ == "__main__":
    main()
