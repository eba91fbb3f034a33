"""GeoJSON geometries as types, so that the JSON decoder checks their structure."""

from collections.abc import Callable, Iterator
from typing import Annotated, Final, get_args

import msgspec
from msgspec import Meta, Struct

from ..faults import InvalidEvent, Reason, shown

Position = Annotated[list[float], Meta(min_length=2)]
Path = list[Position]
Bounds = tuple[float, float, float, float]  # West, south, east and north.
# The size of a position of two floats in MessagePack. NumPy reads packed positions faster than it reads lists.
POSITION_BYTES: Final = 19


class _Geometry(Struct, tag=True, forbid_unknown_fields=True, gc=False):
    pass


class Point(_Geometry):
    coordinates: list[float]


class MultiPoint(_Geometry):
    coordinates: Path


class LineString(_Geometry):
    coordinates: Path


class MultiLineString(_Geometry):
    coordinates: list[Path]


class Polygon(_Geometry):
    coordinates: list[Path]


class MultiPolygon(_Geometry):
    coordinates: list[list[Path]]


class GeometryCollection(_Geometry):
    geometries: list["Geometry"]


Simple = Point | MultiPoint | LineString | MultiLineString | Polygon | MultiPolygon
Geometry = Simple | GeometryCollection

_TYPES = {kind.__name__: kind for kind in get_args(Geometry)}

# Use this only on geometry that the core has encoded. `to_geometry` validates a sender's.
decode_geometry: Callable[[bytes | str], Geometry] = msgspec.json.Decoder(Geometry).decode
decode_geometries: Callable[[bytes], list[Geometry | None]] = msgspec.json.Decoder(list[Geometry | None]).decode


def to_geometry(value: object) -> Geometry:
    """A geometry from decoded JSON, without its foreign members such as `bbox`."""
    if not isinstance(value, dict):
        raise InvalidEvent(Reason.BAD_GEOMETRY, f"A geometry must be a GeoJSON object, not {shown(value)}.")
    kind = value.get("type")
    if not isinstance(kind, str) or kind not in _TYPES:
        fault = "The geometry has no `type`" if kind is None else f"{shown(kind)} is not a geometry type"
        raise InvalidEvent(Reason.BAD_GEOMETRY, f"{fault}: use one of {', '.join(_TYPES)}.")
    member = "geometries" if kind == "GeometryCollection" else "coordinates"
    content = value.get(member)
    if not isinstance(content, list):
        raise InvalidEvent(Reason.BAD_GEOMETRY, f"A {kind} needs an array of `{member}`, not {shown(content)}.")
    if kind == "GeometryCollection":
        return GeometryCollection([to_geometry(part) for part in content])
    try:
        geometry: Geometry = msgspec.convert({"type": kind, member: content}, _TYPES[kind])
    except (msgspec.ValidationError, OverflowError) as error:
        raise InvalidEvent(
            Reason.BAD_GEOMETRY, f"The {kind}'s coordinates are malformed ({error}): nest them as RFC 7946 says."
        ) from None
    return geometry


def paths(geometry: Geometry) -> Iterator[Path]:
    """Each list of positions in a geometry: its rings, its lines, or its points."""
    match geometry:
        case Point():
            if len(geometry.coordinates) == 1:  # The schema cannot refuse this, since it must allow an empty Point.
                raise InvalidEvent(Reason.BAD_GEOMETRY, "A position has one number: send [longitude, latitude].")
            yield [geometry.coordinates] if geometry.coordinates else []
        case MultiPoint() | LineString():
            yield geometry.coordinates
        case MultiLineString() | Polygon():
            yield from geometry.coordinates
        case MultiPolygon():
            for rings in geometry.coordinates:
                yield from rings
        case GeometryCollection():
            for member in geometry.geometries:
                yield from paths(member)
