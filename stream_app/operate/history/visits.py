"""Stays in fences: the timelines go through the core's fences, and each enter is paired with its exit."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice

from ...core.event import Event
from ...core.fences.fence import Fence
from ...core.formats.codecs import from_json, to_json
from ...core.formats.times import NS_PER_SECOND, parse_time
from ...core.rules import Rules
from ...text import instant
from ...ways_out.archive.folding import Feeder, State
from .answers import Visit, is_alive
from .timelines import Timelines

_NUMBER = re.compile(rb"\d")  # A null or empty geometry has none.
_STATES_AT_ONCE = 2048
_FIRST_LOOK_BACK_NS = 3600 * NS_PER_SECOND


@dataclass(order=True)
class _Stay:
    id: str
    entered_ns: int
    fence: str
    last_ns: int  # Its exit, or else the feature's last time.
    has_ended: bool = False


def visits(timelines: Timelines, fences: list[Fence], margin_m: float, since_ns: int, until_ns: int) -> Iterator[Visit]:
    """By id and then entry: the stays that began by `until_ns` and had not ended by `since_ns`."""
    finder = _Finder(fences, margin_m)
    # Whether a feature within the margin is inside depends on where it came from, however long ago.
    start_ns = timelines.kept_from_ns if margin_m else since_ns
    start = _Start(start_ns)
    if start_ns > timelines.kept_from_ns:
        start.look_back(timelines, finder)
    states = map(start.with_last_place, timelines.states(start_ns, until_ns))
    for _, found in groupby(finder.stays(states), lambda stay: stay.id):
        stays = [stay for stay in found if not stay.has_ended or stay.last_ns > since_ns]
        for stay in stays:
            if stay.entered_ns <= start_ns:
                stay.entered_ns = start.entries.get((stay.id, stay.fence), stay.entered_ns)
        yield from map(_visit, sorted(stays))


class _Start:
    """What the states at one time do not tell: when each open stay began, and where a feature with no geometry is."""

    def __init__(self, at_ns: int) -> None:
        self._at_ns = at_ns
        self.entries: dict[tuple[str, str], int] = {}
        self._places: dict[str, Event] = {}  # Each feature's last state that has a position, or is a delete.
        self._unplaced: set[str] = set()  # The features that had no position when the present look began.

    def look_back(self, timelines: Timelines, finder: "_Finder") -> None:
        """Each look goes further back, for only the features that the last left in doubt."""
        ids, from_ns = timelines.ids, self._at_ns
        while True:
            self._unplaced = set()
            states = self._noted(timelines.states(from_ns, self._at_ns, ids=ids), from_ns)
            stays = [stay for stay in finder.stays(states) if not stay.has_ended]
            self.entries |= {(stay.id, stay.fence): stay.entered_ns for stay in stays}
            ids = {stay.id for stay in stays if stay.entered_ns <= from_ns or stay.id in self._unplaced}
            ids |= self._unplaced - self._places.keys()
            if not ids or from_ns == timelines.kept_from_ns:
                return
            back_ns = max(_FIRST_LOOK_BACK_NS, 8 * (self._at_ns - from_ns))
            from_ns = max(timelines.kept_from_ns, self._at_ns - back_ns)

    def with_last_place(self, state: State) -> State:
        is_first = state.since_ns <= self._at_ns
        return state._replace(event=self._places.get(state.event.feature_id, state.event)) if is_first else state

    def _noted(self, states: Iterator[State], from_ns: int) -> Iterator[State]:
        for state in states:
            if not is_alive(state) or _NUMBER.search(state.event.geometry):
                self._places[state.event.feature_id] = state.event
            elif state.since_ns <= from_ns:
                self._unplaced.add(state.event.feature_id)
            yield state


class _Finder:
    def __init__(self, fences: list[Fence], margin_m: float) -> None:
        self._fences, self._rules = fences, Rules(max_wait_ms=0, fence_margin_m=margin_m)

    def stays(self, states: Iterator[State]) -> Iterator[_Stay]:
        """One feature's after another."""
        feeder = Feeder(self._rules)
        feeder.engine.adopt_fences(self._fences)
        inside: dict[str, _Stay] = {}  # By fence, of the feature that was fed last.
        feature_id = None
        while batch := list(islice(states, _STATES_AT_ONCE)):
            crossed = groupby(feeder.feed(_as_events(batch)), lambda message: (message[0] or b"").decode())
            crossings = {name: [from_json(value or b"") for _, value, _ in found] for name, found in crossed}
            for name, last_ns in {state.event.feature_id: state.since_ns for state in batch}.items():
                if name != feature_id:
                    yield from inside.values()
                    inside, feature_id = {}, name
                for crossing in crossings.get(name, ()):
                    fence, time_ns = crossing["fence"]["id"], parse_time(crossing["observed_at"])
                    if crossing["crossing"] == "enter":
                        inside[fence] = _Stay(name, time_ns, fence, time_ns)
                    else:
                        yield _Stay(name, inside.pop(fence).entered_ns, fence, time_ns, has_ended=True)
                for stay in inside.values():
                    stay.last_ns = last_ns
        yield from inside.values()


def _as_events(states: Iterable[State]) -> list[Event]:
    """Each state's geometry, as a whole event at the state's time."""
    return [
        Event(event.feature_id, time_ns, time_ns, 0, event.op, event.geometry, b"{}", offset, len(event.geometry), None)
        for offset, (time_ns, _, event) in enumerate(states)
    ]


def _visit(stay: _Stay) -> Visit:
    times = {"entered_at": instant(stay.entered_ns), "exited_at": instant(stay.last_ns) if stay.has_ended else None}
    whole, rest = divmod(length_ns := stay.last_ns - stay.entered_ns, NS_PER_SECOND)
    seconds = length_ns / NS_PER_SECOND if rest else whole
    return Visit(stay.id, to_json({"id": stay.id, "fence": stay.fence} | times | {"seconds": seconds}))
