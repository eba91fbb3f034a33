"""The archive on inputs that are unlike a fleet's: `make bench ARGS=archive_costs`. It needs no Kafka.

Each archive is written by the archiver's own writer. The steady stream has a simulated clock.
"""

import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

from stream_app import History
from stream_app.archive.files.catalog import Catalog
from stream_app.archive.files.storage import FolderStorage
from stream_app.archive.writing.writer import PartitionWriter, begin_log
from stream_app.batches import by_size
from stream_app.core.formats.codecs import to_json
from stream_app.core.records import LogRecord
from stream_app.core.rules import MIB, Rules
from tests.support.instance import COMMAND

from .workload import point

DAY_S = 86_400
START_S = 20_000 * DAY_S
EVERY_S = 10
# A process inherits its parent's peak memory, so the command is started by a small one.
_LAUNCHER = """
import resource, subprocess, sys
status, used = subprocess.call(sys.argv[1:]), resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, file=sys.stderr)
sys.exit(status)
"""


class Cost(NamedTuple):
    lines: int
    cpu_s: float
    peak_mib: float


class _CountingFolder(FolderStorage):
    written = 0

    def replace(self, name: str, content: bytes | None, version: str | None) -> str | None:
        self.written += len(content or b"")
        return super().replace(name, content, version)


def _fix(rng: random.Random, feature_id: str, seconds: float, **more: object) -> bytes:
    properties = {"speed": round(rng.uniform(0, 30), 1), "heading": rng.randrange(360), "route": "M15", **more}
    event = {"feature_id": feature_id, "observed_at": round(seconds, 3), "geometry": point(rng)}
    return to_json(event | {"properties": properties})


def _writer(storage: FolderStorage) -> PartitionWriter:
    catalog = begin_log(Catalog.create(storage), "0" * 12, "features.events", 1, START_S * 1000)
    return PartitionWriter(catalog, catalog.partitions[0])


def _take(writer: PartitionWriter, values: list[bytes], now_s: int) -> None:
    first = writer.progress.position or 0
    writer.take([LogRecord(at, now_s * 1000, None, value) for at, value in enumerate(values, first)], Rules())
    writer.progress.position, writer.progress.read_until_ms = first + len(values), now_s * 1000


def _fill(folder: Path, values: Iterable[bytes]) -> None:
    writer = _writer(FolderStorage(str(folder)))
    for batch in by_size(values, len, 8 * MIB):
        _take(writer, batch, int(time.time()))
        if writer.is_full:
            writer.flush()
    writer.flush()


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def written_and_kept(folder: Path, events_per_second: int, hours: float) -> tuple[int, int]:
    """The bytes of one partition, which 300 vehicles report to. One fix in a hundred is up to three days late."""
    storage, rng = _CountingFolder(str(folder)), random.Random(1)
    writer = _writer(storage)
    for now_s in range(START_S, START_S + int(hours * 3600), EVERY_S):
        ages = (
            rng.uniform(0, 3 * DAY_S if rng.random() < 0.01 else EVERY_S) for _ in range(events_per_second * EVERY_S)
        )
        _take(writer, [_fix(rng, f"v{rng.randrange(300)}", now_s - age) for age in ages], now_s)
        writer.commit(EVERY_S * 1000)
    writer.flush()
    return storage.written, _size(folder)


def fill_with_large(folder: Path, features: int, events: int, size: int) -> None:
    rng = random.Random(1)
    _fill(folder, (_fix(rng, f"v{n % features}", START_S + n, note=os.urandom(size // 2).hex()) for n in range(events)))


def measured(*arguments: object) -> Cost:
    command = [sys.executable, "-c", _LAUNCHER, *COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        lines, said = sum(1 for _ in process.stdout), process.stderr.read().decode()
    assert process.returncode == 0, said
    return Cost(lines, *map(float, said.splitlines()[-1].split()))


def page_cpu_s(folder: Path, time_s: int, count: int, **narrowing: object) -> float:
    """The median of five, in this process, as `serve` would ask."""

    def once() -> float:
        before = resource.getrusage(resource.RUSAGE_SELF)
        page = [entry for entry, _ in zip(History(folder).as_of(time_s, **narrowing), range(count), strict=False)]
        after = resource.getrusage(resource.RUSAGE_SELF)
        assert len(page) == count
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return median(once() for _ in range(5))


@click.command()
@click.option("--scale", default=1.0, show_default=True, help="Multiplies the size of every input.")
def main(scale: float) -> None:
    """Measure what the archive writes, and what questions cost on large events, dead ids and sparse days."""

    def row(name: str, result: str) -> None:
        print(f"| {name} | {result} |", flush=True)

    rng = random.Random(1)
    print("| Input | Cost |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for rate, hours in (10, 24 * scale), (100, 6 * scale):
            written, kept = written_and_kept(Path(scratch, f"steady-{rate}"), rate, hours)
            row(f"{rate} events/s to a partition, for {hours:g} h", f"Writes {written / kept:.1f} times what it keeps")
        for features, events, size in (1, int(600 * scale), 10**6), (int(8000 * scale), int(8000 * scale), 10**5):
            fill_with_large(folder := Path(scratch, f"large-{size}"), features, events, size)
            cost, page_s = (
                measured("history", "--all", "--archive-path", folder),
                page_cpu_s(folder, START_S + DAY_S, 1),
            )
            assert cost.lines == events
            whole = f"`history --all`: {cost.cpu_s:.1f} CPU-s in {cost.peak_mib:.0f} MiB"
            row(f"{events:,} events of {size // 1000:,} KB", f"{whole}. A page of one: {page_s:.2f} CPU-s")
        for days in 3, 30, 300:
            # Trips of three fixes, evenly over the days. Each has an id of its own.
            trips, end_s = int(5000 * max(scale, 0.05)) * days, START_S + days * DAY_S
            starts = ((f"trip-{n:x}", START_S + n * days * DAY_S / trips) for n in range(trips))
            _fill(
                folder := Path(scratch, f"dead-{days}"),
                (_fix(rng, trip, at + n) for trip, at in starts for n in range(3)),
            )
            page_s = page_cpu_s(folder, end_s, 10, max_age="2h", bbox=(-180, -90, 180, 90))
            row(f"{trips:,} dead ids over {days} days", f"A page of 10 with `max_age` and `bbox`: {page_s:.2f} CPU-s")
        count = int(5000 * scale)
        _fill(folder := Path(scratch, "sparse"), (_fix(rng, f"v{n % 50}", START_S - n * DAY_S) for n in range(count)))
        cost = measured("history", "--all", "--archive-path", folder)
        row(
            f"{count:,} events on as many days",
            f"{_size(folder) / 1000:.0f} KB. `history --all`: {cost.cpu_s:.1f} CPU-s",
        )


if __name__ == "__main__":
    main()
