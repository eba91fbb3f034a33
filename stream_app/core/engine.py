"""One partition's engine: records in, a `Result` out.

Its output does not depend on how the log is cut into batches, nor on being rebuilt from the table between them.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Final

from .admit import Admission
from .erasure import reach_ns
from .event import Erasure, Event, Punctuation, Repaired
from .expiry import Expiry, is_on, needs_sweep
from .faults import InvalidEvent, as_fault
from .fences.fence import Fence
from .formats.codecs import to_json
from .formats.parse import Parsed, Parser, bad_control
from .formats.schemas import Control
from .formats.times import NS_PER_MS
from .outcomes import OutcomeWriter
from .records import LogPartition, Message, Record, RecordCursor
from .references import References
from .release import Releaser
from .result import Observer, Result
from .rules import MIB, Rules
from .state.features import Features
from .state.held import Held
from .state.segments import HeldSegments
from .state.stored import CHECKPOINT_KEY, FORMAT, SETUP_KEY, Checkpoint, Erased, History, Setup, Table, read_json

if TYPE_CHECKING:
    from .fences.fences import Fences
    from .fences.settling import Settling

# A batch ends once its output passes this, even in the middle of a release, so that a transaction stays short.
RESULT_BYTES_MAX: Final = 32 * MIB
# The features that stay in memory between batches may take this much. A worker shares it among its partitions.
CACHE_BYTES_MAX: Final = 112 * MIB
# Records are parsed, and their features read from the table, this many at a time.
_SLICE_MAX: Final = 512


class Engine:
    rules: Rules  # Those that apply at the last record.

    def __init__(
        self,
        table: Table,
        rules: Rules,
        place: LogPartition = LogPartition(),  # noqa: B008
        *,
        history: History | None = None,
        observer: Observer | None = None,
        parse: Callable[[list[Record]], list[Parsed]] | None = None,
        result_bytes_max: int = RESULT_BYTES_MAX,
        cache_bytes_max: int = CACHE_BYTES_MAX,
    ) -> None:
        """Carry on from the table, under `rules` from the next record on; or, for a replay, under a whole `history`.

        `parse` takes the parser's place, for events that were checked before, such as an archive's.
        """
        self._parse = parse
        self._stored_setup, stored_checkpoint = table.get_many([SETUP_KEY, CHECKPOINT_KEY])
        checkpoint = Checkpoint() if stored_checkpoint is None else read_json(stored_checkpoint, Checkpoint)
        self.place, self.checkpoint = place, checkpoint
        self.setup = Setup(FORMAT, place.partitions, [(0, rules)])
        if self._stored_setup is not None:
            self.setup = read_json(self._stored_setup, Setup)
            self.setup.change_rules(rules, place.partitions, checkpoint.last_offset + 1)
        self.setup.history = history or self.setup.history
        self.features = Features(table, cache_bytes_max)
        self.held = Held(self.features, observer, by_version=rules.order_by == "version")
        self._segments = HeldSegments(self.held, self.features, checkpoint, table)
        self._references: References | None = None
        if rules.references:
            self._references = References(rules.references, table, self.features, place, checkpoint.fan_out)
        self._outcomes = OutcomeWriter(rules, place, checkpoint, self.features, self._references, observer)
        self.result_bytes_max = result_bytes_max
        self._slice = _SLICE_MAX
        self._settled: list[Event] = []  # They have had their outcome, and the buffer does not know yet.
        self._table = table
        self._expiry: Expiry | None = None  # From when it is first on.
        self._fences: Fences | None = None  # From the first fence.
        self._settling: Settling | None = None
        self._take_up_rules(checkpoint.last_offset)
        if checkpoint.fences or checkpoint.settling is not None:
            self._open_fences()

    @property
    def busy(self) -> bool:
        """Whether a record's work was cut short. The next batch goes on with it, even with no records."""
        is_fanning_out = self._references is not None and self._references.fan_out is not None
        has_rest = self.checkpoint.settling is not None or bool(self.checkpoint.erasing)
        return bool(self.held.leaving) or is_fanning_out or has_rest or self._timers_due()

    def due_in_ms(self) -> int | None:
        """How far the log clock must move before an event or a timer is due. None if none ever will be."""
        oldest, rules, expiry = self.held.oldest(), self.setup.history[-1][1], self._outcomes.expiry
        waits = [0] if needs_sweep(rules, self.checkpoint) else []  # New settings begin at the next record.
        if oldest is not None and rules.max_wait_ms is not None:
            waits.append(max(0, oldest.held_since_ms + rules.max_wait_ms - self.checkpoint.clock_ms))
        if expiry is not None and (wait_ms := expiry.due_in_ms()) is not None:
            waits.append(wait_ms)
        return min(waits, default=None)

    def results(self, records: Iterable[Record] | RecordCursor, position: int | None = None) -> Iterator[Result]:
        """One batch after another, until nothing is left to do. Store each before asking for the next."""
        unread = records if isinstance(records, RecordCursor) else RecordCursor(records)
        yield self.process(unread, position=position)
        while unread or self.busy:
            yield self.process(unread, position=position)

    def process(self, records: Iterable[Record] | RecordCursor, *, position: int | None = None) -> Result:
        """Read records until the result is full. `position` is the offset after them, if markers make that further."""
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
        """The record that was last published for a feature. None before its first event, and after a reset."""
        return self._outcomes.last_revision(self.features.get(feature_id))

    def release_all(self) -> None:
        """The input has ended. The next batches settle every held event."""
        self.held.release_held_since(self.checkpoint.clock_ms, "end")

    def adopt_fences(self, fences: list[Fence]) -> Result:
        """Take fences that were set before the part of the log that it will read. It has no features yet."""
        for fence in fences:
            self._open_fences().change(fence)
        return self._finish()

    def adopt_erasures(self, erasures: list[tuple[str, Erased]]) -> Result:
        """Erase features before their events are read, at the revisions that they have in the log's own instance."""
        for feature_id, erased in erasures:
            feature = self.features.get(feature_id)
            known = feature.erased()
            if known is None or known.until_ns < erased.until_ns:
                feature.revision = max(feature.revision, erased.revision - 1)
                self._erase(feature_id, erased.append_ms, erased.until_ns)
        return self._finish()

    def move_to_new_log(self) -> Result:
        """Keep the state, and read another log from its start."""
        self.checkpoint.position, self.checkpoint.last_offset, self.checkpoint.append_ms = None, -1, None
        self.setup.history = [(0, self.setup.history[-1][1])]
        self._take_up_rules(0)
        if self._references is not None:
            self._references.ask_again(self._outcomes.result)
        return self._finish()

    def _take_up_rules(self, offset: int) -> None:
        rules, next_offset = self.setup.rules_at(offset)
        self.rules = rules
        self._outcomes.take_up(rules)
        self._next_rules_offset: int | None = next_offset
        self._parser = Parser(rules)
        self._releaser = Releaser(rules, self.checkpoint, self.held, self._outcomes)
        self._admission = Admission(rules, self.held, self._releaser, self._outcomes)
        if is_on(rules):
            expiry = self._expiry or Expiry(self._table, self.features, self.checkpoint)
            expiry.take_up(rules)
            self._outcomes.expiry = self._expiry = expiry
        else:
            self._outcomes.expiry = self.checkpoint.expiry = None

    def _open_fences(self) -> "Fences":
        if self._fences is None:
            # These are imported late, so that an instance with no fences never loads GEOS for them.
            from .fences.crossings import Crossings
            from .fences.fences import Fences

            self._fences = Fences(self._table, self.features, self.checkpoint)
            self._outcomes.crossings = Crossings(self._fences, self.rules)
        return self._fences

    def _commit_size(self, result: Result) -> int:
        """The result's size and that of the features to write. A batch whose features repeat can so be longer."""
        changed = self.features.changed
        written = result.size * changed // max(1, changed, len(result.revisions))
        return result.size + written + self.features.large_bytes

    def _next_slice(self, unread: RecordCursor) -> list[Record]:
        """The next few records, all under one set of rules."""
        chosen = unread.peek(self._slice)
        if self._next_rules_offset is not None and chosen[0].offset >= self._next_rules_offset:
            self._take_up_rules(chosen[0].offset)
        end = self._next_rules_offset
        return chosen if end is None else [record for record in chosen if record.offset < end]

    def _read(self, records: list[Record]) -> int:
        """Returns how many were read before the result filled."""
        parsed = self._parser.parse(records) if self._parse is None else self._parse(records)
        events = [item for item in parsed if isinstance(item, Event)]
        self.features.load([event.feature_id for event in events])
        self.features.keep_awhile(events)
        if self._fences is not None:
            self._fences.locate_ahead(events)
        checkpoint, result, leaving = self.checkpoint, self._outcomes.result, self.held.leaving
        while self._parser.warnings:
            result.warn(self._parser.warnings.pop())
        append_ms: int | None = None
        first_arrival, count = checkpoint.counts.read, 0
        for record in records:
            checkpoint.last_offset = record.offset
            if record.timestamp != append_ms:
                append_ms = record.timestamp
                self._releaser.move_clock(append_ms)
                if self._outcomes.expiry is not None:
                    self._outcomes.expiry.move_clock(self._releaser.clock_ms, append_ms)
                if not self._drain():  # The events that are due leave before the record is looked at.
                    break
            item = parsed[count]
            if isinstance(item, Event):
                self._admission.admit(item, record, first_arrival + count)
                has_work = len(leaving) > 0
            else:
                self._read_other(item, record, first_arrival + count)
                has_work = True
            count += 1
            if (has_work and not self._drain()) or result.size > self.result_bytes_max:
                break
        checkpoint.counts.read += count
        return count

    def _read_other(self, item: Parsed, record: Record, arrival: int) -> None:
        if isinstance(item, Repaired):
            self._admission.admit(item.event, record, arrival, item)
            return
        if isinstance(item, Erasure) and self.place.partition_of(item.feature_id) != self.place.partition:
            self._outcomes.forward(record, item.feature_id)
            return
        try:
            self._obey(item, record)
            self.checkpoint.counts.control += 1
        except Exception as error:
            self._outcomes.reject(as_fault(error), (record.key, record.value, record.headers), record.offset)

    def _obey(self, item: Parsed, record: Record) -> None:
        """Act on a record that is no event, or raise why it is refused."""
        if isinstance(item, Punctuation):
            self._releaser.punctuate(item.source, item.time_ns)
        elif isinstance(item, Fence):
            item.topic, item.offset = self.place.topic, record.offset
            if self._open_fences().change(item):
                self.checkpoint.settling = item.id
        elif isinstance(item, Erasure):
            self._erase(item.feature_id, record.timestamp, record.timestamp * NS_PER_MS)
        elif isinstance(item, Control) and 0 <= item.partition < self.place.partitions:
            if item.control == "erased":
                self.checkpoint.erasures += 1
            elif item.control != "tick" and self._references is not None:
                self._references.on_control(item, self._outcomes.result)
        else:
            raise item if isinstance(item, InvalidEvent) else bad_control()

    def _erase(self, feature_id: str, append_ms: int, from_ns: int) -> None:
        """No event is leaving when a record is read, so those that leave here are all the feature's own."""
        feature, leaving = self.features.get(feature_id), self.held.leaving
        erased = feature.erased()
        until_ns = reach_ns(feature, from_ns)
        if erased is None or feature.held or (erased.until_ns, erased.revision) != (until_ns, feature.revision):
            self._outcomes.erase(feature, until_ns, append_ms)
        self.features.mark_changed(feature)
        if feature.held:
            self.held.release(max(feature.held), "erased")
        for event in leaving:
            self._outcomes.duplicate(event, "erased")
        self._settled += leaving
        leaving.clear()
        self._segments.note_erased(feature_id)
        self.checkpoint.erasures += 1
        if self._references is not None:
            self._references.on_erased(feature_id, self._outcomes.result)

    def _drain(self) -> bool:
        """Do the work that is due: it ends with the released events, and then expiry. False if the result filled."""
        leaving, outcomes, references, count = self.held.leaving, self._outcomes, self._references, 0
        fences, expiry = self._fences, outcomes.expiry
        has_room = references is None or self._fan_out(references)
        has_room = has_room and (fences is None or self._settle_fence()) and (expiry is None or self._sweep(expiry))
        for event in leaving:
            if not has_room or outcomes.result.size > self.result_bytes_max:
                break
            if fences is not None and count % _SLICE_MAX == 0:  # They may have been read before a fence changed.
                fences.locate_ahead(leaving[count : count + _SLICE_MAX])
            outcomes.settle(event)
            count += 1
            has_room = references is None or self._fan_out(references)
        self._settled += leaving[:count]
        del leaving[:count]
        return has_room and not leaving and (expiry is None or self._expire(expiry))

    def _settle_fence(self) -> bool:
        fence_id, crossings = self.checkpoint.settling, self._outcomes.crossings
        if fence_id is None or crossings is None:
            return True
        from .fences.settling import Settling

        self._settling = self._settling or Settling(fence_id, crossings, self._outcomes)
        if not self._settling.run(self.result_bytes_max):
            return False
        self._settling = self.checkpoint.settling = None
        return True

    def _sweep(self, expiry: Expiry) -> bool:
        """Give timers to the features that were stored before the settings of expiry began."""
        while expiry.is_sweeping:
            if self._outcomes.result.size > self.result_bytes_max:
                return False
            for feature in expiry.sweep():
                self._outcomes.visit(feature)
        return True

    def _expire(self, expiry: Expiry) -> bool:
        while expiry.is_due():
            if self._outcomes.result.size > self.result_bytes_max:
                return False
            feature, expires = expiry.fire()
            self._outcomes.visit(feature)
            if expires:
                self._outcomes.republish(feature, is_expired=True)
                if self._references is not None and not self._fan_out(self._references):
                    return False
        return True

    def _timers_due(self) -> bool:
        expiry = self._outcomes.expiry
        return expiry is not None and (expiry.is_sweeping or expiry.is_due())

    def _fan_out(self, references: References) -> bool:
        """Publish the referrers of a changed feature again. False if the result filled first."""
        if references.fan_out is not None:
            for feature_id in references.referrers():
                self._outcomes.republish(self.features.get(feature_id))
                if self._outcomes.result.size > self.result_bytes_max:
                    return False
        return True

    def _drop_settled(self) -> None:
        self._outcomes.result.held_since_ms.update([event.held_since_ms for event in self._settled])
        self._segments.note_settled(self._settled)
        self._settled = []
        self.held.tidy()

    def _finish(self) -> Result:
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
        if self._expiry is not None:
            self._expiry.flush(result.changes)
        checkpoint.has_timers_due = self._timers_due()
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
