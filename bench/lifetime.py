"""What years of use cost: `make bench ARGS=lifetime`. It measures forgetting, and a backup and its restore."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import click
import psutil

from stream_app.core.formats.schemas import TICK
from stream_app.core.rules import MIB
from tests.support.instance import Instance, wait_for

from . import engines
from .figures import MEMORY, PLAIN, Figures
from .stage import Stage, broadcast, count_records, fill, open_stage, peak_memory_mib
from .throughput import run
from .workload import START, Workload

_PARTS = "plain", "churn", "backup"
_WAIT_S = 3600
_BORN = (
    b'{"feature_id":"trip-%d","observed_at":%.3f,"geometry":{"type":"Point","coordinates":[-73.%06d,40.%06d]},'
    b'"properties":{"speed":12.5,"heading":%d,"route":"M15","status":"in_transit"}}'
)
_DIED = b'{"feature_id":"trip-%d","observed_at":%.3f,"op":"delete"}'
_CLEANER: dict[str, object] = {"log.cleaner.backoff.ms": 500, "log.cleaner.dedupe.buffer.size": 256 * MIB}
_FORGETTING = "--max-wait", "0s", "--forget-after", "1s"


def trips(ids: int, alive: int) -> Iterator[tuple[str, bytes]]:
    """Each id is born, and is deleted once `alive` later ones have been born."""
    for number in range(ids):
        seconds = START + number / 1000
        yield f"trip-{number}", _BORN % (number, seconds, number * 7919 % 10**6, number * 104729 % 10**6, number % 360)
        if number >= alive:
            yield f"trip-{number - alive}", _DIED % (number - alive, seconds)


def churn(stage: Stage, figures: Figures, ids: int, alive: int) -> None:
    instance, what = stage.instance(), f"{ids:,} ids, {alive:,} alive"
    fill([instance], trips(ids, alive))
    # The cleaner waits for `_compact`, since its first pass fixes the time at which a tombstone goes.
    instance.alter_topic("changelog", {"min.compaction.lag.ms": _WAIT_S * 1000})
    began, worker = time.monotonic(), instance.worker(*_FORGETTING)
    counts = instance.settle(timeout=_WAIT_S)
    figures.add(what, "events/s", counts["applied"] / (time.monotonic() - began))
    wait_for(lambda: not any(one.census.dead for one in instance.checkpoints().values()))
    if (living := sum(one.census.living for one in instance.checkpoints().values())) != alive:
        raise RuntimeError(f"{living:,} features are left of {alive:,}.")
    figures.add(what, MEMORY, peak_memory_mib(worker.pid))
    instance.stop(worker)
    figures.add(what, "MiB in the stores", sum(one.stat().st_size for one in worker.data_dir.rglob("*.sst")) / MIB)
    _compact(instance)
    figures.add(what, "changelog records", count_records(instance, "changelog"))
    worker = instance.worker(*_FORGETTING)
    wait_for(lambda: worker.log.read_text().count("is ready") == 4, _WAIT_S)
    figures.add(what, "s to restore", max(map(float, re.findall(r"offsets in ([\d.]+) s", worker.log.read_text()))))
    instance.stop(worker)


def _compact(instance: Instance) -> None:
    """Give the changelog what a day gives it: closed segments, a pass of the cleaner, and the end of its tombstones."""
    hurried = {"segment.ms": 100, "delete.retention.ms": 100, "min.cleanable.dirty.ratio": 0.0}
    usual = {name: instance.topic("changelog").config[name] for name in hurried}
    instance.alter_topic("changelog", hurried | {"min.compaction.lag.ms": 0})
    worker, deadline = (
        instance.worker(*_FORGETTING, data_dir=instance.processes[-1].data_dir),
        time.monotonic() + _WAIT_S,
    )
    while any(one.value() is None for one in instance.cluster.read_to_end(instance.topic("changelog"), stable=True)):
        if time.monotonic() > deadline or worker.poll() is not None:
            raise RuntimeError(f"The changelog keeps its tombstones.\n{worker.log.read_text()[-2000:]}")
        broadcast(instance, [TICK])  # Kafka closes a segment only when it has a record for the next one.
        time.sleep(2)
    instance.stop(worker)
    instance.alter_topic("changelog", usual)


def back_up_and_restore(stage: Stage, figures: Figures, features: int, processes: int) -> None:
    """Each is timed from its start, as is the worker that made the features."""
    workload = Workload(features, features)
    (old,) = stage.load(workload, 4)
    began, (worker,) = time.monotonic(), engines.product(old).processes
    old.settle(timeout=_WAIT_S)
    figures.add("A worker", "events or features/s", workload.records / (time.monotonic() - began))
    figures.add("A worker", MEMORY, peak_memory_mib(worker.pid))
    old.stop(worker)
    new = Instance(folder=old.folder, **old.config | {"name": "restored"})
    for instance, command in (old, "backup"), (new, "restore"):
        began, process = time.monotonic(), instance.spawn(command, "backups", "--processes", processes)
        peak_mib = _watch(process)
        figures.add(command, "events or features/s", features / (time.monotonic() - began))
        figures.add(command, MEMORY, peak_mib)
    figures.add(
        "backup", "bytes for each feature", sum(one.stat().st_size for one in old.folder.rglob("*.zst")) / features
    )
    if (found := count_records(new, "state")) != features:
        raise RuntimeError(f"The restored instance has {found:,} features.")


def _watch(process: subprocess.Popen[bytes]) -> float:
    """Wait for a command. Returns the sum of its processes' peak memory."""
    peaks, parent = dict[int, float](), psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):  # A process has just ended.
            peaks |= {one.pid: peak_memory_mib(one.pid) for one in [parent, *parent.children(recursive=True)]}
        time.sleep(0.1)
    if process.returncode:
        raise RuntimeError(process.log.read_text())
    return sum(peaks.values())


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
@click.option("--rounds", default=3, show_default=True, help="How often the plain job is run, with and without it.")
@click.option("--scale", default=1.0, show_default=True, help="Multiplies every size.")
@click.option("--processes", default=2, show_default=True)
def main(parts: tuple[str, ...], rounds: int, scale: float, processes: int) -> None:
    """Measure the named parts, or all of them. Leave the machine alone meanwhile."""
    chosen, figures = set(parts or _PARTS), Figures()
    try:
        if "plain" in chosen:
            with open_stage(scale) as stage:
                (log,) = stage.load(workload := stage.workload(3_000_000), 4)
                forgetting = partial(engines.product, flags=(*engines.JOB, "--forget-after", "30d"))
                for what, start in [(PLAIN, engines.product), ("With `forget_after`", forgetting)] * rounds:
                    run(figures, what, log, start, workload)
        if "churn" in chosen:
            with open_stage(scale, _CLEANER) as stage:
                for ids in 100_000, 10_000_000:
                    churn(stage, figures, round(ids * scale), round(100_000 * scale))
        if "backup" in chosen:
            with open_stage(scale) as stage:
                back_up_and_restore(stage, figures, round(5_000_000 * scale), processes)
    finally:
        print(figures.tables())


if __name__ == "__main__":
    main()
