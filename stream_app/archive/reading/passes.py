"""One pass of a reducer over the archive's timelines."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ...core.formats.times import LATEST_NS, NS_PER_MS
from ...core.reducing.draft import ResultsDraft, result_json
from ...core.reducing.fold import Fold, Logic
from ...core.reducing.stored import FoldRow, ResultContent
from ...core.state.stored import MemoryTable
from ...kafka.clients import now_ms
from ...text import printable
from .answers import Answer, ReducerResult
from .folding import State
from .timelines import Timelines

_FAILURES_SHOWN = 3


class OnePass:
    """A fold of one feature that never goes back, and keeps its results in memory."""

    def __init__(self, logic: Logic, feature_id: str, row: FoldRow | None = None) -> None:
        self._draft = ResultsDraft(MemoryTable())
        self.fold = Fold(logic, feature_id, row or FoldRow(0), self._draft)

    def end(self, answer: Answer[Any]) -> list[tuple[str, ResultContent]]:
        """The results by id, in order. The calls that failed are added to the answer's warnings."""
        for skipped in self._draft.skipped:
            answer.skipped += 1
            if answer.skipped <= _FAILURES_SHOWN:
                answer.warnings.append(printable(f"{skipped.text()} of {skipped.feature_id}."))
        return sorted((one.result_id, one.content) for one in self._draft.results.values() if one.content)


def by_feature(states: Iterator[State]) -> Iterator[tuple[str, Iterator[State]]]:
    return groupby(states, lambda state: state.event.feature_id)


def present_ns(timelines: Timelines) -> int:
    """Wakes at the end of a timeline come up to this time."""
    return (now_ms() if timelines.known_ms is None else min(now_ms(), timelines.known_ms)) * NS_PER_MS


def results_of(timelines: Timelines, logic: Logic, answer: Answer[ReducerResult]) -> Iterator[ReducerResult]:
    answer.skipped, now_ns = 0, present_ns(timelines)
    for feature_id, states in by_feature(timelines.states(timelines.first_state_ns, LATEST_NS)):
        one = OnePass(logic, feature_id)
        for state in states:
            one.fold.add(state.since_ns, state.event)
        one.fold.wake_at_end(now_ns)
        yield from (ReducerResult(result_id, result_json(result_id, found)) for result_id, found in one.end(answer))
