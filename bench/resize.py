"""A resize from 4 to 12 partitions, against the worker that made those features: `python -m bench.resize`."""

import resource
import tempfile
import time
from pathlib import Path

import click

from stream_app.kafka.local import LocalKafka
from tests.support.instance import Instance

from .engines import product
from .stage import Stage, count_records
from .workload import Workload


def children_cpu_seconds() -> float:
    """Of the processes that have ended, with their own children. The broker is not among them."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def report(what: str, count: int, seconds: float, cpu_seconds: float) -> None:
    print(f"{what}: {seconds:.1f} s, {count / seconds:,.0f} a second, {count / cpu_seconds:,.0f} a CPU-second")


@click.command()
@click.option("--features", default=1_000_000, show_default=True)
@click.option("--processes", default=2, show_default=True)
def main(features: int, processes: int) -> None:
    """Both are timed from their start. The resize has an empty `data_dir`, so it first reads the whole changelog."""
    workload = Workload(features, features)
    with tempfile.TemporaryDirectory() as folder, LocalKafka(Path(folder, "kafka")) as kafka:
        (old,) = Stage(kafka.brokers, kafka.processes[0].pid, Path(folder)).load(workload, 4)
        with old:
            began, cpu_before, state = time.monotonic(), children_cpu_seconds(), old.topic("state")
            (worker,) = product(old).processes
            while sum(old.cluster.end_offsets(state, stable=True).values()) < features:
                if worker.poll() is not None:
                    raise click.ClickException(worker.log.read_text())
                time.sleep(0.1)
            seconds = time.monotonic() - began
            old.settle()
            old.stop(worker)
            report(
                f"A worker, {workload.records:,} events", workload.records, seconds, children_cpu_seconds() - cpu_before
            )

        new = Instance(folder=old.folder, **old.config | {"name": "resized", "partitions": 12})
        began, cpu_before = time.monotonic(), children_cpu_seconds()
        old.cli("resize", "--into", "resized", "--partitions", 12, "--processes", processes, timeout=3600)
        report(
            f"resize, {features:,} features", features, time.monotonic() - began, children_cpu_seconds() - cpu_before
        )
        if (found := count_records(new, "state")) != features:
            raise click.ClickException(f"The new instance has {found:,} features.")


if __name__ == "__main__":
    main()
