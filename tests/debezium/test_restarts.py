"""The order of a partition's changes outlasts `intake`, and is made up for what the last release took."""

import pytest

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


def put(topic, changes):
    for one in changes:
        topic.put(one, {"nr": (one["after"] or one["before"])["nr"]})
    topic.flush()


def check_it_goes_on(instance, topic):
    put(topic, AFTER)
    instance.cli("intake", topic.name, "--no-follow")
    features = final(instance.folder, "events.jsonl", lines(*instance.records("events")))
    assert [(one[0], one[2]) for one in features] == [("1", {"v": "new"}), ("3", {"v": "back"})]


def test_a_restart_knows_the_snapshots_time_though_retention_has_taken_its_rows(instance):
    from confluent_kafka import TopicPartition

    topic = Foreign(instance)
    put(topic, BEFORE)
    instance.cli("intake", topic.name, "--no-follow")
    (trimmed,) = instance.admin.delete_records([TopicPartition(topic.name, 0, len(BEFORE))]).values()
    assert trimmed.result().low_watermark == len(BEFORE)
    check_it_goes_on(instance, topic)


@pytest.mark.long
def test_new_changes_beat_those_that_the_last_release_took(instance, tmp_path):
    if reason := release.why_not_installable():
        pytest.skip(reason)
    topic = Foreign(instance)
    put(topic, BEFORE)
    command = [*release.install(tmp_path / "released"), "-m", "stream_app"]
    assert instance.spawn("intake", topic.name, "--no-follow", command=command).wait(60) == 0
    assert ["version" in one for one in instance.records("events")] == [False] * 3
    check_it_goes_on(instance, topic)
