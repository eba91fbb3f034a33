"""Sending dead letters again. One that would still be refused is not sent, so no second letter is made of it."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import BinaryIO

from ...core.event import Erasure
from ...core.faults import InvalidEvent
from ...core.formats.messages import revision_line
from ...core.formats.parse import Parser
from ...core.records import LogRecord
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster
from ...kafka.erasures import stored_erasures
from ...ways_in.event_producer import EventProducer
from ...ways_in.ingester import Ingester, InputRecord
from .erased import ErasedLetters
from .record import Letter, record_of

# A record, with the partition that it must go to, or None to go by its key.
_Addressed = tuple[LogRecord, int | None]


class Resending:
    def __init__(self, cluster: Cluster, preview: BinaryIO | None) -> None:
        """With a `preview`, the records are written there and not sent."""
        self.sent = self.skipped = 0
        # The workers will judge these records, so their rules count, and not this command's.
        self._parser = Parser(cluster.workers_rules())
        self._settings, self._preview = cluster.settings, preview
        self._erased = ErasedLetters(cluster, stored_erasures(cluster))
        self._ingester = cache(lambda mapping: Ingester(cluster.settings, mapping))

    def send(self, letters: Iterable[tuple[int, Letter]]) -> Iterator[tuple[int, Letter]]:
        """Yields the letters that are still refused, with the present reason."""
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
        if letter["topic"] in (self._settings.topic("state"), self._settings.topic("crossings")):
            raise InvalidEvent(letter["reason"], f"It is a revision that `{letter['stage']}` gave up on, not an event.")
        if letter.get("snapshot"):
            raise InvalidEvent(letter["reason"], "It is a row of a snapshot: correct it there, and send that again.")
        if letter.get("cut"):
            raise InvalidEvent(letter["reason"], "Only the start of the record was kept: send it from its origin.")
        record = record_of(letter, now_ms())
        # A worker refuses a punctuation once on each partition, so each letter goes back to its own.
        found = [(record, letter["partition"])] if letter["stage"] == "core" else self._mapped(letter, record)
        for parsed in self._parser.parse([record for record, _ in found]):
            if isinstance(parsed, InvalidEvent):
                raise parsed
            if isinstance(parsed, Erasure):  # Sent now, it would also erase all that has come since.
                raise InvalidEvent(letter["reason"], "It is an erasure: run `stream-app erase` again.")
        return found

    def _mapped(self, letter: Letter, record: LogRecord) -> list[_Addressed]:
        ingester = self._ingester(letter.get("mapping") or letter["topic"])
        mapped = ingester.admit([InputRecord(0, record.value, record.key, record.headers)])
        for one in mapped:
            if one.fault is not None:
                raise one.fault
        return [(LogRecord(0, record.timestamp, one.key, one.value), None) for one in mapped]
