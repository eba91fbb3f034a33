"""`intake` of another instance's `events`."""

import json

from confluent_kafka import TopicPartition

from stream_app.kafka.clients import new_producer
from tests.support.events import box, event
from tests.support.instance import Instance

T = 1_780_000_000


def test_its_own_records_are_skipped_and_a_trimmed_start_is_warned_of_once(instance):
    with Instance(instance.config["brokers"], instance.folder, partitions=1) as old:
        log = old.settings.topic("events")
        old.produce(event("gone", T), event("gone", T + 1), event("kept", T, {"fence": "a"}))
        old.admin.delete_records([TopicPartition(log, 0, 2)])[TopicPartition(log, 0)].result()
        old.produce(b'{"control":"tick"}', b'{"fence":"depot","op":"delete"}', b'{"fence":"x","colour":"red"}')
        old.cli(
            "fences", "load", "-", input=json.dumps({"type": "Feature", "id": "depot", "geometry": box(0, 0, 1, 1)})
        )
        producer = new_producer(old.settings)
        producer.produce(log, b'{"erase":"driver"}', b"driver")
        producer.flush()
    first = instance.cli("intake", log, "--no-follow", status=3).stderr
    assert "retention has removed 2 offsets" in first and "'driver' was erased there" in first
    assert "Took in 1 event; skipped 4; rejected 1." in first  # The record with a colour is no fence.
    assert "retention" not in instance.cli("intake", log, "--no-follow").stderr
