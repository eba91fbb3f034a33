"""What happened to each event of one feature, as the core reports it while it reads the log again. No I/O."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.engine import Engine
from ...core.erasure import erased_state
from ...core.event import RESET, Event, Repaired
from ...core.formats.codecs import from_json
from ...core.formats.messages import revision_line, revision_message
from ...core.formats.parse import Parser
from ...core.formats.schemas import TICK
from ...core.formats.times import parse_time
from ...core.records import LogPartition, LogRecord
from ...core.rules import Rules
from ...core.state.stored import Erased, MemoryTable
from ...text import instant
from ..dead_letters.record import feature_of
from ..lateness import NewestEvents
from ..status.health import slowest_sources

TRAIL_MAX = 500


@dataclass
class Entry:
    """One record of the feature. Times that end in `_ms` are the broker's, but for those of the log clock."""

    outcome: str  # One of the core's, or "held", "unread", "expired" or "erased".
    partition: int | None
    offset: int | None
    arrived_ms: int
    event: Event | None = None
    rules: Rules | None = None  # Those in force when it arrived.
    detail: str = ""  # The strategy, what it duplicates, or why it was refused.
    reason_code: str | None = None
    revision: int | None = None
    newer: "Entry | None" = None  # The first newer event, if one had arrived.
    left_newer: "Entry | None" = None  # For a stale event: the first newer one that had left.
    released_by: str | None = None
    released_with: "Entry | None" = None  # The newer event that was due, and took this one along.
    watermark_ns: int | None = None  # When it was released.
    last_sources: list[str] = field(default_factory=list)
    left_clock_ms: int | None = None
    tie: str | None = None
    repairs: str | None = None


class Trace:
    """Collects an `Entry` for each record of the feature. Give it a partition's records in order, from the first."""

    def __init__(self, feature_id: str, place: LogPartition, history: list[tuple[int, Rules]], *, alone: bool) -> None:
        """With `alone`, no other feature has affected this one, so their events only move the log clock."""
        self.feature_id = feature_id
        self.entries: dict[int, Entry] = {}  # By offset.
        self.tombstones: list[Entry] = []  # Those that no event gave: expiries and the erasure.
        self.trail: deque[tuple[bytes | None, bytes | None, Any]] = deque(maxlen=TRAIL_MAX)  # The last revisions.
        self.records_read = 0
        self._key, self._alone = feature_id.encode(), alone
        self._table = MemoryTable()
        self._newest = NewestEvents()
        self._left = NewestEvents()
        self._releasing: list[Entry] = []
        self.engine = Engine(self._table, history[-1][1], place, history=history, observer=self._observe)

    def read(self, records: Sequence[LogRecord]) -> None:
        self.records_read += len(records)
        records = list(self._thinned(records)) if self._alone else records
        arrivals = {record.offset: record.timestamp for record in records}
        for result in self.engine.results(records):
            self._table.write(result.changes)
            self.trail.extend(message for message in result.revisions if message[0] == self._key)
            for _, value, _ in result.dead_letters:
                letter = from_json(value or b"")
                if feature_of(letter) == self.feature_id:
                    self._refused(letter, arrivals)

    def note_unread(self, records: Sequence[LogRecord]) -> None:
        """Add the feature's records among those that no worker has read yet."""
        records = [record for record in records if self._may_matter(record)]
        parser = Parser(self.engine.setup.history[-1][1])
        for record, item in zip(records, parser.parse(records), strict=True):
            item = item.event if isinstance(item, Repaired) else item
            event = item if isinstance(item, Event) else None
            if event.feature_id == self.feature_id if event else record.key == self._key:
                partition = self.engine.place.partition
                self.entries[record.offset] = Entry("unread", partition, record.offset, record.timestamp, event)

    def forget(self, erased: Erased) -> None:
        """Keep only the erasure and what came after it. Old events that were sent again go too."""

        def is_kept(entry: Entry) -> bool:
            return entry.event.observed_ns > erased.until_ns if entry.event else entry.arrived_ms > erased.append_ms

        self.entries = {offset: entry for offset, entry in self.entries.items() if is_kept(entry)}
        until = instant(erased.until_ns) or ""
        own = Entry("erased", None, None, erased.append_ms, detail=until, revision=erased.revision)
        self.tombstones = [own, *filter(is_kept, self.tombstones)]
        lines = [(message, from_json(revision_line(*message))) for message in self.trail]
        later = [message for message, line in lines if parse_time(line["observed_at"]) > erased.until_ns]
        self.trail = deque([revision_message(erased_state(self.feature_id, erased.until_ns), erased.revision), *later])

    def _thinned(self, records: Sequence[LogRecord]) -> Iterator[LogRecord]:
        """The records without other features' events. A tick stands in for each one that moves the log clock."""
        append_ms = None
        for record in records:
            if self._may_matter(record):
                yield record
            elif record.timestamp != append_ms:
                yield LogRecord(record.offset, record.timestamp, None, TICK)
            append_ms = record.timestamp

    def _may_matter(self, record: LogRecord) -> bool:
        value = record.value or b""  # An escape could spell the id in another way.
        return record.key == self._key or self._key in value or b"punctuation" in value or b"\\" in value

    def _refused(self, letter: dict[str, Any], arrivals: dict[int, int]) -> None:
        offset = letter["offset"]
        if offset not in self.entries:
            self.entries[offset] = Entry("rejected", letter["partition"], offset, arrivals[offset])
        entry = self.entries[offset]
        entry.outcome, entry.reason_code, entry.detail = "rejected", letter["reason"], letter["message"]

    def _observe(self, what: str, event: Event, detail: str) -> None:
        if event.feature_id != self.feature_id:
            return
        if what == "expired":
            engine, feature = self.engine, self.engine.features.get(self.feature_id)
            arrived_ms = engine.checkpoint.append_ms or 0
            self.tombstones.append(
                Entry(what, None, None, arrived_ms, event, engine.rules, detail, None, feature.revision)
            )
            return
        entry = self.entries.get(event.offset) or self._arrived(event)
        if what == "repair":
            entry.repairs = detail
        elif what == "tie":
            entry.tie = detail
        elif what == "released":
            self._released(entry, detail)
        else:
            entry.outcome, entry.detail = what, detail
            self._releasing = []
            if event.op == RESET and what == "applied":
                self._newest, self._left = NewestEvents(), NewestEvents()
            elif what == "held":
                entry.newer = self._entry_of(self._newest.first_newer(event))
            elif what == "applied":
                self._left.first_newer(event)
            elif what == "stale":
                entry.newer = entry.newer or self._entry_of(self._newest.first_newer(event))
                entry.left_newer = self._entry_of(self._left.first_newer(event))
            if what == "applied":
                entry.revision = self.engine.features.get(self.feature_id).revision

    def _arrived(self, event: Event) -> Entry:
        engine = self.engine
        entry = Entry("held", engine.place.partition, event.offset, engine.checkpoint.append_ms or 0, event)
        entry.rules = engine.rules
        self.entries[event.offset] = entry
        return entry

    def _released(self, entry: Entry, cause: str) -> None:
        checkpoint = self.engine.checkpoint
        entry.released_by, entry.left_clock_ms = cause, checkpoint.clock_ms
        if cause == "watermark":
            entry.watermark_ns = checkpoint.watermark_ns
            entry.last_sources = slowest_sources(self.engine.rules, checkpoint.punctuations)
        # Events of one release come oldest first, so one that is not due leaves for the sake of a later one.
        if cause == "max_wait" and entry.event is not None:
            if checkpoint.clock_ms - entry.event.held_since_ms < (self.engine.rules.max_wait_ms or 0):
                self._releasing.append(entry)
                return
            for earlier in self._releasing:
                earlier.released_with = entry
            self._releasing = []

    def _entry_of(self, event: Event | None) -> Entry | None:
        return None if event is None else self.entries[event.offset]
