"""The reducer `trips`: a result for each trip, with its line, and for each stop, with its point.

A stop is `stop_after` within `stop_radius`, and a trip is the way from one stop to the next. A silence that ends within
the radius counts towards a stop. One of more than `max_gap` that ends elsewhere is neither a stop nor a part of a trip.
"""

from typing import Final

import msgspec

from ..event import DELETE, Event
from ..formats.codecs import canonical_json, from_json, to_json
from ..geometry.containment import is_in_circle
from ..geometry.globe import split_at_antimeridian, step_metres, with_antimeridian_points
from ..state.stored import pack
from .fold import Effects
from .spans import is_refresh_due, next_wake_ns, seconds_of, time_text
from .states import TripsState

# A longer line loses every second position. Its `metres` stay those of the whole.
_POSITIONS_MAX: Final = 8000
# A position is left out of a line if it is within this share of `stop_radius` from the one before.
_SPACING_SHARE: Final = 0.1

_decode: Final = msgspec.msgpack.Decoder(TripsState).decode
_Line = list[tuple[float, float]]


class Trips:
    def __init__(self, stop_after_ns: int, stop_radius_m: float, max_gap_ns: int, expire_ns: int | None) -> None:
        self._stop_after_ns, self._radius_m = stop_after_ns, stop_radius_m
        self._max_gap_ns, self._expire_ns = max_gap_ns, expire_ns

    def call(self, stored: bytes, time_ns: int, event: Event | None, effects: Effects) -> bytes:
        state: TripsState = _decode(stored) if stored else TripsState()
        if event is None:
            has_ended = self._expire_ns is not None and time_ns - state.last_ns >= self._expire_ns
        else:
            has_ended, state.last_ns = event.op >= DELETE, time_ns
        if has_ended:
            _put_present(state, False, effects)
            return b""
        if event is None:  # Whatever ends this silence, a trip is over.
            _put_present(state, state.is_stop, effects)
        elif event.is_point():
            self._on_fix(state, time_ns, event.lon, event.lat, effects)
        if state.fixes:
            effects.wake_in_ns = next_wake_ns(time_ns - state.last_ns, self._max_gap_ns, self._expire_ns)
        return pack(state)

    def _on_fix(self, state: TripsState, time_ns: int, lon: float, lat: float, effects: Effects) -> None:
        was_stop = state.is_stop
        if state.fixes and is_in_circle(lon, lat, state.lon, state.lat, self._radius_m):
            self._stay_on_spot(state, time_ns, lon, lat, effects)
            is_new = state.is_stop != was_stop
        else:
            was_trip = state.trip_from_ns is not None
            self._leave_spot(state, time_ns, effects)
            state.fixes, state.lon, state.lat, state.path, state.is_stop = 1, lon, lat, [(lon, lat)], False
            state.spot_from_ns = state.spot_until_ns = time_ns
            is_new = not was_trip
        start_ns = state.spot_from_ns if state.is_stop else state.trip_from_ns
        if start_ns is not None and (is_new or is_refresh_due(start_ns, state.put_ns, time_ns)):
            _put_present(state, True, effects)

    def _stay_on_spot(self, state: TripsState, time_ns: int, lon: float, lat: float, effects: Effects) -> None:
        fixes: int = state.fixes + 1
        centre_lon: float = state.lon
        centre_lat: float = state.lat
        state.fixes, state.spot_until_ns = fixes, time_ns
        state.lon = _wrapped(centre_lon + _wrapped(lon - centre_lon) / fixes)
        state.lat = centre_lat + (lat - centre_lat) / fixes
        if state.is_stop:
            return
        if time_ns - state.spot_from_ns >= self._stop_after_ns:
            _put_trip(state, [state.path[0], _centre(state)], state.spot_from_ns, False, effects)
            state.is_stop, state.path = True, []
            _forget_trip(state)
        elif not is_in_circle(lon, lat, state.path[-1][0], state.path[-1][1], _SPACING_SHARE * self._radius_m):
            state.path.append((lon, lat))

    def _leave_spot(self, state: TripsState, time_ns: int, effects: Effects) -> None:
        is_break = not state.fixes or time_ns - state.spot_until_ns > self._max_gap_ns
        if is_break or state.is_stop:
            _put_present(state, False, effects)
        if is_break:
            _forget_trip(state)
        elif state.is_stop:
            state.trip_from_ns, state.line = state.spot_until_ns, [_centre(state)]
        else:
            state.trip_from_ns = state.spot_from_ns if state.trip_from_ns is None else state.trip_from_ns
            state.line += state.path


def _put_present(state: TripsState, is_ongoing: bool, effects: Effects) -> None:
    """Set the result of the present stop or trip, if there is one, as of the last fix."""
    if state.is_stop:
        geometry = to_json({"type": "Point", "coordinates": _centre(state)})
        _put("stop", state.spot_from_ns, state.spot_until_ns, 0.0, is_ongoing, geometry, effects)
    else:
        _put_trip(state, state.path, state.spot_until_ns, is_ongoing, effects)
    state.put_ns = state.spot_until_ns


def _put_trip(state: TripsState, last: _Line, end_ns: int, is_ongoing: bool, effects: Effects) -> None:
    """The line so far is read from the result, so that the state, which is stored at each fix, stays small."""
    start_ns = state.trip_from_ns
    if start_ns is None:
        return
    before = effects.get(_key("trip", start_ns)) if state.kept else None
    line: _Line = [] if before is None else _positions(before[1])[: state.kept]
    settled = line[-1:] + state.line
    steps = step_metres(settled + last)
    metres = state.metres + sum(steps)
    state.metres += sum(steps[: len(settled) - 1])
    line += state.line
    line = with_antimeridian_points(line[:-1:2] + line[-1:] if len(line) > _POSITIONS_MAX else line)
    state.line, state.kept = [], len(line)
    parts = split_at_antimeridian(with_antimeridian_points(line + last))
    kind, coordinates = ("LineString", parts[0]) if len(parts) == 1 else ("MultiLineString", parts)
    geometry = to_json({"type": kind, "coordinates": coordinates})
    _put("trip", start_ns, end_ns, metres, is_ongoing, geometry, effects)


def _put(
    kind: str, start_ns: int, end_ns: int, metres: float, is_ongoing: bool, geometry: bytes, effects: Effects
) -> None:
    properties = {
        "kind": kind, "start": time_text(start_ns), "end": time_text(end_ns), "seconds": seconds_of(end_ns - start_ns),
        "metres": round(metres, 1), "ongoing": is_ongoing,
    }  # fmt: skip
    effects.put(_key(kind, start_ns), geometry, canonical_json(properties))


def _key(kind: str, start_ns: int) -> str:
    return f"{kind}@{time_text(start_ns)}"


def _forget_trip(state: TripsState) -> None:
    state.trip_from_ns, state.line, state.kept, state.metres = None, [], 0, 0.0


def _positions(geometry: bytes) -> _Line:
    members = from_json(geometry)
    parts = [members["coordinates"]] if members["type"] == "LineString" else members["coordinates"]
    return [(position[0], position[1]) for part in parts for position in part]


def _centre(state: TripsState) -> tuple[float, float]:
    return round(state.lon, 7), round(state.lat, 7)


def _wrapped(lon: float) -> float:
    return lon - 360 if lon > 180 else lon + 360 if lon < -180 else lon
