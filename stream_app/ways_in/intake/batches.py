"""Turns the source records of one batch into the records of one transaction."""

import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from confluent_kafka import Message

from ...core.event import Erasure
from ...core.formats.codecs import from_json
from ...core.formats.messages import punctuation_json
from ...core.formats.times import parse_time
from ...core.records import LogRecord
from ...kafka.clients import now_ms, partition_of
from ...text import printable
from ..event_producer import Outgoing, routed
from ..ingester import MappedRecord
from .merging import SourcePartition, interleaved
from .other_instance import Directive, DirectiveCopier
from .plan import IntakePlan
from .punctuations import IntakeProgress

_SHOWN_MAX = 20

# What one source partition gave: the timestamps of the source records, and the outgoing records.
_Run = tuple[list[int], list[Outgoing]]


@dataclass
class Totals:
    """Counts of records, either for everything that has been committed or for one batch."""

    events: int = 0
    skipped: int = 0
    fences: int = 0
    erasures: int = 0
    reasons: Counter[str] = field(default_factory=Counter)

    def by_outcome(self) -> dict[str, int]:
        return {"taken": self.events, "skipped": self.skipped, "rejected": self.reasons.total()}


class IntakeBatch:
    def __init__(self, plan: IntakePlan, owned: Mapping[SourcePartition, IntakeProgress]) -> None:
        """The batch notes held punctuations and the order of Debezium's changes in the `owned` partitions' progress."""
        self._plan, self._owned, self._events = plan, owned, plan.targets["events"]
        self.records: list[Outgoing] = []
        self._counts = Totals()
        self._faults: list[tuple[str, str]] = []  # The reason and the log line of each refused record.

    def add_earlier_directives(self, place: SourcePartition, start: int) -> None:
        """Copy the fences and erasures from before a start offset in another instance's log.

        They go ahead of the partition's first events and commit with its offset, so they are copied only once.
        """
        copier = self._plan.sources[place[0]].copier
        assert copier is not None
        for directive in copier.source.directives_before(place[1], start):
            if not copier.is_applied(directive):
                self.records += self._copied(directive, place[1], copier)
        self._owned[place].erasures_until = copier.source.erasures_known_until(place[1], start)

    def add(self, taken: Mapping[SourcePartition, list[Message]]) -> None:
        """Map each partition's records, and add the results in the order of their timestamps."""
        self.records += interleaved([self._run_of(*one) for one in taken.items()], now_ms())

    def add_punctuation(self, source: str, time_ns: int) -> None:
        self.records += routed(self._events, None, punctuation_json(time_ns, source))

    def report(self, totals: Totals) -> None:
        """Count the committed batch, and print why its records were refused."""
        totals.events += self._counts.events
        totals.skipped += self._counts.skipped
        totals.fences += self._counts.fences
        totals.erasures += self._counts.erasures
        for reason, line in self._faults:
            totals.reasons[reason] += 1
            if totals.reasons[reason] <= _SHOWN_MAX or totals.reasons[reason] % 1000 == 0:
                print(printable(line), file=sys.stderr)

    def _run_of(self, place: SourcePartition, messages: list[Message]) -> _Run:
        run: _Run = [], []
        first = 0
        if (copier := self._plan.sources[place[0]].copier) is not None:
            for at, message in enumerate(messages):
                record = LogRecord(message.offset() or 0, message.timestamp()[1], message.key(), message.value())
                if directive := copier.source.directive_in(record):
                    self._admit(place, messages[first:at], run)
                    first = at + 1
                    if not isinstance(directive, Erasure) or record.offset >= (self._owned[place].erasures_until or 0):
                        _extend(run, record.timestamp, self._copied(directive, place[1], copier))
        self._admit(place, messages[first:], run)
        return run

    def _admit(self, place: SourcePartition, messages: list[Message], run: _Run) -> None:
        source = self._plan.sources[place[0]]
        admitted, skipped = source.admit(messages, self._owned[place], self._plan.cluster)
        if source.copier is not None:
            kept = [mapped for mapped in admitted if not source.copier.source.has_erased(mapped)]
            admitted, skipped = kept, skipped + len(admitted) - len(kept)
        (times_ms, records), events = run, len(admitted)
        topic, partitions = self._events.name, self._events.partitions
        for mapped in admitted:
            if (key := mapped.key) is not None:
                times_ms.append(mapped.item.timestamp_ms or 0)
                records.append((topic, key, mapped.value, partition_of(key, partitions)))
            else:
                events -= 1
                outgoing = self._punctuation(place, mapped) if mapped.fault is None else self._letter(place, mapped)
                _extend(run, mapped.item.timestamp_ms or 0, outgoing)
        self._counts.events += events
        self._counts.skipped += skipped

    def _letter(self, place: SourcePartition, mapped: MappedRecord) -> list[Outgoing]:
        (topic, partition), offset, fault = place, mapped.item.offset, mapped.fault
        assert fault is not None
        where = {"topic": topic, "partition": partition, "offset": offset}
        key, letter, _ = self._plan.sources[topic].decoder.ingester.letter(mapped, "intake", where)
        self._faults.append((fault.reason, f"{topic} {partition}:{offset}: {fault.reason}: {fault.message}"))
        return [(self._plan.targets["dead-letter"].name, key, letter, -1)]

    def _punctuation(self, place: SourcePartition, mapped: MappedRecord) -> list[Outgoing]:
        """The punctuation's records, or none if it is held until the topic's other partitions have come as far."""
        members = from_json(mapped.value or b"")
        name, time_ns = members.get("source", ""), parse_time(members["punctuation"])
        if self._plan.sources[place[0]].topic.partitions > 1 and self._owned[place].hold(name, time_ns):
            return []
        return routed(self._events, None, punctuation_json(time_ns, name))

    def _copied(self, directive: Directive, partition: int, copier: DirectiveCopier) -> list[Outgoing]:
        records = copier.records_of(directive, partition)
        if isinstance(directive, Erasure):
            self._counts.erasures += len(records)
        elif partition == 0 and records:
            self._counts.fences += 1
        return records


def _extend(run: _Run, time_ms: int, records: list[Outgoing]) -> None:
    run[0].extend([time_ms] * len(records))
    run[1].extend(records)
