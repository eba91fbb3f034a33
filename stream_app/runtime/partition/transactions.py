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
from ...kafka.clients import DEADLINE_S, code_of
from ...kafka.cluster import Cluster
from ...kafka.reading import read
from ...kafka.topic_ids import IDS_HEADER, TopicIds, loss_text
from ...kafka.topic_setup import ensure_topics
from ...kafka.topics import ROLES, Topic, optional_topics
from ...kafka.writing import Guard, TransactionalWriter
from .damage import find_damage
from .manifest import MANIFEST_HEADER, UNSHARED, Manifest, digest, last_is_whole
from .origin import stored_origin
from .rows import row_bytes_max

BARRIER_KEY = b"!barrier"
# A restore that reads nothing for this long has failed.
_SILENCE_S = 3 * DEADLINE_S


class Changelog(NamedTuple):
    """A changelog partition as it stands once the previous task is fenced."""

    id: str  # Differs once the topic is made again.
    start: int
    end: int
    tombstones_kept_ms: int
    row_bytes_max: int = sys.maxsize  # A longer row is split.


class PartitionTransactions(Protocol):
    """After any exception it cannot be used again: close it, and make another."""

    def fence(self) -> Changelog:
        """End the previous task's open transaction, and refuse its commits from now on."""

    def read_to_barrier(self, start: int) -> Iterator[tuple[list[Change], int]]:
        """Commit a barrier. Then yield what was committed from `start` up to it, each time with the next offset."""

    def commit(self, result: Result, on_sent: Callable[[], None] = ...) -> None:
        """All of it or none, and after an exception it is not known which. `on_sent` precedes the wait for Kafka."""

    def check_topics(self) -> None:
        """After the fence: raise if the stored state was made with other topics than these."""

    def check_store(self, store: Table) -> None:
        """For a store of another changelog: raise if it has the only copy of this partition's state."""

    def close(self) -> None: ...


class KafkaTransactions:
    def __init__(self, cluster: Cluster, partition: int) -> None:
        self._cluster, self._settings, self._partition = cluster, cluster.settings, partition
        self._changelog = cluster.settings.topic("changelog")
        self._end = 0
        self._manifest: Manifest = {}
        self._has_state = True
        self.topics: dict[str, Topic] = {}  # By role, as they were at the fence.
        self.ids: TopicIds | None = None  # What each commit says that it was made with.

    def fence(self) -> Changelog:
        settings, cluster, only = self._settings, self._cluster, [self._partition]
        topics = self.topics = cluster.topics(ROLES) | optional_topics(settings, cluster.admin)
        topic, events = topics["changelog"], topics["events"]
        # The id names the partition and not the worker, which is what lets a new task fence the previous one.
        transactional_id = settings.topic(f"partition-{self._partition}")
        guard = Guard(
            {one.name: range(events.partitions) if one is events else only for one in topics.values()},
            lambda timeout_s: cluster.closes_within(
                [topics[role] for role in UNSHARED if role in topics], timeout_s, only
            ),
            {transactional_id: lambda: last_is_whole(cluster, topics, self._partition)},
        )
        config = {"linger.ms": 100, "delivery.report.only.error": True}  # The commit flushes.
        self._writer = TransactionalWriter(settings, transactional_id, guard, config)
        start = self._cluster.start_offsets(topic, only)[self._partition]
        self._end = self._cluster.end_offsets(topic, only)[self._partition]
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
                    raise Interrupted(f"Kafka gave nothing of {self._changelog} for {_SILENCE_S:.0f} s")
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
        # With another log too, the whole instance is a new one.
        if not self._has_state and origin is not None and not origin.has_lost(self.topics["events"].id):
            raise StreamAppError(loss_text(self._settings, "changelog"))

    def close(self) -> None:
        with suppress(AttributeError):  # It never fenced.
            del self._writer  # The next `fence` aborts what it left open.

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
