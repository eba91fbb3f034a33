"""Corrects one partition's results from the archive. It needs no Kafka, so `Pipeline` uses it too.

Everything here that pauses reads committed rows, so the caller must commit the reduction at each pause.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import islice

from ...archive.files.catalog import Catalog
from ...archive.files.progress import ArchiveProgress
from ...archive.reading.folding import State
from ...archive.reading.timelines import Timelines
from ...batches import by_size
from ...core.edits.kept import size_of
from ...core.fences.area import Area
from ...core.fences.index import FenceIndex
from ...core.formats.times import EARLIEST_NS, NS_PER_MS, NS_PER_SECOND
from ...core.reducing.correction import Correction
from ...core.reducing.fence_history import FenceHistory
from ...core.reducing.fold import Fold
from ...core.reducing.reduction import Reduction
from ...core.reducing.stored import ArchiveSweep, Doubt, LogPlace, ReducedFeature
from ...core.rules import MIB
from ...kafka.batching import batch_limit
from .turns import Turns, Work

# One round corrects at most this many features, and fewer once it has this many of their results in memory.
_FEATURES_MAX, _RESULTS_MAX = 5000, 50_000
_ROWS_AT_ONCE = 2000
_STATE_BYTES_AT_ONCE, _COMMIT_BYTES = MIB // 4, 8 * MIB
_HOUR_NS = 3600 * NS_PER_SECOND
_DEGREE_M_MIN = 10_000  # A degree of longitude is longer than this up to 84 degrees of latitude.


class Corrector:
    def __init__(self, reduction: Reduction, log: str, fences: FenceHistory, margin_m: float, turns: Turns) -> None:
        """`log` is the archive's name for the log that the revisions come from."""
        self._reduction, self._log, self._fences, self._margin_m, self._turns = reduction, log, fences, margin_m, turns
        # The caller keeps these current: where the log ends after the revisions that were taken, and the time.
        self.log_end: LogPlace = (0, 0)
        self.now_ms = 0

    def round(self, catalog: Catalog) -> Work[bool]:
        """Do what the archive allows. Returns whether another round with this catalog would do more."""
        checkpoint = self._reduction.checkpoint
        yield from self._follow_fences()
        if (archived := self._archived(catalog)) is None:
            return False
        self._note_other_events(catalog)
        for sweep in [one for one in checkpoint.sweeps if one.needs <= self._reached(archived)]:
            yield from self._sweep(catalog, sweep)
            checkpoint.sweeps.remove(sweep)
            checkpoint.swept_at = self.log_end
        if self._reduction.has_changes:
            yield
        reached, waiting = self._reached(archived), self._reduction.waiting.items()
        if ready := list(islice((feature_id for feature_id, needs in waiting if needs <= reached), _FEATURES_MAX)):
            yield from self._correct(catalog, ready, reached)
        return bool(ready)

    def _archived(self, catalog: Catalog) -> LogPlace | None:
        """How far the archive has this partition. None while it lacks what came before that place."""
        progress = catalog.of_log(self._log).get(self._reduction.place.partition)
        if progress is None or (progress.topic and (progress.gaps_filled or 0) != catalog.gap_count(progress)):
            return None
        return self.log_end[0], progress.position or 0

    def _reached(self, archived: LogPlace) -> LogPlace:
        """A whole archive meets every need so far, even one beyond an end of the log that Kafka has since lost."""
        return (archived[0] + 1, 0) if archived >= self.log_end else archived

    def _is_own(self, progress: ArchiveProgress) -> bool:
        return progress.log != self._log or progress.partition == self._reduction.place.partition

    def _note_other_events(self, catalog: Catalog) -> None:
        """Sweep the events that were never revisions here: those of a `run`, of an earlier log, or of a filled gap."""
        checkpoint, logs = self._reduction.checkpoint, defaultdict[str, int](int)
        for one in filter(self._is_own, catalog.partitions):
            logs[one.log] += (one.gaps_filled if one.log == self._log else one.position) or 0
        changed: list[str | None] = [log for log, mark in logs.items() if mark != checkpoint.archived_logs.get(log, 0)]
        if checkpoint.archived_logs.keys() - logs.keys():
            changed = [None]
        checkpoint.sweeps += [ArchiveSweep((0, 0), log) for log in changed]
        checkpoint.archived_logs = dict(logs)

    def _sweep(self, catalog: Catalog, sweep: ArchiveSweep) -> Work[None]:
        reduction = self._reduction
        timelines = Timelines(catalog, only=lambda one: self._is_own(one) and sweep.log in (None, one.log))
        ranges = yield from self._turns.result_of(timelines.time_ranges)
        if sweep.log is None:  # The archive may have nothing left of a feature that has results.
            after = ""
            while rows := list(islice(reduction.stored_rows(after), _ROWS_AT_ONCE)):
                ranges |= {one: (EARLIEST_NS, row.time_ns) for one, row in rows if one not in ranges}
                after = rows[-1][0]
                yield from self._pause_if_due()
        owned = filter(reduction.place.owns, ranges)
        while feature_ids := list(islice(owned, _ROWS_AT_ONCE)):
            changing = reduction.rows(feature_ids)
            for feature_id in feature_ids:
                row, (first_ns, last_ns) = changing[feature_id], ranges[feature_id]
                if (is_outdated := reduction.is_outdated(row)) or not sweep.only_outdated:
                    from_ns = last_ns if sweep.only_outdated else first_ns if sweep.log else EARLIEST_NS
                    doubt = Doubt(self.log_end, from_ns, last_ns, None, not is_outdated)
                    reduction.doubt(feature_id, row, doubt)
            yield from self._pause_if_due()

    def _follow_fences(self) -> Work[None]:
        """Doubt the features that have been near a fence since the time from which a new change of it counts."""
        reduction, fences = self._reduction, self._fences
        checkpoint, mark = reduction.checkpoint, fences.mark(len(fences.effects))
        if mark == checkpoint.fence_changes or not any(logic.uses_fences for logic in reduction.logics):
            return
        if fences.mark(known := checkpoint.fence_changes[0]) != checkpoint.fence_changes:
            checkpoint.sweeps.append(ArchiveSweep(self.log_end))  # The archive's changes are not those seen before.
            checkpoint.fence_changes = mark
            return
        index, effects_ns = FenceIndex(), dict[Area, int]()
        for effect in fences.effects[known:]:
            for area in effect.areas:
                if area not in effects_ns:
                    index.add(area)
                effects_ns[area] = min(effect.from_ns, effects_ns.get(area, effect.from_ns))
        after, earliest_ns = "", min(effects_ns.values(), default=None)
        while earliest_ns is not None and (rows := list(islice(reduction.stored_rows(after), _ROWS_AT_ONCE))):
            for feature_id, row in rows:
                near = self._fences_near(feature_id, row, index, earliest_ns)
                if (from_ns := min(map(effects_ns.__getitem__, near), default=row.time_ns + 1)) <= row.time_ns:
                    doubt = Doubt(self.log_end, from_ns, from_ns, None, False)
                    reduction.doubt(feature_id, reduction.rows([feature_id])[feature_id], doubt)
            after = rows[-1][0]
            yield from self._pause_if_due()
        checkpoint.fence_changes = mark

    def _fences_near(self, feature_id: str, row: ReducedFeature, index: FenceIndex, since_ns: int) -> Iterable[Area]:
        reach = self._margin_m / _DEGREE_M_MIN
        for logic in self._reduction.logics:
            if logic.uses_fences and (fold := row.folds.get(logic.name)) and fold.last_ns >= since_ns:
                for west, south, east, north in Fold(logic, feature_id, fold, self._reduction.draft).bounds_since(
                    since_ns
                ):
                    yield from index.near(west - reach, south - reach, east + reach, north + reach)

    def _correct(self, catalog: Catalog, feature_ids: list[str], archived: LogPlace) -> Work[None]:
        reduction, timelines = self._reduction, Timelines(catalog, only=self._is_own)
        rows = reduction.committed_rows(feature_ids)
        for feature_id, until_ns in catalog.erased().items():  # Compaction may have removed an erasure's tombstone.
            if feature_id in rows and (rows[feature_id].erased_ns or EARLIEST_NS) < until_ns:
                reduction.erase(feature_id, reduction.rows([feature_id])[feature_id], until_ns, self.log_end)
                del rows[feature_id]
        corrections = {one: Correction(reduction, one, row, archived) for one, row in rows.items()}
        appended = {name: since for name, one in corrections.items() if (since := one.doubt.appended_ms) is not None}
        ranges = (yield from self._turns.result_of(partial(timelines.time_ranges, appended))) if appended else {}
        # Features that go back about equally far share a query, so that none reads much more than it needs.
        latest_ns, results = max((one.doubt.until_ns for one in corrections.values()), default=0), 0
        groups: defaultdict[int, dict[str, int]] = defaultdict(dict)
        for feature_id, one in corrections.items():
            if feature_id in reduction.correcting and results < _RESULTS_MAX:
                changed_ns = min(one.doubt.from_ns, ranges.get(feature_id, (one.doubt.from_ns,))[0])
                after_ns = max(one.go_back(changed_ns, timelines.kept_from_ns), timelines.first_state_ns)
                groups[(max(0, latest_ns - after_ns) // (12 * _HOUR_NS)).bit_length()][feature_id] = after_ns
                results += len(one.draft.results)
                yield from self._pause_if_due()
        for _, group in sorted(groups.items()):
            yield from self._reduce_again(
                timelines, {one: corrections.pop(one) for one in sorted(group)}, min(group.values())
            )
        reduction.correcting.clear()
        yield

    def _reduce_again(self, timelines: Timelines, corrections: dict[str, Correction], after_ns: int) -> Work[None]:
        last_id = ""

        def add(states: list[State]) -> Work[None]:
            nonlocal last_id
            for since_ns, _, event in states:
                if event.feature_id != last_id:
                    yield from finish(last_id)
                    last_id = event.feature_id
                corrections[last_id].add(since_ns, event)
            yield from self._pause_if_due()

        def finish(feature_id: str) -> Work[None]:
            if feature_id:
                corrections.pop(feature_id).finish(self.now_ms * NS_PER_MS)
                yield from self._pause_if_due()

        until_ns = max(after_ns, *(one.doubt.until_ns for one in corrections.values()))
        states = timelines.states(after_ns, until_ns, ids=set(corrections))
        yield from self._turns.for_each(by_size(states, lambda state: size_of(state.event), _STATE_BYTES_AT_ONCE), add)
        for feature_id in list(corrections):
            yield from finish(feature_id)

    def _pause_if_due(self) -> Work[None]:
        if self._turns.is_over or self._reduction.draft.size > batch_limit(_COMMIT_BYTES):
            yield
