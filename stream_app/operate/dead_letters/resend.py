"""Resends dead letters. A record that would still be refused is not sent, so it gets no second dead letter."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import BinaryIO

from ...core.event import Erasure
from ...core.faults import InvalidEvent
from ...core.formats.messages import revision_line
from ...core.formats.parse import Parser
from ...core.records import LogRecord
from ...instance.erasures import stored_erasures
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster
from ...ways_in.event_producer import EventProducer
from ...ways_in.ingester import Ingester, InputRecord
from .erased import ErasedLetters
from .record import Letter, is_undelivered, record_of

# A record and the partition that it must go to. None means the partition of its key.
_Addressed = tuple[LogRecord, int | None]


class LetterResender:
    def __init__(self, cluster: Cluster, preview: BinaryIO | None) -> None:
        """If `preview` is given, the records are written to that stream and are not sent."""
        self.sent = self.skipped = 0
        # Validate with the workers' rules and not this command's settings, since the workers decide what is accepted.
        self._parser = Parser(cluster.workers_rules())
        self._settings, self._preview = cluster.settings, preview
        self._erased = ErasedLetters(cluster, stored_erasures(cluster))
        self._ingester = cache(lambda mapping: Ingester(cluster.settings, mapping))

    def send(self, letters: Iterable[tuple[int, Letter]]) -> Iterator[tuple[int, Letter]]:
        """Resend the records, and yield the dead letters that are still refused, with their current reason."""
        producer = None if self._preview else EventProducer(self._settings)
        for written_ms, letter in letters:
            try:
                records = [] if self._erased.has(written_ms, letter) else self._readmitted(letter)
            except InvalidEvent as fault:
                yield written_ms, letter | {"reason": fault.reason, "message": fault.message}
                continue
            self.sent += bool(records)
            self.skipped += not records
            for record, partition in records:
                if self._preview is not None:
                    self._preview.write(revision_line(record.key, record.value, record.headers) + b"\n")
                elif producer is not None and partition is None:
                    producer.write(record.key, record.value)
                elif producer is not None and partition is not None:
                    producer.produce(producer.events, record.value, record.key, partition, record.headers)
        if producer is not None:
            producer.flush()

    def _readmitted(self, letter: Letter) -> list[_Addressed]:
        if is_undelivered(self._settings, letter):
            raise InvalidEvent(letter["reason"], f"This is a revision that `{letter['stage']}` gave up on, not input.")
        if letter.get("snapshot"):
            raise InvalidEvent(letter["reason"], "This is a snapshot's row: correct it, and resend the snapshot.")
        if letter.get("cut"):
            raise InvalidEvent(letter["reason"], "The record was not kept whole: send it from its origin.")
        record = record_of(letter, now_ms())
        # A bad punctuation is refused once on each partition, so each record goes back to the partition it came from.
        found = [(record, letter["partition"])] if letter["stage"] == "core" else self._mapped(letter, record)
        for parsed in self._parser.parse([record for record, _ in found]):
            if isinstance(parsed, InvalidEvent):
                raise parsed
            # If it were resent now, it would also erase the events that have arrived since.
            if isinstance(parsed, Erasure):
                raise InvalidEvent(letter["reason"], "This is an erasure: run `stream-app erase` again.")
        return found

    def _mapped(self, letter: Letter, record: LogRecord) -> list[_Addressed]:
        ingester = self._ingester(letter.get("mapping") or letter["topic"])
        ingester.mapper.expect_redacted_records()
        mapped = ingester.admit([InputRecord(0, record.value, record.key, record.headers)])
        for one in mapped:
            if one.fault is not None:
                raise one.fault
        return [(LogRecord(0, record.timestamp, one.key, one.value), None) for one in mapped]
