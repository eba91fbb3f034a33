"""Bounding boxes: parsing one, and finding the features that intersect it."""

from collections.abc import Iterable, Iterator
from itertools import compress, islice
from typing import TypeVar

import msgspec

from ...core.formats.codecs import NULL
from ...errors import UsageError
from ..revision import JsonLine

Box = tuple[float, float, float, float]  # West, south, east, north.


F = TypeVar("F", bound=JsonLine)


class _GeometryMember(msgspec.Struct):
    geometry: msgspec.Raw


class _PointCoordinates(msgspec.Struct, gc=False):
    coordinates: list[float]


_decode_geometry = msgspec.json.Decoder(_GeometryMember).decode
_decode_point = msgspec.json.Decoder(_PointCoordinates).decode


def parse_box(text: str) -> Box:
    """A west greater than the east means that the box crosses the antimeridian, as in GeoJSON."""
    try:
        west, south, east, north = map(float, text.split(","))
        if abs(west) <= 180 and abs(east) <= 180 and -90 <= south <= north <= 90:
            return west, south, east, north
    except ValueError:
        pass
    raise UsageError(f"{text!r} is no box: write WEST,SOUTH,EAST,NORTH in degrees, such as -74.1,40.6,-73.8,40.9.")


def sides(box: Box) -> list[Box]:
    """The box itself, or its two parts if it crosses the antimeridian."""
    west, south, east, north = box
    return [box] if west <= east else [(west, south, 180.0, north), (-180.0, south, east, north)]


def geometry_of(feature: bytes) -> bytes:
    return bytes(_decode_geometry(feature).geometry)


def is_one_point(geometry: bytes) -> bool:
    return b'"Point"' in geometry and b'"geometries"' not in geometry


def bounds_of(geometry: bytes) -> tuple[float, ...]:
    """West, south, east and north. Empty for a geometry that is null or empty."""
    if geometry == NULL:
        return ()
    if is_one_point(geometry):
        return tuple(_decode_point(geometry).coordinates[:2]) * 2
    import shapely

    shape = shapely.from_geojson(geometry)
    return () if shape.is_empty else tuple(shape.bounds)


def meeting(box: Box, features: Iterable[F], with_unplaced: bool = False) -> Iterator[F]:
    """The features that intersect the box, edges included. `with_unplaced` adds the features that have no geometry."""
    import shapely

    # A box with no width or height is not a valid polygon, but the convex hull of its corners is a line or a point.
    corners = [[(x, y) for x in side[::2] for y in side[1::2]] for side in sides(box)]
    areas = shapely.convex_hull(shapely.multipoints(corners))
    shapely.prepare(areas)
    features = iter(features)
    while some := list(islice(features, 64)):
        texts = [geometry_of(feature.json) for feature in some]
        shapes = shapely.from_geojson([None if text == NULL else text for text in texts])
        meets = shapely.intersects(areas[:, None], shapes).any(axis=0)
        yield from compress(some, meets | shapely.is_missing(shapes) if with_unplaced else meets)
