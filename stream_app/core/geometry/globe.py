"""Distances in metres, on the WGS 84 ellipsoid."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import shapely
from pyproj import Geod, Proj

from .shapes import Shape, of_dimension, simple_parts
from .structure import Bounds

_GEOD = Geod(ellps="WGS84")
# The least length of a degree of latitude. A degree of longitude is at least this times the latitude's cosine.
_DEGREE_M_MIN = 110_574.0
_PIECE_DEGREES = 5.0


def metres(lon: Any, lat: Any, other_lon: Any, other_lat: Any) -> Any:
    """The geodesic distance between two positions, or between each pair in four arrays."""
    return _GEOD.inv(lon, lat, other_lon, other_lat, return_back_azimuth=False)[2]


def step_metres(line: list[tuple[float, float]]) -> list[float]:
    """The geodesic length of each step of a line."""
    lons, lats = [position[0] for position in line], [position[1] for position in line]
    return list(_GEOD.line_lengths(lons, lats)) if len(line) > 1 else []


def with_antimeridian_points(line: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Add the two positions at which each step that crosses the antimeridian leaves the map and comes back.

    >>> with_antimeridian_points([(179.0, 0.0), (-177.0, 4.0)])
    [(179.0, 0.0), (180.0, 1.0), (-180.0, 1.0), (-177.0, 4.0)]
    """
    if not _may_cross_antimeridian(line):
        return line
    whole = line[:1]
    for (lon, lat), (to_lon, to_lat) in pairwise(line):
        if 180 < abs(to_lon - lon) < 360:
            edge = math.copysign(180, lon)
            at = lat + (to_lat - lat) * (edge - lon) / (to_lon + 2 * edge - lon)
            whole += [(edge, at), (-edge, at)]
        whole.append((to_lon, to_lat))
    return whole


def split_at_antimeridian(line: list[tuple[float, float]]) -> list[list[tuple[float, float]]]:
    """The parts of a line that has been through `with_antimeridian_points`."""
    if not _may_cross_antimeridian(line):
        return [line]
    cuts = [at for at in range(2, len(line) - 1) if abs(line[at][0] - line[at - 1][0]) > 180]
    return [line[start:end] for start, end in pairwise([0, *cuts, len(line)])]


def _may_cross_antimeridian(line: list[tuple[float, float]]) -> bool:
    return bool(line) and max(line)[0] - min(line)[0] > 180


def metres_apart(shape: Shape, other: Shape) -> float:
    """The distance between the nearest points of two shapes, also across the antimeridian. 0 if they meet."""
    shifted = [other]
    if max(shape.bounds[2] - other.bounds[0], other.bounds[2] - shape.bounds[0]) > 180:
        shifted += [_mapped(other, shift, 1) for shift in (360.0, -360.0)]
    return min(_metres_apart(shape, one) for one in shifted)


def box_around(lon: float, lat: float, radius_m: float) -> Bounds:
    """A box that contains the circle. Near a pole or the antimeridian, the box spans all longitudes."""
    height = radius_m / _DEGREE_M_MIN
    width = 360.0 if abs(lat) + height >= 90 else height / math.cos(math.radians(abs(lat) + height))
    west, east = (-180.0, 180.0) if abs(lon) + width >= 180 else (lon - width, lon + width)
    return west, lat - height, east, lat + height


def widened(shape: Shape, distance_m: float) -> Shape:
    """The polygons of all that is within this distance of the shape, to about 1%. They must not reach a pole."""
    outline, world = _widened(shape, distance_m), shapely.box(-180, -90, 180, 90)
    if not world.covers(outline):
        outline = shapely.union_all([_mapped(outline, shift, 1) & world for shift in (-360, 0, 360)])
    return of_dimension(outline, 2)


def _widened(shape: Shape, distance_m: float) -> Shape:
    """Each small piece is widened in a projection of its own, so that a long line's corridor is true all along it."""
    west, south, east, north = shape.bounds
    if max(east - west, north - south) > _PIECE_DEGREES:
        is_wide = east - west > north - south
        corner = ((west + east) / 2, north + 1) if is_wide else (east + 1, (south + north) / 2)
        first, parts = shapely.box(west - 1, south - 1, *corner), simple_parts(shape)
        halves = (shapely.geometrycollections(cut(parts, first)) for cut in (shapely.intersection, shapely.difference))
        return shapely.union_all([_widened(half, distance_m) for half in halves if not half.is_empty])
    lon = (west + east) / 2
    local = Proj(proj="aeqd", lon_0=lon, lat_0=(south + north) / 2, ellps="WGS84")
    flat = shapely.transform(shapely.segmentize(shape, 0.05), local, interleaved=False)
    outline = shapely.segmentize(shapely.buffer(flat, distance_m), 5000)

    def in_degrees(x: Any, y: Any) -> tuple[Any, Any]:
        lons, lats = local(x, y, inverse=True)
        return ((lons - lon + 180) % 360 - 180 + lon).round(7), lats.round(7)

    return shapely.make_valid(shapely.transform(outline, in_degrees, interleaved=False))


def step_between(lon: float, lat: float, to_lon: float, to_lat: float) -> list[Shape]:
    """The straight line between two positions, the short way round. It is two lines if it crosses the antimeridian."""
    if abs(to_lon - lon) <= 180:
        return [shapely.linestrings([(lon, lat), (to_lon, to_lat)])]
    turn = math.copysign(360, lon)
    return list(shapely.linestrings([[(lon, lat), (to_lon + turn, to_lat)], [(lon - turn, lat), (to_lon, to_lat)]]))


def _metres_apart(shape: Shape, other: Shape) -> float:
    # The nearest points in degrees give a latitude. Scaling longitudes for it makes planar distances locally correct.
    ends = shapely.get_coordinates(shapely.shortest_line(shape, other))
    if (ends[0] == ends[1]).all():
        return 0.0
    scale = max(1e-6, math.cos(math.radians(ends[:, 1].mean())))
    line = shapely.shortest_line(_mapped(shape, 0, scale), _mapped(other, 0, scale))
    return float(metres(*(shapely.get_coordinates(line) / (scale, 1)).ravel().tolist()))


def _mapped(shape: Shape, shift: float, scale: float) -> Shape:
    return shapely.transform(shape, lambda xy: (xy + np.array((shift, 0))) * (scale, 1))
