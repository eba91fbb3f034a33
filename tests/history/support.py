"""Archives made without a broker, and reading an archive with none of the product's code."""

import json
import os
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import duckdb
import psutil

from stream_app.archive.files.catalog import Catalog
from stream_app.archive.files.storage import open_storage
from stream_app.archive.reading.history import History
from stream_app.archive.writing.writer import PartitionWriter, begin_log
from stream_app.core.formats.times import parse_time
from stream_app.core.records import LogRecord
from stream_app.core.rules import Rules
from stream_app.kafka.retry import retry
from tests.core.drive import NOW_MS, encoded

LOG = "0123456789ab"
DAY = 86_400


def catalog_of(location):
    return Catalog.load(open_storage(str(location)))


def new_writer(location, log=LOG):
    """Of a log with one partition, where the last one stopped."""
    catalog = begin_log(Catalog.create(open_storage(str(location))), log, "features.events", 1, NOW_MS)
    return PartitionWriter(catalog, catalog.of_log(log)[0])


def take(writer, events, appended_ms=NOW_MS, **rules):
    first = writer.progress.position or 0
    records = [LogRecord(at, appended_ms, None, encoded(one)) for at, one in enumerate(events, first)]
    writer.take(records, Rules(**rules))
    writer.progress.position, writer.progress.read_until_ms = first + len(records), appended_ms


def write(writer, events, appended_ms=NOW_MS, **rules):
    take(writer, events, appended_ms, **rules)
    writer.flush()


def write_recent(writer, events, appended_ms=NOW_MS, **rules):
    """As an archiver does between its flushes."""
    take(writer, events, appended_ms, **rules)
    writer._recent.add(writer._take_waiting([]))


def archived(location, events, appended_ms=NOW_MS, **rules):
    write(new_writer(location), events, appended_ms, **rules)
    return History(location)


def features(answer):
    return [json.loads(entry.json) for entry in answer]


def by_id(answer):
    return {feature["id"]: feature for feature in features(answer)}


def select(folder, columns):
    """From all of a folder's files, as any user of DuckDB would read them."""

    def ask():
        with duckdb.connect() as sql:
            return sql.execute(f"SELECT {columns} FROM read_parquet(?)", [f"{folder}/day=*/*.parquet"]).fetchall()

    # DuckDB opens a file twice, and fails if it was replaced in between.
    return retry(ask, lambda error: isinstance(error, duckdb.Error), 5)


def check_each_event_once(folder, events):
    """Raises unless the files have one row for each of these events, and no other. Returns the number of rows.

    `events` are the dictionaries that were sent and are valid, repeats too. They are told apart by id, time, operation,
    version, source and properties, so no two may differ in their geometry alone.
    """

    def sent(event):
        op = event.get("op") or "upsert"
        properties = None if op in ("delete", "reset") else event.get("properties") or {}
        instant = str(event["feature_id"]), parse_time(event["observed_at"]), event.get("version")
        return *instant, op, event.get("source"), json.dumps(properties, sort_keys=True)

    rows = select(folder, "id, epoch_us(observed_at) * 1000 + observed_nanos, version, op, source, properties")
    found = Counter((*row[:-1], json.dumps(json.loads(row[-1] or "null"), sort_keys=True)) for row in rows)
    wanted = Counter(set(map(sent, events)))
    missing, extra = wanted - found, found - wanted
    assert not missing, f"{missing.total()} events are not in the archive, such as {next(iter(missing))}"
    assert not extra, f"{extra.total()} rows are doubled or were never sent, such as {next(iter(extra))}"
    return len(rows)


def kill_while_joining(process, folder, timeout=30):
    """Kill the folder's only archiver between writing a joined file and putting it in place. False if it wrote none."""
    began_ns, deadline = time.time_ns(), time.monotonic() + timeout

    def is_joining():
        for path in Path(folder, "_stream-app/locks").glob("*.tmp"):
            with suppress(FileNotFoundError), path.open("rb") as file:
                if file.read(4) == b"PAR1" and os.fstat(file.fileno()).st_mtime_ns > began_ns:
                    return True
        return False

    def is_stopped():
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(process.pid).status() == psutil.STATUS_STOPPED

    while time.monotonic() < deadline and process.poll() is None:
        if is_joining():
            process.send_signal(signal.SIGSTOP)
            while process.poll() is None and not is_stopped():
                time.sleep(0.0002)
            if is_joining():
                process.kill()
                process.wait()
                return True
            process.send_signal(signal.SIGCONT)
        time.sleep(0.0002)
    return False
