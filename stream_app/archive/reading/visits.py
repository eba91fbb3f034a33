"""The stays in a range of time: the reducer `visits`, over as little of the archive as gives the same stays."""

import re
from collections.abc import Iterator
from typing import Any

from ...core.formats.codecs import from_json, to_json
from ...core.formats.times import LATEST_NS, NS_PER_MS, NS_PER_SECOND, parse_time
from ...core.reducing.fence_history import FenceHistory
from ...core.reducing.spans import seconds_of
from ...core.reducing.stored import FoldRow
from ...core.reducing.visits import state_of
from ...reducers.loading import logic_of, rules_for
from ...settings import Settings
from ...text import instant
from .answers import Answer, Visit, is_alive
from .folding import State
from .passes import OnePass, by_feature, present_ns
from .timelines import Timelines

_NUMBER = re.compile(rb"\d")  # The JSON of a null or empty geometry has no digit.
_FIRST_LOOK_BACK_NS = 3600 * NS_PER_SECOND

_Stay = tuple[int, str, int, bool]  # The time of entry, the fence, the time up to which it counts, and if it has ended.


class StayFinder:
    def __init__(self, timelines: Timelines, fences: FenceHistory, settings: Settings, answer: Answer[Visit]) -> None:
        self._timelines, self._fences, self._answer = timelines, fences, answer
        self._rules, self._min_stay_ns = rules_for(settings, timelines.catalog.rules()), settings.min_stay * NS_PER_MS
        # Short stays are left out only at the end, when their true length is known.
        self._logic = logic_of("visits", settings.model_copy(update={"min_stay": 0}), self._rules, fences)

    def stays(self, since_ns: int, until_ns: int) -> Iterator[Visit]:
        """The stays that began by `until_ns` and had not ended by `since_ns`, sorted by id and then by entry."""
        timelines, self._answer.skipped = self._timelines, 0
        # With a margin, whether a feature is inside can depend on where it was any time ago, so all states are read.
        start_ns = timelines.first_state_ns if self._rules.fence_margin_m else since_ns
        seeds = self._look_back(start_ns) if start_ns > timelines.first_state_ns else {}
        horizon_ns = min(LATEST_NS, until_ns + self._min_stay_ns)
        for feature_id, states in by_feature(timelines.states(start_ns, horizon_ns, with_next=True)):
            one, last_ns = OnePass(self._logic, feature_id, seeds.pop(feature_id, None)), 0
            for state in states:
                last_ns = state.since_ns if state.since_ns <= until_ns else last_ns
                if state.since_ns > one.fold.row.last_ns:
                    one.fold.add(state.since_ns, state.event)
            self._decide_open_stays(one, state, horizon_ns)
            for stay in self._stays_of(one):
                entered_ns, _, end_ns, has_ended = stay
                is_in_range = entered_ns <= until_ns and (end_ns > since_ns or not has_ended or entered_ns >= since_ns)
                if is_in_range and end_ns - entered_ns >= self._min_stay_ns:
                    yield self._visit(feature_id, stay, since_ns, until_ns, last_ns)

    def _look_back(self, at_ns: int) -> dict[str, FoldRow]:
        """The folds as of this time, where a feature's state at that time does not tell them.

        Earlier states are read in passes. Each goes further back, for only the features that the last left undecided.
        """
        timelines, from_ns = self._timelines, at_ns
        ids, seeds = timelines.ids, {}
        while True:
            undecided = set()
            for feature_id, states in by_feature(timelines.states(from_ns, at_ns, ids=ids)):
                fold, known_from_ns = OnePass(self._logic, feature_id).fold, LATEST_NS
                for number, state in enumerate(states):
                    fold.add(state.since_ns, state.event)
                    if not number and state.since_ns > from_ns:  # The whole timeline is read.
                        known_from_ns = state.since_ns - 1
                    elif _has_place(state):
                        known_from_ns = min(known_from_ns, state.since_ns)
                stays = state_of(fold.row.state).stays.values()
                if known_from_ns == LATEST_NS or any(stay.entered_ns <= known_from_ns for stay in stays):
                    undecided.add(feature_id)
                if from_ns < at_ns:
                    fold.row.saves, seeds[feature_id] = 0, fold.row
            if not undecided or from_ns == timelines.first_state_ns:
                return seeds
            ids, back_ns = undecided, max(_FIRST_LOOK_BACK_NS, 8 * (at_ns - from_ns))
            from_ns = max(timelines.first_state_ns, at_ns - back_ns)

    def _decide_open_stays(self, one: OnePass, last: State, horizon_ns: int) -> None:
        """Only the next fix after the horizon tells how much of the silence before it counts."""
        fold, timelines = one.fold, self._timelines
        if last.since_ns > horizon_ns and not _has_place(last) and state_of(fold.row.state).stays:
            for last in timelines.states(last.since_ns, LATEST_NS, ids=[fold.feature_id]):  # noqa: B020
                if last.since_ns > fold.row.last_ns:
                    fold.add(last.since_ns, last.event)
                if _has_place(last):
                    break
        if last.since_ns <= horizon_ns or not _has_place(last):
            fold.wake_at_end(present_ns(timelines))

    def _stays_of(self, one: OnePass) -> list[_Stay]:
        state = state_of(one.fold.row.state)
        stays = [(stay.entered_ns, fence_id, state.last_ns, False) for fence_id, stay in state.stays.items()]
        for _, (_, _, properties) in one.end(self._answer):
            if (found := from_json(properties))["exited_at"] is not None:
                stays.append((parse_time(found["entered_at"]), found["fence"], parse_time(found["exited_at"]), True))
        return sorted(stays)

    def _visit(self, feature_id: str, stay: _Stay, since_ns: int, until_ns: int, last_ns: int) -> Visit:
        """`last_ns` is the time of the feature's last entry up to `until_ns`."""
        entered_ns, fence_id, end_ns, has_ended = stay
        has_ended = has_ended and end_ns <= until_ns
        members: dict[str, Any] = {"id": feature_id, "fence": fence_id, "entered_at": instant(entered_ns)}
        members["exited_at"] = instant(end_ns) if has_ended else None
        members["seconds"] = seconds_of(max(0, (end_ns if has_ended else last_ns) - entered_ns))
        members["seconds_in_range"] = seconds_of(max(0, min(end_ns, until_ns) - max(entered_ns, since_ns)))
        if entered_ns < self._timelines.kept_from_ns:  # Before that, the archive has only each feature's last fixes.
            members |= {"entered_at": None, "seconds": None, "entered_by": members["entered_at"]}
        members["fence_properties"] = self._fences.properties_at(fence_id, entered_ns)
        return Visit(feature_id, to_json(members))


def _has_place(state: State) -> bool:
    """Whether the state says in which fences its feature is. A delete does."""
    return not is_alive(state) or _NUMBER.search(state.event.geometry) is not None
