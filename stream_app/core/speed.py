"""`max_speed`: rejects a fix that is too far from both of the two fixes before it.

A fix is *doubted* if it was rejected, or if the next was accepted although it is out of this one's reach. A doubted fix
vouches for another only until an undoubted one follows it. So a true jump costs one fix, but a wrong position that
recurs between good fixes is never believed.
"""

from typing import Final

from .event import Event
from .faults import InvalidEvent, Reason
from .formats.times import format_time
from .geometry.globe import metres
from .state.features import Feature
from .state.stored import Fix

# One more than the rule needs, so that a rejected fix is rejected again if it is sent again.
_FIXES_KEPT: Final = 3


def check_speed(event: Event, feature: Feature, max_speed: float) -> None:
    """Remember the event's fix, and raise InvalidEvent if it is too far away. `max_speed` is in metres a second."""
    fix = _fix_of(event)
    if fix is None:
        return
    tracking = feature.tracked()
    # Fall back on the published position if no earlier fix is remembered. That happens when `max_speed` has just been
    # set, or when three later fixes were rejected.
    state = None if feature.current is None else _fix_of(feature.current)
    fixes = tracking.fixes or ([] if state is None else [state])
    earlier = [other for other in fixes if other[0] < fix[0]][-2:]
    if not earlier and state is not None and state[0] < fix[0]:
        earlier = [state]
    kept = tracking.fixes = sorted({*fixes, fix})[-_FIXES_KEPT:]
    doubted = tracking.doubted or []
    too_far: list[Fix] = []
    for other in reversed(earlier):
        if _metres_between(other, fix) > max_speed * _seconds_between(other, fix):
            too_far.append(other)
        elif other not in doubted or all(one in doubted for one in earlier if one[0] >= other[0]):
            if doubted or too_far:
                tracking.doubted = [one for one in kept if one in doubted + too_far and one != fix] or None
            return
    if earlier:
        tracking.doubted = [one for one in kept if one in doubted or one == fix] or None
        raise _too_fast(fix, too_far, max_speed)


def _too_fast(fix: Fix, earlier: list[Fix], max_speed: float) -> InvalidEvent:
    steps = [
        f"{_metres_between(other, fix):,.0f} m and {_seconds_between(other, fix):g} s "
        f"from that of {format_time(other[1]).decode()}"
        for other in earlier
    ]
    return InvalidEvent(
        Reason.TOO_FAST,
        f"The fix is {', and '.join(steps)}, which is faster than {max_speed:.4g} m/s: "
        "if it is right, the next one is taken; or raise `max_speed`.",
    )


def _metres_between(one: Fix, other: Fix) -> float:
    return float(metres(one[2], one[3], other[2], other[3]))


def _seconds_between(one: Fix, other: Fix) -> float:
    return abs(other[1] - one[1]) / 1e9


def _fix_of(event: Event) -> Fix | None:
    is_fix = event.resolution == "lww" and event.is_point()
    return (event.sort_key, event.observed_ns, event.lon, event.lat) if is_fix else None
