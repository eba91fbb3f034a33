"""The states of the built-in reducers. They are apart from the rules, because mypyc cannot compile a Struct."""

from msgspec import Struct


class OpenStay(Struct, array_like=True, gc=False):
    entered_ns: int
    fix_ns: int  # The time of the last fix inside.
    put_ns: int | None = None  # The time up to which its result counts. None until it has one.


class VisitsState(Struct, array_like=True, omit_defaults=True):
    last_ns: int = 0
    position: tuple[float, float] | None = None  # The last, unless a delete or an expiry has followed it.
    stays: dict[str, OpenStay] = {}  # By fence id.


class TripsState(Struct, array_like=True, omit_defaults=True):
    """The *spot* is the latest run of fixes that are each within `stop_radius` of the centre of those before."""

    last_ns: int = 0
    fixes: int = 0  # In the spot.
    lon: float = 0.0  # The spot's centre.
    lat: float = 0.0
    spot_from_ns: int = 0
    spot_until_ns: int = 0
    put_ns: int = 0  # The time up to which the result of the present stop or trip counts.
    is_stop: bool = False
    path: list[tuple[float, float]] = []  # The spot's positions, which join the trip unless the spot becomes a stop.
    trip_from_ns: int | None = None
    line: list[tuple[float, float]] = []  # The trip's positions before the spot that its result does not have yet.
    kept: int = 0  # How many positions before those the result has.
    metres: float = 0.0  # The length of the kept positions' line.
