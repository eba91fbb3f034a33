"""One partition's reducers. They take its revisions, and return what to publish and what to store.

While a feature's revisions follow one another and their times rise, they are its timeline, and each costs one call of
each reducer. Anything else raises a *doubt*: the feature's later revisions wait until a `Correction` has read that part
of the timeline from the archive.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Final

import msgspec

from ..event import Event, from_stored
from ..faults import InvalidEvent, Reason
from ..formats.codecs import to_json
from ..formats.messages import dead_letter
from ..formats.times import EARLIEST_NS, NS_PER_MS
from ..records import LogPartition
from ..result import Result
from ..rules import MIB
from ..state.stored import CHECKPOINT_KEY, FEATURE, Table, pack, read_json, unpack
from .draft import ERASED, LATE, ResultsDraft, SkippedCall
from .fold import Fold, Logic
from .revisions import ReadRevision
from .stored import (
    Doubt,
    FoldRow,
    LogPlace,
    ReduceCheckpoint,
    ReducedFeature,
    ReducerRecord,
    ResultRow,
    feature_of_result,
    key_of_result,
)  # fmt: skip

# More or larger revisions than this do not wait in their feature's row. The archive is asked for them too.
_TAIL_MAX: Final = 64
_TAIL_EVENT_BYTES_MAX: Final = 16 * 1024
# While old events are being sent, every wake is long past. It still waits this long for the feature's next entry.
PATIENCE_MS: Final = 5000
_LETTERS_MAX: Final = 1000  # In one commit. Further failures are only counted.

_rows: Final = msgspec.msgpack.Decoder(ReducedFeature)


class OlderVersion(Exception):
    """A reducer's version is below the one that made the stored results."""


class Reduction:
    def __init__(self, table: Table, logics: list[Logic], place: LogPartition) -> None:
        """Resume from `table`. Write the result of each `finish` to it before the next call of any method."""
        (stored,) = table.get_many([CHECKPOINT_KEY])
        self.checkpoint = ReduceCheckpoint() if stored is None else read_json(stored, ReduceCheckpoint)
        self.table, self.logics, self.place = table, logics, place
        self.draft = ResultsDraft(table)
        self.has_new_recipes = self._note_recipes()
        self.generations: list[int] = [self.checkpoint.reducers[logic.name].generation for logic in logics]
        self.waiting: dict[str, LogPlace] = {}  # The features with a doubt, and what the first of those needs.
        self.correcting: set[str] = set()  # The features that a `Correction` is at work on. An erasure ends that.
        self.may_have_gaps = False  # Whether compaction can have reached the revisions that are being taken.
        self.max_future_ms = 0  # The workers' `max_future`.
        self.patience_ms: int = PATIENCE_MS
        self._changed: dict[str, ReducedFeature] = {}
        self._timers: dict[int, list[str]] = {}  # By second.
        self._timer_seconds: list[int] = []  # A heap.
        for feature_id, row in self.stored_rows():
            if row.doubts:
                self.waiting[feature_id] = row.doubts[0].needs
            if row.timer_s is not None:
                self._add_timer(feature_id, row.timer_s)

    @property
    def has_changes(self) -> bool:
        return bool(self._changed or self.draft.results)

    def stored_rows(self, after: str = "") -> Iterator[tuple[str, ReducedFeature]]:
        """The committed rows in id order, to be read but not changed."""
        for key, value in self.table.scan(FEATURE, FEATURE + after.encode() + b"\0"):
            yield key[1:].decode(), unpack(_rows, value)

    def committed_rows(self, feature_ids: list[str]) -> dict[str, ReducedFeature]:
        values = self.table.get_many([FEATURE + feature_id.encode() for feature_id in feature_ids])
        return {
            feature_ids[at]: ReducedFeature() if value is None else unpack(_rows, value)
            for at, value in enumerate(values)
        }

    def rows(self, feature_ids: list[str]) -> dict[str, ReducedFeature]:
        """Load these features' rows for changing. The result may have other rows too."""
        missing = [feature_id for feature_id in dict.fromkeys(feature_ids) if feature_id not in self._changed]
        self._changed.update(self.committed_rows(missing))
        return self._changed

    def take(self, revisions: list[ReadRevision], stale: list[tuple[str, int]], needs: LogPlace, now_ms: int) -> None:
        """Take records of `state`, and the ids and times of stale events. All their events are before `needs`."""
        rows = self.rows([one.event.feature_id for one in revisions] + [feature_id for feature_id, _ in stale])
        for revision in revisions:
            row = rows[revision.event.feature_id]
            row.read_ms = now_ms
            self._take_revision(revision, row, needs)
        for feature_id, time_ns in stale:
            row = rows[feature_id]
            if row.erased_ns is None or time_ns > row.erased_ns:
                self.doubt(feature_id, row, Doubt(needs, time_ns, time_ns))

    def wake(self, now_ms: int, count_max: int) -> None:
        """Make the calls that are due at the ends of timelines, for about this many features."""
        due: list[tuple[str, int]] = []
        while self.has_wakes_by(now_ms) and len(due) < count_max:
            second = self._timer_seconds[0]
            feature_ids = self._timers[second]
            due += [(feature_id, second) for feature_id in feature_ids[-count_max:]]
            del feature_ids[-count_max:]
            if not feature_ids:
                del self._timers[heappop(self._timer_seconds)]
        rows = self.rows([feature_id for feature_id, _ in due])
        for feature_id, second in due:
            row = rows[feature_id]
            if row.timer_s == second:
                row.timer_s = None  # `finish` sets the next.
                due_s = self._due_s(row)
                if due_s is not None and due_s * 1000 <= now_ms:
                    for logic in self.logics:
                        Fold(logic, feature_id, row.folds[logic.name], self.draft).wake_at_end(now_ms * NS_PER_MS)

    def has_wakes_by(self, time_ms: int) -> bool:
        return bool(self._timer_seconds) and self._timer_seconds[0] * 1000 <= time_ms

    def is_outdated(self, row: ReducedFeature) -> bool:
        """Whether some reducer has no current fold of the feature."""
        for at, logic in enumerate(self.logics):
            fold = row.folds.get(logic.name)
            if fold is None or fold.generation != self.generations[at]:
                return True
        return False

    def doubt(self, feature_id: str, row: ReducedFeature, doubt: Doubt) -> None:
        """Have the archive asked for the timeline from the doubt's time up to the latest one that is known."""
        row.time_ns = doubt.until_ns = max(row.time_ns, doubt.until_ns)
        row.tail = []
        if len(row.doubts) > 1:
            doubt = joined(row.doubts.pop(), doubt)
        row.doubts.append(doubt)
        self.waiting[feature_id] = row.doubts[0].needs

    def end_doubts(self, feature_id: str, row: ReducedFeature, count: int) -> None:
        """The first `count` doubts are corrected. If none is left, take the revisions that have waited."""
        del row.doubts[:count]
        self.checkpoint.waiting_since_ms = None
        if row.doubts:
            self.waiting[feature_id] = row.doubts[0].needs
            return
        del self.waiting[feature_id]
        tail, row.tail = row.tail, []
        for stored in tail:
            self._add(from_stored(stored), row)

    def erase(self, feature_id: str, row: ReducedFeature, until_ns: int, needs: LogPlace) -> None:
        """Withdraw the results, also of reducers that are no longer run, and forget all but the erasure's time."""
        self.draft.skipped = [one for one in self.draft.skipped if one.feature_id != feature_id]
        for name, fold_row in row.folds.items():
            Fold(Logic(name, 0, "", _no_call), feature_id, fold_row, self.draft, ERASED).clear()
        for result in self.draft.results.values():
            if result.cause == ERASED and feature_of_result(result.result_id) == feature_id:
                result.time_ns = until_ns
        has_later = row.time_ns > until_ns
        row.folds, row.doubts, row.tail = self.new_folds(), [], []
        row.erased_ns, row.time_ns = until_ns, max(row.time_ns, until_ns)
        self.waiting.pop(feature_id, None)
        self.correcting.discard(feature_id)
        self.checkpoint.erasures += 1
        if has_later:  # `audit` or the archive was read further than `state`.
            self.doubt(feature_id, row, Doubt(needs, EARLIEST_NS, until_ns))

    def adopt(self, reducer: str, result_id: str, published: ResultRow) -> None:
        """Take over a result that was published before this table existed. The next correction replaces it."""
        feature_id, key = feature_of_result(result_id), key_of_result(result_id)
        result = self.draft.result(reducer, feature_id, key)
        result.stored, result.content, result.is_adopted = published, published.content, True
        if published.content is not None:
            fold_row = self.rows([feature_id])[feature_id].folds.setdefault(reducer, FoldRow(-1))
            Fold(Logic(reducer, 0, "", _no_call), feature_id, fold_row, self.draft).adopt(key)

    def new_folds(self) -> dict[str, FoldRow]:
        return {logic.name: FoldRow(self.generations[at]) for at, logic in enumerate(self.logics)}

    def finish(self, now_ms: int) -> Result:
        """End the batch: return its results, its dead letters and its changes, with the checkpoint last."""
        result, draft, checkpoint = Result(), self.draft, self.checkpoint
        for feature_id, row in self._changed.items():
            due_s = self._due_s(row)
            if due_s is not None and (row.timer_s is None or due_s < row.timer_s):
                row.timer_s = due_s
                self._add_timer(feature_id, due_s)
            result.changes.append((FEATURE + feature_id.encode(), pack(row)))
        for drafted, message in draft.flush(result.changes, checkpoint.revision_floor):
            result.add(result.results.setdefault(drafted.reducer, []), message)
            if record := checkpoint.reducers.get(drafted.reducer):
                record.published += 1
                record.corrections += drafted.cause == LATE
        for skipped in draft.skipped:
            self._report(skipped, result, now_ms)
        self.draft, self._changed = ResultsDraft(self.table), {}
        checkpoint.waiting, swept_at = len(self.waiting), checkpoint.swept_at
        if swept_at is not None and not any(needs <= swept_at for needs in self.waiting.values()):
            checkpoint.swept_at = None
        is_waiting = bool(self.waiting or checkpoint.sweeps)
        checkpoint.waiting_since_ms = (checkpoint.waiting_since_ms or now_ms) if is_waiting else None
        result.changes.append((CHECKPOINT_KEY, to_json(checkpoint)))
        return result

    def _note_recipes(self) -> bool:
        """Give a new generation to each reducer that is new or has changed, and return whether there is any."""
        checkpoint, before = self.checkpoint, self.checkpoint.generations
        records: dict[str, ReducerRecord] = {}
        for logic in self.logics:
            record = records[logic.name] = checkpoint.reducers.get(logic.name) or ReducerRecord(logic.version, "", 0)
            if logic.version < record.version:
                raise OlderVersion(
                    f"The results of {logic.name} are of version {record.version}, and this is version "
                    f"{logic.version}: run the newer code, or give this a higher version."
                )
            if record.recipe != logic.recipe:
                checkpoint.generations += 1
                record.version, record.recipe, record.generation = logic.version, logic.recipe, checkpoint.generations
        checkpoint.reducers = records
        return checkpoint.generations > before

    def _take_revision(self, revision: ReadRevision, row: ReducedFeature, needs: LogPlace) -> None:
        event, is_next = revision.event, revision.number == row.revision + 1 or not (row.revision or self.may_have_gaps)
        feature_id, time_ns = event.feature_id, event.observed_ns
        # After `forget_after` or a restore, a new id begins above 1. Any earlier feature has a row once it is swept.
        is_first = revision.number == 1 or (is_next and not row.revision and not self.checkpoint.sweeps)
        if is_first and not row.folds and not row.doubts:
            row.folds = self.new_folds()
        row.revision = revision.number
        if revision.cause == ERASED:
            self.erase(feature_id, row, time_ns, needs)
        elif is_next and (revision.cause == "expired" or (row.erased_ns is not None and time_ns <= row.erased_ns)):
            pass  # Neither is in the timeline.
        elif not is_next or time_ns <= row.time_ns or revision.cause == "reset":
            # The events behind this arrived after that of the latest time was released, so not long before that time.
            appended_ms = row.time_ns // NS_PER_MS - self.max_future_ms if row.folds else None
            self.doubt(feature_id, row, Doubt(needs, time_ns, time_ns, appended_ms, bool(row.folds)))
        elif row.doubts and _has_room(row, event):
            row.time_ns = time_ns
            row.tail.append(event.stored())
        elif row.doubts or self.is_outdated(row):
            self.doubt(feature_id, row, Doubt(needs, time_ns, time_ns, None, False))
        else:
            row.time_ns = time_ns
            self._add(event, row)

    def _add(self, event: Event, row: ReducedFeature) -> None:
        folds = row.folds
        for logic in self.logics:
            fold = Fold(logic, event.feature_id, folds[logic.name], self.draft)
            fold.add(event.observed_ns, event)
            folds[logic.name] = fold.row

    def _due_s(self, row: ReducedFeature) -> int | None:
        """The first whole second at which a wake of the feature is due. None while it needs a correction."""
        if row.doubts or self.is_outdated(row):
            return None
        due_ms: int | None = None
        for logic in self.logics:
            fold = row.folds[logic.name]
            if fold.wake_ns is not None:
                wake_ms: int = fold.wake_ns // NS_PER_MS
                own_ms = max(wake_ms, row.read_ms + min(self.patience_ms, wake_ms - fold.last_ns // NS_PER_MS))
                due_ms = own_ms if due_ms is None else min(due_ms, own_ms)
        return None if due_ms is None else due_ms // 1000 + 1

    def _add_timer(self, feature_id: str, second: int) -> None:
        if second not in self._timers:
            self._timers[second] = []
            heappush(self._timer_seconds, second)
        self._timers[second].append(feature_id)

    def _report(self, skipped: SkippedCall, result: Result, now_ms: int) -> None:
        record, error = self.checkpoint.reducers[skipped.reducer], skipped.error
        # `status` shows only the error's type, since its text may have the data of a feature that is erased later.
        record.errors, record.last_error, record.last_error_ms = record.errors + 1, type(error).__name__, now_ms
        if len(result.dead_letters) < _LETTERS_MAX:
            text = f"{skipped.text()}: correct it, and raise its version."
            place = {"topic": self.place.topic, "partition": self.place.partition, "reducer": skipped.reducer}
            entry = skipped.feature_id.encode(), skipped.entry, None
            fault = InvalidEvent(Reason.REDUCER_FAILED, text)
            result.add(result.dead_letters, dead_letter(fault, entry, stage="reduce", place=place, size_max=MIB // 16))
            result.errors.append(error)


def joined(first: Doubt, second: Doubt) -> Doubt:
    times_ms = [one.appended_ms for one in (first, second) if one.appended_ms is not None]
    return Doubt(
        max(first.needs, second.needs), min(first.from_ns, second.from_ns), max(first.until_ns, second.until_ns),
        min(times_ms, default=None), first.is_late or second.is_late,
    )  # fmt: skip


def _has_room(row: ReducedFeature, event: Event) -> bool:
    return len(row.tail) < _TAIL_MAX and len(event.geometry) + len(event.properties) <= _TAIL_EVENT_BYTES_MAX


def _no_call(state: bytes, time_ns: int, event: Event | None, effects: object) -> bytes:
    return state
