"""Fixes that cannot be right: a point that neither of the two fixes before it could reach at `max_speed`."""

from typing import Final

from .event import Event
from .faults import InvalidEvent, Reason
from .formats.times import format_time
from .geometry.globe import metres
from .geometry.points import point_of
from .state.features import Feature
from .state.stored import Fix

# One more than the rule needs, so that a refused fix that is sent again is refused again.
_FIXES_KEPT: Final = 3


def check_speed(event: Event, feature: Feature, max_speed: float) -> None:
    """Remember the event's fix, and raise InvalidEvent if it is too far away. `max_speed` is in metres a second."""
    fix = _fix_of(event)
    if fix is None:
        return
    tracking = feature.tracked()
    # The state's own fix counts where none is kept: the setting is new, or three later ones were refused.
    state = None if feature.current is None else _fix_of(feature.current)
    fixes = tracking.fixes or ([] if state is None else [state])
    earlier = [other for other in fixes if other[0] < fix[0]][-2:]
    if not earlier and state is not None and state[0] < fix[0]:
        earlier = [state]
    tracking.fixes = sorted({*fixes, fix})[-_FIXES_KEPT:]
    faults = []
    for _, observed_ns, lon, lat in reversed(earlier):
        away_m, seconds = metres(lon, lat, fix[2], fix[3]), abs(fix[1] - observed_ns) / 1e9
        if away_m <= max_speed * seconds:
            return
        faults.append(f"{away_m:,.0f} m and {seconds:g} s from that of {format_time(observed_ns).decode()}")
    if faults:
        raise InvalidEvent(
            Reason.TOO_FAST,
            f"The fix is {', and '.join(faults)}, which is faster than {max_speed:.4g} m/s: "
            "if it is right, the next one is taken; or raise `max_speed`.",
        )


def _fix_of(event: Event) -> Fix | None:
    point = point_of(event.geometry) if event.resolution == "lww" else None
    return None if point is None else (event.lead, event.observed_ns, point[0], point[1])
