"""One partition's engine: records in, a `Result` out.

Its output does not depend on how the log is cut into batches, nor on being rebuilt from the table between them.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from .event import RESET, Control, Event, Punctuation, Repaired
from .faults import IncompatibleState, InvalidEvent, too_large
from .formats.codecs import to_json
from .formats.parse import Parsed, Parser, bad_control
from .formats.times import NS_PER_MS
from .lane import Lane, suits
from .outcomes import Observer, OutcomeWriter
from .records import Record, RecordCursor
from .references import References
from .result import RECORD_OVERHEAD, Result
from .rules import FIXED_FOR_LIFE, MIB, Rules
from .state.features import Features
from .state.held import Held
from .state.lingering import Lingering
from .state.segments import HeldSegments
from .state.stored import CHECKPOINT_KEY, FORMAT, SETUP_KEY, Checkpoint, Feature, Setup, Table, read_json

# A batch ends once its output passes this, even in the middle of a release, so that a transaction stays short.
RESULT_BYTES_MAX = 32 * MIB
# Records are parsed, and their features fetched, this many at a time.
_SLICE_MAX = 512


class LogPartition(NamedTuple):
    """Which partition of which log an engine reads."""

    topic: str | None = None
    partition: int = 0
    partitions: int = 1
    partitioner: Callable[[bytes, int], int] = lambda key, partitions: 0


class Engine:
    def __init__(
        self,
        table: Table,
        rules: Rules,
        place: LogPartition = LogPartition(),  # noqa: B008
        *,
        history: list[tuple[int, Rules]] | None = None,
        observer: Observer | None = None,
        result_bytes_max: int = RESULT_BYTES_MAX,
    ) -> None:
        """Carry on from the table, under `rules` from the next record on; or, for a replay, under a whole `history`."""
        setup, checkpoint = table.get_many([SETUP_KEY, CHECKPOINT_KEY])
        self.checkpoint = Checkpoint() if checkpoint is None else read_json(checkpoint, Checkpoint)
        self.place = place
        self._stored_setup = setup
        self.setup = self._plan(None if setup is None else read_json(setup, Setup), rules, history)
        self._result_bytes_max = result_bytes_max
        self._slice = _SLICE_MAX
        self._observer = observer
        self._warnings: set[str] = set()
        self._features = Features(table)
        self._lingering = Lingering()
        self._references = None
        if rules.references:
            self._references = References(rules.references, table, self._features, place.partition, self._partition_of)
            self._references.fan_out = self.checkpoint.fan_out
        self._ledger = OutcomeWriter(rules, self.checkpoint, self._features, self._references, place[:2], observer)
        self.held = Held(by_version=rules.order_by == "version")
        self._follow_history(self.checkpoint.last_offset)
        self._runs = HeldSegments(self.held, self.checkpoint, table)

    @property
    def busy(self) -> bool:
        """Whether a release was cut short. The next batch goes on with it, even with no records."""
        return bool(self.held.leaving) or (self._references is not None and self._references.fan_out is not None)

    def due_in_ms(self) -> int | None:
        """How far the log clock must move before an event is due. None if none ever will be."""
        oldest, max_wait_ms = self.held.oldest(), self.setup.history[-1][1].max_wait_ms
        if oldest is None or max_wait_ms is None:
            return None
        return max(0, oldest.held_since_ms + max_wait_ms - self.checkpoint.clock_ms)

    def feature(self, feature_id: str) -> Feature:
        """A feature as it stands, to look at."""
        return self._features.get(feature_id)

    def process(self, records: Sequence[Record] | RecordCursor, *, position: int | None = None) -> Result:
        """Read records until the result is full. `position` is the offset after them, if markers make that further."""
        result = self._ledger.result = Result()
        unread = records if isinstance(records, RecordCursor) else RecordCursor(records)
        has_room = self._drain()
        while has_room and unread:
            chosen = self._next_slice(unread)
            count = self._read(chosen)
            unread.drop(count)
            result.consumed += count
            if count:
                self.checkpoint.position = chosen[count - 1].offset + 1
            # After a cut, take fewer: what was parsed and fetched for the rest of the slice is lost.
            self._slice = min(_SLICE_MAX, 2 * (self._slice if count == len(chosen) else count + 1))
            has_room = not self.busy and self._weight(result) <= self._result_bytes_max
        if position is not None and not unread:
            self.checkpoint.position = position
        return self._finish(result)

    def release_all(self) -> Result:
        """The end of the input. Go on with `process([])` while the engine is busy."""
        result = self._ledger.result = Result()
        self._released("end", self.held.release_held_since, self.checkpoint.clock_ms)
        self._drain()
        return self._finish(result)

    def move_to_new_log(self) -> Result:
        """Keep the state, and read another log from its start."""
        result = self._ledger.result = Result()
        self.checkpoint.position, self.checkpoint.last_offset, self.checkpoint.append_ms = None, -1, None
        self.setup.history = [(0, self.setup.history[-1][1])]
        self._follow_history(0)
        if self._references is not None:
            self._references.ask_again(result)
        return self._finish(result)

    def _weight(self, result: Result) -> int:
        """With the features that it will write. So a batch is longest where it gains most, when they change often."""
        changed = len(self._features.changed)
        written = result.size * changed // max(1, changed, len(result.revisions))
        return result.size + written + self._features.loaded_bytes

    def _next_slice(self, unread: RecordCursor) -> Sequence[Record]:
        """The next few records, all under one set of rules."""
        chosen = unread.peek(self._slice)
        if self._next_rules_offset is not None and chosen[0].offset >= self._next_rules_offset:
            self._follow_history(chosen[0].offset)
        if self._next_rules_offset is not None:
            chosen = chosen[: bisect_left(chosen, self._next_rules_offset, key=lambda record: record.offset)]
        return chosen

    def _read(self, records: Sequence[Record]) -> int:
        """Returns how many were read before the result filled."""
        items = self._parser.parse(records)
        events = [item for item in items if type(item) is Event]
        self._features.load([event.feature_id for event in events])
        self._lingering.add(events, in_use=len(self.held.events) + len(self._features.loaded))
        checkpoint, result, leaving = self.checkpoint, self._ledger.result, self.held.leaving
        short_way = self._lane if self._lane is not None and self._lane.has_room(items) else None
        size_max, append_ms, count = self._result_bytes_max, None, 0
        while count < len(records):
            record, item = records[count], items[count]
            checkpoint.last_offset = record.offset
            if record.timestamp != append_ms:
                # Events that are due leave before the record is looked at. Doing this again after a cut is harmless.
                append_ms = record.timestamp
                self._move_clock(append_ms)
                if leaving and not self._drain():
                    break
            if short_way is not None and (stopped_at := short_way.read(records, items, count)) > count:
                count = stopped_at
            else:
                if type(item) is Event:
                    self._admit(item, record)
                else:
                    self._read_other(item, record)
                checkpoint.counts.read += 1
                count += 1
            if ((leaving or self._references) and not self._drain()) or result.size > size_max:
                break
        return count

    def _move_clock(self, append_ms: int) -> None:
        checkpoint = self.checkpoint
        if checkpoint.append_ms is not None:
            checkpoint.clock_ms += max(0, append_ms - checkpoint.append_ms)
        checkpoint.append_ms = append_ms
        if self.rules.max_wait_ms is not None:
            self._released("max_wait", self.held.release_held_since, checkpoint.clock_ms - self.rules.max_wait_ms)

    def _read_other(self, item: Parsed, record: Record) -> None:
        if isinstance(item, Repaired):
            if self._owns(item.event.feature_id):
                self._ledger.repaired(item, self._features.get(item.event.feature_id))
            self._admit(item.event, record)
            return
        if isinstance(item, Control) and not 0 <= item.partition < self.place.partitions:
            item = bad_control()
        if isinstance(item, InvalidEvent):
            self._ledger.reject(item, (record.key, record.value, record.headers), record.offset)
            return
        self.checkpoint.counts.control += 1
        if isinstance(item, Punctuation):
            self._punctuate(item.source or "", item.time_ns)
        elif isinstance(item, Control) and item.control != "tick" and self._references is not None:
            self._references.on_control(item, self._ledger.result)

    def _admit(self, event: Event, record: Record) -> None:
        rules, held, checkpoint, feature_id = self.rules, self.held, self.checkpoint, event.feature_id
        feature, waiting = self._features.loaded[feature_id], held.by_feature.get(feature_id)
        current = feature.current
        # A feature that the partition already has needs no hashing.
        if current is None and waiting is None and (owner := self._partition_of(feature_id)) != self.place.partition:
            self._forward(record, feature_id.encode(), owner)
            return
        event.arrival = checkpoint.counts.read
        event.held_since_ms = checkpoint.clock_ms
        if event.op == RESET:
            self._released("reset", held.release_feature, feature_id)
            held.leaving.append(event)
            return
        if self._tie_sign:
            event.precedence = self._tie_sign * event.arrival
        twins = held.twins(event, waiting) if waiting else ()
        may_be_old = twins or (current is not None and event.lead <= current.lead)
        if not (may_be_old and self._ledger.settles_on_arrival(event, feature, list(twins))):
            held.add(event)
            if self._may_leave_at_once:
                self._on_held(event, current)
        if self._delay_ns is not None:
            source = event.extras.source if rules.sources else ""
            if source in self._sources:
                self._punctuate(source, min(event.observed_ns, record.timestamp * NS_PER_MS) - self._delay_ns)
        if len(held.events) > rules.max_held or held.size > rules.max_held_bytes:
            self._make_room()

    def _on_held(self, event: Event, current: Event | None) -> None:
        self._ledger.observe("held", event, "")
        if self.rules.max_wait_ms == 0:
            self._released("max_wait", self.held.release, event)
        elif self._by_version and event.version <= (0 if current is None else current.version) + 1:
            self._released("version", self.held.release, event)

    def _punctuate(self, source: str, time_ns: int) -> None:
        checkpoint = self.checkpoint
        checkpoint.punctuations[source] = (time_ns, checkpoint.clock_ms)
        if len(self._sources) > 1:
            if not all(name in checkpoint.punctuations for name in self._sources):
                return
            time_ns = min(checkpoint.punctuations[name][0] for name in self._sources)
        checkpoint.watermark_ns = time_ns
        self._released("watermark", self.held.release_up_to, time_ns)

    def _make_room(self) -> None:
        held, before = self.held, len(self.held.leaving)
        while len(held.events) > self.rules.max_held or held.size > self.rules.max_held_bytes:
            self._released("max_held", held.release, held.oldest())
        self._ledger.tally("overflow", len(held.leaving) - before)
        self._warnings.add(
            "The buffer is full, so events leave early and may make others stale: "
            "raise `max_held` or `max_held_size`, or lower `max_wait`."
        )

    def _forward(self, record: Record, key: bytes, partition: int) -> None:
        size = sum(len(name) + len(value or b"") for name, value in record.headers)
        if size > self.rules.max_record_bytes:
            fault = too_large("The record's header section", size, self.rules.max_record_bytes)
            self._ledger.reject(fault, (record.key, record.value, record.headers), record.offset)
            return
        self.checkpoint.counts.forwarded += 1
        result = self._ledger.result
        result.to_log.append((partition, (key, record.value, list(record.headers) or None)))
        result.size += len(record.value or b"") + RECORD_OVERHEAD
        self._warnings.add(
            "Events arrive on the wrong partition and are forwarded, which delays them: "
            "key each by its feature id, and set `partitioner=murmur2_random` in librdkafka producers."
        )

    def _released(self, cause: str, release: Callable[..., None], argument: object) -> None:
        """Call one of the buffer's release methods, and tell the observer why those events left."""
        before = len(self.held.leaving)
        release(argument)
        if self._observer is not None:
            for event in islice(self.held.leaving, before, None):
                self._observer("released", event, cause)

    def _drain(self) -> bool:
        """Apply the released events. False if the result filled first."""
        leaving, result, references = self.held.leaving, self._ledger.result, self._references
        if references is None and self._observer is None:
            self._ledger.apply_many(leaving, self._result_bytes_max)
            return not leaving
        while True:
            if references is not None and references.fan_out is not None:
                for feature_id in references.referrers():
                    self._ledger.republish(feature_id)
                    if result.size > self._result_bytes_max:
                        return False
            if not leaving:
                return True
            if result.size > self._result_bytes_max:
                return False
            event = leaving.popleft()
            result.released.append(event.arrival)
            result.held_since_ms.append(event.held_since_ms)
            self._ledger.apply(event)

    def _finish(self, result: Result) -> Result:
        held, checkpoint = self.held, self.checkpoint
        self._runs.store(result.released, result.changes)
        held.tidy()
        self._features.flush(result.changes, waiting=held.by_feature)
        if self._references is not None:
            self._references.flush(result.changes)
            checkpoint.fan_out = self._references.fan_out
        if (setup := to_json(self.setup)) != self._stored_setup:
            result.changes.append((SETUP_KEY, setup))
            self._stored_setup = setup
        oldest = held.oldest()
        checkpoint.counts.held = len(held.events) + len(held.leaving)
        checkpoint.held_bytes = held.size
        checkpoint.oldest_held_since_ms = None if oldest is None else oldest.held_since_ms
        checkpoint.leaving = len(held.leaving)
        checkpoint.rules = self.setup.history[-1][1]
        result.changes.append((CHECKPOINT_KEY, to_json(checkpoint)))
        result.warnings = sorted(self._warnings)
        self._warnings.clear()
        return result

    def _plan(self, stored: Setup | None, rules: Rules, history: list[tuple[int, Rules]] | None) -> Setup:
        if stored is None:
            return Setup(FORMAT, self.place.partitions, history or [(0, rules)])
        check_compatible(stored, rules, self.place.partitions)
        if history is None:
            start = self.checkpoint.last_offset + 1
            history = [entry for entry in stored.history if entry[0] < start]
            if not history or history[-1][1] != rules:
                history.append((start, rules))
        return Setup(FORMAT, stored.partitions, history)

    def _follow_history(self, offset: int) -> None:
        """Take up the rules that apply at this offset."""
        history = self.setup.history
        passed = max(1, sum(start <= offset for start, _ in history))
        self._next_rules_offset = history[passed][0] if passed < len(history) else None
        self.rules = self._ledger.rules = history[passed - 1][1]
        self._parser = Parser(self.rules, self._warnings)
        self._sources = self.rules.sources or ("",)
        self._by_version = self.rules.order_by == "version"
        self._may_leave_at_once = self._by_version or self.rules.max_wait_ms == 0 or self._observer is not None
        self._delay_ns = None if self.rules.delay_ms is None else self.rules.delay_ms * NS_PER_MS
        self._tie_sign = {"content": 0, "first": -1, "last": 1}[self.rules.ties]
        self._lane = None
        if self._observer is None and suits(self.rules):
            self._lane = Lane(self.rules, self.checkpoint, self.held, self._features.loaded, self._owns)

    def _owns(self, feature_id: str) -> bool:
        return self._partition_of(feature_id) == self.place.partition

    def _partition_of(self, feature_id: str) -> int:
        return self.place.partitioner(feature_id.encode(), self.place.partitions)


def check_compatible(stored: Setup, rules: Rules, partitions: int) -> None:
    """Refuse settings under which the stored state would mean something else."""
    found = {"partitions": (stored.partitions, partitions)}
    found |= {name: (getattr(stored.history[-1][1], name), getattr(rules, name)) for name in FIXED_FOR_LIFE}
    for name, (was, now) in found.items():
        if was != now:
            raise IncompatibleState(
                f"`{name}` is {to_json(now).decode()} but the stored state was made with {to_json(was).decode()}: "
                "set it back, or build a new instance with `stream-app replay --into NAME`."
            )
