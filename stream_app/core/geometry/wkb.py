"""Converts the core's geometries to ISO WKB and back, without loss.

A checksum of the geometry's JSON breaks ties, so the JSON must come back byte for byte. GEOS would change an empty
part, or a collection in which only some members have Z. WKB gives all members one dimension, so a missing Z is written
as NaN, as are the coordinates of an empty point.
"""

from itertools import chain
from math import isnan, nan
from struct import pack, unpack_from
from typing import Any

from .structure import Bounds, Geometry, GeometryCollection, Point, paths

_TYPES = ("", "Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon", "GeometryCollection")
_POINT, _LINE, _POLYGON, _COLLECTION = 1, 2, 3, 7
_TO_MULTI, _WITH_Z = 3, 1000  # What these add to a type's code.


def to_wkb(geometry: Geometry) -> tuple[bytes, Bounds | None]:
    """The geometry's WKB, and its bounds, which are None if it is empty."""
    if type(geometry) is Point and len(geometry.coordinates) == 2:
        x, y = geometry.coordinates
        return pack("<BIdd", 1, _POINT, x, y), (x, y, x, y)
    positions = list(chain.from_iterable(paths(geometry)))
    xs, ys = [position[0] for position in positions], [position[1] for position in positions]
    wkb = _write(geometry, has_z=any(len(position) == 3 for position in positions))
    return wkb, (min(xs), min(ys), max(xs), max(ys)) if positions else None


def from_wkb(wkb: bytes) -> dict[str, Any]:
    """The GeoJSON of what `to_wkb` wrote."""
    if wkb[1:5] == b"\1\0\0\0" and not isnan((position := unpack_from("<dd", wkb, 5))[0]):
        return {"type": "Point", "coordinates": position}
    return _read(wkb, 0)[0]


def _write(geometry: Geometry, has_z: bool) -> bytes:
    if isinstance(geometry, GeometryCollection):
        return _parts(_head(_COLLECTION, has_z), [_write(member, has_z) for member in geometry.geometries])
    return _simple(_TYPES.index(type(geometry).__name__), geometry.coordinates, has_z)


def _head(code: int, has_z: bool) -> bytes:
    return pack("<BI", 1, code + _WITH_Z * has_z)


def _parts(head: bytes, parts: list[bytes]) -> bytes:
    return b"".join([head, pack("<I", len(parts)), *parts])


def _path(positions: list[list[float]], has_z: bool) -> bytes:
    numbers = list(chain.from_iterable([[*one, nan][:3] for one in positions] if has_z else positions))
    return pack(f"<I{len(numbers)}d", len(positions), *numbers)


def _simple(code: int, coordinates: list[Any], has_z: bool) -> bytes:
    head = _head(code, has_z)
    if code == _POINT:
        return head + pack(f"<{2 + has_z}d", *[*coordinates, nan, nan, nan][: 2 + has_z])
    if code == _LINE:
        return head + _path(coordinates, has_z)
    if code == _POLYGON:
        return _parts(head, [_path(ring, has_z) for ring in coordinates])
    return _parts(head, [_simple(code - _TO_MULTI, part, has_z) for part in coordinates])


def _read(wkb: bytes, at: int) -> tuple[dict[str, Any], int]:
    """The geometry that starts at the byte offset `at`, and the offset after it."""
    has_z, code = divmod(unpack_from("<I", wkb, at + 1)[0], _WITH_Z)
    at, width = at + 5, 2 + has_z
    content: Any = []
    if code == _POINT:
        position = unpack_from(f"<{width}d", wkb, at)
        content, at = [number for number in position if not isnan(number)], at + 8 * width
    elif code == _LINE:
        content, at = _read_path(wkb, at, width)
    else:
        (count,), at = unpack_from("<I", wkb, at), at + 4
        for _ in range(count):
            part: Any
            part, at = _read_path(wkb, at, width) if code == _POLYGON else _read(wkb, at)
            content.append(part if code in (_POLYGON, _COLLECTION) else part["coordinates"])
    return {"type": _TYPES[code], "geometries" if code == _COLLECTION else "coordinates": content}, at


def _read_path(wkb: bytes, at: int, width: int) -> tuple[list[tuple[float, ...]], int]:
    (count,) = unpack_from("<I", wkb, at)
    numbers = unpack_from(f"<{count * width}d", wkb, at + 4)
    kept = 2 if numbers and isnan(numbers[-1]) else width
    return [numbers[start : start + kept] for start in range(0, len(numbers), width)], at + 4 + 8 * len(numbers)
