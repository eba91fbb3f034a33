"""One member of the intake's group, from joining until its first error.

A transaction holds a batch's events, its dead letters and its offsets. The offsets carry the generation in which
their partitions were assigned, so Kafka refuses the commit of a member that has lost them.
"""

import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from ...core.formats.codecs import from_json, to_json
from ...core.formats.times import format_time, parse_time
from ...core.rules import MIB
from ...errors import StreamAppError
from ...kafka.clients import DEADLINE_S, new_consumer, new_producer, partition_of
from ...kafka.reading import Offsets, TransientError, end_offsets
from ...kafka.topics import Topic
from ...settings import Settings
from ...text import printable
from ..event_producer import Outgoing
from .opening import Opener
from .punctuations import Gate, Progress
from .waiting import within

_BATCH_RECORDS, _BATCH_BYTES, _BATCH_S = 10_000, 8 * MIB, 0.1
# Committed offsets cannot be read while a dead member's transaction is open, which Kafka ends within 20 s.
_OFFSETS_S = 30.0
_SHOWN_MAX = 20

Place = tuple[str, int]  # A topic and one of its partitions.


@dataclass
class Source:
    topic: Topic
    opener: Opener
    starts: Offsets
    ends: Offsets | None  # Where to stop.


@dataclass
class Plan:
    admin: AdminClient
    sources: dict[str, Source]
    targets: dict[str, Topic]  # By role.
    start: str | None
    transactional_id: str


@dataclass
class Totals:
    """Of what was committed."""

    commits: int = 0
    events: int = 0
    skipped: int = 0
    reasons: Counter[str] = field(default_factory=Counter)


@dataclass
class _Batch:
    records: list[Outgoing] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)  # Reasons, and lines for the log.
    events: int = 0
    skipped: int = 0


class Member:
    def __init__(self, settings: Settings, plan: Plan, totals: Totals) -> None:
        self._plan, self._totals = plan, totals
        self._events, self._dead_letters = plan.targets["events"], plan.targets["dead-letter"]
        self._producer = new_producer(
            settings,
            {
                "transactional.id": plan.transactional_id,  # The same after an error, which fences the last producer.
                "delivery.report.only.error": True,
                "queue.buffering.max.messages": 0,
            },
        )
        self._consumer = new_consumer(
            settings,
            {
                "group.id": settings.topic("intake"),
                "session.timeout.ms": settings.session_timeout,
                "heartbeat.interval.ms": min(1000, settings.session_timeout // 3),
                "partition.assignment.strategy": "roundrobin",  # Eager: a rebalance ends every ownership.
                "enable.partition.eof": True,  # It gives the position past a transaction's marker.
                "topic.metadata.refresh.interval.ms": 30_000,
            },
        )
        self._generation: Any = None
        self._owned: dict[Place, Progress] = {}
        self._stored: dict[Place, tuple[int, str]] = {}
        self._fetched: dict[Place, list[Message]] = {}
        self._gates: dict[str, Gate] = {}

    def work(self, stop: threading.Event) -> None:
        try:
            for topic in (self._events, self._dead_letters):
                self._producer.list_topics(topic.name, timeout=DEADLINE_S)
            within(DEADLINE_S + 2, partial(self._producer.init_transactions, DEADLINE_S))
            self._consumer.subscribe(list(self._plan.sources), on_assign=self._assigned, on_revoke=self._revoked)
            while not stop.is_set() and not self._is_done():
                self._fetch()
                batch = _Batch()
                for place, messages in self._fetched.items():
                    self._map(place, messages, batch)
                self._pass_punctuations(batch)
                self._commit(batch)
        except KafkaException:
            # Only to free readers sooner. Nothing is written through this producer again.
            with suppress(KafkaException, TransientError):
                within(2, partial(self._producer.abort_transaction, 1))
            raise
        finally:
            with suppress(KafkaException, TransientError):
                within(3, self._consumer.close)

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._generation = consumer.consumer_group_metadata()
        self._owned = self._committed([(one.topic, one.partition) for one in partitions], _OFFSETS_S)
        self._stored = {place: (one.offset, one.metadata()) for place, one in self._owned.items()}
        admin, sources = self._plan.admin, self._plan.sources
        self._gates = {name: Gate(partial(end_offsets, admin, source.topic)) for name, source in sources.items()}
        for (topic, partition), progress in self._owned.items():
            # A restart with the same `--from` goes on from the commit, or its records would come twice.
            if partition in sources[topic].starts and progress.start != self._plan.start:
                progress.offset, progress.start = sources[topic].starts[partition], self._plan.start
                progress.marks.clear()
        consumer.assign(
            [
                TopicPartition(*place, one.offset if one.offset >= 0 else OFFSET_BEGINNING)
                for place, one in self._owned.items()
            ]
        )

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._owned = {}
        self._fetched.clear()

    def _fetch(self) -> None:
        """One record at a time: a rebalance happens inside a poll, and must drop just what came before it."""
        self._fetched.clear()
        deadline, count, size = time.monotonic() + _BATCH_S, 0, 0
        while count < _BATCH_RECORDS and size < _BATCH_BYTES and (left := deadline - time.monotonic()) > 0:
            if (message := self._poll(left)) is None:
                return
            place: Place = message.topic(), message.partition()  # type: ignore[assignment]
            error, offset = message.error(), message.offset() or 0
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                raise _failure(error, place)
            self._owned[place].offset = offset + (error is None)
            if error is None:
                self._fetched.setdefault(place, []).append(message)
                count, size = count + 1, size + len(message)

    def _poll(self, timeout_s: float) -> Message | None:
        try:
            return self._consumer.poll(timeout_s)
        except KafkaError as error:  # type: ignore[misc]
            # What the client raises inside a rebalance callback comes out without its wrapper.
            raise KafkaException(error) from None

    def _map(self, place: Place, messages: list[Message], batch: _Batch) -> None:
        source, events = self._plan.sources[place[0]], self._events
        passages, skipped = source.opener.admit(messages)
        batch.skipped += skipped
        for passage in passages:
            if passage.key is not None:
                batch.events += 1
                batch.records.append(
                    (events.name, passage.key, passage.value, partition_of(passage.key, events.partitions))
                )
            elif passage.fault is not None:
                where = {"topic": place[0], "partition": place[1], "offset": passage.item.offset}
                key, letter, _ = source.opener.door.letter(passage, "intake", where)
                batch.records.append((self._dead_letters.name, key, letter, -1))
                line = f"{place[0]} {place[1]}:{passage.item.offset}: {passage.fault.reason}: {passage.fault.message}"
                batch.faults.append((passage.fault.reason, line))
            else:
                members = from_json(passage.value or b"")
                name, time_ns = members.get("source", ""), parse_time(members["punctuation"])
                if source.topic.partitions == 1 or not self._owned[place].hold(name, time_ns):
                    self._punctuate(name, time_ns, batch)

    def _pass_punctuations(self, batch: _Batch) -> None:
        for topic in {topic for (topic, _), progress in self._owned.items() if progress.waits}:
            owned = [partition for name, partition in self._owned if name == topic]
            if (everywhere := self._progress_of(topic)) is not None:
                for source, time_ns in self._gates[topic].due(everywhere, owned, time.monotonic()):
                    self._punctuate(source, time_ns, batch)

    def _punctuate(self, source: str, time_ns: int, batch: _Batch) -> None:
        value = to_json({"punctuation": format_time(time_ns).decode()} | ({"source": source} if source else {}))
        batch.records += [(self._events.name, None, value, partition) for partition in range(self._events.partitions)]

    def _commit(self, batch: _Batch) -> None:
        now = {place: (one.offset, one.metadata()) for place, one in self._owned.items() if one.offset >= 0}
        offsets = [TopicPartition(*place, *state) for place, state in now.items() if state != self._stored[place]]
        if not offsets and not batch.records:
            return
        producer, generation = self._producer, self._generation
        producer.begin_transaction()
        for topic, key, value, partition in batch.records:
            producer.produce(topic, value, key, partition)
        within(DEADLINE_S + 2, lambda: producer.send_offsets_to_transaction(offsets, generation, DEADLINE_S))
        within(DEADLINE_S + 2, lambda: producer.commit_transaction(DEADLINE_S))
        self._stored |= now
        totals = self._totals
        totals.commits += 1
        totals.events += batch.events
        totals.skipped += batch.skipped
        for reason, line in batch.faults:
            totals.reasons[reason] += 1
            if totals.reasons[reason] <= _SHOWN_MAX or totals.reasons[reason] % 1000 == 0:
                print(printable(line), file=sys.stderr)

    def _is_done(self) -> bool:
        for name, source in self._plan.sources.items():
            if source.ends is None or self._generation is None:
                return False
            if (everywhere := self._progress_of(name)) is None:
                return False
            for partition, progress in everywhere.items():
                is_asked = self._plan.start in (None, progress.start)
                if progress.waits or not is_asked or progress.offset < source.ends.get(partition, 0):
                    return False
        return True

    def _progress_of(self, topic: str) -> dict[int, Progress] | None:
        """Of every partition: our own as they stand, and the others as committed. None while Kafka cannot say."""
        places = [(topic, partition) for partition in range(self._plan.sources[topic].topic.partitions)]
        try:
            found = self._committed([place for place in places if place not in self._owned], 1.0) | self._owned
        except KafkaException:
            return None
        return {partition: progress for (name, partition), progress in found.items() if name == topic}

    def _committed(self, places: list[Place], timeout_s: float) -> dict[Place, Progress]:
        found = self._consumer.committed([TopicPartition(*place) for place in places], timeout_s) if places else []
        for one in found:
            if one.error is not None:
                raise KafkaException(one.error)
        return {(one.topic, one.partition): Progress.committed(one.offset, one.metadata) for one in found}


def _failure(error: KafkaError, place: Place) -> Exception:
    if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE):
        return StreamAppError(
            f"The next offset is not in partition {place[1]} of {place[0]}, perhaps through its retention: "
            "say where to go on with a new --from."
        )
    return KafkaException(error)
