"""The reducer `visits`: a result for each stay of a feature in a fence.

A stay lasts from the first fix inside to the first fix outside. If that fix ends a silence of more than `max_gap`, the
stay ends at the last fix inside instead. A silence of more than `expire_after` always ends it.
"""

from typing import Final

import msgspec

from ..event import DELETE, Event
from ..fences.area import Area, Subject
from ..fences.index import has_left, meets, shape_of
from ..fences.work import within_budget
from ..formats.codecs import NULL, canonical_json
from ..state.stored import pack
from .fence_history import FenceHistory
from .fold import Effects
from .spans import is_refresh_due, next_wake_ns, seconds_of, time_text
from .states import OpenStay, VisitsState

_decode: Final = msgspec.msgpack.Decoder(VisitsState).decode


class Visits:
    def __init__(
        self, fences: FenceHistory, margin_m: float, max_gap_ns: int, min_stay_ns: int, expire_ns: int | None
    ) -> None:
        self._fences, self._margin_m = fences, margin_m
        self._max_gap_ns, self._min_stay_ns, self._expire_ns = max_gap_ns, min_stay_ns, expire_ns

    def call(self, stored: bytes, time_ns: int, event: Event | None, effects: Effects) -> bytes:
        state = state_of(stored)
        if event is not None:
            self._on_entry(state, time_ns, event, effects)
        elif self._has_expired(state, time_ns + 1):
            for fence_id in list(state.stays):
                self._end(state, fence_id, state.last_ns, effects)
        else:
            for fence_id, stay in state.stays.items():
                self._put(fence_id, stay, state.last_ns, False, effects)
        if state.stays:
            effects.wake_in_ns = next_wake_ns(time_ns - state.last_ns, self._max_gap_ns, self._expire_ns)
        return pack(state)

    def _on_entry(self, state: VisitsState, time_ns: int, event: Event, effects: Effects) -> None:
        met = [] if event.op >= DELETE else self._fences.index.met_by(event, shape_of(event), time_ns)
        if state.stays:
            self._follow_stays(state, time_ns, event, met, effects)
        for area in met or []:
            stay = state.stays.get(area.id)
            if stay is None:
                stay = state.stays[area.id] = OpenStay(self._entered_ns(state, time_ns, area), time_ns)
            if stay.put_ns is None or is_refresh_due(stay.entered_ns, stay.put_ns, time_ns):
                self._put(area.id, stay, time_ns, False, effects)
        if met is not None or self._has_expired(state, time_ns):
            state.position = (event.lon, event.lat) if event.is_point() else None
        state.last_ns = time_ns

    def _follow_stays(
        self, state: VisitsState, time_ns: int, event: Event, met: list[Area] | None, effects: Effects
    ) -> None:
        last_ns: int = state.last_ns
        unchanged = {area.id for area in met or [] if area.from_ns <= last_ns}
        for fence_id, stay in list(state.stays.items()):
            exit_ns = None if fence_id in unchanged else self._exit_ns(fence_id, stay, last_ns, time_ns, event)
            if exit_ns is not None:
                self._end(state, fence_id, exit_ns, effects)
            elif met is not None:
                stay.fix_ns = time_ns

    def _exit_ns(self, fence_id: str, stay: OpenStay, last_ns: int, time_ns: int, event: Event) -> int | None:
        """When a stay has ended, if it has. A feature that stays where it is leaves when its fence does."""
        versions, reach_ns = self._fences.versions_during(fence_id, last_ns, time_ns), None
        for area in versions:
            if not self._is_in(area, event):
                break
            reach_ns = area.until_ns
        if reach_ns is not None:
            return reach_ns if reach_ns <= time_ns else None
        if not versions or time_ns - stay.fix_ns > self._max_gap_ns:
            return stay.fix_ns
        return min(time_ns, versions[-1].until_ns)

    def _is_in(self, area: Area, event: Event) -> bool:
        """For a feature that was inside. It stays so within the margin, or if it has no place."""
        if event.op >= DELETE or not area.applies_to(Subject(event, area.from_ns)):
            return False
        if meets(area, event):
            return True
        with within_budget():
            return not has_left(area, event, self._margin_m)

    def _entered_ns(self, state: VisitsState, time_ns: int, area: Area) -> int:
        """A fence that began between two fixes, and has both, was entered when it began."""
        position = state.position
        if position is None or area.conditions or area.from_ns <= state.last_ns or self._has_expired(state, time_ns):
            return time_ns
        return area.from_ns if area.covers(position[0], position[1]) else time_ns

    def _has_expired(self, state: VisitsState, time_ns: int) -> bool:
        return self._expire_ns is not None and time_ns - state.last_ns > self._expire_ns

    def _end(self, state: VisitsState, fence_id: str, exit_ns: int, effects: Effects) -> None:
        self._put(fence_id, state.stays.pop(fence_id), exit_ns, True, effects)

    def _put(self, fence_id: str, stay: OpenStay, until_ns: int, has_ended: bool, effects: Effects) -> None:
        entered_ns: int = stay.entered_ns
        key = f"{fence_id}@{time_text(entered_ns)}"
        if until_ns - entered_ns < self._min_stay_ns:
            if stay.put_ns is not None:
                effects.remove(key)
            return
        properties = self._fences.properties_at(fence_id, entered_ns)
        properties["fence"], properties["entered_at"] = fence_id, time_text(entered_ns)
        properties["exited_at"] = time_text(until_ns) if has_ended else None
        properties["seconds"] = seconds_of(until_ns - entered_ns)
        effects.put(key, NULL, canonical_json(properties))
        stay.put_ns = until_ns


def state_of(stored: bytes) -> VisitsState:
    return _decode(stored) if stored else VisitsState()
