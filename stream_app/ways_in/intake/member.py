"""One member of the intake's consumer group, from when it joins until its first error.

A transaction holds a batch's events, dead letters and offsets. The offsets carry the group generation in which their
partitions were assigned, so Kafka refuses the commit of a member that has since lost those partitions.

Other producers write to the target topics too, so only the offsets show how a hanging transaction must end:

- Each source partition has a transactional id. A member writes under the id of its first partition, and is responsible
  for the ids of all its partitions. So after a rebalance every id has an owner, even a dead member's id.
- Each transaction commits the first partition's offset with the flag `unconfirmed`. Once the transaction's markers have
  arrived, the member clears the flag outside any transaction, and only then begins the next transaction.
- So if the flag is set, a transaction that hangs under that id was committed. If the flag is clear, the offsets did not
  move, so the hanging transaction is aborted and its source records are read again.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from ...core.rules import MIB
from ...errors import TransientError
from ...kafka.batching import batch_limit
from ...kafka.clients import DEADLINE_S, is_forbidden, new_consumer, now_ms
from ...kafka.membership import member_config
from ...kafka.reading import Offsets
from ...kafka.writing import DEAD_S, HangingTransactionRules, TransactionalWriter, still_open, within
from ...probes import JOINING
from ...settings import Settings
from .batches import IntakeBatch, Totals
from .fetching import PartitionFetcher
from .group_progress import OtherMembers, committed, new_onlooker, progress_in
from .merging import BatchLimit, SourcePartition
from .plan import IntakePlan
from .punctuations import IntakeProgress, PunctuationGate

_BATCH_RECORDS, _BATCH_BYTES, _BATCH_S = 10_000, 8 * MIB, 0.1
# A member that the others hold back looks at their offsets this often.
_HELD_S = 0.02


class IntakeMember:
    def __init__(self, settings: Settings, plan: IntakePlan, totals: Totals) -> None:
        self._settings, self._plan, self._totals = settings, plan, totals
        self._group = plan.group
        self._events, self._dead_letters = plan.targets["events"], plan.targets["dead-letter"]
        # This consumer keeps the membership and reads no record.
        self._consumer = new_consumer(
            settings,
            member_config(settings, self._group)
            | {
                "partition.assignment.strategy": "roundrobin",  # Eager: a rebalance revokes every partition.
                "topic.metadata.refresh.interval.ms": 30_000,
            },
        )
        self._generation: Any = None
        self._owned: dict[SourcePartition, IntakeProgress] = {}
        self._stored: dict[SourcePartition, tuple[int, str]] = {}  # The committed offset and metadata.
        self._unconfirmed = False
        self._fetcher: PartitionFetcher | None = None  # None while the member has no partitions.
        self._others: OtherMembers | None = None  # None unless other members have some of the partitions.
        self._gates: dict[str, PunctuationGate] = {}
        # The start offsets in other instances' logs, kept until the fences and erasures from before them are copied.
        self._log_starts: dict[SourcePartition, int] = {}

    def work(self, stop: threading.Event, note: Callable[[str | None], None] = lambda _: None) -> bool:
        """Process batches until `stop` is set or the group has reached the plan's ends. Returns whether it has.

        `note` is called after each batch, with a reason if the member is waiting.
        """
        try:
            self._consumer.subscribe(list(self._plan.sources), on_assign=self._assigned, on_revoke=self._revoked)
            while not (is_done := self._is_done()) and not stop.is_set():
                self._keep_membership(0 if self._owned else _BATCH_S)
                if self._fetcher is not None:
                    batch = self._next_batch(self._fetcher)
                    self._confirm()
                    self._commit(batch)
                note(JOINING if self._generation is None else None)
            self._confirm()
            return is_done
        finally:
            self._stop_reading()
            with suppress(KafkaException, TransientError):
                within(3, self._consumer.close)

    def _keep_membership(self, wait_s: float) -> None:
        """A rebalance runs inside this call, and so never in the middle of a batch."""
        try:
            event = self._consumer.poll(wait_s)
        except KafkaError as error:  # type: ignore[misc]
            # The client raises a bare KafkaError if the error came from a rebalance callback.
            raise KafkaException(error) from None
        if event is not None and event.error() is not None:
            raise KafkaException(event.error())

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._generation = consumer.consumer_group_metadata()
        consumer.assign([])
        if not (places := sorted((one.topic, one.partition) for one in partitions)):
            return
        self._take_over(places)
        self._owned = committed(consumer, places, DEAD_S)
        self._unconfirmed = self._owned[places[0]].unconfirmed
        self._stored = {place: (one.offset, one.metadata()) for place, one in self._owned.items()}
        plan, sources = self._plan, self._plan.sources
        self._gates = {name: PunctuationGate(partial(self._ends_to_read, name)) for name in sources}
        for name in {topic for topic, _ in places}:
            self._choose_starts(name, {number: one for (topic, number), one in self._owned.items() if topic == name})
        stops = {place: (sources[place[0]].ends or {}).get(place[1], 0) for place in places if plan.is_range}
        self._fetcher = PartitionFetcher(self._settings, {place: self._owned[place].offset for place in places}, stops)
        others = [place for name in sources for place in sources[name].places if place not in self._owned]
        self._others = OtherMembers(self._settings, plan, others) if others else None

    def _choose_starts(self, topic: str, owned: dict[int, IntakeProgress]) -> None:
        source, first = self._plan.sources[topic], min(self._owned)
        for partition, progress in owned.items():
            # A restart with the same `--from` resumes at the committed offset, so that no record is sent twice.
            if partition in source.starts and progress.start != self._plan.start:
                progress.offset, progress.start = source.starts[partition], self._plan.start
                progress.marks, progress.changes, progress.erasures_until = {}, None, None
            progress.reach_ms = None
            copies_directives = source.copier is not None and progress.erasures_until is None
            # Every transaction commits the first partition's offset, so that offset must be a real one.
            if progress.offset < 0 and (copies_directives or (topic, partition) == first):
                progress.offset = self._plan.cluster.start_offsets(source.topic, [partition])[partition]
            elif progress.offset < 0:
                progress.offset = OFFSET_BEGINNING
            if copies_directives:
                self._log_starts[topic, partition] = progress.offset

    def _ends_to_read(self, topic: str) -> Offsets:
        source = self._plan.sources[topic]
        return (self._plan.is_range and source.ends) or self._plan.cluster.end_offsets(source.topic)

    def _take_over(self, places: list[SourcePartition]) -> None:
        targets = self._events, self._dead_letters

        def is_closed(timeout_s: float) -> bool:
            try:
                committed(self._consumer, places, timeout_s)  # Kafka withholds offsets that an open transaction holds.
            except KafkaException as error:
                if is_forbidden(error):
                    raise
                return False
            return self._plan.cluster.closes_within(targets, timeout_s)

        def is_unconfirmed(place: SourcePartition) -> bool:
            with closing(new_onlooker(self._settings, self._group)) as consumer:
                return committed(consumer, [place], DEADLINE_S)[place].unconfirmed

        must_commit = {f"{self._group}.{place[0]}-{place[1]}": partial(is_unconfirmed, place) for place in places}
        self._hanging_rules = HangingTransactionRules(
            {one.name: range(one.partitions) for one in targets}, is_closed, must_commit, self._group
        )
        config = {"delivery.report.only.error": True}
        self._writer = TransactionalWriter(self._settings, next(iter(must_commit)), self._hanging_rules, config)

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._owned, self._unconfirmed, self._generation = {}, False, None
        self._log_starts.clear()
        self._stop_reading()

    def _stop_reading(self) -> None:
        closers = [client.close for client in (self._fetcher, self._others) if client is not None]
        self._fetcher = self._others = None
        for close in closers:
            with suppress(KafkaException, TransientError):
                within(3, close)

    def _next_batch(self, fetcher: PartitionFetcher) -> IntakeBatch:
        limit, merge = BatchLimit(batch_limit(_BATCH_RECORDS), batch_limit(_BATCH_BYTES)), fetcher.merge
        fetcher.fetch(_BATCH_S, limit)
        has_records = any(buffer.records for buffer in merge.buffers.values())
        until_ms = self._others.until_ms() if self._others is not None and has_records else math.inf
        if not (taken := merge.take(limit, until_ms, time.monotonic())) and until_ms < math.inf:
            time.sleep(_HELD_S)
        batch = IntakeBatch(self._plan, self._owned)
        while self._log_starts:
            batch.add_earlier_directives(*self._log_starts.popitem())
        batch.add(taken)
        if self._others is not None and has_records:  # An idle member has nothing to commit, and holds nobody.
            fetcher.fetch(0, limit)
            reach_ms = merge.reach_ms(limit, time.monotonic(), now_ms())
            for progress in self._owned.values():
                progress.reach_ms = reach_ms
        for place, progress in self._owned.items():
            progress.offset = fetcher.position(place)
        self._forward_punctuations(batch)
        return batch

    def _forward_punctuations(self, batch: IntakeBatch) -> None:
        for topic in {topic for (topic, _), progress in self._owned.items() if progress.has_pending}:
            owned = [partition for name, partition in self._owned if name == topic]
            if (everywhere := self._progress_of(topic)) is not None:
                for source, time_ns in self._gates[topic].due(everywhere, owned, time.monotonic()):
                    batch.add_punctuation(source, time_ns)

    def _commit(self, batch: IntakeBatch) -> None:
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
        batch.report(self._totals)

    def _confirm(self) -> None:
        """Wait for the markers of the last transaction, and then clear the flag `unconfirmed`."""
        if not self._unconfirmed:
            return
        if not self._plan.cluster.closes_within((self._events, self._dead_letters), DEAD_S):
            raise still_open(self._hanging_rules)
        # Commit all the offsets again, in case Kafka dropped the marker in the offsets topic.
        offsets = [TopicPartition(*place, *state) for place, state in self._stored.items() if state[0] >= 0]
        within(DEADLINE_S, lambda: progress_in(self._consumer.commit(offsets=offsets, asynchronous=False)))
        self._unconfirmed = False

    def _is_done(self) -> bool:
        if self._generation is None or not all(self._has_ended(*place, one) for place, one in self._owned.items()):
            return False
        for name in self._plan.sources:
            everywhere = self._progress_of(name) if self._plan.sources[name].ends is not None else None
            if everywhere is None or not all(self._has_ended(name, *one) for one in everywhere.items()):
                return False
        return True

    def _has_ended(self, topic: str, partition: int, progress: IntakeProgress) -> bool:
        source = self._plan.sources[topic]
        if source.ends is None or (source.copier is not None and progress.erasures_until is None):
            return False
        is_asked = self._plan.start in (None, progress.start)
        return is_asked and not progress.has_pending and progress.offset >= source.ends.get(partition, 0)

    def _progress_of(self, topic: str) -> dict[int, IntakeProgress] | None:
        """Each partition's progress: current for our own, and as committed for others. None if Kafka cannot answer."""
        others = [place for place in self._plan.sources[topic].places if place not in self._owned]
        try:
            found = committed(self._consumer, others, 1.0) | self._owned
        except KafkaException:
            return None
        return {partition: progress for (name, partition), progress in found.items() if name == topic}
