"""Copying `state` into a topic of one partition, by one of any number of processes.

A consumer group picks the writer. For exactly once, a transactional id fences the one before it. Each step ends with a
checkpoint record, so the topic itself says where the next writer goes on.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Protocol

import msgspec
from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from ..core.records import Headers
from ..errors import StreamAppError
from ..kafka.clients import DEADLINE_S, connect, explain, is_forbidden, message_bytes_max, new_consumer, new_producer
from ..kafka.reading import end_offsets, read, start_offsets
from ..kafka.topics import Topic, create_topics, describe_topics, existing_topic
from ..settings import Settings
from .following import Position, Step, follow, log, now_ms

# No feature id is these bytes, since they are not UTF-8.
CHECKPOINT_KEY = b"\xffcheckpoint"

_PAUSE_S = 0.1  # Between small transactions: committing flat out takes most of a core.
_RETRY_S = 1.0
_HOUR_MS = 3_600_000


class Checkpoint(msgspec.Struct, frozen=True):
    position: Position
    caught_up: bool
    own: msgspec.Raw  # The copier's state.
    format: int = 1


class Transaction:
    """Begins with its first record."""

    def __init__(self, producer: Producer, topic: str) -> None:
        self._producer, self._topic = producer, topic
        self.begun = False

    @staticmethod
    def take_over(settings: Settings, topic: str, config: dict[str, object]) -> Producer:
        """Only after this is the last checkpoint sure to be the last."""
        producer = new_producer(settings, config | {"transactional.id": f"{topic}.writer"})
        producer.list_topics(topic, timeout=DEADLINE_S)
        producer.init_transactions(3 * DEADLINE_S)
        return producer

    def write(self, key: bytes | None, value: bytes | None, headers: Headers = (), **options: object) -> None:
        if not self.begun:
            self._begin()
            self.begun = True
        self._producer.produce(self._topic, value, key, partition=0, headers=list(headers), **options)  # type: ignore[arg-type]

    def write_and_locate(self, key: bytes, value: bytes) -> int:
        """Wait for the record's offset."""
        reports: list[tuple[KafkaError | None, Message]] = []
        self.write(key, value, on_delivery=lambda *report: reports.append(report))
        self._producer.flush(DEADLINE_S)
        if not reports or reports[0][0] is not None:
            raise KafkaException(reports[0][0] if reports else KafkaError(KafkaError._TIMED_OUT))
        return reports[0][1].offset() or 0

    def commit(self, checkpoint: Checkpoint) -> None:
        self.write(CHECKPOINT_KEY, msgspec.json.encode(checkpoint))
        self._producer.commit_transaction(DEADLINE_S)

    def _begin(self) -> None:
        self._producer.begin_transaction()


class Unfenced(Transaction):
    """Plain writes, which leave no markers. A crash can repeat them, and loses none."""

    def __init__(self, producer: Producer, topic: str) -> None:
        super().__init__(producer, topic)
        self._reports: list[KafkaError | None] = []

    @staticmethod
    def take_over(settings: Settings, topic: str, config: dict[str, object]) -> Producer:
        producer = new_producer(settings, config)
        producer.list_topics(topic, timeout=DEADLINE_S)
        return producer

    def write(self, key: bytes | None, value: bytes | None, headers: Headers = (), **options: object) -> None:
        super().write(key, value, headers, on_delivery=lambda error, _: self._reports.append(error), **options)

    def commit(self, checkpoint: Checkpoint) -> None:
        self._flush()  # First, so that no checkpoint is ahead of a record that failed.
        self.write(CHECKPOINT_KEY, msgspec.json.encode(checkpoint))
        self._flush()

    def _begin(self) -> None:
        """There is nothing to open."""

    def _flush(self) -> None:
        if self._producer.flush(DEADLINE_S):
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        if errors := [error for error in self._reports if error is not None]:
            raise KafkaException(errors[0])


class Copier(Protocol):
    """What a relay writes. A new one is made from the last checkpoint for each turn as the writer."""

    def copy(self, step: Step, transaction: Transaction) -> None: ...

    def state(self) -> object: ...


def relay_topic_config(settings: Settings) -> dict[str, str]:
    return {
        "cleanup.policy": "delete",
        "retention.ms": str(settings.retention or -1),
        "max.message.bytes": str(message_bytes_max(settings)),
    }


def ensure_relay_topic(settings: Settings, admin: AdminClient, name: str) -> Topic:
    topic = describe_topics(admin, [name]).get(name)
    topic = topic or create_topics(admin, settings, {name: relay_topic_config(settings)}, 1)[name]
    if topic.partitions != 1 or topic.config["cleanup.policy"] != "delete":
        raise StreamAppError(f"The topic {name} needs one partition and cleanup.policy=delete: make it again so.")
    return topic


def records(settings: Settings, topic: str, start: int, end: int) -> Iterator[Message]:
    for messages in read(settings, topic, {0: start}, {0: end}):
        yield from messages


def last_checkpoint(settings: Settings, topic: str, start: int, end: int) -> tuple[int, Checkpoint] | None:
    """With its offset. It is near the end, unless aborted transactions follow it."""
    window = 2
    while end > start:
        begin = max(start, end - window)
        found = [message for message in records(settings, topic, begin, end) if message.key() == CHECKPOINT_KEY]
        if found:
            return found[-1].offset() or 0, checkpoint_of(found[-1])
        end, window = begin, window * 16
    return None


def checkpoint_of(message: Message) -> Checkpoint:
    checkpoint = msgspec.json.decode(message.value() or b"", type=Checkpoint)
    if checkpoint.format != 1:
        raise StreamAppError(f"{message.topic()} was written by a newer stream-app: upgrade this one.")
    return checkpoint


def refresh_ms(*kept_ms: str) -> int:
    """How often to write when nothing happens, so that neither retention nor compaction overtakes the last record."""
    return min(_HOUR_MS, *(int(kept) // 4 if int(kept) > 0 else _HOUR_MS for kept in kept_ms))


class ElectedWriter:
    """A thread that stands for the writer of a topic, and tries again after any failure."""

    def __init__(
        self,
        settings: Settings,
        topic: str,
        new_copier: Callable[[Topic, Checkpoint | None], Copier],
        *,
        first: Position | None = None,
        records_max: int = 10_000,
        producer_config: dict[str, object] | None = None,
        writes: type[Transaction] = Transaction,
    ) -> None:
        """`first` is where to begin if the topic was never written; by default, the start of `state`."""
        self._settings, self._topic, self._new_copier = settings, topic, new_copier
        self._first, self._records_max = first, records_max
        self._writes, self._producer_config = writes, producer_config or {}
        self._chosen = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name=topic, daemon=True)
        self.refusal: str | None = None  # Set while Kafka's ACLs keep it from working.

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(DEADLINE_S)

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                self._stand()
            except (KafkaException, StreamAppError) as error:
                reason = explain(error) if isinstance(error, KafkaException) else str(error)
                self.refusal = reason if is_forbidden(error) else None
                log.warning("The writer of %s will try again. %s", self._topic, reason)
            except Exception:
                log.exception("The writer of %s failed, and will try again.", self._topic)
            self._closing.wait(_RETRY_S)

    def _stand(self) -> None:
        admin = connect(self._settings)
        existing_topic(self._settings, "state", admin)
        ensure_relay_topic(self._settings, admin, self._topic)
        timeout_ms = self._settings.session_timeout
        config = {"group.id": f"{self._topic}.writer", "session.timeout.ms": timeout_ms}
        config |= {"heartbeat.interval.ms": min(1000, timeout_ms // 4), "max.poll.interval.ms": max(timeout_ms, 60_000)}
        self._chosen = False
        with closing(new_consumer(self._settings, config)) as member:
            member.subscribe([self._topic], on_assign=self._on_assign, on_revoke=self._on_revoke)
            while not self._closing.is_set():
                if self._is_chosen(member, 0.1):
                    self._write(admin, member)

    def _on_assign(self, member: Consumer, partitions: list[TopicPartition]) -> None:
        member.assign([TopicPartition(self._topic, place.partition, OFFSET_END) for place in partitions])
        member.pause(partitions)  # It is here to be chosen, not to read.
        self._chosen = bool(partitions)

    def _on_revoke(self, member: Consumer, partitions: list[TopicPartition]) -> None:
        self._chosen = False

    def _is_chosen(self, member: Consumer, wait_s: float) -> bool:
        message = member.poll(wait_s)
        if message is not None and (error := message.error()) is not None:
            raise KafkaException(error)
        return self._chosen and not self._closing.is_set()

    def _write(self, admin: AdminClient, member: Consumer) -> None:
        """One turn. Any error ends it: a producer that aborted and went on could be a fenced one."""
        settings = self._settings
        topic = ensure_relay_topic(settings, admin, self._topic)
        producer = self._writes.take_over(settings, topic.name, self._producer_config)
        start, end = start_offsets(admin, topic)[0], end_offsets(admin, topic)[0]
        _, stored = last_checkpoint(settings, topic.name, start, end) or (0, None)
        if stored is None and start > 0:
            log.warning("%s was last written longer ago than it keeps records: starting over.", topic.name)
        position = stored.position if stored else self._first if start == 0 else None
        deletes_kept = existing_topic(settings, "state", admin).config["delete.retention.ms"]
        idle_ms = refresh_ms(topic.config["retention.ms"], deletes_kept)
        copier, written_ms, self.refusal = self._new_copier(topic, stored), 0, None
        with closing(follow(settings, admin, position, records_max=self._records_max)) as steps:
            for step in steps:
                if not self._is_chosen(member, 0):
                    return
                if step.start_over:
                    log.warning("%s: %s starts over.", step.start_over, topic.name)
                transaction = self._writes(producer, topic.name)
                copier.copy(step, transaction)
                news = stored is None or stored.caught_up != step.caught_up
                if transaction.begun or (step.caught_up and (news or now_ms() - written_ms > idle_ms)):
                    stored = Checkpoint(step.position, step.caught_up, msgspec.Raw(msgspec.json.encode(copier.state())))
                    transaction.commit(stored)
                    written_ms = now_ms()
                    if step.caught_up and len(step.messages) < self._records_max // 2:
                        self._closing.wait(_PAUSE_S)
