"""What a fence is, and how many a partition takes."""

from typing import Any, Final
from zlib import crc32

from msgspec import Struct

from ..event import DELETE, Event
from ..faults import InvalidEvent, Reason, shown
from ..formats.codecs import NULL, from_json
from ..rules import MIB

FENCES_MAX: Final = 200_000
FENCES_BYTES_MAX: Final = 512 * MIB
# A feature stores the ids of the fences that it is in, so these two keep it within a record's limit.
ID_BYTES_MAX: Final = 256
STAYS_MAX: Final = 4096
RADIUS_M_MAX: Final = 1_000_000

MEMBERS: Final = {"fence", "op", "geometry", "properties", "crs_epsg"}

Bounds = tuple[float, float, float, float]  # West, south, east and north.


class Fence(Struct, array_like=True, gc=False):
    """As it is stored. One with a null geometry is a removal."""

    id: str
    geometry: bytes = NULL  # Canonical JSON, as `properties` is.
    properties: bytes = NULL
    radius_m: float = 0.0  # Of a point.
    # The record that set it, by which a replay of part of the log knows which fences came before that part.
    topic: str | None = None
    offset: int = -1
    bounds: Bounds = (0.0, 0.0, 0.0, 0.0)  # Of the geometry.

    @property
    def size(self) -> int:
        return len(self.geometry) + len(self.properties)

    @property
    def digest(self) -> int:
        return crc32(self.properties, crc32(self.geometry, crc32(self.id.encode())))


def to_fence(event: Event) -> Fence:
    """A fence is checked and repaired as an event is, and then as here."""
    if len(event.feature_id.encode()) > ID_BYTES_MAX:
        raise InvalidEvent(Reason.BAD_ID, f"A fence's id has at most {ID_BYTES_MAX} bytes: shorten it.")
    if event.op == DELETE:
        return Fence(event.feature_id)
    geometry, radius_m = from_json(event.geometry) or {}, 0.0
    kind = geometry.get("type", "null")
    if kind not in ("Polygon", "MultiPolygon", "Point") or _is_empty(geometry["coordinates"]):
        what = "empty" if _is_empty(geometry.get("coordinates")) else kind
        raise InvalidEvent(
            Reason.BAD_GEOMETRY,
            f"The fence's geometry is {what}: give it a polygon, a multipolygon, or a point with a `radius`.",
        )
    if kind == "Point":
        radius = from_json(event.properties).get("radius")
        if type(radius) not in (int, float) or not 0 < radius <= RADIUS_M_MAX:
            raise InvalidEvent(
                Reason.BAD_FIELD,
                f"The fence is a point whose `radius` is {shown(radius)}: "
                f"give it a number of metres, above 0 and up to {RADIUS_M_MAX:,}.",
            )
        radius_m = float(radius)
    return Fence(
        event.feature_id, event.geometry, event.properties, radius_m, bounds=_bounds(kind, geometry["coordinates"])
    )


def _is_empty(coordinates: object) -> bool:
    return isinstance(coordinates, list) and all(map(_is_empty, coordinates))


def _bounds(kind: str, coordinates: list[Any]) -> Bounds:
    polygons = {"Point": [[[coordinates]]], "Polygon": [coordinates]}.get(kind, coordinates)
    lons, lats, *_ = zip(*[position for rings in polygons for ring in rings[:1] for position in ring], strict=False)
    return min(lons), min(lats), max(lons), max(lats)


def check_room(count: int, size: int) -> None:
    """Refuse a fence with which there would be this many, of this many bytes."""
    if count > FENCES_MAX or size > FENCES_BYTES_MAX:
        raise InvalidEvent(
            Reason.TOO_LARGE,
            f"There would be {count:,} fences of {size:,} bytes, past the limit of {FENCES_MAX:,} and "
            f"{FENCES_BYTES_MAX:,} bytes: remove or simplify some.",
        )
