"""Snapshots on a real broker: what a layer remembers, through `send` and the webhook, with faults and rivals."""

import json
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from stream_app.errors import StreamAppError
from stream_app.kafka.writing import TransactionalWriter
from stream_app.ways_in.event_producer import EventProducer
from stream_app.ways_in.ingester import InputRecord
from stream_app.ways_in.snapshots import stored
from stream_app.ways_in.snapshots.mapping import SnapshotMapping
from stream_app.ways_in.snapshots.reading import SnapshotReader
from stream_app.ways_in.snapshots.stored import StoredLayer
from tests.support.events import event, point
from tests.support.instance import wait_for
from tests.support.mistakes import delete
from tests.ways_in.layers import DAY, collection, feature, logged, numbered, save, sent
from tests.ways_in.support import Server, encoded


def commit(instance, layer, second, features, max_shrink=1):
    mapping = SnapshotMapping(instance.settings, print)
    snapshot = mapping.begin(layer, (1_720_872_000 + second) * 10**9)
    snapshot.add(mapping.ingester.admit([InputRecord(0, encoded(collection(features)))]))
    return layer.commit(snapshot, max_shrink)


def layer_of(instance):
    return {name: properties["v"] for name, properties in logged(instance).items()}


def test_send_remembers_each_source_and_refuses_an_older_snapshot(instance):
    def send(second, layer, *flags, status=0):
        path = save(instance.folder / "layer.json", collection(layer))
        return instance.cli("send", path, "--snapshot", "--snapshot-time", f"{DAY}{second}Z", *flags, status=status)

    send(1, {"a": 1, "b": 1})
    send(0, {"x": 1}, "--source", "other")
    send(3, {"a": 1, "c": 1})
    assert "older than the layer's last, of 2024-07-13T12:00:03Z" in send(2, {"a": 9}, status=3).stderr
    assert sent(instance) == [("a", 1), ("b", 1), ("b", None), ("c", 1), ("x", 1)]


def test_other_events_need_no_topic_and_take_a_source(instance):
    instance.cli(
        "send", save(instance.folder / "a.json", [event("a", 1), event("b", 1, source="own")]), "--source", "n"
    )
    assert sorted(one["source"] for one in instance.records("events")) == ["n", "own"]
    assert instance.cluster.find_topic(instance.settings.topic("snapshots")) is None


def test_a_series_can_be_sent_again_and_a_damaged_file_sends_nothing(instance):
    def send(*names):
        settings = instance.settings.model_copy(update={"snapshot_time": "name"})
        reader = SnapshotReader([str(name) for name in names], settings, "send")
        reader.write_to(EventProducer(settings))
        return reader.is_clean

    names = [save(instance.folder / f"2024071{day}.json", collection({"a": day})) for day in (1, 2)]
    assert send(*names) and send(*names)
    (cut := instance.folder / "20240713.json").write_text(json.dumps(collection({"b": 1, "c": 1}), indent=1)[:-30])
    with pytest.raises(StreamAppError):
        send(cut)
    assert sent(instance) == [("a", 1), ("a", 2)]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 6))])
def test_a_fault_before_or_after_any_commit_leaves_a_layer_that_the_next_snapshot_mends(instance, monkeypatch, seed):
    random, real_commit, left, faults = Random(seed), TransactionalWriter.commit, [0], set()

    def failing_commit(writer):
        left[0] -= 1
        if left[0] or (is_after := random.random() < 0.5):
            real_commit(writer)
        if not left[0]:
            faults.add(is_after)
            raise Killed

    monkeypatch.setattr(stored, "_BATCH_CHANGES", 3)
    monkeypatch.setattr(TransactionalWriter, "commit", failing_commit)
    second = 0
    while len(faults) < 2 or second < 2:
        for commits in (random.randint(2, 4), -1):  # The first commit of a new writer has no events.
            features, left[0] = {f"f{random.randrange(16)}": random.randrange(3) for _ in range(24)}, commits
            second += random.randrange(2)
            try:
                commit(instance, StoredLayer(instance.settings, None), second, features)
            except Killed:
                continue
            assert layer_of(instance) == features


def test_a_snapshot_that_was_left_half_done_still_passes_max_shrink(instance, monkeypatch):
    layer, real_commit = StoredLayer(instance.settings, None), TransactionalWriter.commit
    commit(instance, layer, 0, numbered(20))
    monkeypatch.setattr(stored, "_BATCH_CHANGES", 2)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(TransactionalWriter, "commit", lambda writer: real_commit(writer) or 1 / 0)
        commit(instance, layer, 1, numbered(10), 0.5)
    assert commit(instance, layer, 1, numbered(10), 0.5).gone == 8


def test_a_writer_that_is_overtaken_commits_nothing_more(instance, monkeypatch):
    slow, rival = StoredLayer(instance.settings, None), StoredLayer(instance.settings, None)
    commit(instance, slow, 0, {"a": 0, "b": 0})
    real_commit = TransactionalWriter.commit

    def overtaken(writer):
        monkeypatch.undo()
        commit(instance, rival, 2, {"a": 0, "c": 2})
        real_commit(writer)

    monkeypatch.setattr(TransactionalWriter, "commit", overtaken)
    assert "older" in commit(instance, slow, 1, {"a": 1, "d": 1}).problem
    assert layer_of(instance) == {"a": 0, "c": 2}
    assert commit(instance, slow, 3, {"a": 0, "b": 0}).counts() == {"new": 1, "changed": 0, "gone": 1, "unchanged": 1}


@pytest.mark.long
def test_rivals_that_send_one_large_snapshot_send_each_event_once(instance, monkeypatch):
    monkeypatch.setattr(stored, "_BATCH_CHANGES", 20)
    instance.create_topics()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: commit(instance, StoredLayer(instance.settings, None), 0, numbered(400)), range(3)))
    assert sent(instance) == sorted(numbered(400).items())


@pytest.mark.long
def test_a_layer_is_whole_after_compaction_and_after_a_pause_that_outlasts_its_tombstones(instance):
    instance.worker()  # A layer keeps a deleted feature's row until the workers have applied the delete.
    paused, busy = StoredLayer(instance.settings, None), StoredLayer(instance.settings, None)
    commit(instance, paused, 0, {"a": 0, "b": 0})
    paused.refresh()
    quick = {
        "segment.ms": 100,
        "min.compaction.lag.ms": 0,
        "delete.retention.ms": 100,
        "min.cleanable.dirty.ratio": 0.0,
    }
    instance.alter_topic("snapshots", quick)

    def has_no_trace_of_b():
        commit(instance, busy, 1, {"a": 0})
        return b"\0b" not in [message.key() for message in instance.messages("snapshots")]

    wait_for(has_no_trace_of_b)
    commit(instance, paused, 2, {"a": 0, "b": 0})
    assert sent(instance) == [("a", 0), ("b", 0), ("b", None), ("b", 0)]


@pytest.mark.long
@pytest.mark.parametrize("end", ["commit_transaction", "abort_transaction", "flush"])
@pytest.mark.parametrize("is_whole", [True, False])
def test_a_lost_marker_is_sent_as_a_commit_only_for_a_whole_transaction_that_was_not_aborted(instance, end, is_whole):
    layer = StoredLayer(instance.settings, None)
    commit(instance, layer, 0, {"a": 0})
    layer.refresh()
    layer._writer.commit = lambda: getattr(layer._writer.producer, end)(10)
    layer._transact([], layer.head if is_whole else None)
    assert end == "flush" or instance.cluster.closes_within([instance.topic("snapshots")], 10)
    assert layer._last_is_whole() == (is_whole and end != "abort_transaction")


def test_a_log_that_was_made_again_gets_the_whole_layer(instance):
    layer = StoredLayer(instance.settings, None)
    commit(instance, layer, 0, {"a": 0, "b": 0})
    delete(instance, "events")
    commit(instance, layer, 1, {"a": 0})
    assert sent(instance) == [("a", 0), ("b", None)]


def test_a_post_is_a_snapshot_where_its_mapping_says_so(instance):
    (instance.folder / "stream-app.toml").write_text('[mappings.fires]\nsnapshot = true\nsnapshot_time = "$.at"\n')
    server = Server(instance)

    def post(second, layer, query="", *more):
        document = collection(layer, at=f"{DAY}{second}Z")
        document["features"] += more
        return server.post(document, query=f"?mapping=fires{query}")

    assert post(1, {"a": 1, "b": 1, "c": 1})[0] == post(0, {"x": 1}, "&source=other")[0] == 202
    status, answer = post(2, {"a": 2}, "", feature("b", 2, geometry=point(999, 0)))
    assert (status, [one["index"] for one in answer["rejected"]]) == (422, [1])
    assert answer["snapshot"] == {"time": f"{DAY}2Z", "new": 0, "changed": 1, "gone": 1, "unchanged": 0}
    status, answer = post(1, {"a": 9})
    assert (status, answer["accepted"]) == (409, []) and "older" in answer["error"]
    assert server.post("", query="?mapping=fires")[0] == server.post([], query="?snapshot=true")[0] == 400
    assert post(3, {}, "&source=%00")[0] == 400
    assert server.post(event("plain", 1, {"v": 1}))[0] == 202
    assert layer_of(instance) == {"a": 2, "b": 1, "x": 1, "plain": 1}
    assert [letter["feature_id"] for letter in instance.records("dead-letter")] == ["b"]
