"""A fence in memory. All the partitions of a process share one `Area` for equal fences."""

from functools import lru_cache
from typing import Final
from weakref import WeakValueDictionary

import shapely
from mypy_extensions import mypyc_attr

from ..conditions import Condition, FieldValues
from ..event import Event
from ..formats.codecs import from_json
from ..formats.times import EARLIEST_NS, LATEST_NS
from ..geometry.containment import INSIDE, UNSURE, Rings, is_in_circle
from ..geometry.globe import box_around, metres_apart
from ..geometry.shapes import Shape, to_shape
from ..geometry.structure import Bounds
from . import work
from .fence import Fence, Scope

_condition: Final = lru_cache(maxsize=4096)(Condition)  # Many fences have the same conditions.


class Subject:
    """A state, as fences' conditions see it. Its properties are parsed when the first condition needs them."""

    def __init__(self, state: Event, time_ns: int) -> None:
        self.time_ns, self._state = time_ns, state
        self._values: FieldValues | None = None

    def values(self) -> FieldValues:
        if self._values is None:
            self._values = FieldValues([{"id": self._state.feature_id}, from_json(self._state.properties) or {}])
        return self._values


@mypyc_attr(weakrefs=True)
class Area:
    """The geometry is parsed only when a feature first comes near, so that a restart is quick."""

    def __init__(self, fence: Fence) -> None:
        self._centre_lon: float = fence.bounds[0]  # Meaningful only for a circle.
        self._centre_lat: float = fence.bounds[1]
        self.radius_m = fence.radius_m
        bounds = box_around(self._centre_lon, self._centre_lat, fence.radius_m) if fence.radius_m else fence.bounds
        self.west, self.south, self.east, self.north = bounds
        self._rings: Rings | None = None
        self.id, self.geometry, self.properties = fence.id, fence.geometry, fence.properties
        self.size, self.digest = fence.size, fence.digest
        self._shape: Shape = None
        self.scope: Scope | None = fence.scope
        scope = fence.scope or Scope()
        self.from_ns: int = EARLIEST_NS if scope.from_ns is None else scope.from_ns
        self.until_ns: int = LATEST_NS + 1 if scope.until_ns is None else scope.until_ns
        self.conditions: list[Condition] = [_condition(text) for text in scope.when]

    def content(self) -> tuple[bytes, bytes, Scope | None]:
        return self.geometry, self.properties, self.scope

    def applies_to(self, subject: Subject) -> bool:
        if not self.from_ns <= subject.time_ns < self.until_ns:
            return False
        return not self.conditions or subject.values().meet(self.conditions)

    @property
    def bounds(self) -> Bounds:
        return self.west, self.south, self.east, self.north

    def shape(self) -> Shape:
        if self._shape is None:
            self._shape = to_shape(self.geometry)
        return self._shape

    def outline(self) -> Shape:
        """The polygon, or the box of a circle."""
        return shapely.box(*self.bounds) if self.radius_m else self.shape()

    def has_boundary_of(self, other: "Area") -> bool:
        """Whether the same features are inside both."""
        if (self.bounds, self.radius_m, self.scope) != (other.bounds, other.radius_m, other.scope):
            return False
        return self.geometry == other.geometry or bool(self.shape() == other.shape())

    def has_in_bounds(self, lon: float, lat: float) -> bool:
        return self.west <= lon <= self.east and self.south <= lat <= self.north

    def covers(self, lon: float, lat: float) -> bool:
        """Whether the point is in the fence or on its edge."""
        if not self.has_in_bounds(lon, lat):
            return False
        if self.radius_m:
            return is_in_circle(lon, lat, self._centre_lon, self._centre_lat, self.radius_m)
        if self._rings is None:
            self._rings = Rings(self.geometry, self.south, self.north)
        place = self._rings.place_of(lon, lat)
        if place == UNSURE:  # The shape is not prepared, since GEOS does not let two threads use a prepared one.
            return bool(shapely.intersects(self.shape(), shapely.points(lon, lat)))
        return place == INSIDE

    def is_within(self, shape: Shape, margin_m: float) -> bool:
        """Whether the shape is within `margin_m` of the fence."""
        work.spend_on_distance(shape, self.shape())
        return metres_apart(self.shape(), shape) <= self.radius_m + margin_m


_in_use: Final[WeakValueDictionary[int, Area]] = WeakValueDictionary()  # By digest.


def shared_area(fence: Fence) -> Area:
    area = _in_use.get(fence.digest)
    if area is None or area.id != fence.id or area.content() != fence.content:
        area = _in_use[fence.digest] = Area(fence)
    return area
