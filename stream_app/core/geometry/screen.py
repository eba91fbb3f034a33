"""A fast first check of a batch's geometries. It passes the plainly valid ones, and leaves the rest to `repair`."""

from typing import Final

import msgspec

from ..event import Event
from .structure import POSITION_BYTES, Geometry, MultiPolygon, Path, Point, Polygon

# A geometry of this size is far within the budget, however its edges lie. A larger one needs its work estimated first.
_POSITIONS_MAX: Final = 3000
_pack: Final = msgspec.msgpack.Encoder().encode


def is_on_earth(lon: float, lat: float) -> bool:
    return -180.0 <= lon <= 180.0 and -90.0 <= lat <= 90.0


class Screen:
    """Collects a batch's polygons, so that GEOS can check them all in one call."""

    def __init__(self) -> None:
        self._doubtful: dict[Event, int | None] = {}
        self._gathered: list[tuple[Event, int | None]] = []  # The events whose rings are in `_rings`.
        self._rings: list[bytes] = []
        self._ring_ends, self._polygon_ends, self._geometry_ends = [0], [0], [0]

    def add(self, event: Event, geometry: Geometry, epsg: int | None) -> None:
        is_in_degrees = epsg is None or epsg == 4326
        if is_in_degrees and isinstance(geometry, Point):
            position = geometry.coordinates
            if 1 < len(position) < 4 and is_on_earth(position[0], position[1]):
                event.set_position(position[0], position[1])
                return
        if is_in_degrees and self._gather(geometry):
            self._gathered.append((event, epsg))
        else:
            self._doubtful[event] = epsg

    def doubtful(self) -> dict[Event, int | None]:
        """The events whose geometry needs the full check, each with its EPSG code."""
        if not self._gathered:
            return self._doubtful
        from .shapes import check_packed_polygons

        checks = check_packed_polygons(self._rings, self._ring_ends, self._polygon_ends, self._geometry_ends)
        for (event, epsg), (is_valid, (west, south, east, north)) in zip(self._gathered, checks, strict=True):
            # Only a shape that is wider than 180 degrees can have an edge across the antimeridian.
            if not (is_valid and is_on_earth(west, south) and is_on_earth(east, north) and east - west <= 180):
                self._doubtful[event] = epsg
        return self._doubtful

    def _gather(self, geometry: Geometry) -> bool:
        """Collect a modest polygon or multipolygon whose rings are closed and have no Z. False for anything else."""
        polygons: list[list[Path]] = []
        if isinstance(geometry, Polygon):
            polygons = [geometry.coordinates]
        elif isinstance(geometry, MultiPolygon):
            polygons = geometry.coordinates
        if sum([len(ring) for polygon in polygons for ring in polygon]) > _POSITIONS_MAX:
            return False
        rings = [_packed(ring) for polygon in polygons for ring in polygon]
        if not (polygons and all(polygons) and all(rings)):
            return False
        self._rings += rings
        for polygon in polygons:
            for ring in polygon:
                self._ring_ends.append(self._ring_ends[-1] + len(ring))
            self._polygon_ends.append(len(self._ring_ends) - 1)
        self._geometry_ends.append(len(self._polygon_ends) - 1)
        return True


def _packed(ring: Path) -> bytes:
    """A ring's packed positions. Empty if the ring is open, too short or has Z."""
    if len(ring) < 4 or ring[0] != ring[-1]:
        return b""
    packed = _pack(ring)
    header = len(packed) - POSITION_BYTES * len(ring)  # An array's header has at most 5 bytes, and a Z has 9.
    return packed[header:] if header <= 5 else b""
