"""One partition's use of Kafka: the transactions that it writes, and the changelog that it reads back."""

import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import NamedTuple, Protocol

from confluent_kafka import KafkaError, KafkaException

from ...core.formats.codecs import to_json
from ...core.result import Result
from ...core.state.stored import Change, Table
from ...errors import Interrupted, StreamAppError
from ...instance.damage import find_damage
from ...instance.origin import stored_origin
from ...instance.topic_ids import IDS_HEADER, TopicIds, loss_text
from ...kafka.clients import DEADLINE_S, code_of
from ...kafka.cluster import Cluster
from ...kafka.reading import read
from ...kafka.topic_setup import ensure_topics
from ...kafka.topics import ROLES, Topic, optional_topics
from ...kafka.writing import HangingTransactionRules, TransactionalWriter
from .manifest import MANIFEST_HEADER, SHARED_ROLES, Manifest, digest, last_is_whole
from .rows import row_bytes_max

BARRIER_KEY = b"!barrier"
# A restore fails if it reads nothing for this long.
_SILENCE_S = 3 * DEADLINE_S


class Changelog(NamedTuple):
    """A changelog partition just after the previous task was locked out."""

    id: str  # Changes when the topic is deleted and created again.
    start: int
    end: int
    tombstones_kept_ms: int
    row_bytes_max: int = sys.maxsize  # A longer row is split.


class PartitionTransactions(Protocol):
    """One task's transactions. After any exception, close the object and make a new one."""

    def lock_out_previous(self) -> Changelog:
        """End the previous task's open transaction, and refuse its commits from now on."""

    def read_to_barrier(self, start: int) -> Iterator[tuple[list[Change], int]]:
        """Commit a barrier record, and yield the changes from `start` up to it, each batch with its next offset."""

    def commit(self, result: Result, on_sent: Callable[[], None] = ...) -> None:
        """Commit all of `result` or none. After an exception the outcome is unknown.

        `on_sent` is called once the producer has the records, before the wait for Kafka.
        """

    def check_topics(self) -> None:
        """Raise if the stored state was made with other topics. Call this after `lock_out_previous`."""

    def check_store(self, store: Table) -> None:
        """For a store that followed an earlier changelog: raise if it holds the only copy of the partition's state."""

    def close(self) -> None: ...


class KafkaTransactions:
    """A worker's transactions. A subclass for another writer has its own id, changelog and outputs."""

    _WRITER = "partition"

    def __init__(self, cluster: Cluster, partition: int) -> None:
        self._cluster, self._settings, self._partition = cluster, cluster.settings, partition
        self._end = 0
        self._manifest: Manifest = {}
        self._has_state = True
        self.topics: dict[str, Topic] = {}  # By role, as they were at `lock_out_previous`.
        self.ids: TopicIds | None = None  # Written in a header of each commit's checkpoint.

    def lock_out_previous(self) -> Changelog:
        settings, cluster, only = self._settings, self._cluster, [self._partition]
        topics = self.topics = self._written_topics()
        topic, unshared = topics["changelog"], [one for role, one in topics.items() if role not in SHARED_ROLES]
        self._changelog = topic.name
        # The id names the partition and not the worker, so that a new task locks out the previous one.
        transactional_id = settings.topic(f"{self._WRITER}-{self._partition}")
        rules = HangingTransactionRules(
            {one.name: range(one.partitions) if role == "events" else only for role, one in topics.items()},
            lambda timeout_s: cluster.closes_within(unshared, timeout_s, only),
            {transactional_id: lambda: last_is_whole(cluster, topics, self._partition)},
        )
        config = {"linger.ms": 100, "delivery.report.only.error": True}  # The commit flushes.
        self._writer = TransactionalWriter(settings, transactional_id, rules, config)
        start, self._end = cluster.offset_range(topic, self._partition)
        return Changelog(topic.id, start, self._end, topic.tombstones_kept_ms, row_bytes_max(settings, topic))

    def read_to_barrier(self, start: int) -> Iterator[tuple[list[Change], int]]:
        # An end offset would not do: it may be stale, or follow a marker that no reader is ever given.
        token = uuid.uuid4().hex.encode()
        self.commit(Result(changes=[(BARRIER_KEY, token)]))
        position, moved_at = start, time.monotonic()
        with closing(read(self._settings, self._changelog, {self._partition: start})) as batches:
            for messages in batches:
                changes: list[Change] = []
                for message in messages:
                    key = message.key()
                    if key != BARRIER_KEY:
                        changes.append((key or b"", message.value()))
                    elif message.value() == token:
                        yield changes, (message.offset() or 0) + 1
                        return
                    elif (message.offset() or 0) >= self._end:
                        raise Interrupted("another process has taken the partition")
                if messages:
                    position, moved_at = (messages[-1].offset() or 0) + 1, time.monotonic()
                elif time.monotonic() - moved_at > _SILENCE_S:
                    raise Interrupted(f"Kafka sent no records of {self._changelog} for {_SILENCE_S:.0f} s")
                yield changes, position

    def commit(self, result: Result, on_sent: Callable[[], None] = lambda: None) -> None:
        if new := [role for role, messages in result.outputs().items() if messages and role not in self.topics]:
            made = ensure_topics(self._settings, self._cluster.admin, extra=new)
            self.topics |= {role: made[role] for role in new}
        produce = self._writer.begin()
        try:
            self._produce(produce, result)
            on_sent()
            self._writer.commit()
        except KafkaException as error:
            if code_of(error) != KafkaError.MSG_SIZE_TOO_LARGE:
                raise
            raise StreamAppError(
                f"Partition {self._partition} has to write a record that is past the size limit: "
                "raise `max_record_size`, and run `stream-app topics --update`."
            ) from None

    def check_topics(self) -> None:
        damage = find_damage(self._cluster, [self._partition])
        damage.raise_if_any()
        self.ids, self._has_state = TopicIds.of(self.topics), bool(damage.commits)

    def check_store(self, store: Table) -> None:
        origin = stored_origin(store)
        # If the store also refers to an earlier log, the whole instance was created again and the store is obsolete.
        if not self._has_state and origin is not None and not origin.has_lost(self.topics["events"].id):
            raise StreamAppError(loss_text(self._settings, "changelog"))

    def close(self) -> None:
        with suppress(AttributeError):  # There is no writer before `lock_out_previous`.
            del self._writer  # The next `lock_out_previous` aborts any open transaction.

    def _written_topics(self) -> dict[str, Topic]:
        return self._cluster.topics(ROLES) | optional_topics(self._settings, self._cluster.admin)

    def _produce(self, produce: Callable[..., None], result: Result) -> None:
        partition = self._partition
        for role, messages in result.outputs().items():
            topic = self._settings.topic(role)
            if messages:
                self._manifest[role] = digest(*messages[-1][:2])
            for key, value, headers in messages:
                if headers is None:
                    produce(topic, value, key, partition)
                else:
                    produce(topic, value, key, partition, headers=list(headers))
        for target, (key, value, headers) in result.to_log:
            produce(self._settings.topic("events"), value, key, target, headers=list(headers or ()))
        changelog = self._changelog
        for key, value in islice(result.changes, len(result.changes) - 1):
            produce(changelog, value, key, partition)
        key, value = result.changes[-1]
        ids = [] if self.ids is None else [(IDS_HEADER, to_json(self.ids))]
        produce(changelog, value, key, partition, headers=[(MANIFEST_HEADER, to_json(self._manifest)), *ids])
