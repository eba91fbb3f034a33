"""Reading topics: the one poll loop, the search for the nearest record, and a group's offsets."""

import time
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from ..core.records import LogRecord
from ..errors import TransientError
from ..settings import Settings
from .clients import DEADLINE_S, is_forbidden, new_consumer
from .retry import retry

Offsets = dict[int, int]  # By partition.

# Longer than a dead writer's transaction can block a reader.
_STALL_S = 45.0
OUT_OF_RANGE = (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE)
_DISCONNECTED = (KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN)


class PositionLost(TransientError):
    """The offset that a reader wants is no longer, or not yet, in the topic."""


def format_offsets(offsets: Offsets) -> str:
    return ",".join(f"{partition}:{offset}" for partition, offset in sorted(offsets.items()))


def read(
    settings: Settings,
    topic: str,
    starts: Offsets,
    ends: Offsets | None = None,
    *,
    wait_s: float = 0.1,
    uncommitted: bool = False,
    records_max: int | Callable[[], int] = 10_000,
    reached: Offsets | None = None,
    tolerated: Collection[int] = (),
) -> Generator[list[Message], None, None]:
    """Batches of the records from `starts` up to but not including `ends`, or for ever. An idle wait gives [].

    `reached` is kept at each partition's next offset, which also moves past transaction markers. The consumer's
    errors are raised, except a lost connection, which the client mends, and those whose codes are `tolerated`.
    """
    unfinished = {partition for partition, start in starts.items() if ends is None or start < ends[partition]}
    if not unfinished:
        return
    isolation = "read_uncommitted" if uncommitted else "read_committed"
    config = {"enable.partition.eof": ends is not None or reached is not None, "isolation.level": isolation}
    reached = {} if reached is None else reached
    with closing(new_consumer(settings, config)) as consumer:
        consumer.list_topics(topic, timeout=DEADLINE_S)  # Or the first fetch waits half a second for metadata.
        consumer.assign([TopicPartition(topic, partition, starts[partition]) for partition in unfinished])
        moved_at = time.monotonic()
        while unfinished:
            # consume() waits for a full batch, so wait for one record and then take what is there.
            first = consumer.poll(wait_s)
            count_max = records_max() if callable(records_max) else records_max
            messages = [] if first is None else [first, *consumer.consume(count_max - 1, 0)]
            records = []
            for message in messages:
                error, partition, offset = message.error(), message.partition() or 0, message.offset() or 0
                if error is not None and error.code() != KafkaError._PARTITION_EOF:
                    raise_unless_transient(error, topic, partition, tolerated)
                    continue
                if error is None and (ends is None or offset < ends[partition]):
                    records.append(message)
                    offset += 1
                if ends is not None and offset >= ends[partition]:
                    offset = ends[partition]
                    if partition in unfinished:
                        unfinished.remove(partition)
                        consumer.pause([TopicPartition(topic, partition)])
                reached[partition] = offset
            if ends is not None and not records and time.monotonic() - moved_at > _STALL_S:
                raise TransientError(f"Kafka gave nothing more of {topic} for {_STALL_S:.0f} s: check the brokers.")
            yield records
            if records:
                moved_at = time.monotonic()


def search(
    settings: Settings,
    topic: str,
    starts: Offsets,
    ends: Offsets,
    key: bytes | None = None,
    *,
    forwards: bool = False,
    uncommitted: bool = False,
    step: int = 16,
) -> dict[int, list[Message]]:
    """The records nearest to `ends`, or with `forwards` to `starts`, that have this key, or any key if it is None.

    It reads windows of `step` offsets and more. For each partition that has a match, it returns all the matches of
    the first window that has one, in the order of their offsets.
    """
    found: dict[int, list[Message]] = {}
    while starts := {n: start for n, start in starts.items() if n not in found and start < ends[n]}:
        if forwards:
            window = starts, {n: min(ends[n], start + step) for n, start in starts.items()}
            starts = window[1]
        else:
            window = {n: max(start, ends[n] - step) for n, start in starts.items()}, ends
            ends = window[0]
        for messages in read(settings, topic, *window, uncommitted=uncommitted):
            for message in messages:
                if key is None or message.key() == key:
                    found.setdefault(message.partition() or 0, []).append(message)
        step *= 16
    return found


def read_range(
    settings: Settings, topic: str, partition: int, start: int, end: int
) -> Iterator[tuple[list[LogRecord], int]]:
    """One partition's records for the core, in batches, each with the offset after it. The last batch is empty."""
    for messages in read(settings, topic, {partition: start}, {partition: end}):
        records = [LogRecord(m.offset(), m.timestamp()[1], m.key(), m.value(), m.headers() or ()) for m in messages]  # type: ignore[arg-type]
        if records:
            yield records, records[-1].offset + 1
    yield [], end


def raise_unless_transient(error: KafkaError, topic: str, partition: int, tolerated: Collection[int] = ()) -> None:
    if error.code() in OUT_OF_RANGE:
        raise PositionLost(f"The wanted offset is not in partition {partition} of {topic}: read from `start`.")
    if error.code() not in (*_DISCONNECTED, *tolerated) and not error.retriable():
        raise KafkaException(error)


def group_offsets(settings: Settings, role: str, partitions: list[TopicPartition]) -> list[TopicPartition]:
    """What a group has committed, with a negative offset for nothing.

    It asks through a consumer that never joins. `groups.py` says why the admin client will not do.
    """
    with closing(new_consumer(settings, {"group.id": settings.topic(role)})) as consumer:
        return retry(lambda: consumer.committed(partitions, DEADLINE_S), lambda e: not is_forbidden(e), DEADLINE_S)
