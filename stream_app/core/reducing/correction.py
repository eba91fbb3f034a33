"""Corrects one feature's results from the archive's timeline. Nothing of it is published before it is complete."""

from copy import copy
from functools import reduce

from ..event import Event
from .draft import LATE, ResultsDraft
from .fold import Fold
from .reduction import Reduction, joined
from .stored import FoldRow, LogPlace, ReducedFeature


class Correction:
    """Call `go_back`, then `add` with the timeline's entries in order, and then `finish`."""

    def __init__(self, reduction: Reduction, feature_id: str, row: ReducedFeature, archived: LogPlace) -> None:
        """`row` is the feature's committed row, whose first doubt the archive has reached."""
        self._reduction, self.feature_id, self._erased_ns = reduction, feature_id, row.erased_ns
        self._doubts = [copy(doubt) for doubt in row.doubts if doubt.needs <= archived]
        self.doubt = reduce(joined, self._doubts)
        self.draft = ResultsDraft(reduction.table)
        reduction.correcting.add(feature_id)
        self._folds: list[Fold] = []
        for logic in reduction.logics:
            stored = copy(row.folds.get(logic.name, FoldRow(-1)))
            self._folds.append(Fold(logic, feature_id, stored, self.draft, LATE if self.doubt.is_late else ""))

    def go_back(self, changed_ns: int, kept_from_ns: int) -> int:
        """Returns the time after which the entries are needed."""
        for fold, generation in zip(self._folds, self._reduction.generations, strict=True):
            if fold.row.generation == generation:
                fold.go_back(changed_ns, kept_from_ns)
            else:
                fold.cause = ""
                fold.clear()
                fold.row = FoldRow(generation)
        return min(fold.row.last_ns for fold in self._folds)

    def add(self, time_ns: int, event: Event) -> None:
        is_erased = self._erased_ns is not None and time_ns <= self._erased_ns
        if time_ns <= self.doubt.until_ns and not is_erased and self.feature_id in self._reduction.correcting:
            for fold in self._folds:
                if time_ns > fold.row.last_ns or not fold.row.saves:
                    fold.add(time_ns, event)

    def finish(self, now_ns: int) -> None:
        """Hand the changes to the reduction's batch, unless the feature has been erased meanwhile."""
        reduction = self._reduction
        if self.feature_id not in reduction.correcting:
            return
        reduction.correcting.remove(self.feature_id)
        row = reduction.rows([self.feature_id])[self.feature_id]
        # A second doubt may have grown since, and then stays.
        count = len(self._doubts) if row.doubts[: len(self._doubts)] == self._doubts else 1
        for fold in self._folds:
            # Results that a wake had changed must not go back to what they were before it, even for a moment.
            before = row.folds.get(fold.logic.name)
            was_woken = before is None or before.woken_ns is not None or before.generation != fold.row.generation
            if count == len(row.doubts) and not row.tail and was_woken:
                fold.wake_at_end(now_ns)
            row.folds[fold.logic.name] = fold.row
        reduction.draft.absorb(self.draft)
        reduction.end_doubts(self.feature_id, row, count)
