"""Copying `state` into a topic of one partition. Many processes may run this, and one at a time writes.

A consumer group elects the writer. For exactly once, a shared transactional id locks out the previous writer. Each step
ends with a checkpoint record, so the next writer finds in the topic itself where to resume.
"""

import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, Protocol

import msgspec
from confluent_kafka import Message

from ..core.records import Headers
from ..errors import StreamAppError
from ..kafka.batching import batch_limit
from ..kafka.clients import DEADLINE_S, explain, is_forbidden, new_producer, now_ms
from ..kafka.cluster import Cluster
from ..kafka.deliveries import Deliveries
from ..kafka.membership import GroupMember
from ..kafka.reading import search
from ..kafka.sizes import message_bytes_max
from ..kafka.topic_policy import SIZE
from ..kafka.topic_setup import create_topics
from ..kafka.topics import Topic
from ..kafka.writing import HangingTransactionRules, TransactionalWriter
from ..probes import CATCHING_UP, JOINING, Probes
from ..service import run_service
from ..settings import Settings
from .following import StatePosition, Step, follow, log

# This key cannot collide with a feature id, because it is not valid UTF-8.
CHECKPOINT_KEY = b"\xffcheckpoint"

_PAUSE_S = 0.1  # The pause between small transactions. Committing without one uses most of a core.
_HOUR_MS = 3_600_000
_STUCK_WRITER_MS = 60_000  # The group elects another writer if this one has not polled for this long.


class CopyCheckpoint(msgspec.Struct, frozen=True):
    position: StatePosition
    caught_up: bool
    own: msgspec.Raw  # What `Copier.state` returned, as JSON.
    format: int = 1


class CopyWriter:
    """The producer of one term as the elected writer. A step begins with its first record and ends with a checkpoint.

    With `plain_config` it uses no transactions, and so writes no markers. A crash can then repeat a step's records.
    """

    def __init__(self, cluster: Cluster, topic: Topic, plain_config: dict[str, Any] | None) -> None:
        self._topic, self._deliveries = topic.name, Deliveries()
        self.begun = False
        config = {"on_delivery": self._deliveries.note, "message.max.bytes": min(topic.message_bytes, 10**9)}
        self._transactions: TransactionalWriter | None = None
        if plain_config is not None:
            self._producer = new_producer(cluster.settings, config | plain_config, [topic.name])
            return
        # No reader has seen the records of a hanging transaction, so it is aborted, and its step is written again.
        name = f"{topic.name}.writer"
        rules = HangingTransactionRules(
            {topic.name: [0]}, partial(cluster.closes_within, [topic]), {name: lambda: False}
        )
        self._transactions = TransactionalWriter(cluster.settings, name, rules, config)
        self._producer = self._transactions.producer

    def write(self, key: bytes | None, value: bytes | None, headers: Headers = ()) -> None:
        if self._transactions is not None and not self.begun:
            self._transactions.begin()
        self.begun = True
        self._producer.produce(self._topic, value, key, partition=0, headers=list(headers))

    def write_and_locate(self, key: bytes, value: bytes) -> int:
        """Write a record, wait until Kafka acknowledges it, and return its offset."""
        self.write(key, value)
        if self._transactions is None:
            self._deliveries.wait(self._producer)
        else:
            self._transactions.wait(self._deliveries)
        return self._deliveries.last_offset

    def commit(self, checkpoint: CopyCheckpoint) -> None:
        if self._transactions is None:
            self._deliveries.wait(self._producer)  # Wait first, so that no checkpoint follows a record that failed.
            self.write_and_locate(CHECKPOINT_KEY, msgspec.json.encode(checkpoint))
        else:
            self.write(CHECKPOINT_KEY, msgspec.json.encode(checkpoint))
            self._transactions.commit()
        self.begun = False


class Copier(Protocol):
    """Turns revisions into the topic's records. A newly elected writer builds its copier from the last checkpoint."""

    def copy(self, step: Step, writer: CopyWriter) -> None: ...

    def state(self) -> object: ...


def copy_topic_config(settings: Settings) -> dict[str, str]:
    return {
        "cleanup.policy": "delete",
        "retention.ms": str(settings.retention or -1),
        SIZE: str(message_bytes_max(settings)),
    }


def ensure_copy_topic(cluster: Cluster, name: str) -> Topic:
    if (topic := cluster.find_topic(name)) is None:
        config = copy_topic_config(cluster.settings)
        # The workers may have a higher `max_record_size` than this process.
        config[SIZE] = str(max(int(config[SIZE]), cluster.topic("state").message_bytes))
        topic = create_topics(cluster.admin, cluster.settings, {name: config}, 1)[name]
    if topic.partitions != 1 or topic.config["cleanup.policy"] != "delete":
        raise StreamAppError(f"The topic {name} needs one partition and cleanup.policy=delete: recreate it with those.")
    return topic


def last_checkpoint(settings: Settings, topic: str, start: int, end: int) -> tuple[int, CopyCheckpoint] | None:
    """The offset and the value of the last committed checkpoint in this range."""
    found = search(settings, topic, {0: start}, {0: end}, CHECKPOINT_KEY, step=2).get(0)
    return (found[-1].offset() or 0, checkpoint_of(found[-1])) if found else None


def checkpoint_of(message: Message) -> CopyCheckpoint:
    checkpoint = msgspec.json.decode(message.value() or b"", type=CopyCheckpoint)
    if checkpoint.format != 1:
        raise StreamAppError(f"{message.topic()} was written by a newer stream-app: upgrade this one.")
    return checkpoint


def refresh_ms(*kept_ms: int) -> int:
    """How often an idle writer writes a checkpoint, so that the last one never reaches any of these retention times."""
    return min(_HOUR_MS, *(kept // 4 if kept > 0 else _HOUR_MS for kept in kept_ms))


class ElectedWriter(threading.Thread):
    """A thread that writes the topic while this process is elected, and retries after any failure."""

    def __init__(
        self,
        settings: Settings,
        topic: str,
        new_copier: Callable[[Topic, CopyCheckpoint | None], Copier],
        *,
        first: StatePosition | None = None,
        records_max: int = 10_000,
        plain_config: dict[str, Any] | None = None,
    ) -> None:
        """`first` is where in `state` to begin if the topic was never written. The default is the start."""
        super().__init__(name=topic, daemon=True)
        self._settings, self._topic, self._new_copier = settings, topic, new_copier
        self._first, self._records_max = first, records_max
        self._plain_config = plain_config
        self._probes = Probes(settings, topic, [])
        self._closing = threading.Event()
        self.refusal: str | None = None  # The error message, while Kafka's ACLs deny this writer access.

    def run(self) -> None:
        name = self._topic.removeprefix(self._settings.topic(""))
        run_service(name, self._join_election, self._probes, stop=self._closing, may_retry=self._note_failure)

    def close(self) -> None:
        self._closing.set()
        self.join(DEADLINE_S)

    def _note_failure(self, error: Exception) -> bool:
        """Every failure is retried, since this thread has no caller to raise it to."""
        self.refusal = explain(error) if is_forbidden(error) else None
        return True

    def _join_election(self) -> None:
        cluster = Cluster(self._settings)
        cluster.topic("state")
        ensure_copy_topic(cluster, self._topic)
        config = {"max.poll.interval.ms": max(self._settings.session_timeout, _STUCK_WRITER_MS)}
        with closing(GroupMember(self._settings, f"{self._topic}.writer", self._topic, config)) as member:
            while not self._closing.is_set():
                if self._is_elected(member, 0.1):
                    self._write(cluster, member)
                else:
                    self._probes.note(None if member.has_joined else JOINING)

    def _is_elected(self, member: GroupMember, wait_s: float) -> bool:
        member.poll(wait_s)
        return bool(member.assigned) and not self._closing.is_set()

    def _write(self, cluster: Cluster, member: GroupMember) -> None:
        """Copy until the group elects another member, or until any error."""
        topic = ensure_copy_topic(cluster, self._topic)
        # The last checkpoint is final only once this producer has locked out the previous writer.
        writer = CopyWriter(cluster, topic, self._plain_config)
        start, end = cluster.offset_range(topic, 0)
        _, stored = last_checkpoint(self._settings, topic.name, start, end) or (0, None)
        if stored is None and start > 0:
            log.warning("%s was last written longer ago than it keeps records: starting over.", topic.name)
        position = stored.position if stored else self._first if start == 0 else None
        state = cluster.topic("state")
        idle_ms = refresh_ms(int(topic.config["retention.ms"]), state.tombstones_kept_ms)
        copier, written_ms, self.refusal = self._new_copier(topic, stored), 0, None
        with closing(follow(cluster, position, records_max=partial(batch_limit, self._records_max))) as steps:
            for step in steps:
                if not self._is_elected(member, 0):
                    return
                if step.start_over:
                    log.warning("%s: %s starts over.", step.start_over, topic.name)
                copier.copy(step, writer)
                has_changed = stored is None or stored.caught_up != step.caught_up
                if writer.begun or (step.caught_up and (has_changed or now_ms() - written_ms > idle_ms)):
                    own = msgspec.Raw(msgspec.json.encode(copier.state()))
                    stored = CopyCheckpoint(step.position, step.caught_up, own)
                    writer.commit(stored)
                    written_ms = now_ms()
                    if step.caught_up and len(step.messages) < batch_limit(self._records_max) // 2:
                        self._closing.wait(_PAUSE_S)
                self._probes.note(None if step.caught_up else CATCHING_UP, as_of_ms=step.position.as_of_ms)
