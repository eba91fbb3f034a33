"""The guards against KAFKA-15591, in which a new leader refuses a producer's first batch and accepts its second."""

import pytest
from confluent_kafka import KafkaException, Message, TopicPartition
from confluent_kafka.admin import OffsetSpec

from stream_app.kafka.clients import new_producer, partition_of
from stream_app.kafka.deliveries import Deliveries
from stream_app.kafka.topic_setup import create_topics
from stream_app.ways_in.event_producer import EventProducer


def test_every_leader_serves_a_topic_once_it_is_created(instance):
    name, partitions = instance.settings.topic("wide"), 100
    create_topics(instance.admin, instance.settings, {name: {}}, partitions)
    answers = instance.admin.list_offsets({TopicPartition(name, n): OffsetSpec.latest() for n in range(partitions)})
    assert [answer.result(10).offset for answer in answers.values()] == [0] * partitions


def test_each_partitions_first_record_is_acknowledged_before_the_write_returns(instance):
    producer = EventProducer(instance.settings, {"linger.ms": 20_000})
    keys = {partition_of(key, 2): key for key in (b"a", b"b", b"c", b"d")}

    def written(role):
        return instance.cluster.end_offsets(instance.topic(role))

    producer.write(keys[0], b"{}")
    assert written("events") == {0: 1, 1: 0}
    producer.write(keys[1], b"{}")
    producer.write_letter((keys[1], b"{}", None))
    assert written("dead-letter") == {0: 0, 1: 1}
    producer.write(keys[0], b"{}")
    producer.write(None, b"{}")
    assert written("events") == {0: 1, 1: 1}
    producer.flush()
    assert written("events") == {0: 3, 1: 2}


def test_a_report_of_success_with_no_offset_is_a_failure(instance):
    deliveries, producer = Deliveries(), new_producer(instance.settings)
    deliveries.note(None, Message(topic="events", partition=0, offset=7))
    deliveries.wait(producer)
    deliveries.note(None, Message(topic="events", partition=0))
    with pytest.raises(KafkaException, match="only a later batch"):
        deliveries.wait(producer)
