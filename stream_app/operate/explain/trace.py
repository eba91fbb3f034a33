"""Traces what happens to each event of one feature, by observing the core as it reads the log again. No I/O."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.engine import Engine
from ...core.event import ERASED, RESET, Event, empty_event
from ...core.formats.codecs import from_json
from ...core.formats.messages import revision_message
from ...core.formats.parse import Parser, event_of
from ...core.formats.schemas import TICK
from ...core.lateness import NewestEvents
from ...core.records import LogPartition, LogRecord, Message
from ...core.reducing.revisions import read_revision
from ...core.rules import Rules
from ...core.state.stored import Checkpoint, Erased, MemoryTable, RuleChanges
from ...text import instant
from ..dead_letters.record import feature_of
from ..status.health import slowest_sources

TRAIL_MAX = 500
# A worker timestamps a revision, and the broker an event. The worker's clock may be behind by this much.
_SKEW_MS = 1000


@dataclass
class TracedRecord:
    """One record of the feature. `arrived_ms` is the broker's time, and `left_clock_ms` is on the log clock."""

    outcome: str  # An outcome of the core, or "held", "unread", "expired", "erased" or "unknown".
    partition: int | None
    offset: int | None
    arrived_ms: int
    event: Event | None = None
    rules: Rules | None = None  # The rules in force when it arrived.
    detail: str = ""  # The strategy, what it duplicates, or why it was refused.
    reason_code: str | None = None
    revision: int | None = None
    newer: "TracedRecord | None" = None  # The first newer event, if one had arrived.
    left_newer: "TracedRecord | None" = None  # For a stale event: the first newer one that was applied.
    released_by: str | None = None
    released_with: "TracedRecord | None" = None  # The newer event that was due, and took this one along.
    watermark_ns: int | None = None  # The watermark at its release.
    last_sources: list[str] = field(default_factory=list)
    left_clock_ms: int | None = None
    tie: str | None = None
    repairs: str | None = None
    state_ns: int | None = None  # The `observed_at` of the revision that it gave, or would give.


class _UnclaimedRevisions:
    """A feature's published revisions. Each can confirm at most one traced record."""

    def __init__(self, published: Sequence[LogRecord]) -> None:
        self._left: defaultdict[tuple[int | None, bool], deque[tuple[int, int]]] = defaultdict(deque)
        for record in published:
            found = read_revision(record.key, record.value, record.headers)
            self._left[found.event.observed_ns, found.cause == "expired"].append((record.timestamp, found.number))

    def take(self, entry: TracedRecord, *, skew_ms: int = _SKEW_MS) -> int | None:
        """Claim the first revision that has the entry's time and was published after it arrived. Returns its number."""
        left = self._left[entry.state_ns, entry.outcome == "expired"]
        while left:
            published_ms, number = left.popleft()
            if published_ms >= entry.arrived_ms - skew_ms:
                return number
        return None


def _may_be_held(entry: TracedRecord, checkpoint: Checkpoint) -> bool:
    """False if the record arrived before the oldest event that the workers still hold."""
    if checkpoint.oldest_held_since_ms is None:
        return False
    return entry.arrived_ms >= (checkpoint.append_ms or 0) - (checkpoint.clock_ms - checkpoint.oldest_held_since_ms)


class Trace:
    """Traces each record of one feature. Pass it a partition's records in order."""

    def __init__(self, feature_id: str, place: LogPartition, rule_changes: RuleChanges, *, alone: bool) -> None:
        """`alone` says that no other feature has affected this one, so the others' events only move the log clock."""
        self.feature_id = feature_id
        self.entries: dict[int, TracedRecord] = {}  # By offset.
        self.tombstones: list[TracedRecord] = []  # The tombstones that no event caused: expiries and the erasure.
        self.trail: deque[Message] = deque(maxlen=TRAIL_MAX)  # The last revisions.
        self.records_read = 0
        self._key, self._alone = feature_id.encode(), alone
        self._newest: NewestEvents[Event] = NewestEvents()  # Among the events that have arrived.
        self._left: NewestEvents[Event] = NewestEvents()  # Among those that have been applied.
        self._releasing: list[TracedRecord] = []
        self.engine = Engine(
            MemoryTable(), rule_changes[-1][1], place, rule_changes=rule_changes, observer=self._observe
        )

    def read(self, records: Sequence[LogRecord]) -> None:
        self.records_read += len(records)
        records = list(self._thinned(records)) if self._alone else records
        arrivals = {record.offset: record.timestamp for record in records}
        for result in self.engine.run(records):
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
            event = event_of(item)
            if event.feature_id == self.feature_id if event else record.key == self._key:
                partition = self.engine.place.partition
                self.entries[record.offset] = TracedRecord("unread", partition, record.offset, record.timestamp, event)

    def forget(self, erased: Erased) -> None:
        """Keep only the erasure and what came after it. Erased events that were sent again are dropped too."""

        def is_kept(entry: TracedRecord) -> bool:
            return entry.event.observed_ns > erased.until_ns if entry.event else entry.arrived_ms > erased.append_ms

        self.entries = {offset: entry for offset, entry in self.entries.items() if is_kept(entry)}
        until = instant(erased.until_ns) or ""
        own = TracedRecord("erased", None, None, erased.append_ms, detail=until, revision=erased.revision)
        self.tombstones = [own, *filter(is_kept, self.tombstones)]
        later = [message for message in self.trail if read_revision(*message).event.observed_ns > erased.until_ns]
        tombstone = revision_message(empty_event(self.feature_id, ERASED, erased.until_ns), erased.revision)
        self.trail = deque([tombstone, *later])

    def confirm(self, published: Sequence[LogRecord], checkpoint: Checkpoint) -> None:
        """Correct a replay that started in the middle of the log, using the feature's last records in `state`.

        `checkpoint` is the workers' checkpoint at the position where the replay ended.
        """
        self.trail = deque(((one.key, one.value, one.headers) for one in published), maxlen=TRAIL_MAX)
        entries = [entry for entry in self.entries.values() if entry.event is not None]
        applied = sorted((entry for entry in entries if entry.outcome == "applied"), key=lambda one: one.revision or 0)
        # Until it released its first event, the replay lacked the version and the watermark that the workers had.
        unsure_until_ms = (applied[0].left_clock_ms or 0) if applied else 0
        revisions = _UnclaimedRevisions(published)
        # Early in the replay, an event may repeat an unread one that was published just before it arrived. Allowing for
        # skew would match it to that revision.
        may_repeat_until_ms = (self.engine.rules.max_wait_ms or 0) + _SKEW_MS
        for entry in applied:
            clock_ms = 0 if entry.event is None else entry.event.held_since_ms  # It is 0 at the replay's first record.
            entry.revision = revisions.take(entry, skew_ms=0 if clock_ms <= may_repeat_until_ms else _SKEW_MS)
            if entry.revision is None:
                entry.outcome = "unknown"
            if clock_ms <= unsure_until_ms:
                entry.released_by = entry.released_with = None
        applied_times = {entry.state_ns for entry in applied}
        for entry in entries:
            may_be_applied = entry.outcome in ("held", "stale", "rejected") and entry.state_ns not in applied_times
            if may_be_applied and (revision := revisions.take(entry)) is not None:
                entry.outcome, entry.revision, entry.detail = "applied", revision, "replace"
                entry.reason_code = entry.released_by = entry.released_with = None
            if entry.outcome == "held" and not _may_be_held(entry, checkpoint):
                entry.outcome = "unknown"
        for entry in self.tombstones:
            entry.revision = revisions.take(entry)
        self.tombstones = [entry for entry in self.tombstones if entry.revision is not None]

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
            self.entries[offset] = TracedRecord("rejected", letter["partition"], offset, arrivals[offset])
        entry = self.entries[offset]
        entry.outcome, entry.reason_code, entry.detail = "rejected", letter["reason"], letter["message"]

    def _observe(self, what: str, event: Event, detail: str) -> None:
        if event.feature_id != self.feature_id:
            return
        if what == "expired":
            engine, feature = self.engine, self.engine.features.get(self.feature_id)
            arrived_ms = engine.checkpoint.append_ms or 0
            expiry = TracedRecord(what, None, None, arrived_ms, event, engine.rules, detail, None, feature.revision)
            expiry.state_ns = event.observed_ns
            self.tombstones.append(expiry)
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
                feature = self.engine.features.get(self.feature_id)
                entry.revision, entry.state_ns = feature.revision, (feature.current or event).observed_ns

    def _arrived(self, event: Event) -> TracedRecord:
        engine = self.engine
        entry = TracedRecord("held", engine.place.partition, event.offset, engine.checkpoint.append_ms or 0, event)
        entry.rules, entry.state_ns = engine.rules, event.observed_ns
        self.entries[event.offset] = entry
        return entry

    def _released(self, entry: TracedRecord, cause: str) -> None:
        checkpoint = self.engine.checkpoint
        entry.released_by, entry.left_clock_ms = cause, checkpoint.clock_ms
        if cause == "watermark":
            entry.watermark_ns = checkpoint.watermark_ns
            entry.last_sources = slowest_sources(self.engine.rules, checkpoint.punctuations)
        # A release reports its events oldest first. One that is not due itself is released because a later one is.
        if cause == "max_wait" and entry.event is not None:
            if checkpoint.clock_ms - entry.event.held_since_ms < (self.engine.rules.max_wait_ms or 0):
                self._releasing.append(entry)
                return
            for earlier in self._releasing:
                earlier.released_with = entry
            self._releasing = []

    def _entry_of(self, event: Event | None) -> TracedRecord | None:
        return None if event is None else self.entries[event.offset]
