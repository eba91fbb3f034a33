"""The order of a partition's changes outlasts `intake`, and is made up for what the last release took."""

import pytest
from confluent_kafka import TopicPartition

from tests.debezium.support import change
from tests.released import release
from tests.ways_in.support import Foreign, lines
from tests.ways_in.test_intake import final

MYSQL = {"connector": "mysql", "file": "binlog.000004", "row": 0}
BEFORE = [change("r", {"nr": nr, "v": "old"}, 60, pos=100, **MYSQL) for nr in (1, 2, 3)]
AFTER = [
    change("u", {"nr": 1, "v": "new"}, 30, pos=200, **MYSQL),
    change("d", {"nr": 2}, 31, pos=300, **MYSQL),
    change("d", {"nr": 3}, 60, pos=400, **MYSQL),
    change("c", {"nr": 3, "v": "back"}, 60, pos=500, **MYSQL),
]
TABLE = {"1": "new", "3": "back"}


def put(topic, changes):
    for one in changes:
        topic.put(one, {"nr": (one["after"] or one["before"])["nr"]})
    topic.flush()


def features(instance):
    return {one[0]: one[2]["v"] for one in final(instance.folder, "events.jsonl", lines(*instance.records("events")))}


def intake_of_the_last_release(instance, topic):
    if reason := release.why_not_installable():
        pytest.skip(reason)
    command = [*release.install(instance.folder / "released"), "-m", "stream_app"]
    assert instance.spawn("intake", topic.name, "--no-follow", command=command).wait(60) == 0


def check_it_goes_on(instance, topic):
    put(topic, AFTER)
    instance.cli("intake", topic.name, "--no-follow")
    assert features(instance) == TABLE


def test_a_restart_knows_the_snapshots_time_though_retention_has_taken_its_rows(instance):
    topic = Foreign(instance)
    put(topic, BEFORE)
    instance.cli("intake", topic.name, "--no-follow")
    (trimmed,) = instance.admin.delete_records([TopicPartition(topic.name, 0, len(BEFORE))]).values()
    assert trimmed.result().low_watermark == len(BEFORE)
    check_it_goes_on(instance, topic)


@pytest.mark.acceptance
def test_new_changes_beat_those_that_the_last_release_took(instance):
    topic = Foreign(instance)
    put(topic, BEFORE)
    intake_of_the_last_release(instance, topic)
    assert ["version" in one for one in instance.records("events")] == [False] * 3
    check_it_goes_on(instance, topic)


@pytest.mark.acceptance
def test_reading_again_corrects_what_the_last_release_got_wrong(instance):
    topic = Foreign(instance)
    put(topic, BEFORE + AFTER)
    intake_of_the_last_release(instance, topic)
    assert features(instance) == {"1": "old", "2": "old"}
    instance.cli("intake", topic.name, "--no-follow", "--from", "start")
    assert features(instance) == TABLE
