"""Reading topics: the one poll loop, the search for the nearest record, and a group's offsets."""

import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import closing

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from ..core.records import LogRecord
from ..errors import TransientError
from ..settings import Settings
from .clients import DEADLINE_S, is_forbidden, new_consumer
from .retry import retry

Offsets = dict[int, int]  # By partition.

# Longer than the open transaction of a dead writer can block a reader.
_STALL_S = 45.0
# A consumer learns that a partition has ended from an empty fetch, which the broker holds for fetch.wait.max.ms. With
# the usual wait, that would be most of the time of a short read.
_BOUNDED_READ = {"enable.partition.eof": True, "fetch.wait.max.ms": 10}
# The broker answers at the first record however long it may wait, and each empty fetch costs it CPU time.
IDLE_FETCH = {"fetch.wait.max.ms": 500}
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
    prefetch_bytes: int | None = None,
) -> Generator[list[Message], None, None]:
    """Yield batches of records from `starts` up to but not including `ends`, or forever if `ends` is None.

    An empty batch means that no record came within `wait_s`. `reached` is updated with each partition's next offset,
    which also moves past transaction markers. Consumer errors are raised, except for a lost connection, which the
    client restores by itself, and the codes in `tolerated`. `prefetch_bytes` lowers the compressed size of one fetch.
    """
    unfinished = {partition for partition, start in starts.items() if ends is None or start < ends[partition]}
    if not unfinished:
        return
    isolation = "read_uncommitted" if uncommitted else "read_committed"
    config: dict[str, int] = {"enable.partition.eof": reached is not None} if ends is None else _BOUNDED_READ
    # A long fetch delays the news that a partition has ended, so a caller with a `wait_s` of 0 keeps short fetches.
    if ends is None and wait_s > 0:
        config = config | IDLE_FETCH
    if prefetch_bytes is not None:
        config = config | {"max.partition.fetch.bytes": prefetch_bytes // len(unfinished)}
    reached = {} if reached is None else reached
    with closing(new_consumer(settings, {**config, "isolation.level": isolation})) as consumer:
        consumer.list_topics(topic, timeout=DEADLINE_S)  # Otherwise the first fetch waits half a second for metadata.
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
                raise TransientError(f"Kafka sent no more of {topic} for {_STALL_S:.0f} s: check the brokers.")
            yield records
            if records:
                moved_at = time.monotonic()


def read_records(settings: Settings, topic: str, starts: Offsets, ends: Offsets) -> Iterator[Message]:
    """Like `read`, one record at a time."""
    for messages in read(settings, topic, starts, ends):
        yield from messages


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
    """Find the records with `key` that are nearest to `ends`, or with `forwards` nearest to `starts`.

    A `key` of None matches every record. The search reads windows that start at `step` offsets and grow. For each
    partition with a match, it returns all the matches in the first such window, in offset order.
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
    """Yield one partition's records for the core, in batches, each with its next offset. The last batch is empty."""
    for messages in read(settings, topic, {partition: start}, {partition: end}):
        if records := to_log_records(messages):
            yield records, records[-1].offset + 1
    yield [], end


def to_log_records(messages: Iterable[Message]) -> list[LogRecord]:
    return [LogRecord(m.offset(), m.timestamp()[1], m.key(), m.value(), m.headers() or ()) for m in messages]  # type: ignore[arg-type]


def raise_unless_transient(error: KafkaError, topic: str, partition: int, tolerated: Collection[int] = ()) -> None:
    if error.code() in OUT_OF_RANGE:
        raise PositionLost(f"The wanted offset is not in partition {partition} of {topic}: read from `start`.")
    if error.code() not in (*_DISCONNECTED, *tolerated) and not error.retriable():
        raise KafkaException(error)


def group_offsets(settings: Settings, role: str, partitions: list[TopicPartition]) -> list[TopicPartition]:
    """The offsets that the instance's group with this role has committed. A partition with none has a negative offset.

    The request uses a consumer that never joins the group. `groups.py` says why the admin client is not used.
    """
    timeouts_s = iter([1.0])  # The first try is short, so that a missing ACL is reported soon.

    def ask() -> list[TopicPartition]:
        try:
            return consumer.committed(partitions, next(timeouts_s, DEADLINE_S))
        except KafkaException:
            # If the login may not see the group, the request only times out, and the cause comes as an event.
            if (event := consumer.poll(0)) is not None and event.error() is not None:
                raise KafkaException(event.error()) from None
            raise

    with closing(new_consumer(settings, {"group.id": settings.topic(role)})) as consumer:
        return retry(ask, lambda error: not is_forbidden(error), DEADLINE_S)
