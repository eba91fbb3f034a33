"""`replay` and `verify`, on a real broker."""

import json
import time

import psutil
import pytest
from confluent_kafka import TopicPartition

from stream_app.kafka.clients import new_producer, partition_of
from stream_app.kafka.reading import format_offsets
from stream_app.kafka.topics import ROLES, describe_topics
from tests.operate.support import NEVER_ENDING, produce_at_once
from tests.support.events import event
from tests.support.instance import Instance, wait_for

T = 1_780_000_000


def output(instance, role="state"):
    return [(m.partition(), m.key(), m.value(), m.headers()) for m in instance.messages(role)]


def ends(instance):
    return {role: instance.cluster.end_offsets(instance.topic(role)) for role in ROLES}


def beside(instance, suffix="new"):
    return Instance(folder=instance.folder, **instance.config | {"name": f"{instance.config['name']}-{suffix}"})


def key_on(partition, partitions):
    return next(name for n in range(99) if partition_of((name := f"v{n}").encode(), partitions) == partition)


@pytest.fixture(scope="module")
def live(kafka, tmp_path_factory):
    """An instance whose `max_wait` went from 0 to 1 s, with stale events, a delete and garbage. Its worker runs."""
    with Instance(kafka.brokers, tmp_path_factory.mktemp("live")) as instance:
        for start, max_wait in (0, "0s"), (1000, "1s"):
            for worker in instance.processes:
                instance.stop(worker)
            instance.config["max_wait"] = max_wait
            instance.worker()
            disordered = [event(f"v{n % 9}", T + start + n - n % 2 * 20, {"n": n}) for n in range(300)]
            produce_at_once(instance, *disordered)
            instance.produce(b"{", event("v1", T + start + 500, op="delete"))
            instance.counts = instance.settle()
        assert instance.counts["stale"] > 50
        assert instance.cluster.closes_within(instance.cluster.topics(ROLES).values(), 30)  # A marker moves an end.
        yield instance


def test_a_replay_gives_the_same_bytes_across_a_change_of_max_wait_and_leaves_the_source_alone(live):
    before, new = ends(live), beside(live, "same")
    done = live.cli("replay", "--into", new.config["name"], "--processes", 2)
    assert done.stdout.strip() == format_offsets(before["events"])
    for role in "state", "audit", "dead-letter":
        assert output(new, role) == output(live, role) != []
    assert ends(live) == before
    assert f"{live.counts['applied']} revisions are the same" in live.cli("verify").stdout

    again = ends(new)
    assert live.cli("replay", "--into", new.config["name"]).stdout == done.stdout
    assert ends(new) == again
    assert "another range" in live.cli("replay", "--into", new.config["name"], "--until", "end", status=2).stderr
    assert "last revision of 9 features" in new.cli("verify").stdout


def test_a_flag_holds_for_the_whole_range_and_a_worker_carries_on(live):
    with beside(live, "patient") as new:
        live.cli("replay", "--into", new.config["name"], "--max-wait", "1s")
        assert new.records("audit") == []
        last = [line for line in new.records() if line["id"] == "v0"][-1]
        new.worker()
        new.produce(event("v0", T + 9999), event("v1", T + 1400))
        assert new.settle()["stale"] == 1  # It remembers the delete.
        assert [line["revision"] for line in new.records() if line["id"] == "v0"][-1] == last["revision"] + 1


def test_a_switch_over_keeps_what_was_held_and_what_came_since(instance):
    instance.config["max_wait"] = "never"
    instance.produce(event("a", T + 3, {"n": 3}), event("a", T + 1, {"n": 1}), {"punctuation": T + 1})
    with beside(instance) as new:
        stopped = instance.cli("replay", "--into", new.config["name"]).stdout.strip()
        instance.produce(event("a", T + 2, {"n": 2}), {"punctuation": T + 3})
        new.worker()
        new.cli("intake", instance.topic("events").name, "--from", stopped, "--no-follow")
        assert new.settle()["duplicate"] == 0
        assert [(line["revision"], line["properties"]["n"]) for line in new.records()] == [(1, 1), (2, 2), (3, 3)]


def test_a_replay_never_goes_into_a_live_instance(live, instance):
    instance.create_topics()
    before = ends(live)
    assert "itself" in live.cli("replay", "--into", live.config["name"], status=2).stderr
    assert "a state of its own" in instance.cli("replay", "--into", live.config["name"], status=2).stderr
    assert ends(live) == before


def test_a_range_ends_though_one_partition_is_empty_and_another_ends_before_it(instance):
    instance.config |= {"partitions": 3, "max_wait": "never"}
    early, late = key_on(0, 3), key_on(1, 3)
    instance.produce(event(early, T), event(late, T))
    time.sleep(0.01)
    since_ms = time.time_ns() // 10**6
    instance.produce(*[event(late, T + n, {"n": n}) for n in (3, 2, 1)])

    new = beside(instance)
    done = instance.cli("replay", "--into", new.config["name"], "--from", since_ms, "--until", "1:3,2:50")
    assert "starts empty at 0:1,1:1,2:0" in done.stderr
    assert done.stdout == "0:1,1:3,2:0\n"
    assert [(line["revision"], line["properties"]) for line in new.records()] == [(1, {"n": 2}), (2, {"n": 3})]

    (future,) = instance.admin.delete_records([TopicPartition(instance.topic("events").name, 1, 2)]).values()
    future.result()
    for start in [], ["--from", since_ms], ["--from", "1:1"]:
        refused = instance.cli("replay", "--into", "never-made", *start, status=1)
        assert "the earliest offsets left are 0:0,1:2,2:0" in refused.stderr
    assert describe_topics(instance.admin, ["never-made.state"]) == {}


@pytest.mark.long
def test_a_killed_replay_resumes_with_no_repeat(instance):
    instance.produce(*[event(f"v{n % 1000}", T + n) for n in range(120_000)])
    with beside(instance) as new:
        new.create_topics()
        replay = instance.spawn("replay", "--into", new.config["name"], "--processes", 1, command=NEVER_ENDING)
        while not any(new.cluster.end_offsets(new.topic("state")).values()):
            assert replay.poll() is None
        children = psutil.Process(replay.pid).children()
        replay.kill()
        wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
        assert sum(new.cluster.end_offsets(new.topic("state")).values()) < 120_000
        refused = new.worker()
        assert refused.wait(60) == 1
        assert "has not ended" in refused.log.read_text()

        instance.cli("replay", "--into", new.config["name"])
        revisions = [(message.key(), json.loads(message.value())["revision"]) for message in new.messages("state")]
        assert len(revisions) == len(set(revisions)) == 120_000


@pytest.mark.long
def test_other_ordering_settings_are_refused_where_references_are_in_use(instance):
    instance.config |= {"references": "zone=zone_id"}
    worker = instance.worker()
    instance.produce(*[event(f"p{n}", T, {"zone_id": "z"}) for n in range(9)], event("z", T))
    instance.settle()
    instance.stop(worker)
    new = beside(instance)
    assert "`ties` cannot" in instance.cli("replay", "--into", new.config["name"], "--ties=last", status=2).stderr
    instance.cli("replay", "--into", new.config["name"])
    assert output(new) == output(instance)


def test_verify_allows_compaction_and_names_a_forged_record(instance):
    instance.config |= {"partitions": 1}
    instance.create_topics()
    instance.alter_topic("state", {"segment.ms": 1, "min.compaction.lag.ms": 0, "min.cleanable.dirty.ratio": 0.0})
    instance.worker()
    for round in range(4):
        instance.produce(*[event(f"v{n}", T + round, {"round": round}) for n in range(20)])
        instance.settle()
    wait_for(lambda: len(instance.messages("state")) < 80, what="compaction")
    assert "have been compacted away" in instance.cli("verify").stdout

    producer = new_producer(instance.settings)
    producer.produce(instance.topic("state").name, b'{"forged": true}', b"v3")
    producer.flush(30)
    assert '{"forged": true}' in instance.cli("verify", status=1).stdout
    instance.produce(event("v4", T + 9))
    instance.settle()
    assert '{"forged": true}' in instance.cli("verify", status=1).stdout
