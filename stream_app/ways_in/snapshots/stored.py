"""A layer whose last snapshot is kept in Kafka, as a digest for each feature.

A large snapshot takes many transactions. Each holds some events, the digests of those same features, and the head. So
whatever a kill leaves, the digests say what was sent, and the next snapshot is compared with that. A transactional id
names the layer: a writer fences the one before it, and only then reads what that one has committed.
"""

import random
import time
import uuid
from collections.abc import Iterable, Iterator
from zlib import crc32

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message

from ...core.formats.codecs import to_json
from ...errors import StreamAppError
from ...kafka.batching import batch_limit, retry_smaller
from ...kafka.clients import code_of, is_forbidden
from ...kafka.cluster import Cluster
from ...kafka.deliveries import Deliveries
from ...kafka.reading import read, search
from ...kafka.topic_setup import ensure_topics
from ...kafka.topics import Topic
from ...kafka.writing import Guard, TransactionalWriter
from ...settings import Settings
from ..event_producer import routed
from .layer import DIGEST_BYTES, Change, Comparison, Head, Layer, Snapshot
from .topic import ensure_topic, layer_partition

# No feature id is these bytes, since they are not UTF-8. They are the first and last records of a transaction.
BEGIN, HEAD = b"\xffbegin", b"\xffhead"
# Either keeps a transaction far from its timeout.
_BATCH_CHANGES, _BATCH_BYTES = 10_000, 8 * 2**20
_ATTEMPTS = 8


class StoredHead(msgspec.Struct):
    head: msgspec.Raw
    events_id: str
    format: int = 1


class StoredLayer(Layer):
    """Stored format 1. A key is the source, a zero byte, and a feature's id, `BEGIN` or `HEAD`.

    A feature's value is a checksum of the id of the topic `events` (4 bytes), its digest and its alias.
    """

    def __init__(self, settings: Settings, source: str | None) -> None:
        super().__init__(source)
        self._settings, self._cluster = settings, Cluster(settings)
        self._prefix, self._partition = f"{source or ''}\0".encode(), layer_partition(source)
        self._writer: TransactionalWriter | None = None
        self._token = b""  # Tells this writer's transactions from a rival's.
        self._deliveries = Deliveries()
        self._topic_ids: tuple[str, str] | None = None
        self._position = self._written = 0  # The next offset to read, and the one after this writer's last record.
        self._read_at = 0.0

    def refresh(self) -> None:
        """Read what has been committed since the last time."""
        self._events = ensure_topics(self._settings, self._cluster.admin)["events"]
        self._topic = ensure_topic(self._cluster)
        topic_ids = self._events.id, self._topic.id
        # After a long pause, compaction may have removed tombstones that this reader has not seen.
        if topic_ids != self._topic_ids or time.time() - self._read_at > self._topic.tombstones_kept_ms / 2000:
            self.forget()
            self._topic_ids, self._position, self._written, self._writer = topic_ids, 0, 0, None
        try:
            self._catch_up()
        except BaseException:  # Its own last transaction may have lost a marker, which only a new writer mends.
            self._writer, self._written = None, 0
            raise

    def commit(self, snapshot: Snapshot, max_shrink: float) -> Comparison:
        """Send the snapshot's events. If a rival writer fences this one, it starts again from what both have sent."""
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return retry_smaller(lambda: self._commit_or_drop_writer(snapshot, max_shrink))
            except BaseException as error:
                is_lost = isinstance(error, KafkaException) and code_of(error) != KafkaError._TIMED_OUT
                if not is_lost or is_forbidden(error) or attempt == _ATTEMPTS:
                    raise
            time.sleep(random.uniform(0, 0.5 * attempt))  # By chance, so that two rivals fall out of step.
        raise AssertionError

    def _commit_or_drop_writer(self, snapshot: Snapshot, max_shrink: float) -> Comparison:
        try:
            return self._commit(snapshot, max_shrink)
        except BaseException:
            self._writer = None
            raise

    def _commit(self, snapshot: Snapshot, max_shrink: float) -> Comparison:
        self.refresh()
        if self._writer is None and self.refusal_of(snapshot) is None:
            self._take_over()
        comparison = self.compare(snapshot, max_shrink)
        if (head := comparison.head) is None:
            return comparison
        meanwhile = msgspec.structs.replace(head, size=comparison.size_meanwhile, is_whole=False)
        for changes, is_last in _batches(self.changes(snapshot, comparison)):
            punctuations = [one.value for one in snapshot.punctuations if is_last]
            self._transact(changes, head if is_last else meanwhile, punctuations)
        return comparison

    def _take_over(self) -> None:
        only, name = [self._partition], self._settings.topic(f"layer.{self.source or ''}")

        def is_closed(timeout_s: float) -> bool:
            closes = self._cluster.closes_within
            return closes([self._topic], timeout_s, only) and closes([self._events], timeout_s)

        partitions = {self._events.name: range(self._events.partitions), self._topic.name: only}
        guard = Guard(partitions, is_closed, {name: self._last_is_whole})
        self._deliveries, self._token = Deliveries(), uuid.uuid4().hex.encode()
        writer = self._writer = TransactionalWriter(self._settings, name, guard, {"linger.ms": 20})
        # An end offset may be stale. All that the last writer committed comes before a record of this one.
        self._transact([], None)
        self._catch_up()
        self._writer = writer  # If a rival has come since, the next transaction fails.

    def _transact(self, changes: list[Change], head: Head | None, punctuations: Iterable[bytes | None] = ()) -> None:
        assert self._writer is not None
        produce, writer, topic, prefix = self._writer.begin(), self._writer, self._topic.name, self._prefix

        def write_alone(key: bytes, value: bytes) -> None:
            writer.wait(self._deliveries)
            produce(topic, value, prefix + key, self._partition, on_delivery=self._deliveries.note)
            writer.wait(self._deliveries)

        write_alone(BEGIN, self._token)
        checksum = events_checksum(self._events)
        for feature_id, event, digest, alias, _ in changes:
            if event is not None:
                produce(self._events.name, event, feature_id)
            produce(topic, digest and checksum + digest + alias, prefix + feature_id, self._partition)
        for punctuation in punctuations:
            for name, key, value, partition in routed(self._events, None, punctuation):
                produce(name, value, key, partition)
        if head is not None:
            write_alone(HEAD, to_json(StoredHead(msgspec.Raw(to_json(head)), self._events.id)))
        self._writer.commit()
        self._written = self._deliveries.last_offset + 1

    def _catch_up(self) -> None:
        number, only, began = self._partition, [self._partition], time.time()
        start = max(self._position, self._cluster.start_offsets(self._topic, only)[number])
        end = max(self._written, self._cluster.end_offsets(self._topic, only, stable=True)[number])
        for messages in read(self._settings, self._topic.name, {number: start}, {number: end}):
            self.remember(self._changes_in(messages))
        self._position, self._read_at = max(start, end), began

    def _changes_in(self, messages: list[Message]) -> Iterator[Change]:
        """It takes in the layer's other records as it meets them."""
        checksum, alias_at = events_checksum(self._events), 4 + DIGEST_BYTES
        for message in messages:
            key, value = message.key() or b"", message.value()
            if not key.startswith(self._prefix):
                continue
            if (key := key[len(self._prefix) :]) == BEGIN:
                self._writer = self._writer if value == self._token else None
            elif key == HEAD:
                self.head = self._head_in(value or b"")
            elif value is None:
                yield Change(key, None)
            else:  # An `events` that was made again has never had the feature, so no digest may match.
                yield Change(key, None, value[4:alias_at] if value.startswith(checksum) else b"", value[alias_at:])

    def _head_in(self, value: bytes) -> Head | None:
        stored = msgspec.json.decode(value, type=StoredHead)
        if stored.format != 1:
            raise StreamAppError(f"{self._topic.name} was written by a newer stream-app: upgrade this one.")
        return msgspec.json.decode(stored.head, type=Head) if stored.events_id == self._events.id else None

    def _last_is_whole(self) -> bool:
        """Whether to commit a transaction that may have lost a marker: it reached its head, and was not aborted."""
        cluster, topic, number, only = self._cluster, self._topic, self._partition, [self._partition]
        starts, ends = cluster.start_offsets(topic, only), cluster.end_offsets(topic, only)
        begun = search(self._settings, topic.name, starts, ends, self._prefix + BEGIN, uncommitted=True)
        if not begun:
            return False
        starts = {number: begun[number][-1].offset() or 0}
        heads = search(self._settings, topic.name, starts, ends, self._prefix + HEAD, uncommitted=True)
        if not heads:
            return False
        if (at := heads[number][-1].offset() or 0) >= cluster.end_offsets(topic, only, stable=True)[number]:
            return True
        return bool(search(self._settings, topic.name, {number: at}, {number: at + 1}))


def events_checksum(events: Topic) -> bytes:
    return crc32(events.id.encode()).to_bytes(4, "big")


def _batches(changes: Iterable[Change]) -> Iterator[tuple[list[Change], bool]]:
    """Each with whether it is the last. There is at least one."""
    batch: list[Change] = []
    size = 0
    for change in changes:
        if len(batch) >= batch_limit(_BATCH_CHANGES) or size > batch_limit(_BATCH_BYTES):
            yield batch, False
            batch, size = [], 0
        batch.append(change)
        size += len(change.event or b"")
    yield batch, True
