"""Ships and map edits flow through a worker to every kind of consumer, and each consumer is killed on the way."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from stream_app.kafka.local.cluster import free_port
from tests.support.instance import wait_for
from tests.ways_out import feed_consumer
from tests.ways_out.postgis import rows_of, table_rows
from tests.ways_out.support import exported, spawn_python

SLICES = 4  # Each consumer is killed during every one but the last.
MAPPINGS = {
    "ais-noaa": "--id-field MMSI --time-field BaseDateTime --lon-field LON --lat-field LAT",
    "osm-andorra": "--time-field properties.timestamp --version-field properties.version"
    " --delete-when properties.visible=false",
}

VIEW = """
import pathlib, time
from stream_app import LiveView
with LiveView() as view:
    while True:
        view.wait_until_caught_up()
        pathlib.Path("view.new").write_bytes(b"[%b]" % b",".join(feature.json for feature in view.values()))
        pathlib.Path("view.new").replace("view.json")
        time.sleep(1)
"""
# It stores its bookmark with its work, and counts what it applies.
READER = """
import sqlite3
from stream_app import read_revisions
copy = sqlite3.connect("reader.db")
copy.executescript('''
    PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS features (id PRIMARY KEY, json); CREATE TABLE IF NOT EXISTS applied (id, revision);
    CREATE TABLE IF NOT EXISTS bookmark AS SELECT 'start' AS text''')
with read_revisions(start=copy.execute("SELECT text FROM bookmark").fetchone()[0], follow=True) as revisions:
    for revision in revisions:
        text = None if revision.deleted else revision.json
        with copy:
            copy.execute("REPLACE INTO features VALUES (?, ?)", (revision.id, text))
            copy.execute("INSERT INTO applied VALUES (?, ?)", (revision.id, revision.revision))
            copy.execute("UPDATE bookmark SET text = ?", [revisions.bookmark])
"""
QUEUE = """
import threading
from stream_app import WorkQueue
def work():
    with WorkQueue("all", visibility_timeout=10) as queue, open("jobs", "ab", buffering=0) as jobs:
        for job in queue:
            jobs.write(f"{job.revision.id} {job.revision.revision}\\n".encode())
            job.acknowledge()
for _ in range(7):
    threading.Thread(target=work, daemon=True).start()
work()
"""


def query(file, statement):
    """No rows until its program has made the tables."""
    with closing(sqlite3.connect(file, timeout=60)) as database:
        made = database.execute("SELECT count(*) FROM sqlite_master WHERE type = 'table'").fetchone()[0]
        return database.execute(statement).fetchall() if made >= 2 else []


def copy_in(file):
    return {name: json.loads(text) for name, text in query(file, "SELECT * FROM features WHERE json NOT NULL")}


def by_feature(revisions):
    return sorted(revisions, key=lambda revision: revision[0])


@pytest.mark.acceptance
@pytest.mark.timeout(1800)
def test_every_killed_consumer_ends_equal_to_export(instance, database, shared):
    folder, port = instance.folder, free_port()
    server, view, jobs = f"http://127.0.0.1:{port}", folder / "view.json", folder / "jobs"
    lines = {
        name: gzip.decompress((shared / "data" / name / "events.jsonl.gz").read_bytes()).splitlines(keepends=True)
        for name in MAPPINGS
    }
    instance.create_topics()
    instance.cli("sink", "postgis", database.dsn, "--until-caught-up")
    jobs.touch()
    view.write_text("[]")
    instance.worker()

    def start_consumers():
        return [
            spawn_python(instance, VIEW),
            spawn_python(instance, READER),
            spawn_python(instance, QUEUE),
            spawn_python(instance, QUEUE),
            instance.spawn("sink", "postgis", database.dsn),
            instance.spawn("serve", "--port", port),
            spawn_python(instance, Path(feed_consumer.__file__).read_text(), server, "feed.db"),
        ]

    def progress():
        return [
            view.read_bytes(),
            query(folder / "reader.db", "SELECT count(*) FROM applied HAVING count(*)"),
            jobs.stat().st_size,
            database.run("SELECT max(updated_at) FROM features"),
            query(folder / "feed.db", "SELECT * FROM checkpoint"),
        ]

    def all_moved_from(before):
        assert [process.poll() for process in consumers] == [None] * len(consumers)
        return all(now != then for now, then in zip(progress(), before, strict=True))

    def send(part):
        for name, flags in MAPPINGS.items():
            count, file = len(lines[name]), folder / f"{name}-{part}.jsonl"
            file.write_bytes(b"".join(lines[name][count * part // SLICES : count * (part + 1) // SLICES]))
            senders.append(instance.spawn("send", file, *flags.split()))

    senders = []
    for part in range(SLICES):
        before, consumers = progress(), start_consumers()
        send(part)
        wait_for(lambda before=before: all_moved_from(before), 300, "every consumer to be at work")
        if part < SLICES - 1:
            for process in consumers:
                process.kill()
                process.wait()
        assert [sender.wait(300) for sender in senders] == [0] * len(senders)

    instance.settle(timeout=300)
    export, revisions = exported(instance), instance.records()
    written = [(revision["id"], revision["revision"]) for revision in revisions]
    deletes = sum("op" in revision for revision in revisions)
    assert sum("SOG" in feature["properties"] for feature in export.values()) == 10_631 and deletes == 78
    copies = {
        "the view": lambda: {feature["id"]: feature for feature in json.loads(view.read_bytes())} == export,
        "the reader": lambda: copy_in(folder / "reader.db") == export,
        "the table": lambda: table_rows(database) == rows_of(export),
        "the feed": lambda: copy_in(folder / "feed.db") == export,
    }
    for name, is_equal in copies.items():
        wait_for(is_equal, 300, name)
    assert by_feature(query(folder / "reader.db", "SELECT * FROM applied ORDER BY rowid")) == by_feature(written)
    fed = [(entity.feature["id"], entity.feature["revision"]) for entity in feed_consumer.entities(server)]
    assert by_feature(revision for revision in fed if revision[0]) == by_feature(written)

    wanted = {f"{name} {revision}" for name, revision in written}
    size = sum(len(line) + 1 for line in wanted)
    wait_for(lambda: jobs.stat().st_size >= size, 1200, "the queue")
    wait_for(lambda: set(jobs.read_text().splitlines()) == wanted, 120, "the queue's last jobs")
    assert [letter for letter in instance.records("dead-letter") if letter["stage"] in ("postgis", "queue")] == []
    again = len(jobs.read_text().splitlines()) - len(wanted)
    print(f"{len(export):,} features, {len(written):,} revisions, {deletes} deletes, {again} jobs handed out again")
