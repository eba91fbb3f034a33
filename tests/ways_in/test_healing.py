"""The next snapshot mends what the instance lacks of the earlier ones, and sends nothing else."""

import json
import time

import pytest

from stream_app.kafka.clients import new_producer
from stream_app.operate.repair.repair import repair
from stream_app.ways_in.ingester import InputRecord
from stream_app.ways_in.snapshots.mapping import SnapshotMapping
from stream_app.ways_in.snapshots.outcomes import FeatureOutcome, SentEvent
from stream_app.ways_in.snapshots.stored import StoredLayer
from stream_app.ways_in.snapshots.topic import ensure_topic, layer_partition
from tests.support.events import event, point
from tests.support.instance import Instance, wait_for
from tests.support.mistakes import delete, trim_log
from tests.ways_in.feeds import Feed
from tests.ways_in.layers import collection, feature, sent
from tests.ways_in.support import encoded
from tests.ways_in.test_poll import poller, with_etag

T = 1_720_872_000


def send(instance, layer, seconds, features, *, is_now=False, **settings):
    """`features` is a list of them, or a dictionary of each one's value."""
    own = instance.settings.model_copy(update=settings | {"snapshot_time": "now" if is_now else "name"})
    mapping = SnapshotMapping(own, print)
    snapshot = mapping.begin(layer, int(seconds * 1000) * 10**6)
    document = collection(features) if isinstance(features, dict) else features
    snapshot.add(mapping.ingester.admit([InputRecord(0, encoded(document))]))
    return layer.commit(snapshot, 1)


def live(instance, held=0):
    instance.settle(held=held)
    last = {one["id"]: one for one in instance.records()}
    return {name: one["properties"]["v"] for name, one in last.items() if one.get("op") != "delete"}


def erase(instance, name):
    producer = new_producer(instance.settings)
    producer.produce(instance.settings.topic("events"), json.dumps({"erase": name}), name)
    assert producer.flush(30) == 0


def new_layer(instance, source=None):
    return StoredLayer(instance.settings, source)


def lose_unread_events(instance, lose=trim_log):
    lose(instance)
    list(repair(instance.cluster))


@pytest.fixture
def instance(instance):
    instance.config |= {"partitions": 1, "data_dir": instance.folder / "data"}
    return instance


def start(instance):
    return instance.worker(data_dir=instance.config["data_dir"])


@pytest.mark.parametrize("lose", [trim_log, pytest.param(lambda one: delete(one, "events"), marks=pytest.mark.long)])
def test_lost_upserts_and_deletes_are_sent_again_once_and_an_erased_feature_is_not(instance, lose):
    layer, worker, later = new_layer(instance), start(instance), {"same": 1, "changed": 2, "new": 2, "erased": 1}
    send(instance, layer, T, {"same": 1, "changed": 1, "gone": 1, "erased": 1})
    erase(instance, "erased")
    assert live(instance) == {"same": 1, "changed": 1, "gone": 1}
    instance.stop(worker)
    send(instance, layer, T + 1, later)
    assert send(instance, layer, T + 2, later).events == 0  # They are unread, and not lost.
    lose_unread_events(instance, lose)
    healing = send(instance, new_layer(instance), time.time(), later)
    assert (healing.counts(), healing.resent) == ({"new": 0, "changed": 2, "gone": 1, "unchanged": 2}, 3)
    assert send(instance, layer, time.time(), later).events == 0
    start(instance)
    assert live(instance) == {"same": 1, "changed": 2, "new": 2}
    assert send(instance, layer, time.time(), later).events == 0
    assert {m.key(): m.value() for m in instance.messages("snapshots")}[b"\0gone"] is None


def test_what_the_workers_refuse_or_another_sender_overwrites_is_sent_again(instance, monkeypatch):
    instance.config |= {"max_speed": "100km/h", "expires_field": "until"}
    start(instance)

    # A true jump, in a snapshot that comes twice with one time.
    jumps, far = new_layer(instance, "jumps"), [feature("ship", 2, geometry=point(100, 2))]
    send(instance, jumps, T, {"ship": 1})
    send(instance, jumps, T + 60, far)
    assert live(instance) == {"ship": 1}
    assert send(instance, jumps, T + 60, far).resent == 1
    assert live(instance) == {"ship": 2}

    # A clock that is ahead: by more than `max_future`, and then by less.
    clock, now = new_layer(instance, "clock"), time.time()
    send(instance, clock, now - 10, {"a": 1, "b": 1})
    send(instance, clock, now + 3600, {"a": 2})
    assert live(instance) == {"ship": 2, "a": 1, "b": 1}
    assert "older" in send(instance, clock, now - 11, {"a": 0}).problem
    assert send(instance, clock, now - 9, {"a": 2}).resent == 2
    assert live(instance) == {"ship": 2, "a": 2}
    send(instance, clock, now + 200, {"b": 3})
    assert send(instance, clock, time.time(), {"a": 4}, is_now=True).problem is None
    assert live(instance) == {"ship": 2, "a": 4}

    # Other senders, and a feature that has expired.
    shared, names = new_layer(instance, "shared"), ["edited", "deleted", "reset", "newer"]
    rows = [*(feature(name, 1) for name in names), feature("ended", 1, properties={"v": 1, "until": T})]
    rows.append(feature("repaired", 1, geometry={"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1]]]}))
    send(instance, shared, T, rows)
    others = [event("edited", T + 1, {"v": 9}), event("deleted", T + 1, op="delete"), event("reset", T, op="reset")]
    instance.produce(*others, event("newer", T + 9, {"v": 9}))
    instance.settle()
    assert send(instance, shared, T + 2, rows).resent == 3
    assert live(instance) == {"ship": 2, "a": 4, "edited": 1, "deleted": 1, "reset": 1, "newer": 9, "repaired": 1}
    assert send(instance, shared, T + 3, rows).events == 0

    # A poller whose feed has not changed.
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Feed() as feed:
        polling, feed.answer = poller(instance, feed.url), with_etag({"polled": 1})
        assert polling.poll() and polling.poll()
        instance.produce(event("polled", T, op="reset"))
        assert "polled" not in live(instance)
        assert polling.poll() and polling.poll()
    assert live(instance)["polled"] == 1
    assert [bool(request.headers["If-None-Match"]) for request in feed.requests] == [False, True, False, True]


def test_a_snapshot_whose_every_row_is_refused_leaves_the_layers_time(instance):
    layer = new_layer(instance)
    send(instance, layer, T, {"a": 1, "b": 1})
    assert "Every row" in send(instance, layer, T + 9, [feature("a", 9, geometry=point(999, 0))]).problem
    assert send(instance, layer, T + 1, {"a": 2, "b": 1}).problem is None
    assert sent(instance) == [("a", 1), ("a", 2), ("b", 1)]


def test_a_layer_of_stored_format_1_opens_and_is_healed(instance):
    """The digest is the one that format 1 has for a row with the value 1."""
    log, topic = instance.create_topics()["events"], ensure_topic(instance.cluster)
    head = {"time_ns": T * 10**9, "dated_ns": T * 10**9, "fingerprint": "f", "size": 2, "is_whole": True}
    row = bytes.fromhex("0102030447ed3dcc2dcd7b81e2c62ea99769fa05")
    stored = {b"\0a": row, b"\0lost": row, b"\0\xffhead": json.dumps({"head": head, "events_id": log.id, "format": 1})}
    producer = new_producer(instance.settings)
    for key, value in stored.items():
        producer.produce(topic.name, value, key, layer_partition(None))
    assert producer.flush(30) == 0
    instance.produce(event("a", T, {"v": 1}, point(1, 2)))
    layer = new_layer(instance)
    assert "older" in send(instance, layer, T - 1, {"a": 0}).problem
    assert send(instance, layer, T + 1, {"a": 1, "lost": 1}).resent == 1
    assert sent(instance) == [("a", 1), ("lost", 1)]


@pytest.mark.long
def test_held_events_are_not_sent_again_nor_is_anything_while_the_changelog_is_lost(instance):
    instance.config["max_wait"] = "never"
    layer, worker, rows = new_layer(instance), start(instance), {"a": 1, "erased": 1}
    send(instance, layer, T, rows)
    assert live(instance, held=2) == {}
    assert send(instance, layer, T + 1, rows).events == 0
    erase(instance, "erased")
    instance.produce({"punctuation": T + 1})
    assert live(instance) == {"a": 1}
    instance.stop(worker)
    delete(instance, "changelog", "events")
    assert send(instance, layer, time.time(), rows).events == 0
    list(repair(instance.cluster))
    assert send(instance, layer, time.time(), rows).events == 0


@pytest.mark.long
@pytest.mark.parametrize("command", [("resize", "--partitions", 2), ("replay",)])
def test_a_new_instance_gets_only_what_the_old_one_lacked(instance, command):
    instance.config["max_speed"] = "100km/h"
    layer, worker = new_layer(instance), start(instance)
    rows = [feature("a", 1), feature("erased", 1), feature("ship", 2, geometry=point(100, 2))]
    send(instance, layer, T, {"a": 1, "erased": 1, "ship": 1})
    send(instance, layer, T + 1, rows)
    erase(instance, "erased")
    assert live(instance) == {"a": 1, "ship": 1}
    instance.stop(worker)
    partitions = 2 if "resize" in command else 1
    with Instance(instance.config["brokers"], instance.folder, max_speed="100km/h", partitions=partitions) as new:
        instance.cli(*command, "--into", new.config["name"])
        assert send(new, new_layer(new), time.time(), rows).counts() == {
            "new": 0,
            "changed": 1,
            "gone": 0,
            "unchanged": 2,
        }
        new.worker()
        wait_for(lambda: live(new) == {"a": 1, "ship": 2})


@pytest.mark.parametrize(
    ("sent", "is_sent_again"),
    [
        (SentEvent(4, None), False),
        (SentEvent(), False),
        (SentEvent(9, None), False),  # It was sent before the erasure, by a clock that was ahead.
        (SentEvent(9, 3), False),  # It followed an earlier erasure only.
        (SentEvent(5, 5), False),  # It changed afterwards, at a time that the erasure covers.
        (SentEvent(6, 5), True),
    ],
)
def test_only_a_row_that_changed_after_an_erasure_is_sent_again(sent, is_sent_again):
    assert FeatureOutcome(None, None, False, 5, None).lacks_row(b"row", sent, 10) == is_sent_again
