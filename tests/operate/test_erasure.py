"""`erase` on a real instance: a marker is searched for in every topic, store, file and answer."""

import json
import time
from datetime import date, timedelta

import pyarrow.parquet as pq
import pytest
from confluent_kafka import TopicPartition

from stream_app.core.event import Erasure
from stream_app.core.formats.parse import Parser
from stream_app.core.records import LogRecord
from stream_app.kafka.reading import read
from stream_app.settings import Settings
from stream_app.ways_in.ingester import Ingester, InputRecord
from stream_app.ways_out.feed.erasures import ErasedLines
from tests.history.support import select
from tests.support.events import box, event, point
from tests.support.instance import wait_for
from tests.ways_out import feed_consumer
from tests.ways_out.conftest import database, postgis  # noqa: F401
from tests.ways_out.support import address

# No four of its characters occur twice, so a compressed block has it as it is.
MARKER = "Zq7xK2vW9pLm4TgB"
COMPACT_NOW = {"segment.ms": 100, "min.cleanable.dirty.ratio": 0.0, "min.compaction.lag.ms": 0}


def topics_with_the_marker(instance):
    """Aborted records count too."""
    cluster, found = instance.cluster, set()
    for name in instance.admin.list_topics(timeout=10).topics:
        if name.startswith(instance.config["name"]):
            topic = cluster.find_topic(name)
            span = cluster.start_offsets(topic), cluster.end_offsets(topic)
            for messages in read(instance.settings, name, *span, uncommitted=True):
                if any(MARKER in repr((one.key(), one.value(), one.headers())) for one in messages):
                    found.add(name)
    return found


def folders_with_the_marker(instance):
    """Of the instance's whole folder: the stores, the archives and the commands' logs."""

    def content(path):
        try:
            raw = path.read_bytes()
            return raw + repr(pq.read_table(path).to_pylist()).encode() if path.suffix == ".parquet" else raw
        except FileNotFoundError:  # RocksDB has just removed it.
            return b""

    files = (path for path in instance.folder.rglob("*") if path.is_file())
    return {path.relative_to(instance.folder).parts[0] for path in files if MARKER.encode() in content(path)}


def served(server):
    pages = [one.body for one in feed_consumer.pages(server)]
    return repr([*pages, feed_consumer.snapshot(server)])


def van_with_a_past(instance, now):
    """It has applied, merged, stale, refused and held events, a stay in a fence, and referrers on both partitions."""
    instance.config |= {"max_wait": "never", "references": "van=van_id"}
    (instance.folder / "depot.json").write_text(
        json.dumps({"type": "Feature", "id": "d", "geometry": box(0, -1, 9, 1)})
    )
    instance.cli("fences", "load", "depot.json")
    worker, secret = instance.worker(data_dir=instance.folder / "data"), {"driver": MARKER}
    past = [event("van", now - 100 + n, secret, point(1 + n / 100)) for n in range(40)]
    past.append(event("van", now - 50, secret, box(0, -1, 2, 2), resolution_hint="merge"))
    parcels = [event(f"parcel {n}", now - 90, {"van_id": "van"}, point(20)) for n in range(6)]
    buses = [event(f"bus {n}", now - 5, {}, point(30)) for n in range(20)]
    instance.produce(*past, *parcels, event("van", now - 5, secret, point(2)), *buses, {"punctuation": now - 40})
    instance.produce(event("van", now - 200, secret, point(1)), event("van", now + 9000, secret, point(1)))
    instance.settle(held=21)
    return worker, past


@pytest.mark.long
def test_the_marker_is_found_only_where_the_command_said_that_it_would_remain(instance):
    now, topic = int(time.time()), instance.settings.topic
    worker, past = van_with_a_past(instance, now)
    server = address(instance.spawn("serve", "--data-dir", "served"))
    instance.cli("archive", "--no-follow")
    instance.stop(worker)  # So that the stores are in their files.
    wait_for(lambda: feed_consumer.status_of(f"{server}/snapshot") == 200 and MARKER in served(server))
    kept = {topic(role) for role in ("events", "audit", "dead-letter", "crossings", "feed")}
    compacted = {topic("state"), topic("changelog")}
    assert topics_with_the_marker(instance) == kept | compacted
    assert folders_with_the_marker(instance) >= {"data", "archive"}

    instance.worker(data_dir=worker.data_dir)
    instance.settle(held=21)
    report = json.loads(instance.cli("erase", "van", "--yes", "--json").stdout)
    dates = {copy["place"]: date.fromisoformat(copy["gone_by"]) - date.today() for copy in report["copies"]}
    assert set(dates) == kept | compacted
    assert timedelta(37) <= dates[topic("events")] <= timedelta(40)  # Retention, and a segment that stays open a week.
    assert (report["erased"][0]["revision"], report["archive"]) == (42, "archive")
    audited = len(instance.messages("audit"))
    instance.produce(*past)
    instance.settle(held=20)
    instance.cli("archive", "--no-follow")
    wait_for(lambda: not folders_with_the_marker(instance), 20, "the stores to be compacted")
    wait_for(lambda: MARKER not in served(server), 20, "the feed")
    assert len(instance.messages("audit")) == audited
    assert set(feed_consumer.apply({}, feed_consumer.entities(server))) == {f"parcel {n}" for n in range(6)}

    explained = json.loads(instance.cli("explain", "van", "--json").stdout)
    assert [one["outcome"] for one in explained["events"]] == ["erased"]
    assert ([one["cause"] for one in explained["trail"]], explained["crossings"]) == (["erased"], [])
    assert not instance.cli("history", "van", status=None).stdout
    assert not instance.cli("dead-letters", "--resend", "--dry-run").stdout
    instance.cli("verify")

    for role in "state", "changelog":
        instance.alter_topic(role, COMPACT_NOW)

    def is_compacted():
        moment = time.time()
        instance.produce(*(event(f"bus {n}", moment, {}, point(30)) for n in range(6)), {"punctuation": moment})
        return topics_with_the_marker(instance) == kept

    wait_for(is_compacted, 90, "compaction")


@pytest.mark.long
def test_postgis_a_replay_and_a_new_archive_obey_it_too(instance, database):  # noqa: F811
    now, name = int(time.time()), instance.config["name"]
    _, past = van_with_a_past(instance, now)

    def in_postgis():
        instance.cli("sink", "postgis", database.dsn, "--until-caught-up")
        return MARKER in repr(database.run("SELECT * FROM features"))

    assert in_postgis()
    assert "Erased van up to" in instance.cli("erase", "van", "--yes").stdout
    assert not in_postgis()

    instance.cli("replay", "--into", f"{name}-again")
    assert {one.partition(".")[0] for one in topics_with_the_marker(instance)} == {name}
    assert json.loads(instance.cli("explain", "van", "--json", "--name", f"{name}-again").stdout)["counts"] == {}

    # Neither `events` nor `state` need have the erasure any more.
    events = instance.topic("events")
    ends = instance.cluster.end_offsets(events)
    for done in instance.admin.delete_records([TopicPartition(events.name, *one) for one in ends.items()]).values():
        done.result()
    instance.produce(*past)
    instance.settle(held=20)
    instance.cli("archive", "--no-follow")
    assert "parcel 0" in instance.cli("history", "parcel 0").stdout
    assert not folders_with_the_marker(instance)


@pytest.mark.long
def test_a_resize_carries_it_and_the_next_report_names_the_old_instance(instance):
    now, old = int(time.time()), instance.config["name"]
    worker, past = van_with_a_past(instance, now)
    instance.cli("archive", "--no-follow")
    print(instance.cli("erase", "van", "--yes").stdout)
    instance.stop(worker)
    instance.cli("resize", "--into", f"{old}-new", "--partitions", 3)
    instance.config |= {"name": f"{old}-new", "partitions": 3}
    instance.worker()
    instance.produce(*past)
    instance.settle(held=20)
    assert topics_with_the_marker(instance) == {f"{old}-new.events"}
    report = json.loads(instance.cli("erase", "parcel 0", "--yes", "--json").stdout)
    assert f"the instance {old}" in [copy["place"] for copy in report["copies"]]
    assert {row[0] for row in select(instance.folder / "archive", "id")} & {"van", "parcel 0", "parcel 1"} == {
        "parcel 1"
    }


@pytest.mark.long
def test_with_no_worker_it_says_that_the_erasure_is_not_done(instance):
    instance.create_topics()
    assert "so it is not done" in instance.cli("erase", "van", "--yes", status=1).stderr


def test_with_no_terminal_it_needs_yes(instance):
    assert "give --yes" in instance.cli("erase", "van", input="y\n", status=2).stderr


@pytest.mark.parametrize("mapping", [{}, {"id_field": "erase"}, {"id_field": "erase", "time_field": "erase"}])
@pytest.mark.parametrize(
    "record",
    [
        {"erase": "7"},
        [{"erase": "7"}],
        {"erase": "7", "punctuation": 1},
        {"feature_id": None, "observed_at": 1, "erase": "7"},
        {"feature_id": "7", "observed_at": 1, "op": "erase"},
        {"feature_id": "7", "observed_at": 1, "op": "delete", "cause": "erased"},
    ],
)
def test_no_way_in_makes_an_erasure_of_a_users_record(record, mapping):
    """`send`, `poll`, `intake`, the webhook and `Sender` all write what an `Ingester` admits."""
    settings = Settings.load(**mapping)
    outcomes = Ingester(settings).admit([InputRecord(0, json.dumps(record).encode(), b"7")])
    written = [LogRecord(0, 10**12, one.key, one.value) for one in outcomes if one.fault is None]
    assert outcomes and not any(isinstance(one, Erasure) for one in Parser(settings.rules).parse(written))


def test_the_feed_hides_an_erased_past_and_the_references_to_it():
    def line(feature_id, day, **members):
        return json.dumps({"id": feature_id, "observed_at": f"2026-07-{day}T00:00:00Z"} | members).encode()

    tombstone = b'{"id":"van","observed_at":"2026-07-13T00:00:00Z","op":"delete","cause":"erased"}'
    erasures, views = ErasedLines(), {name: json.loads(line("van", day)) for name, day in (("old", 13), ("new", 14))}
    erasures.note([tombstone, line("bus", 13, properties={"op": "delete", "cause": "erased"})])
    kept = [tombstone, line("van", 14), line("bus", 12)]
    assert [erasures.shown(one) for one in [line("van", 13), *kept]] == [None, *kept]
    assert json.loads(erasures.shown(line("parcel", 12, references=views)))["references"] == views | {"old": None}
