"""One partition's engine. It takes records of the log, and returns what to publish and what to store.

The output is the same however the log is cut into batches, and even if the engine is rebuilt from its table between any
two of them.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Final, cast

from .admit import Admission
from .deadlines import Deadlines
from .erasure import reach_ns
from .event import Erasure, Event, Punctuation, Repaired
from .faults import InvalidEvent, as_fault
from .fences.fence import Fence
from .formats.codecs import to_json
from .formats.parse import Parsed, Parser, bad_control
from .formats.schemas import Control
from .outcomes import OutcomeWriter
from .records import LogPartition, Message, Record, RecordCursor
from .references import References
from .release import Releaser
from .result import Observer, Result
from .rules import MIB, Rules
from .state.features import Feature, FeatureCache, census_of
from .state.held import Held
from .state.segments import HeldSegments
from .state.stored import (
    CHECKPOINT_KEY,
    FEATURE,
    FORMAT,
    SETUP_KEY,
    Checkpoint,
    Erased,
    RuleChanges,
    Setup,
    Table,
    WritableTable,
    read_json,
)
from .version import VERSION

if TYPE_CHECKING:
    from .fences.change_scan import FenceChangeScan
    from .fences.fences import Fences

# A batch ends once its output passes this, even in the middle of a release, so that a transaction stays short.
RESULT_BYTES_MAX: Final = 32 * MIB
# The limit of the feature cache between batches. A worker divides it among its partitions.
CACHE_BYTES_MAX: Final = 112 * MIB
# Records are parsed, and their features read from the table, this many at a time.
_SLICE_MAX: Final = 512


class Engine:
    rules: Rules  # The rules in force at the last record that was read.

    def __init__(
        self,
        table: Table,
        rules: Rules,
        place: LogPartition = LogPartition(),  # noqa: B008
        *,
        rule_changes: RuleChanges | None = None,
        observer: Observer | None = None,
        result_bytes_max: int = RESULT_BYTES_MAX,
        cache_bytes_max: int = CACHE_BYTES_MAX,
        release: str = VERSION,
    ) -> None:
        """Resume from the state in `table`.

        `rules` apply from the next record on. A replay passes `rule_changes` instead, with the rules for every offset.
        `release` is the version that is recorded as having processed the coming offsets. It differs from the running
        one only where `repair` rebuilds state for offsets that another release has published.
        """
        self._stored_setup, stored_checkpoint = table.get_many([SETUP_KEY, CHECKPOINT_KEY])
        checkpoint = Checkpoint() if stored_checkpoint is None else read_json(stored_checkpoint, Checkpoint)
        self.place, self.checkpoint = place, checkpoint
        self.setup = Setup(FORMAT, place.partitions, [(0, rules)])
        if self._stored_setup is not None:
            self.setup = read_json(self._stored_setup, Setup)
            self.setup.change_rules(rules, place.partitions, checkpoint.last_offset + 1)
        self.setup.history = rule_changes or self.setup.history
        self.setup.change_release(release, checkpoint.last_offset + 1)
        checkpoint.release = release
        checkpoint.census = checkpoint.census or census_of(table.scan(FEATURE))
        self.features = FeatureCache(table, cache_bytes_max, checkpoint.census)
        self.held = Held(self.features, observer, by_version=rules.order_by == "version")
        self._segments = HeldSegments(self.held, checkpoint, table)
        self._references: References | None = None
        if rules.references:
            self._references = References(rules.references, table, self.features, place, checkpoint.fan_out)
        self._outcomes = OutcomeWriter(rules, place, checkpoint, self.features, self._references, observer)
        self.result_bytes_max = result_bytes_max
        self._slice = _SLICE_MAX
        self._settled: list[Event] = []  # Events that have their outcome, and are not yet removed from the buffer.
        self._table = table
        self._deadlines = Deadlines(table, checkpoint, self._outcomes)
        self._fences: Fences | None = None  # Made for the first fence.
        self._fence_scan: FenceChangeScan | None = None
        self._use_rules_at(checkpoint.last_offset)
        if checkpoint.fences or checkpoint.settling is not None:
            self._open_fences()

    @property
    def busy(self) -> bool:
        """Whether the last batch ended with work pending. The next batch continues it, even with no new records."""
        is_fanning_out = self._references is not None and self._references.fan_out is not None
        has_rest = self.checkpoint.settling is not None or bool(self.checkpoint.erasing)
        return bool(self.held.leaving) or is_fanning_out or has_rest or self._deadlines.is_due()

    def due_in_ms(self) -> int | None:
        """How far the log clock must advance before a held event or a timer is due. None if nothing is waiting."""
        oldest, rules = self.held.oldest(), self.setup.history[-1][1]
        timer_ms = self._deadlines.due_in_ms(rules)
        if oldest is None or rules.max_wait_ms is None:
            return timer_ms
        held_ms = max(0, oldest.held_since_ms + rules.max_wait_ms - self.checkpoint.clock_ms)
        return held_ms if timer_ms is None else min(held_ms, timer_ms)

    def results(self, records: Iterable[Record] | RecordCursor, position: int | None = None) -> Iterator[Result]:
        """Process batches until no work is left. Write each result to the table before asking for the next."""
        unread = records if isinstance(records, RecordCursor) else RecordCursor(records)
        yield self.process(unread, position=position)
        while unread or self.busy:
            yield self.process(unread, position=position)

    def run(self, records: Iterable[Record]) -> Iterator[Result]:
        """Like `results`, but it writes each result to the engine's table, which must be a `WritableTable`.

        This is for work that commits nothing to Kafka, such as `run`, `explain` and `analyze`.
        """
        for result in self.results(records):
            cast(WritableTable, self._table).write(result.changes)
            yield result

    def process(self, records: Iterable[Record] | RecordCursor, *, position: int | None = None) -> Result:
        """Process one batch: finish any pending work, and then read records until the result is full.

        `position` is the offset to resume from once all of `records` are read. Transaction markers can put it further
        on than the last record's offset plus one.
        """
        result = self._outcomes.result
        unread = records if isinstance(records, RecordCursor) else RecordCursor(records)
        has_room = self._drain()
        while has_room and unread:
            chosen = self._next_slice(unread)
            count = self._read(chosen)
            unread.drop(count)
            if count:
                self.checkpoint.position = chosen[count - 1].offset + 1
            # When the result fills mid-slice, the rest of the slice is parsed again. A smaller slice wastes less.
            self._slice = min(_SLICE_MAX, 2 * (self._slice if count == len(chosen) else count + 1))
            self._drop_settled()
            has_room = not self.busy and self._commit_size(result) <= self.result_bytes_max
        if position is not None and not unread:
            self.checkpoint.position = position
        return self._finish()

    def last_revision(self, feature_id: str) -> Message | None:
        """The record that was last published for a feature.

        None before the feature's first event, and after a reset that stored format 1 recorded.
        """
        return self.last_revision_of(self.features.get(feature_id))

    def last_revision_of(self, feature: Feature) -> Message | None:
        return self._outcomes.last_revision(feature)

    def revision_of(self, feature_id: str) -> int:
        """The number of the feature's last revision. For an unknown id, the highest that it may have had."""
        return self._outcomes.revision_of(self.features.get(feature_id))

    def release_all(self) -> None:
        """Release every held event, because the input has ended. The next batches settle them."""
        self.held.release_held_since(self.checkpoint.clock_ms, "end")

    def adopt_fences(self, fences: list[Fence]) -> Result:
        """Add fences that were set before the part of the log that this engine will read.

        Call this before any event is read, since it finds no crossings for existing features.
        """
        for fence in fences:
            self._open_fences().change(fence)
        return self._finish()

    def adopt_erasures(self, erasures: list[tuple[str, Erased]]) -> Result:
        """Erase features before their events are read. A replay keeps the original tombstones' revision numbers."""
        for feature_id, erased in erasures:
            feature = self.features.get(feature_id)
            known = feature.erased()
            if known is None or known.until_ns < erased.until_ns:
                feature.revision = max(feature.revision, erased.revision - 1)
                self._erase(feature_id, erased.append_ms, erased.until_ns)
        return self._finish()

    def has_view(self, feature_id: str, until_ns: int) -> bool:
        """Whether features here refer to this one, and have it as it was at or before this time."""
        return self._references is not None and self._references.has_view(feature_id, until_ns)

    def move_to_new_log(self) -> Result:
        """Keep the state, and get ready to read another log from its start."""
        self.checkpoint.append_ms = None
        self.setup.history = [(0, self.setup.history[-1][1])]
        self.setup.change_release(self.checkpoint.release, 0)
        self._use_rules_at(0)
        return self.move_to(None)

    def move_to(self, position: int | None) -> Result:
        """Keep the state, and get ready to read the log from this offset, or from its start."""
        self.checkpoint.position, self.checkpoint.last_offset = position, (position or 0) - 1
        if self._references is not None:
            self._references.ask_again(self._outcomes.result)
        return self._finish()

    def _use_rules_at(self, offset: int) -> None:
        rules, next_offset = self.setup.rules_at(offset)
        self.rules = rules
        self._outcomes.set_rules(rules)
        self._next_rules_offset: int | None = next_offset
        self._parser = Parser(rules)
        self.releaser = Releaser(rules, self.checkpoint, self.held, self._outcomes)
        self._admission = Admission(rules, self.held, self.releaser, self._outcomes)
        self._deadlines.set_rules(rules)

    def _open_fences(self) -> "Fences":
        if self._fences is None:
            # These are imported late, so that an instance with no fences never loads GEOS for them.
            from .fences.crossings import CrossingDetector
            from .fences.fences import Fences

            self._fences = Fences(self._table, self.checkpoint)
            self._outcomes.crossings = CrossingDetector(self._fences, self.rules)
        return self._fences

    def _commit_size(self, result: Result) -> int:
        """The estimated bytes of this commit. A feature is stored once, however often it changed."""
        changed = self.features.changed
        written = result.size * changed // max(1, changed, len(result.revisions))
        return result.size + written + self.features.large_bytes

    def _next_slice(self, unread: RecordCursor) -> list[Record]:
        """The next few records. The slice ends where the rules change."""
        chosen = unread.peek(self._slice)
        if self._next_rules_offset is not None and chosen[0].offset >= self._next_rules_offset:
            self._use_rules_at(chosen[0].offset)
        end = self._next_rules_offset
        return chosen if end is None else [record for record in chosen if record.offset < end]

    def _read(self, records: list[Record]) -> int:
        """Parse and process records until the result is full. Returns how many were read."""
        parsed = self._parser.parse(records)
        events = [item for item in parsed if isinstance(item, Event)]
        self.features.attach(events)
        self.features.delay_freeing(events)
        checkpoint, result, leaving = self.checkpoint, self._outcomes.result, self.held.leaving
        while self._parser.warnings:
            result.warn(self._parser.warnings.pop())
        first_arrival, append_ms, count = checkpoint.counts.read, 0, 0
        for record in records:
            checkpoint.last_offset = record.offset
            if record.timestamp != append_ms or count == 0:
                append_ms = record.timestamp
                self.releaser.move_clock(append_ms)
                self._deadlines.move_clock(self.releaser.clock_ms, append_ms)
                if not self._drain():  # Events that the new time makes due are settled before this record is read.
                    break
            item = parsed[count]
            if isinstance(item, Event):
                self._admission.admit(item, record, first_arrival + count)
                has_work = len(leaving) > 0
            else:
                self._read_non_event(item, record, first_arrival + count)
                has_work = True
            count += 1
            if (has_work and not self._drain()) or result.size > self.result_bytes_max:
                break
        checkpoint.counts.read += count
        for item in parsed[count:]:  # These stay in `delay_freeing`, where they must not keep evicted features alive.
            if isinstance(item, Event):
                item.feature = None
        return count

    def _read_non_event(self, item: Parsed, record: Record, arrival: int) -> None:
        if isinstance(item, Repaired):
            self._admission.admit(item.event, record, arrival, item)
            return
        try:
            if isinstance(item, Erasure) and not self.place.owns(item.feature_id):
                self._outcomes.forward(record, item.feature_id)
            else:
                self._handle_control(item, record)
                self.checkpoint.counts.control += 1
        except Exception as error:
            self._outcomes.reject_record(as_fault(error), record)

    def _handle_control(self, item: Parsed, record: Record) -> None:
        """Act on a punctuation, a fence, an erasure or a control record. For a bad record, raise the parser's fault."""
        if isinstance(item, Punctuation):
            self.releaser.punctuate(item.source, item.time_ns)
        elif isinstance(item, Fence):
            item.topic, item.offset = self.place.topic, record.offset
            if self._open_fences().change(item):
                self.checkpoint.settling = item.id
        elif isinstance(item, Erasure):
            if self._references is not None:
                self._references.before_erasure(item.feature_id, self._outcomes.result)
            self._erase(item.feature_id, record.timestamp, item.until_ns)
        elif isinstance(item, Control) and 0 <= item.partition < self.place.partitions:
            if item.control == "erased":
                self.checkpoint.erasures += 1
            elif item.control != "tick" and self._references is not None:
                self._references.on_control(item, self._outcomes.result)
        else:
            raise item if isinstance(item, InvalidEvent) else bad_control()

    def _erase(self, feature_id: str, append_ms: int, from_ns: int) -> None:
        """Erase a feature, and drop its held events as duplicates.

        `held.leaving` is empty whenever a record is read, so all the events that are released here are this feature's.
        """
        feature, leaving = self.features.get(feature_id), self.held.leaving
        erased = feature.erased()
        until_ns = reach_ns(feature, from_ns)
        if erased is None or feature.held or (erased.until_ns, erased.revision) != (until_ns, feature.revision):
            self._outcomes.erase(feature, until_ns, append_ms)
        self.features.mark_changed(feature)
        if feature.held:
            self.held.release(max(feature.held), "erased")
        for event in leaving:
            self._outcomes.on_duplicate(event, "erased")
        self._settled += leaving
        leaving.clear()
        self._segments.note_erased(feature_id)
        self.checkpoint.erasures += 1
        if self._references is not None:
            self._references.on_erased(feature_id, self._outcomes.result)

    def _drain(self) -> bool:
        """Do the pending work. Returns False if the result filled first.

        The order is: a changed feature's referrers, a changed fence, the sweeps, the released events, and timers.
        """
        leaving, outcomes, size_max, count = self.held.leaving, self._outcomes, self.result_bytes_max, 0
        has_room = outcomes.fan_out(size_max) and (self._fences is None or self._scan_fence_change())
        has_room = has_room and self._deadlines.sweep(size_max)
        for event in leaving:
            if not has_room or outcomes.result.size > size_max:
                break
            outcomes.settle_released(event)
            self._settled.append(event)
            count += 1
            has_room = outcomes.fan_out(size_max)
        if count == len(leaving):
            leaving.clear()
        else:
            del leaving[:count]
        return has_room and not leaving and self._deadlines.fire(size_max)

    def _scan_fence_change(self) -> bool:
        fence_id, crossings = self.checkpoint.settling, self._outcomes.crossings
        if fence_id is None or crossings is None:
            return True
        from .fences.change_scan import FenceChangeScan

        self._fence_scan = self._fence_scan or FenceChangeScan(fence_id, crossings, self._outcomes)
        if not self._fence_scan.run(self.result_bytes_max):
            return False
        self._fence_scan = self.checkpoint.settling = None
        return True

    def _drop_settled(self) -> None:
        self._outcomes.result.count_waits(self._settled)
        self._segments.note_settled(self._settled)
        self._settled = []
        self.held.drop_settled()

    def _finish(self) -> Result:
        """End the batch: add every change of state to the result, with the checkpoint last."""
        self._drop_settled()
        held, checkpoint, result = self.held, self.checkpoint, self._outcomes.result
        self._outcomes.result = Result()
        self._segments.flush(result.changes, checkpoint.counts.read, self.result_bytes_max // 4)
        self.features.flush(result.changes)
        if self._references is not None:
            self._references.flush(result.changes)
            checkpoint.fan_out = self._references.fan_out
        if self._fences is not None:
            self._fences.flush(result.changes)
        self._deadlines.flush(result.changes)
        checkpoint.has_timers_due = self._deadlines.is_due()
        if (setup := to_json(self.setup)) != self._stored_setup:
            result.changes.append((SETUP_KEY, setup))
            self._stored_setup = setup
        oldest = held.oldest()
        checkpoint.counts.held = held.count + len(held.leaving)
        checkpoint.held_bytes = held.size
        checkpoint.oldest_held_since_ms = None if oldest is None else oldest.held_since_ms
        checkpoint.leaving = len(held.leaving)
        checkpoint.rules_from, checkpoint.rules = self.setup.history[-1]
        result.changes.append((CHECKPOINT_KEY, to_json(checkpoint)))
        return result
