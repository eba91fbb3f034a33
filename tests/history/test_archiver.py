"""`archive` beside real workers."""

import json
import re
import time
import urllib.request
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition

from stream_app.archive.reading.history import History
from stream_app.archive.writing.archiver import Archiver
from stream_app.errors import StreamAppError
from stream_app.kafka.clients import now_ms, partition_of
from stream_app.operate.status.archive_lag import archive_faults
from stream_app.settings import Settings
from tests.history.support import DAY, by_id, catalog_of, check_each_event_once, kill_while_joining, select
from tests.history.test_files import EVENTS
from tests.support.events import event, point
from tests.support.instance import wait_for


def catch_up(instance):
    one = Archiver(instance.settings)
    one.catch_up()
    return one.added


def trim_log(instance):
    """As retention does."""
    topic = instance.topic("events")
    ends = [TopicPartition(topic.name, number, end) for number, end in instance.cluster.end_offsets(topic).items()]
    for future in instance.admin.delete_records(ends).values():
        future.result()


def current(instance):
    exported = map(json.loads, instance.cli("export", "--format", "jsonl").stdout.splitlines())
    return {one["id"]: {name: value for name, value in one.items() if name != "revision"} for one in exported}


def faults(instance, **changes):
    cluster = instance.cluster
    cluster.settings = Settings.load(**instance.config | changes)
    return dict(archive_faults(cluster, instance.topic("events")))


@pytest.mark.long
def test_it_keeps_once_what_the_workers_accept_under_the_rules_of_each_offset(instance, folder):
    misrouted = next(event(f"m{n}", 5) for n in range(99) if partition_of(b"m%d" % n, 2) == 1)
    refused = [b"{", event("a", "2200-01-01T00:00:00Z"), event("a", 1, {}, point(181)), {"punctuation": 1}]
    instance.produce(
        *EVENTS, *EVENTS[:9], json.dumps(misrouted).encode(), *refused, event("local", "2020-01-01T12:00:00")
    )
    worker = instance.worker()
    counts = instance.settle()
    assert (counts["forwarded"], counts["rejected"]) == (1, 3) and counts["stale"] > 20
    instance.stop(worker)
    instance.produce(event("local", "2020-01-02T12:00:00"))
    instance.worker("--timezone", "Asia/Tokyo")
    instance.settle()
    done = instance.cli("archive", "--no-follow")
    assert re.match(r"Archived 63 events\. The archive has what arrived before 20", done.stderr), done.stderr
    local = [event("local", "2020-01-01T12:00:00Z"), event("local", "2020-01-02T03:00:00Z")]
    check_each_event_once(folder, [*EVENTS, misrouted, *local])
    answer = History(folder).as_of("now")
    assert by_id(answer) == current(instance) and not answer.warnings
    assert 0 < time.time() - answer.read_until.timestamp() < 60
    assert catch_up(instance) == 0 and faults(instance) == {}

    other = instance.cli("topics", "--name", "other") and instance.cli("archive", "--name", "other", status=2)
    assert "give each instance its own `archive_path`" in other.stderr


def test_with_no_worker_it_says_so(instance, folder, monkeypatch):
    monkeypatch.setattr("stream_app.instance.waiting.WORKER_WAIT_S", 0)
    instance.produce(*EVENTS)
    with pytest.raises(StreamAppError, match=r"No worker has read 60 records .* start one"):
        catch_up(instance)
    assert History(folder).as_of("now").read_until is None


@pytest.mark.long
def test_a_late_start_and_a_gap_are_filled_from_state_and_told(instance, folder):
    instance.produce(event("parked", 1, {"a": 1}, point(1)), event("parked", 2, {"b": 2}, op="patch"))
    instance.produce(event("gone", 1), event("gone", 3, op="delete"), event("moving", 1, {"n": 1}, version=7))
    instance.worker()
    instance.settle()
    trim_log(instance)
    instance.produce(event("moving", 5, {"m": 2}, op="patch"), event("gone", 2))
    instance.settle()
    assert faults(instance) == {}
    assert "Warning: The archive began late" in instance.cli("archive", "--no-follow").stderr
    history = History(folder)
    assert by_id(history.as_of("now")) == current(instance) and len(current(instance)) == 2
    assert faults(instance) == {}

    instance.alter_topic("events", {"retention.ms": 60_000})
    instance.produce(event("moving", 6, {"lost": 1}), event("moving", 7, {"last": 1}))
    instance.settle()
    for changes in {}, {"archive_path": "elsewhere"}:  # By the folder, and by the consumer group.
        behind = wait_for(lambda changes=changes: faults(instance, **changes), 40)
        assert re.match(r"Archive behind: .* Kafka keeps one for 60 s\. Start `stream", behind["archive_behind"])
    trim_log(instance)
    assert list(faults(instance)) == ["archive_overtaken"]
    assert "Archive overtaken: retention has deleted records" in instance.cli("status", status=None).stdout
    assert catch_up(instance) == 1
    assert list(faults(instance)) == list(faults(instance, archive_path="elsewhere")) == ["archive_gap"]
    assert by_id(history.as_of("now")) == current(instance)
    for question in ["history", "moving"], ["export", "--as-of", 6]:
        assert "Warning: The archive has a gap: Kafka deleted up to 2 records" in instance.cli(*question).stderr


@pytest.mark.long
def test_an_instance_that_a_replay_built_starts_from_its_state(instance, folder):
    instance.produce(*EVENTS)
    worker = instance.worker()
    instance.settle()
    instance.stop(worker)
    instance.cli("replay", "--into", f"{instance.config['name']}-2")
    instance.config["name"] += "-2"
    instance.produce(event("new", 1))
    instance.worker()
    instance.settle()
    catch_up(instance)
    answer = History(folder).as_of("now")
    assert by_id(answer) == current(instance) and len(by_id(answer)) == 6 and "began late" in answer.warnings[0]


@pytest.mark.long
def test_archivers_share_the_partitions_and_outlast_each_other(instance, folder):
    events = [event(f"f{n % 50}", n * 97 % (2 * DAY), {"n": n}, point(1)) for n in range(4000)]
    instance.produce(*events[:1000])
    instance.worker()
    first, second = instance.spawn("archive", "--port", 0), instance.spawn("archive")

    def has_one(process):
        return re.findall(r"Archiving (\w+)", process.log.read_text())[-1:] == ["partition"]

    def has_rows(count):
        return list(folder.glob("day=*/*.parquet")) and len(select(folder, "id")) == count

    wait_for(lambda: has_one(first) and has_one(second) and has_rows(1000))
    port = re.search(r"127.0.0.1:(\d+)/metrics", first.log.read_text())[1]

    def read_until():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            return re.findall(r"^stream_app_archive_read_until_seconds\{.*\} (.*)", response.read().decode(), re.M)

    # An archiver has both partitions for a while if the other one misses its heartbeats.
    [seconds] = wait_for(lambda: len(found := read_until()) == 1 and found)
    assert abs(time.time() - float(seconds)) < 60
    instance.produce(*events[1000:3000])
    second.kill()
    instance.cli("archive", "--no-follow")  # It takes every partition, beside the first.
    instance.produce(*events[3000:])
    wait_for(lambda: has_rows(4000))
    check_each_event_once(folder, events)
    began = now_ms()
    wait_for(lambda: catalog_of(folder).read_until_ms() > began, what="an idle archive to say that it is current")
    assert instance.stop(first) == 0


@pytest.mark.long
def test_kills_in_the_middle_of_a_join_lose_and_double_nothing(instance, folder):
    events = [event(f"f{n % 50}", n * 7919 % (40 * DAY), {"n": n}, point(1)) for n in range(4000)]
    instance.worker()
    for end in 1000, 2000, 3000, 4000:
        instance.produce(*events[end - 1000 : end])
        instance.settle()
        if end > 1000:
            assert kill_while_joining(instance.spawn("archive", "--no-follow"), folder)
            rows = select(folder, "properties")
            assert end - 1000 <= len(rows) == len(set(rows)) < end
        catch_up(instance)
        check_each_event_once(folder, events[:end])


@pytest.mark.long
def test_the_archiver_applies_its_retention(instance, folder):
    now = int(time.time())
    events = [event("a", now - days * DAY, {"days": days}) for days in (9, 8, 1)]
    instance.produce(*events)
    instance.worker()
    instance.cli("archive", "--no-follow", "--archive-retention", "3d")
    check_each_event_once(folder, events[1:])


@pytest.mark.acceptance
def test_a_bus_that_uploads_late_has_its_whole_track(instance, folder, shared):
    flags = ["--config", Path(__file__).parents[2] / "config/mappings/bus-capmetro.toml"]
    sent = instance.cli("send", "--dry-run", shared / "data/bus-capmetro/2015-03-07.jsonl.gz", *flags).stdout
    fixes = [one for one in map(json.loads, sent.splitlines()) if one["feature_id"] == "5012"]
    fixes = sorted({one["observed_at"]: one for one in fixes}.values(), key=lambda one: one["observed_at"])
    assert len(fixes) == 480
    stops = [
        {"type": "Feature", "id": n, "geometry": fixes[n]["geometry"], "properties": {"radius": 150}} for n in (50, 140)
    ]
    (instance.folder / "stops.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": stops}))
    instance.cli("fences", "load", "stops.geojson")
    instance.produce(*fixes[:100], *fixes[188:])
    instance.worker()
    instance.settle()
    instance.produce(*fixes[100:188])
    assert (instance.settle()["stale"], len(instance.records())) == (88, 392)
    catch_up(instance)
    track = list(map(json.loads, instance.cli("history", "5012").stdout.splitlines()))
    assert [one["geometry"] for one in track] == [one["geometry"] for one in fixes]
    stays = map(json.loads, instance.cli("visits", "--fences", "stops.geojson").stdout.splitlines())
    entered = {(one["fence"], one["entered_at"]) for one in stays}
    live = {(one["fence"]["id"], one["entered_at"]) for one in instance.records("crossings")}
    late = {one["valid_from"] for one in track[100:188]}
    assert {one for one in entered if one[1] in late} == entered - live != set() and entered & live
