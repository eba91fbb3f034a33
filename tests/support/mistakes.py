"""What an administrator, or retention, does to an instance's topics."""

from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from stream_app.kafka.topics import describe_topics
from tests.support.instance import wait_for


def delete(instance, *roles):
    names = [instance.settings.topic(role) for role in roles]
    for future in instance.admin.delete_topics(names).values():
        future.result()
    wait_for(lambda: not describe_topics(instance.admin, names))


def remake(instance, *roles):
    delete(instance, *roles)
    instance.create_topics()


def add_partition(instance, *roles):
    for role in roles:
        topic = instance.topic(role)
        instance.admin.create_partitions([NewPartitions(topic.name, topic.partitions + 1)])[topic.name].result()
        wait_for(lambda role=role, topic=topic: instance.topic(role).partitions > topic.partitions)


def trim_log(instance, ends=None):
    """As retention does: remove all that `events` has, or what is before these offsets."""
    log = instance.topic("events")
    ends = ends or instance.cluster.end_offsets(log)
    for future in instance.admin.delete_records([TopicPartition(log.name, *end) for end in ends.items()]).values():
        future.result()
