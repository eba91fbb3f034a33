"""One member of the intake's group, from joining until its first error.

A transaction holds a batch's events, its dead letters and its offsets. The offsets carry the generation in which
their partitions were assigned, so Kafka refuses the commit of a member that has lost them.

Other producers share the target topics, so the offsets are what tells how a hanging transaction must end:

- A member's transactional id names its first partition, and it answers for the ids of all its partitions. So after a
  rebalance some member answers for every id, also for that of a member that has died.
- Each transaction commits that partition's offset as `unconfirmed`. The member clears the flag, outside a transaction,
  once the markers have arrived, and only then begins the next.
- So if the flag is set, whatever hangs under that id was committed. If it is not, the offsets did not move, and
  whatever hangs is aborted and read again.
"""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from ...core.formats.codecs import from_json, to_json
from ...core.formats.times import format_time, parse_time
from ...core.rules import MIB
from ...errors import StreamAppError, TransientError
from ...kafka.batching import batch_limit
from ...kafka.clients import DEADLINE_S, is_forbidden, new_consumer
from ...kafka.reading import OUT_OF_RANGE
from ...kafka.writing import DEAD_S, Guard, TransactionalWriter, still_open, within
from ...probes import JOINING
from ...settings import Settings
from ...text import printable
from ..event_producer import Outgoing, routed
from .plan import Plan
from .punctuations import Gate, Progress

_BATCH_RECORDS, _BATCH_BYTES, _BATCH_S = 10_000, 8 * MIB, 0.1
_SHOWN_MAX = 20

SourcePartition = tuple[str, int]  # A source topic and one of its partitions.


@dataclass
class Totals:
    """Counts of records: of all that was committed, or of one batch."""

    events: int = 0
    skipped: int = 0
    reasons: Counter[str] = field(default_factory=Counter)

    def by_outcome(self) -> dict[str, int]:
        return {"taken": self.events, "skipped": self.skipped, "rejected": self.reasons.total()}


@dataclass
class _Batch(Totals):
    records: list[Outgoing] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)  # Reasons, and lines for the log.


class Member:
    def __init__(self, settings: Settings, plan: Plan, totals: Totals) -> None:
        self._settings, self._plan, self._totals = settings, plan, totals
        self._group = settings.topic("intake")
        self._events, self._dead_letters = plan.targets["events"], plan.targets["dead-letter"]
        self._consumer = new_consumer(
            settings,
            {
                "group.id": self._group,
                "session.timeout.ms": settings.session_timeout,
                "heartbeat.interval.ms": min(1000, settings.session_timeout // 3),
                "partition.assignment.strategy": "roundrobin",  # Eager: a rebalance revokes every partition.
                "enable.partition.eof": True,  # It gives the position past a transaction's marker.
                "topic.metadata.refresh.interval.ms": 30_000,
            },
        )
        self._generation: Any = None
        self._owned: dict[SourcePartition, Progress] = {}
        self._stored: dict[SourcePartition, tuple[int, str]] = {}  # The committed offset and metadata.
        self._unconfirmed = False
        self._fetched: dict[SourcePartition, list[Message]] = {}
        self._gates: dict[str, Gate] = {}

    def work(self, stop: threading.Event, note: Callable[[str | None], None] = lambda _: None) -> None:
        """It calls `note` after each batch, with the reason if it cannot work yet."""
        try:
            self._consumer.subscribe(list(self._plan.sources), on_assign=self._assigned, on_revoke=self._revoked)
            while not stop.is_set() and not self._is_done():
                self._fetch()
                batch = _Batch()
                for place, messages in self._fetched.items():
                    self._map(place, messages, batch)
                self._pass_punctuations(batch)
                self._confirm()
                self._commit(batch)
                note(JOINING if self._generation is None else None)
            self._confirm()
        finally:
            with suppress(KafkaException, TransientError):
                within(3, self._consumer.close)

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._generation = consumer.consumer_group_metadata()
        places = sorted((one.topic, one.partition) for one in partitions)
        if places:
            self._take_over(places)
        self._owned = self._committed(places, DEAD_S)
        self._unconfirmed = bool(places) and self._owned[places[0]].unconfirmed
        self._stored = {place: (one.offset, one.metadata()) for place, one in self._owned.items()}
        cluster, sources = self._plan.cluster, self._plan.sources
        self._gates = {name: Gate(partial(cluster.end_offsets, source.topic)) for name, source in sources.items()}
        for (topic, partition), progress in self._owned.items():
            # A restart with the same `--from` goes on from the commit, or its records would come twice.
            if partition in sources[topic].starts and progress.start != self._plan.start:
                progress.offset, progress.start = sources[topic].starts[partition], self._plan.start
                progress.marks, progress.changes = {}, None
        for topic, partition in places[:1]:
            if (first := self._owned[topic, partition]).offset < 0:  # Every transaction commits this one.
                first.offset = cluster.start_offsets(sources[topic].topic, [partition])[partition]
        starts = {place: one.offset if one.offset >= 0 else OFFSET_BEGINNING for place, one in self._owned.items()}
        consumer.assign([TopicPartition(*place, offset) for place, offset in starts.items()])

    def _take_over(self, places: list[SourcePartition]) -> None:
        targets = self._events, self._dead_letters

        def is_closed(timeout_s: float) -> bool:
            try:
                self._committed(places, timeout_s)  # Kafka gives no offset that an open transaction holds.
            except KafkaException as error:
                if is_forbidden(error):
                    raise
                return False
            return self._plan.cluster.closes_within(targets, timeout_s)

        def is_unconfirmed(place: SourcePartition) -> bool:
            # Such a consumer answers while offsets are open. The admin client would crash if the coordinator moved.
            config = {"group.id": self._group, "isolation.level": "read_uncommitted"}
            with closing(new_consumer(self._settings, config)) as consumer:
                return _progress(consumer.committed([TopicPartition(*place)], DEADLINE_S))[place].unconfirmed

        must_commit = {f"{self._group}.{place[0]}-{place[1]}": partial(is_unconfirmed, place) for place in places}
        self._guard = Guard({one.name: range(one.partitions) for one in targets}, is_closed, must_commit, self._group)
        config = {"delivery.report.only.error": True}
        self._writer = TransactionalWriter(self._settings, next(iter(must_commit)), self._guard, config)

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._owned, self._unconfirmed, self._generation = {}, False, None
        self._fetched.clear()

    def _fetch(self) -> None:
        """One record at a time: a rebalance happens inside a poll, and must drop just what came before it."""
        self._fetched.clear()
        deadline, count, size = time.monotonic() + _BATCH_S, 0, 0
        count_max, size_max = batch_limit(_BATCH_RECORDS), batch_limit(_BATCH_BYTES)
        while count < count_max and size < size_max and (left := deadline - time.monotonic()) > 0:
            if (message := self._poll(left)) is None:
                return
            place: SourcePartition = message.topic(), message.partition()  # type: ignore[assignment]
            error, offset = message.error(), message.offset() or 0
            if error is not None and error.code() in OUT_OF_RANGE:
                raise StreamAppError(
                    f"The next offset is not in partition {place[1]} of {place[0]}, perhaps through its retention: "
                    "say where to go on with a new --from."
                )
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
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

    def _map(self, place: SourcePartition, messages: list[Message], batch: _Batch) -> None:
        source = self._plan.sources[place[0]]
        admitted, skipped = source.admit(messages, self._owned[place], self._plan.cluster)
        batch.skipped += skipped
        for mapped in admitted:
            if mapped.key is not None:
                batch.events += 1
                batch.records += routed(self._events, mapped.key, mapped.value)
            elif mapped.fault is not None:
                where = {"topic": place[0], "partition": place[1], "offset": mapped.item.offset}
                key, letter, _ = source.decoder.ingester.letter(mapped, "intake", where)
                batch.records.append((self._dead_letters.name, key, letter, -1))
                line = f"{place[0]} {place[1]}:{mapped.item.offset}: {mapped.fault.reason}: {mapped.fault.message}"
                batch.faults.append((mapped.fault.reason, line))
            else:
                members = from_json(mapped.value or b"")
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
        batch.records += routed(self._events, None, value)

    def _commit(self, batch: _Batch) -> None:
        now = {place: (one.offset, one.metadata()) for place, one in self._owned.items() if one.offset >= 0}
        changed = {place: state for place, state in now.items() if state != self._stored[place]}
        if not changed and not batch.records:
            return
        first = min(now)
        changed[first] = self._owned[first].offset, self._owned[first].metadata(unconfirmed=True)
        produce = self._writer.begin()
        for topic, key, value, partition in batch.records:
            produce(topic, value, key, partition)
        self._writer.commit([TopicPartition(*place, *state) for place, state in changed.items()], self._generation)
        self._stored, self._unconfirmed = self._stored | now, True
        totals = self._totals
        totals.events += batch.events
        totals.skipped += batch.skipped
        for reason, line in batch.faults:
            totals.reasons[reason] += 1
            if totals.reasons[reason] <= _SHOWN_MAX or totals.reasons[reason] % 1000 == 0:
                print(printable(line), file=sys.stderr)

    def _confirm(self) -> None:
        """Wait for the markers of the last commit, and clear its flag."""
        if not self._unconfirmed:
            return
        if not self._plan.cluster.closes_within((self._events, self._dead_letters), DEAD_S):
            raise still_open(self._guard)
        # All of the offsets, in case it was their own marker that Kafka dropped.
        offsets = [TopicPartition(*place, *state) for place, state in self._stored.items() if state[0] >= 0]
        within(DEADLINE_S, lambda: _progress(self._consumer.commit(offsets=offsets, asynchronous=False)))
        self._unconfirmed = False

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

    def _committed(self, places: list[SourcePartition], timeout_s: float) -> dict[SourcePartition, Progress]:
        wanted = [TopicPartition(*place) for place in places]
        return _progress(self._consumer.committed(wanted, timeout_s)) if places else {}


def _progress(offsets: list[TopicPartition]) -> dict[SourcePartition, Progress]:
    """From Kafka's answer about group offsets. Raises the error of any partition."""
    for one in offsets:
        if one.error is not None:
            raise KafkaException(one.error)
    return {(one.topic, one.partition): Progress.committed(one.offset, one.metadata) for one in offsets}
