"""Following `state` from a position that can be stored, and noticing when that position no longer holds.

Compaction removes a tombstone `delete.retention.ms` after it removed what the tombstone deletes. So a copy that had
read everything as of some moment, or was empty then, can go on for that long and miss no delete. Later it cannot.
"""

import logging
import time
from collections.abc import Generator
from contextlib import closing

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec import Struct

from ..kafka.clients import DEADLINE_S, is_forbidden, new_consumer
from ..kafka.reading import Offsets, PositionLost, TransientError, end_offsets, start_offsets
from ..kafka.topics import Topic, describe_topics, existing_topic
from ..settings import Settings

log = logging.getLogger("stream_app.reader")

_LOOK_EVERY_MS = 5000
# Longer than a dead writer's transaction can block a reader.
_STALL_S = 45.0
_OUT_OF_RANGE = (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE)


class Position(Struct, frozen=True):
    """How far a copy of `state` has come."""

    topic_id: str
    offsets: Offsets  # The next to read.
    as_of_ms: int  # On the machine's clock.


class Step(Struct):
    """Some records, perhaps none, and the position after them."""

    messages: list[Message]
    position: Position
    caught_up: bool  # With what was there at the start, or at the last start over.
    start_over: str | None = None  # Why the copy must be dropped. Such a step has no records.


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def beginning(admin: AdminClient, topic: Topic) -> Position:
    return Position(topic.id, start_offsets(admin, topic), now_ms())


def follow(
    settings: Settings,
    admin: AdminClient,
    position: Position | None = None,
    *,
    until_caught_up: bool = False,
    records_max: int = 10_000,
) -> Generator[Step, None, None]:
    """Steps from `position`, or from the start. An idle wait gives an empty step, so the caller can stop."""
    topic = existing_topic(settings, "state", admin)
    position = position or beginning(admin, topic)
    while True:
        try:
            yield from _follow(settings, admin, topic, position, until_caught_up, records_max)
            return
        except PositionLost as lost:
            topic = existing_topic(settings, "state", admin)
            position = beginning(admin, topic)
            yield Step([], position, False, str(lost))


def _follow(
    settings: Settings, admin: AdminClient, topic: Topic, position: Position, until_caught_up: bool, records_max: int
) -> Generator[Step, None, None]:
    offsets, as_of_ms, caught_up = dict(position.offsets), position.as_of_ms, False
    looked_ms = now_ms()
    goal: Offsets | None = end_offsets(admin, topic)  # Whoever reaches it has everything as of `looked_ms`.
    assert goal is not None
    _check(topic, position.topic_id, as_of_ms)
    if offsets.keys() != goal.keys() or any(offsets[partition] > end for partition, end in goal.items()):
        raise PositionLost(f"{topic.name} does not reach the stored position")
    with closing(new_consumer(settings, {"enable.partition.eof": True})) as consumer:
        consumer.list_topics(topic.name, timeout=DEADLINE_S)  # Or the first fetch waits half a second for metadata.
        consumer.assign([TopicPartition(topic.name, partition, offset) for partition, offset in offsets.items()])
        moved_at = time.monotonic()
        while True:
            # consume() waits for a full batch, so wait for one record and then take what is there.
            first = consumer.poll(0.1)
            records = [] if first is None else _advance(offsets, [first, *consumer.consume(records_max - 1, 0)])
            _check(topic, position.topic_id, as_of_ms)
            if goal is not None and all(offsets[partition] >= end for partition, end in goal.items()):
                as_of_ms, caught_up, goal = looked_ms, True, None
            if until_caught_up and first is None and not caught_up and time.monotonic() - moved_at > _STALL_S:
                raise TransientError(
                    f"Kafka gave nothing more of {topic.name} for {_STALL_S:.0f} s: check the brokers."
                )
            yield Step(records, Position(topic.id, dict(offsets), as_of_ms), caught_up)
            if until_caught_up and caught_up:
                return
            if first is not None:
                moved_at = time.monotonic()
            if goal is None and now_ms() - looked_ms > min(_LOOK_EVERY_MS, _tombstones_kept_ms(topic) // 4):
                looked_ms = now_ms()
                topic, goal = _look(admin, topic)


def _advance(offsets: Offsets, messages: list[Message]) -> list[Message]:
    """Move the offsets past these, and return the records among them. The end of a partition skips its markers."""
    records = []
    for message in messages:
        error = message.error()
        if error is None:
            records.append(message)
            offsets[message.partition()] = message.offset() + 1  # type: ignore[index,operator]
        elif error.code() == KafkaError._PARTITION_EOF:
            offsets[message.partition()] = message.offset()  # type: ignore[index,assignment]
        elif error.code() in _OUT_OF_RANGE:
            raise PositionLost(f"{message.topic()} no longer has the stored position")
        elif error.fatal() or is_forbidden(KafkaException(error)):
            raise KafkaException(error)
    return records


def _look(admin: AdminClient, topic: Topic) -> tuple[Topic, Offsets | None]:
    """The topic as it is now, and its end. No end while Kafka is away or the topic is missing."""
    try:
        found = describe_topics(admin, [topic.name]).get(topic.name)
        if found is None or found.id != topic.id:
            return found or topic, None
        return found, end_offsets(admin, topic)
    except KafkaException as error:
        if is_forbidden(error):
            raise
        log.warning("Kafka does not answer for %s: waiting for it.", topic.name)
        return topic, None


def _tombstones_kept_ms(topic: Topic) -> int:
    return int(topic.config["delete.retention.ms"])


def _check(topic: Topic, topic_id: str, as_of_ms: int) -> None:
    if topic.id != topic_id:
        raise PositionLost(f"{topic.name} is not the topic that was read before")
    if now_ms() - as_of_ms > _tombstones_kept_ms(topic):
        raise PositionLost(f"{topic.name} was last read longer ago than it keeps deletes")
