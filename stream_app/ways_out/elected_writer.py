"""Copying `state` into a topic of one partition, by one of any number of processes.

A consumer group picks the writer. For exactly once, a transactional id fences the one before it. Each step ends with a
checkpoint record, so the topic itself says where the next writer goes on.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, Protocol

import msgspec
from confluent_kafka import OFFSET_END, Consumer, KafkaException, Message, TopicPartition

from ..core.records import Headers
from ..errors import StreamAppError
from ..kafka.batching import batch_limit
from ..kafka.clients import DEADLINE_S, explain, is_forbidden, new_consumer, new_producer, now_ms
from ..kafka.cluster import Cluster
from ..kafka.deliveries import Deliveries
from ..kafka.reading import read, search
from ..kafka.retry import keep_trying
from ..kafka.sizes import message_bytes_max
from ..kafka.topic_policy import SIZE
from ..kafka.topic_setup import create_topics
from ..kafka.topics import Topic
from ..kafka.writing import Guard, TransactionalWriter
from ..settings import Settings
from .following import StatePosition, Step, follow, log

# No feature id is these bytes, since they are not UTF-8.
CHECKPOINT_KEY = b"\xffcheckpoint"

_PAUSE_S = 0.1  # Between small transactions: committing flat out takes most of a core.
_HOUR_MS = 3_600_000


class CopyCheckpoint(msgspec.Struct, frozen=True):
    position: StatePosition
    caught_up: bool
    own: msgspec.Raw  # The copier's own state.
    format: int = 1


class CopyWriter:
    """Writes the steps of one turn as the writer. A step begins with its first record, and ends with a checkpoint.

    With `plain_config` it uses no transactions, and so leaves no markers. A crash can then repeat a step's records.
    """

    def __init__(self, cluster: Cluster, topic: Topic, plain_config: dict[str, Any] | None) -> None:
        self._topic, self._deliveries = topic.name, Deliveries()
        self.begun = False
        config = {"on_delivery": self._deliveries.note, "message.max.bytes": min(topic.message_bytes, 10**9)}
        self._transactions: TransactionalWriter | None = None
        if plain_config is not None:
            self._producer = new_producer(cluster.settings, config | plain_config, [topic.name])
            return
        # No reader has seen a hanging step, so it is aborted and written again from the checkpoint before it.
        name = f"{topic.name}.writer"
        guard = Guard({topic.name: [0]}, partial(cluster.closes_within, [topic]), {name: lambda: False})
        self._transactions = TransactionalWriter(cluster.settings, name, guard, config)
        self._producer = self._transactions.producer

    def write(self, key: bytes | None, value: bytes | None, headers: Headers = ()) -> None:
        if self._transactions is not None and not self.begun:
            self._transactions.begin()
        self.begun = True
        self._producer.produce(self._topic, value, key, partition=0, headers=list(headers))

    def write_and_locate(self, key: bytes, value: bytes) -> int:
        """Wait for the record's offset."""
        self.write(key, value)
        if self._transactions is None:
            self._deliveries.wait(self._producer)
        else:
            self._transactions.wait(self._deliveries)
        return self._deliveries.last_offset

    def commit(self, checkpoint: CopyCheckpoint) -> None:
        if self._transactions is None:
            self._deliveries.wait(self._producer)  # First, so that no checkpoint is ahead of a record that failed.
            self.write_and_locate(CHECKPOINT_KEY, msgspec.json.encode(checkpoint))
        else:
            self.write(CHECKPOINT_KEY, msgspec.json.encode(checkpoint))
            self._transactions.commit()
        self.begun = False


class Copier(Protocol):
    """Turns revisions into the topic's records. Each turn as the writer makes a new one from the last checkpoint."""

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
        raise StreamAppError(f"The topic {name} needs one partition and cleanup.policy=delete: make it again so.")
    return topic


def records(settings: Settings, topic: str, start: int, end: int) -> Iterator[Message]:
    for messages in read(settings, topic, {0: start}, {0: end}):
        yield from messages


def last_checkpoint(settings: Settings, topic: str, start: int, end: int) -> tuple[int, CopyCheckpoint] | None:
    """The last committed checkpoint in this range, with its offset."""
    found = search(settings, topic, {0: start}, {0: end}, CHECKPOINT_KEY, step=2).get(0)
    return (found[-1].offset() or 0, checkpoint_of(found[-1])) if found else None


def checkpoint_of(message: Message) -> CopyCheckpoint:
    checkpoint = msgspec.json.decode(message.value() or b"", type=CopyCheckpoint)
    if checkpoint.format != 1:
        raise StreamAppError(f"{message.topic()} was written by a newer stream-app: upgrade this one.")
    return checkpoint


def refresh_ms(*kept_ms: int) -> int:
    """How often an idle writer writes, so that its last record never gets as old as any of these retention times."""
    return min(_HOUR_MS, *(kept // 4 if kept > 0 else _HOUR_MS for kept in kept_ms))


class ElectedWriter(threading.Thread):
    """A thread that writes the topic while its group chooses it, and tries again after any failure."""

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
        """`first` is where to begin if the topic was never written; by default, the start of `state`."""
        super().__init__(name=topic, daemon=True)
        self._settings, self._topic, self._new_copier = settings, topic, new_copier
        self._first, self._records_max = first, records_max
        self._plain_config = plain_config
        self._chosen = False
        self._closing = threading.Event()
        self.refusal: str | None = None  # Set while Kafka's ACLs keep it from working.

    def run(self) -> None:
        keep_trying(self._join_election, self._report, self._closing)

    def close(self) -> None:
        self._closing.set()
        self.join(DEADLINE_S)

    def _report(self, error: Exception) -> None:
        self.refusal = explain(error) if is_forbidden(error) else None
        is_known = isinstance(error, KafkaException | StreamAppError)
        log.warning("The writer of %s will try again. %s", self._topic, explain(error), exc_info=not is_known and error)

    def _join_election(self) -> None:
        cluster = Cluster(self._settings)
        cluster.topic("state")
        ensure_copy_topic(cluster, self._topic)
        timeout_ms = self._settings.session_timeout
        config = {"group.id": f"{self._topic}.writer", "session.timeout.ms": timeout_ms}
        config |= {"heartbeat.interval.ms": min(1000, timeout_ms // 4), "max.poll.interval.ms": max(timeout_ms, 60_000)}
        self._chosen = False
        with closing(new_consumer(self._settings, config)) as member:
            member.subscribe([self._topic], on_assign=self._on_assign, on_revoke=self._on_revoke)
            while not self._closing.is_set():
                if self._is_chosen(member, 0.1):
                    self._write(cluster, member)

    def _on_assign(self, member: Consumer, partitions: list[TopicPartition]) -> None:
        member.assign([TopicPartition(self._topic, one.partition, OFFSET_END) for one in partitions])
        member.pause(partitions)  # The consumer serves only for the election.
        self._chosen = bool(partitions)

    def _on_revoke(self, member: Consumer, partitions: list[TopicPartition]) -> None:
        self._chosen = False

    def _is_chosen(self, member: Consumer, wait_s: float) -> bool:
        message = member.poll(wait_s)
        if message is not None and (error := message.error()) is not None:
            raise KafkaException(error)
        return self._chosen and not self._closing.is_set()

    def _write(self, cluster: Cluster, member: Consumer) -> None:
        """Copy until the group chooses another member, or until any error."""
        topic = ensure_copy_topic(cluster, self._topic)
        writer = CopyWriter(cluster, topic, self._plain_config)  # First: only now is the last checkpoint final.
        start, end = cluster.start_offsets(topic)[0], cluster.end_offsets(topic)[0]
        _, stored = last_checkpoint(self._settings, topic.name, start, end) or (0, None)
        if stored is None and start > 0:
            log.warning("%s was last written longer ago than it keeps records: starting over.", topic.name)
        position = stored.position if stored else self._first if start == 0 else None
        state = cluster.topic("state")
        idle_ms = refresh_ms(int(topic.config["retention.ms"]), state.tombstones_kept_ms)
        copier, written_ms, self.refusal = self._new_copier(topic, stored), 0, None
        with closing(follow(cluster, position, records_max=partial(batch_limit, self._records_max))) as steps:
            for step in steps:
                if not self._is_chosen(member, 0):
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
