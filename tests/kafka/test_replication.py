"""The replicas of topics that are made while a broker is down, and what `doctor` says of too few."""

import json
from types import SimpleNamespace

import pytest
from confluent_kafka import Uuid
from confluent_kafka.cimpl import NewTopic

from stream_app.errors import StreamAppError
from stream_app.instance.services import ensure_topic as ensure_services_topic
from stream_app.kafka.local import LocalKafka, free_port
from stream_app.kafka.topic_config import wanted_config
from stream_app.kafka.topic_setup import ensure_topics
from stream_app.kafka.topics import ROLES, describe_topics
from stream_app.operate.doctor.replicas import check_replicas
from stream_app.ways_in.snapshots.topic import ensure_topic as ensure_snapshots_topic
from stream_app.ways_out.elected_writer import ensure_copy_topic
from tests.support.events import event
from tests.support.instance import Instance, wait_for


def layouts(instance):
    """By role: the numbers of replicas that the topic's partitions have, and its min.insync.replicas."""
    prefix = instance.settings.topic("")
    listed = {
        name: one for name, one in instance.admin.list_topics(timeout=30).topics.items() if name.startswith(prefix)
    }
    return {
        name.removeprefix(prefix): (
            *{len(partition.replicas) for partition in listed[name].partitions.values()},
            int(topic.config["min.insync.replicas"]),
        )
        for name, topic in describe_topics(instance.admin, listed).items()
    }


def make_every_topic(instance):
    ensure_topics(instance.settings, instance.admin, extra=["crossings"])
    ensure_snapshots_topic(instance.cluster)
    ensure_services_topic(instance.cluster)
    for role in "feed", "queue.jobs":
        ensure_copy_topic(instance.cluster, instance.settings.topic(role))
    return [*ROLES, "crossings", "snapshots", "services", "feed", "queue.jobs"]


def make_as_earlier_releases_did(instance, roles, replicas):
    configs = {role: wanted_config(instance.settings, role) | {"min.insync.replicas": "1"} for role in roles}
    new = [NewTopic(instance.settings.topic(role), 2, replicas, config=config) for role, config in configs.items()]
    for request in instance.admin.create_topics(new).values():
        request.result()
    wait_for(lambda: layouts(instance).keys() >= configs.keys())


def test_a_single_broker_gets_one_replica_of_each_topic_and_doctor_agrees(instance):
    roles = make_every_topic(instance)
    assert layouts(instance) == dict.fromkeys(roles, (1, 1))
    assert check_replicas(instance.cluster) == ("ok", "Each partition of 10 topics has 1 replica, in sync.")


@pytest.mark.acceptance
@pytest.mark.parametrize("is_killed", [False, pytest.param(True)], ids=["stopped", "killed"])
def test_topics_get_three_replicas_while_one_of_three_brokers_is_down(tmp_path, is_killed):
    with LocalKafka(tmp_path / "kafka", ports=[free_port() for _ in range(3)]) as kafka:
        two_brokers = kafka.brokers.rpartition(",")[0]
        new, old = Instance(two_brokers, tmp_path), Instance(two_brokers, tmp_path)

        def wait_for_brokers(count):
            for instance in new, old:
                wait_for(lambda admin=instance.admin: len(admin.list_topics(timeout=30).brokers) == count, 90)

        wait_for_brokers(3)
        if not is_killed:
            kafka.processes[2].terminate()
            kafka.processes[2].wait(60)
        kafka.kill(2)
        wait_for_brokers(2)

        # No topic names the third broker yet, so only the controller knows of it.
        make_as_earlier_releases_did(old, ROLES, replicas=2)
        level, text = check_replicas(old.cluster)
        assert level == "warning" and "fewer than 3 replicas, and a broker seems to be down" in text
        new.produce(event("a", 1))
        assert [json.loads(message.value()) for message in new.messages("events")] == [event("a", 1)]
        roles = make_every_topic(new)
        assert layouts(new) == dict.fromkeys(roles, (3, 2))
        level, text = check_replicas(new.cluster)
        assert level == "warning" and "out of sync" in text

        kafka.start()
        wait_for_brokers(3)
        wait_for(lambda: check_replicas(new.cluster).level == "ok", 90, "the third broker to catch up")
        level, text = check_replicas(old.cluster)
        assert level == "failed" and "fewer than 3 replicas: add replicas" in text
        assert all(old.settings.topic(role) in text for role in ROLES)
        old.config["replication"] = 2
        assert check_replicas(old.cluster).level == "ok"

        # Such topics once an administrator has given them their third replica.
        widened = Instance(two_brokers, tmp_path)
        make_as_earlier_releases_did(widened, [*ROLES, "snapshots", "feed"], replicas=3)
        level, text = check_replicas(widened.cluster)
        assert level == "failed" and "min.insync.replicas=1" in text and "stream-app topics --update" in text
        ensure_topics(widened.settings, widened.admin, update=True)
        wait_for(lambda: set(layouts(widened).values()) == {(3, 2)})
        wait_for(lambda: check_replicas(widened.cluster).level == "ok")


def test_brokers_that_give_no_topic_id_are_refused(instance):
    """A Kafka before 2.8 needs ZooKeeper, so this gives the answer of such a broker in place of the real one."""
    described = SimpleNamespace(topic_id=Uuid(0, 0), partitions=[None])

    def describe(asked, **_):
        return dict.fromkeys(asked.topic_names, SimpleNamespace(result=lambda *_, **__: described))

    with pytest.raises(StreamAppError, match=r"no topic id.*use Kafka 2\.8 or later"):
        ensure_topics(instance.settings, SimpleNamespace(describe_topics=describe))
