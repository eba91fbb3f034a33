"""The archive against its four targets: `make bench ARGS=history`. Leave the machine alone meanwhile.

Speed and memory are those of the commands `archive` and `worker` on one log in Kafka. The two archives that are asked,
of N events and of a tenth as many, are made without Kafka: NumPy makes the rows, and the archiver's own writer stores
them. Their points and properties are random, as in `workload.py`, so they compress worse than real tracks.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import click
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from stream_app.archive.files.catalog import Catalog
from stream_app.archive.files.rows import SCHEMA, bbox_column
from stream_app.archive.files.storage import FolderStorage
from stream_app.archive.writing.writer import PartitionWriter, begin_log
from stream_app.core.formats.times import format_time
from stream_app.core.rules import MIB, Rules
from stream_app.extensions import core_description
from stream_app.kafka.clients import new_producer, partition_of
from stream_app.kafka.local import LocalKafka
from tests.support.instance import COMMAND, Instance

from .workload import Workload

FEATURES, DAYS, PARTITIONS = 50_000, 30, 8
DAY_MS = 86_400_000
START_MS = 20_600 * DAY_MS
HAND_WRITTEN = """
import sys, duckdb
duckdb.sql("SET enable_geoparquet_conversion = false; SET enable_progress_bar = false")
rows = duckdb.sql(f'''
    SELECT id, max(observed_at)::TEXT, arg_max(geometry, observed_at), arg_max(properties, observed_at)
    FROM '{sys.argv[1]}/day=*/*.parquet' WHERE observed_at <= '{sys.argv[2]}' GROUP BY id ORDER BY id
''').fetchall()
for row in rows:
    print(*row)
"""


def fill(folder: Path, events: int) -> int:
    """Features report in turn, evenly over the days. Returns the size of the same events as JSON Lines."""
    catalog = begin_log(Catalog.create(FolderStorage(str(folder))), "0" * 12, "bench.events", PARTITIONS, START_MS)
    rng, json_bytes = np.random.default_rng(1), 0
    ids = pa.array([f"v{number}" for number in range(FEATURES)])
    owners = np.array([partition_of(feature_id.encode(), PARTITIONS) for feature_id in ids.to_pylist()])
    texts = pa.array([
        f'{{"heading":{heading},"route":"M15","speed":{speed / 10},"status":"in_transit"}}'
        for heading in range(360) for speed in range(301)
    ])  # fmt: skip
    writers = [PartitionWriter(catalog, progress) for progress in catalog.partitions]
    for day in range(DAYS):
        numbers = np.arange(events * day // DAYS, events * (day + 1) // DAYS)
        for writer in writers:
            progress = writer.progress
            own = numbers[owners[numbers % FEATURES] == progress.partition]
            count, first = len(own), progress.position or 0
            observed_ms = START_MS + (own * (DAYS * DAY_MS / events)).astype(np.int64) + rng.integers(0, 80, count)
            x, y = rng.uniform(-74, -73, count).round(6), rng.uniform(40, 41, count).round(6)
            wkb = np.rec.fromarrays([np.ones(count), np.ones(count), x, y], "u1,<u4,<f8,<f8")
            columns = {
                "id": ids.take(own % FEATURES),
                "observed_at": observed_ms * 1000,
                "observed_nanos": np.zeros(count, np.int16),
                "appended_at": observed_ms + np.minimum(rng.exponential(1000, count), 4900).astype(np.int64),
                "op": pa.repeat("upsert", count),
                "geometry": pa.Array.from_buffers(pa.binary(21), count, [None, pa.py_buffer(wkb.tobytes())]),
                "bbox": bbox_column(np.stack([x, y, x, y])),
                "properties": texts.take(rng.integers(0, len(texts), count)),
                "resolution": pa.repeat("lww", count),
                "replaces": np.ones(count, bool),
                "log_partition": np.full(count, progress.partition, np.int32),
                "log_offset": np.arange(first, first + count),
            }
            rows = pa.table([columns.get(name, pa.nulls(count)) for name in SCHEMA.names], schema=SCHEMA)
            json_bytes += _json_size(rows, x, y)
            progress.position, progress.rules, progress.read_until_ms = first + count, Rules(), int(observed_ms.max())
            writer.add(rows)
            writer.flush()
    return json_bytes


def _json_size(rows: pa.Table, x: np.ndarray, y: np.ndarray) -> int:
    frame = '{"feature_id":"","observed_at":"2026-01-01T00:00:00.000Z","geometry":{"type":"Point","coordinates":[,]},'
    texts = rows["id"], rows["properties"], pa.array(x).cast(pa.string()), pa.array(y).cast(pa.string())
    return len(rows) * len(frame + '"properties":}\n') + sum(pc.sum(pc.binary_length(text)).as_py() for text in texts)


def timed(rounds: int, *commands: list[object]) -> list[tuple[float, list[bytes]]]:
    """Each command's median seconds, start-up included, and its lines. The commands take turns."""
    seconds, lines = [[] for _ in commands], [[] for _ in commands]
    for _ in range(rounds):
        for index, command in enumerate(commands):
            began = time.perf_counter()
            lines[index] = subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout.splitlines()
            seconds[index].append(time.perf_counter() - began)
    return list(zip(map(median, seconds), lines, strict=True))


def ask(folder: Path, events: int, rounds: int, row: Callable[..., None]) -> None:
    large, small = folder / "large", folder / "small"
    json_bytes = fill(large, events)
    fill(small, events // 10)
    size = sum(path.stat().st_size for path in large.rglob("*") if path.is_file())
    row("Size, against JSON Lines", size / json_bytes, f"{size / events:.1f} bytes for each event", at_most=0.2)

    since, until, end = (format_time((START_MS + day * DAY_MS) * 10**6 - 1).decode() for day in (20, 21, DAYS))
    one_day = [*COMMAND, "history", "v25000", "--since", since, "--until", until, "--archive-path"]
    (slow, entries), (quick, _) = timed(rounds, [*one_day, large], [*one_day, small])
    assert abs(len(entries) - events / FEATURES / DAYS) <= 1, len(entries)
    row("One feature's day, in seconds", slow, f"{len(entries)} entries", at_most=1)
    row("The same, against a tenth of the events", slow / quick, f"{quick:.2f} s there", at_most=2)

    export = [*COMMAND, "export", "--format", "jsonl", "--as-of", end, "--archive-path", large]
    (ours, features), (theirs, newest) = timed(rounds, export, [sys.executable, "-c", HAND_WRITTEN, large, end])
    found = [(one["id"], one["properties"]) for one in map(json.loads, features)]
    assert found == [(line.split()[0].decode(), json.loads(line.split()[-1])) for line in newest]
    row("The map as of a time, against a DuckDB query", ours / theirs, f"{ours:.2f} s and {theirs:.2f} s", at_most=2)


def archive(folder: Path, events: int, row: Callable[..., None]) -> None:
    workload = Workload(events, FEATURES)
    with LocalKafka(folder / "kafka") as kafka, Instance(kafka.brokers, folder, partitions=4) as instance:
        topic = instance.create_topics()["events"].name
        producer = new_producer(instance.settings, {"queue.buffering.max.messages": 0}, [topic])
        for key, value in workload.arrivals():
            producer.produce(topic, value, key)
        assert producer.flush(120) == 0
        worker = instance.worker("--max-wait", "5s")
        instance.settle(timeout=1200)
        worker_s = sum(psutil.Process(worker.pid).cpu_times()[:2])
        instance.stop(worker)
        archiver = instance.spawn("archive", "--no-follow")
        peak = 0
        while not (ended := os.wait4(archiver.pid, os.WNOHANG))[0]:
            # The peak that wait4 reports would include this process's, from before the exec.
            status = Path(f"/proc/{archiver.pid}/status").read_text().split("VmHWM:")
            peak = max([peak, *(int(rest.split()[0]) * 1024 for rest in status[1:])])
            time.sleep(0.05)
        assert ended[1] == 0 and f"Archived {events:,} events" in archiver.log.read_text(), archiver.log.read_text()
    archiver_s = ended[2].ru_utime + ended[2].ru_stime
    rates = f"{workload.records / archiver_s:,.0f} and {workload.records / worker_s:,.0f} events per CPU-second"
    row("Archiving, against a worker", worker_s / archiver_s, rates, at_least=1)
    row("The archiver's peak MiB", peak / MIB, f"{events:,} events", at_most=500)


@click.command()
@click.option("--events", default=30_000_000, show_default=True, help="The size of the archive that is asked.")
@click.option("--log-events", default=3_000_000, show_default=True, help="The size of the log that is archived.")
@click.option("--rounds", default=3, show_default=True, help="How often each question is timed.")
def main(events: int, log_events: int, rounds: int) -> None:
    """Measure the archive. A size of 0 leaves that part out."""

    def row(name: str, value: float, detail: str, at_least: float = 0, at_most: float = float("inf")) -> None:
        target = f"at least {at_least}" if at_least else f"at most {at_most}"
        missed = "" if at_least <= value <= at_most else ": **missed**"
        print(f"| {name} | {value:.3g} ({detail}) | {target}{missed} |", flush=True)

    print(f"With the {core_description()}.\n\n| Measure | Result | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        if log_events:
            archive(Path(folder), log_events, row)
        if events:
            ask(Path(folder), events, rounds, row)


if __name__ == "__main__":
    main()
