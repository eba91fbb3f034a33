"""A layer whose last snapshot is stored in the topic `snapshots`, as a digest for each feature.

A large snapshot takes many transactions. Each holds some events, the digests of the same features, and the head. So
after a kill the stored digests still match the events that were sent, and the next snapshot is compared with them. Each
layer has its own transactional id: a new writer locks out the previous one, and only then reads the layer.

An event that was sent may since have been lost or refused, so each snapshot is also compared with the workers' state.
"""

import random
import struct
import time
import uuid
from collections.abc import Iterable, Iterator

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message

from ...batches import by_size
from ...core.formats.codecs import to_json
from ...core.formats.times import NS_PER_MS
from ...errors import StreamAppError
from ...kafka.batching import batch_limit, retry_smaller
from ...kafka.clients import code_of, is_forbidden, now_ms
from ...kafka.cluster import Cluster
from ...kafka.deliveries import Deliveries
from ...kafka.reading import read, search
from ...kafka.topic_setup import ensure_topics
from ...kafka.writing import HangingTransactionRules, TransactionalWriter
from ...settings import Settings
from ..event_producer import routed
from .diff import DIGEST_BYTES, LayerChange, LayerDiff, LayerHead
from .layer import SnapshotLayer
from .outcome_reader import OutcomeReader
from .snapshot import Snapshot
from .topic import ensure_topic, layer_partition, may_have_missed_tombstones

# The keys of a transaction's first and last records. They are not valid UTF-8, so no feature id can equal them.
BEGIN, HEAD = b"\xffbegin", b"\xffhead"
# These limits keep a transaction far from its timeout.
_BATCH_CHANGES, _BATCH_BYTES = 10_000, 8 * 2**20
_ATTEMPTS = 8

_FORMAT = 2
_ROW_MARK = b"row2"
_ROW = struct.Struct(f">4s{DIGEST_BYTES}sqq")
_NO_TIME = -(2**63)
_EXTRAS = b"\xff"  # No alias has this byte, since an alias is UTF-8.
_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


class StoredHead(msgspec.Struct):
    head: msgspec.Raw
    events_id: str
    format: int = _FORMAT


class StoredLayer(SnapshotLayer):
    """Stored format 2. A key is the source, a zero byte, and then a feature's id, `BEGIN` or `HEAD`.

    A feature's value is `_ROW_MARK`, its digest, the two times of `SentEvent`, and its alias. `_EXTRAS` may follow,
    and then its `row_time`, `missing_ns` and `missing_serial` as a MessagePack array. A value of format 1 is four other
    bytes, the digest and the alias. It stays in that format until the feature's row changes.
    """

    def __init__(self, settings: Settings, source: str | None) -> None:
        super().__init__(source)
        self._settings, self._cluster = settings, Cluster(settings)
        self._prefix, self._partition = f"{source or ''}\0".encode(), layer_partition(source)
        self._writer: TransactionalWriter | None = None
        # The value of this writer's `BEGIN` records. Any other value means that another writer took over.
        self._token = b""
        self._deliveries = Deliveries()
        self._topic_ids: tuple[str, str] | None = None
        self._position = self._written = 0  # The next offset to read, and the one after this writer's last record.
        self._read_at = 0.0
        self._outcomes = OutcomeReader(self._cluster, self._database)

    def refresh(self) -> None:
        """Read the layer's records that have been committed since the last refresh."""
        self._topics = ensure_topics(self._settings, self._cluster.admin)
        self._events, self._topic = self._topics["events"], ensure_topic(self._cluster)
        topic_ids = self._events.id, self._topic.id
        if topic_ids != self._topic_ids or may_have_missed_tombstones(self._topic, self._read_at):
            self.forget()
            self._topic_ids, self._position, self._written, self._writer = topic_ids, 0, 0, None
        try:
            self._catch_up()
        # Kafka may have dropped the marker of this writer's last transaction. Only a new writer ends such a
        # transaction.
        except BaseException:
            self._writer, self._written = None, 0
            raise

    def read_outcomes(self) -> None:
        """Read the workers' state. Call this after `refresh`, so that it covers every event that the layer has sent."""
        self.outcomes_read_ns = None
        if self._outcomes.refresh(self._topics):
            self.outcomes_read_ns, self.forgotten_ns = now_ms() * NS_PER_MS, self._outcomes.forgotten_ns

    def commit(self, snapshot: Snapshot, max_shrink: float) -> LayerDiff:
        """Send the snapshot's events. If another writer locks this one out, read the layer again and retry."""
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return retry_smaller(lambda: self._commit_or_drop_writer(snapshot, max_shrink))
            except BaseException as error:
                is_lost = isinstance(error, KafkaException) and code_of(error) != KafkaError._TIMED_OUT
                if not is_lost or is_forbidden(error) or attempt == _ATTEMPTS:
                    raise
            # The jitter stops two writers from locking each other out for ever.
            time.sleep(random.uniform(0, 0.5 * attempt))
        raise AssertionError

    def _commit_or_drop_writer(self, snapshot: Snapshot, max_shrink: float) -> LayerDiff:
        try:
            return self._commit(snapshot, max_shrink)
        except BaseException:
            self._writer = None
            raise

    def _commit(self, snapshot: Snapshot, max_shrink: float) -> LayerDiff:
        self.refresh()
        if self.head is not None and snapshot.time_ns < self.head.time_ns:
            self.read_outcomes()  # The outcomes decide whether the head's time still applies.
        if refusal := self.refusal_of(snapshot):
            return refusal
        if self._writer is None:
            self._take_over()
        self.read_outcomes()
        diff = self.compare(snapshot, max_shrink)
        if (head := diff.head) is None:
            return diff
        meanwhile = msgspec.structs.replace(head, size=diff.size_meanwhile, is_whole=False)
        changes = self.changes(snapshot, diff)
        batches = iter(lambda: next(by_size(changes, _batch_share, batch_limit(_BATCH_BYTES)), []), [])
        batch = next(batches, [])
        for following in batches:
            self._transact(batch, meanwhile)
            batch = following
        self._transact(batch, head, [one.value for one in snapshot.punctuations])
        return diff

    def _take_over(self) -> None:
        only, name = [self._partition], self._settings.topic(f"layer.{self.source or ''}")

        def is_closed(timeout_s: float) -> bool:
            closes = self._cluster.closes_within
            return closes([self._topic], timeout_s, only) and closes([self._events], timeout_s)

        partitions = {self._events.name: range(self._events.partitions), self._topic.name: only}
        hanging_rules = HangingTransactionRules(partitions, is_closed, {name: self._last_is_whole})
        self._deliveries, self._token = Deliveries(), uuid.uuid4().hex.encode()
        writer = self._writer = TransactionalWriter(self._settings, name, hanging_rules, {"linger.ms": 20})
        # An end offset may be stale. So commit a record first: all of the previous writer's records are before it.
        self._transact([], None)
        self._catch_up()
        self._writer = writer  # If another writer has taken over in the meantime, the next transaction fails.

    def _transact(
        self, changes: list[LayerChange], head: LayerHead | None, punctuations: Iterable[bytes | None] = ()
    ) -> None:
        assert self._writer is not None
        produce, writer, topic, prefix = self._writer.begin(), self._writer, self._topic.name, self._prefix

        def write_alone(key: bytes, value: bytes) -> None:
            """Write one record, strictly after all earlier records of the transaction and before all later ones."""
            writer.wait(self._deliveries)
            produce(topic, value, prefix + key, self._partition, on_delivery=self._deliveries.note)
            writer.wait(self._deliveries)

        write_alone(BEGIN, self._token)
        events, number = self._events.name, self._partition
        for change in changes:
            if change.event is not None:
                produce(events, change.event, change.id)
            produce(topic, encode_row(change), prefix + change.id, number)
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

    def _changes_in(self, messages: list[Message]) -> Iterator[LayerChange]:
        """Yield the layer's feature rows. Its `BEGIN` and `HEAD` records update this object along the way."""
        for message in messages:
            key, value = message.key() or b"", message.value()
            if not key.startswith(self._prefix):
                continue
            if (key := key[len(self._prefix) :]) == BEGIN:
                self._writer = self._writer if value == self._token else None
            elif key == HEAD:
                self._note_head(value or b"")
            else:
                yield decode_row(key, value)

    def _note_head(self, value: bytes) -> None:
        stored = msgspec.json.decode(value, type=StoredHead)
        if stored.format > _FORMAT:
            raise StreamAppError(f"{self._topic.name} was written by a newer stream-app: upgrade this one.")
        self.head = msgspec.json.decode(stored.head, type=LayerHead)
        self.is_head_of_this_log = stored.events_id == self._events.id

    def _last_is_whole(self) -> bool:
        """Whether a hanging transaction should be committed: it wrote its head, and it was not aborted."""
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


def encode_row(change: LayerChange) -> bytes | None:
    if change.digest is None:
        return None
    sent_ns = _NO_TIME if change.sent_ns is None else change.sent_ns
    erased_ns = _NO_TIME if change.erased_ns is None else change.erased_ns
    row = _ROW.pack(_ROW_MARK, change.digest, sent_ns, erased_ns) + change.alias.encode()
    if change.row_time is None and change.missing_ns is None:
        return row
    return row + _EXTRAS + _pack((change.row_time, change.missing_ns, change.missing_serial))


def decode_row(feature_id: bytes, row: bytes | None) -> LayerChange:
    if row is None:
        return LayerChange(feature_id)
    if not row.startswith(_ROW_MARK):
        return LayerChange(feature_id, row[4 : 4 + DIGEST_BYTES], row[4 + DIGEST_BYTES :].decode())
    _, digest, sent_ns, erased_ns = _ROW.unpack_from(row)
    alias, _, extras = row[_ROW.size :].partition(_EXTRAS)
    sent_ns, erased_ns = None if sent_ns == _NO_TIME else sent_ns, None if erased_ns == _NO_TIME else erased_ns
    change = LayerChange(feature_id, digest, alias.decode(), sent_ns, erased_ns)
    if extras:
        change.row_time, change.missing_ns, change.missing_serial = _unpack(extras)
    return change


def _batch_share(change: LayerChange) -> int:
    """A change's size in a batch. The minimum keeps a batch of small changes within `_BATCH_CHANGES`."""
    return max(len(change.event or b""), _BATCH_BYTES // _BATCH_CHANGES)
