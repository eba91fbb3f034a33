"""`intake` of another instance's `events`, with its fences and erasures."""

import json
import signal
import time

import pytest
from confluent_kafka import TopicPartition

from stream_app.core.formats.parse import Parser
from stream_app.errors import UsageError
from stream_app.instance.erasures import stored_erasures
from stream_app.instance.fences import fences_by_partition
from stream_app.kafka.clients import new_producer
from stream_app.settings import Settings
from stream_app.ways_in.fences.records import checked_fence
from stream_app.ways_in.fences.writer import FenceWriter
from stream_app.ways_in.intake import intake
from tests.support.events import box, event, point
from tests.support.instance import Instance, wait_for
from tests.support.mistakes import trim_log
from tests.ways_in.support import Foreign

T = 1_780_000_000


@pytest.fixture
def old(instance):
    with Instance(instance.config["brokers"], instance.folder / "old") as made:
        made.folder.mkdir()
        yield made


@pytest.fixture
def take(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def take(instance, topic, start=None, **settings):
        return intake(instance.settings.model_copy(update=settings), [topic], start, follow=False)

    return take


def erase(instance, name):
    producer = new_producer(instance.settings)
    producer.produce(instance.settings.topic("events"), json.dumps({"erase": name}), name)
    assert producer.flush(30) == 0
    time.sleep(0.01)  # So that an event that is dated now is later.


def set_fences(instance, *names):
    fences = [checked_fence(Parser(instance.settings.rules), name, {"geometry": box(0, 0, 2, 2)}) for name in names]
    FenceWriter(instance.settings).write(fences, replace=True)


def fence_ids(instance):
    return [sorted(fences) for fences in fences_by_partition(instance.cluster)]


def live(instance):
    instance.settle()
    last = {one["id"]: one for one in instance.records()}
    return {name: one["properties"]["v"] for name, one in last.items() if one.get("op") != "delete"}


@pytest.mark.long
def test_the_whole_log_gives_the_same_features_and_crossings_and_nothing_that_was_erased(instance, old, take):
    log = old.settings.topic("events")
    old.worker(), instance.worker()
    old.produce(event("kept", T, {"v": 1, "fence": "a"}, point(1, 1)), event("driver", T, {"v": "secret"}))
    old.produce(event("back", T, {"v": "secret"}), event("driver", "never", {"v": "secret"}))
    set_fences(old, "depot", "closed")
    set_fences(old, "depot")
    erase(old, "driver")
    erase(old, "back")
    old.produce(event("back", time.time(), {"v": 2}), event("driver", T + 1, {"v": "secret"}))
    assert live(old) == {"kept": 1, "back": 2}
    totals = take(instance, log)
    assert (totals.events, totals.erasures, totals.fences, totals.reasons) == (2, 2, 3, {})
    assert live(instance) == live(old) and fence_ids(instance) == [["depot"], ["depot"]]
    assert "secret" not in str([one.value() for one in instance.messages("events")])

    def crossings(of):
        return [(one["id"], one["crossing"], one["fence"]["id"]) for one in of.records("crossings")]

    assert crossings(instance) == crossings(old) != []

    # An erasure of what has been copied, after which the feature begins anew before `intake` comes to it.
    erase(old, "kept")
    old.produce(event("kept", time.time(), {"v": 3}))
    instance.produce(event("driver", T + 2, {"v": "late"}))
    old.settle()
    assert take(instance, log).erasures == 1
    assert live(instance) == live(old) == {"kept": 3, "back": 2}
    until = [{name: one.until_ns for name, one in stored_erasures(of.cluster).items()} for of in (instance, old)]
    assert until[0] == until[1]


@pytest.mark.long
@pytest.mark.parametrize("start", [None, "end"])
def test_what_came_before_the_start_is_copied_once_to_other_partitions_and_ids(instance, old, take, start):
    instance.config["partitions"], log, worker = 3, old.settings.topic("events"), old.worker()
    old.produce(event("driver", T, {"v": 1}))
    set_fences(old, "depot", "closed")
    erase(old, "driver")
    old.settle()
    old.stop(worker)
    trim_log(old)
    set_fences(old, "depot", "unread")
    erase(old, "unread")
    instance.produce(event("old:driver", T, {"v": 1}), event("driver", T, {"v": "another"}))
    assert take(instance, log, start, id_field="old:{feature_id}").erasures == 2
    again = take(instance, log, start, id_field="old:{feature_id}")
    assert (again.erasures, again.fences) == (0, 0)
    instance.worker()
    assert live(instance) == {"driver": "another"} and fence_ids(instance) == [["depot", "unread"]] * 3
    assert stored_erasures(instance.cluster).keys() == {"old:driver", "old:unread"}


@pytest.mark.long
def test_the_recipe_of_the_docs_follows_erasures_and_repeats_none_of_the_replay(instance, old):
    old.worker()
    old.produce(event("back", T, {"v": 1}), event("driver", T, {"v": 1}))
    erase(old, "back")
    old.produce(event("back", time.time(), {"v": 2}))
    old.settle()
    stopped = old.cli("replay", "--into", instance.config["name"]).stdout.strip()
    instance.worker()
    instance.spawn("intake", old.settings.topic("events"), "--from", stopped)
    old.produce(event("new", T, {"v": 1}))
    wait_for(lambda: "new" in live(instance))
    old.cli("erase", "driver", "--yes")
    set_fences(old, "depot")
    wait_for(lambda: fence_ids(instance) == [["depot"], ["depot"]])
    assert live(instance) == {"back": 2, "new": 1}


def test_no_other_topic_erases_or_sets_a_fence_whatever_its_name(instance, take):
    topic = Foreign(instance, name=f"{instance.config['name']}-fleet.events")
    topic.put({"erase": "driver"}, "driver")
    topic.put({"erase": "driver", "until": T}, "driver")
    topic.put({"fence": "depot", "geometry": box(0, 0, 1, 1)})
    topic.flush()
    assert take(instance, topic.name).reasons == {"missing_id": 3} and not instance.messages("events")


def test_ticks_are_skipped_and_a_trimmed_start_is_warned_of_once(instance, old, take, capsys):
    old.config["partitions"], log = 1, old.settings.topic("events")
    old.produce(event("gone", T), event("gone", T + 1), event("kept", T))
    old.admin.delete_records([TopicPartition(log, 0, 2)])[TopicPartition(log, 0)].result()
    old.produce(b'{"control":"tick"}', b'{"fence":"x","colour":"red"}')  # The record with a colour is no fence.
    assert take(instance, log).by_outcome() == {"taken": 1, "skipped": 1, "rejected": 1}
    assert "retention has removed 2 offsets" in capsys.readouterr().err
    take(instance, log)
    assert "retention" not in capsys.readouterr().err


@pytest.mark.parametrize("role", ["events", "state"])
def test_the_mapping_of_the_raw_sources_is_not_applied_a_second_time(instance, old, monkeypatch, role):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    topic = old.create_topics()[role].name
    producer = new_producer(old.settings)
    producer.produce(topic, json.dumps({"id": "fire:7", "observed_at": T, "properties": {}}), "fire:7")
    assert producer.flush(30) == 0
    shared = instance.config | {"id_field": "fire:{id}"}
    with pytest.raises(UsageError, match="`id_field` would map its records a second time"):
        intake(Settings.load(**shared), [topic], None, follow=False, flagged=())
    if role == "state":
        intake(Settings.load(**shared, mappings={topic: {}}), [topic], None, follow=False, flagged=())
        assert [one.key() for one in instance.messages("events")] == [b"fire:7"]
