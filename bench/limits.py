"""What the hardest inputs cost the core, at two sizes: `make bench ARGS=limits`. It needs no broker.

Each input runs in a process of its own that is set up as a worker's: with a commit for each record, and again as one
batch. The memory is what the first grew by. No record should take much more than 2 s or 300 MiB, and ten times the
events should be about ten times the work.
"""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import click

from stream_app.core.formats.codecs import to_json
from stream_app.extensions import core_description
from stream_app.runtime.worker.memory import tune_for_batches
from tests.core.drive import Driver
from tests.support import heavy_shapes as heavy
from tests.support.events import box, event

from .stage import peak_memory_mib

SEGMENT = heavy.geometry("LineString", [[13.4, 52.4], [13.4, 52.6]])


def merges(*geometries):
    return [event("a", second, geometry=each, resolution_hint="merge") for second, each in enumerate(geometries)]


def patches(count):
    return [event("a", n, {f"p{n}": n, f"p{n - 1}": None}, op="patch") for n in range(count)]


def editors(count):
    def edit(second, east, vector):
        return event("a", second, geometry=box(0, 0, east, 1), resolution_hint="merge", version_vector=vector)

    return [edit(0, 1, {"office": 1}), *(edit(n, 1 + n / 1000, {"office": 1, f"e{n}": 1}) for n in range(1, count + 1))]


def growing_fire(positions):
    rings = (heavy.closed(heavy.shore(positions, 5 + n / 9)) for n in range(50))
    first, *later = merges(box(20, 40, 30, 41), *(heavy.geometry("Polygon", [ring]) for ring in rings))
    return [*later, first]


# Each input's events from a size, and its larger size. The real shapes then have nearly 5 MiB.
INPUTS = {
    "A parked vehicle's track, and a merge": (lambda n: merges(heavy.parked_track(n), SEGMENT), 3000),
    "A comb": (lambda n: merges(heavy.comb(n)), 20_000),
    "Patches that each replace a property": (patches, 3000),
    "Concurrent editors of one box": (editors, 200),
    "A coastline": (lambda n: merges(heavy.coastline(n)), 235_000),
    "A coastline, and a merge": (lambda n: merges(heavy.coastline(n), box(20, 40, 30, 50)), 235_000),
    "A coastline that needs repair": (lambda n: merges(heavy.twisted(heavy.coastline(n))), 235_000),
    "A burn scar of pixels": (lambda n: merges(heavy.burn_scar(int((6 * n) ** 0.5))), 245_000),
    "A comb just within the budget": (lambda n: merges(heavy.comb(n)), 5200),
    "Fifty merges of a growing fire, and a late one": (growing_fire, 4000),
}


def measure(batches):
    """CPU seconds in all and for the slowest batch, the growth in MiB, and the reasons of the dead letters."""
    Driver(max_wait_ms=0).send(*merges(box(0, 0, 2, 2), heavy.geometry("LineString", [[0, 0], [1, 1]])))  # Imports.
    tune_for_batches()
    driver, seconds, reasons = Driver(max_wait_ms=0), [], set()
    before_mib = peak_memory_mib(os.getpid())
    for batch in batches:
        started = time.process_time()
        driver.send(*batch)
        seconds.append(time.process_time() - started)
        reasons |= {letter["reason"] for letter in driver.dead_letters}
        driver.results.clear()
    return sum(seconds), max(seconds), peak_memory_mib(os.getpid()) - before_mib, reasons


@click.command()
@click.option("--scale", default=1.0, show_default=True, help="What each size is multiplied by.")
def main(scale: float) -> None:
    print(f"With the {core_description()}.\n")
    print("| Input | Size | Largest record | One batch | A commit each | Slowest record | Memory | Outcome |")
    print("|---|---|---|---|---|---|---|---|")
    for name, (make, larger) in INPUTS.items():
        for size in round(larger * scale / 10), round(larger * scale):
            records = [to_json(each) for each in make(size)]
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
                total_s, slowest_s, mib, reasons = pool.submit(measure, [[one] for one in records]).result()
                batch_s = pool.submit(measure, [records]).result()[0] if len(records) > 1 else total_s
            outcome = ", ".join(f"`{reason}`" for reason in sorted(reasons)) or "Taken"
            seconds = " | ".join(f"{each:.2f} s" for each in (batch_s, total_s, slowest_s))
            figures = f"{max(map(len, records)) / 1024:,.1f} KiB | {seconds} | {mib:.0f} MiB"
            print(f"| {name} | {size:,} | {figures} | {outcome} |", flush=True)


if __name__ == "__main__":
    main()
