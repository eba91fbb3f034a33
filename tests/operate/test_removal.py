"""`topics --delete` takes all that is the instance's, nothing else, and nothing while it is in use."""

from contextlib import closing

import pytest
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import NewTopic

from stream_app import WorkQueue
from stream_app.errors import StreamAppError
from stream_app.kafka.clients import new_consumer
from stream_app.kafka.local import free_port
from stream_app.kafka.retry import retry
from stream_app.kafka.topic_setup import ensure_topics
from stream_app.kafka.topics import OPTIONAL_ROLES
from stream_app.operate.removal import plan_removal, remove
from stream_app.ways_in.snapshots.topic import ensure_topic
from stream_app.ways_out.elected_writer import ensure_copy_topic
from tests.operate.support import LONG_SESSION
from tests.support.events import event
from tests.support.instance import Instance, wait_for


def names(instance):
    """The topics and groups whose names begin as the instance's does, less that beginning."""
    groups = [group.group_id for group in instance.admin.list_consumer_groups().result().valid]
    found = [*instance.admin.list_topics(timeout=10).topics, *groups]
    return {name.removeprefix(instance.settings.name) for name in found if name.startswith(instance.settings.name)}


def make_group(instance, role, topic):
    with closing(new_consumer(instance.settings, {"group.id": instance.settings.topic(role)})) as consumer:
        retry(lambda: consumer.commit(offsets=[TopicPartition(topic, 0, 0)], asynchronous=False), lambda _: True, 30)


def test_all_of_an_instance_goes_once_its_name_is_typed_and_nothing_of_its_neighbours(instance, kafka, tmp_path):
    settings = instance.settings
    neighbour = Instance(kafka.brokers, tmp_path, name=f"{settings.name}-2")
    make_group(neighbour, "worker", neighbour.create_topics()["events"].name)
    source = settings.topic("raw")
    instance.admin.create_topics([NewTopic(source, 1, 1)])[source].result()
    make_group(instance, "reports", source)
    kept = wait_for(lambda: ".raw" in (found := names(instance)) and found)
    ensure_topics(settings, instance.admin, extra=OPTIONAL_ROLES)
    ensure_topic(instance.cluster)
    for role in "feed", "queue.tiles":
        ensure_copy_topic(instance.cluster, settings.topic(role))
    for role in "worker", "intake", "feed.writer", "queue.tiles.writer", "webhook-alerts", "archive.0a1b", "resize":
        make_group(instance, role, source)  # Kafka would itself drop a group whose topics are all gone.
    before = names(instance)

    for typed in "yes\n", "":
        assert "nothing was deleted" in instance.cli("topics", "--delete", input=typed, status=1).stderr
    assert names(instance) == before
    said = instance.cli("topics", "--delete", input=f"{settings.name}\n").stderr
    assert names(instance) == kept and {"-2.events", "-2.worker", ".raw", ".reports"} <= kept
    assert f"did not make them:\n  topic {source}\n  group {settings.name}.reports\n" in said
    assert "no topic or group" in instance.cli("topics", "--delete", "--yes", status=1).stderr


@pytest.mark.long
def test_nothing_goes_while_a_worker_runs_even_one_that_started_during_the_question(instance):
    instance.config["session_timeout"] = LONG_SESSION
    instance.produce(event("a", 1))
    confirmed = plan_removal(instance.cluster)
    worker = instance.worker()
    instance.settle()
    with pytest.raises(StreamAppError, match=r"\.worker has 1 member"):
        remove(instance.cluster, confirmed)
    assert "stop the instance's workers" in instance.cli("topics", "--delete", "--yes", status=1).stderr
    assert len(instance.records()) == 1
    instance.stop(worker)
    instance.cli("topics", "--delete", "--yes")
    assert names(instance) == set()


@pytest.mark.long
def test_a_queue_in_use_stops_it_and_the_share_group_of_an_idle_one_goes(instance):
    instance.config["session_timeout"] = LONG_SESSION
    instance.produce(event("a", 1))
    worker = instance.worker()
    instance.settle()
    instance.stop(worker)
    group = instance.settings.topic("queue.tiles")
    with WorkQueue("tiles", instance.settings) as queue:
        next(iter(queue)).acknowledge()
        assert "queue.tiles.writer has 1 member" in instance.cli("topics", "--delete", "--yes", status=1).stderr
        with pytest.raises(KafkaException, match="NON_EMPTY_GROUP"):  # So this request does see share groups.
            instance.admin.delete_consumer_groups([group])[group].result()
    assert f"group {group}\n" in instance.cli("topics", "--delete", "--yes").stderr
    with pytest.raises(KafkaException, match="GROUP_ID_NOT_FOUND"):
        instance.admin.delete_consumer_groups([group])[group].result()


@pytest.mark.parametrize("flags", ["--delete --print", "--delete --update", "--yes"])
def test_flags_that_contradict_each_other_are_refused(tmp_path, flags):
    Instance(f"127.0.0.1:{free_port()}", tmp_path).cli("topics", *flags.split(), status=2)
