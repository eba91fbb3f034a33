"""Distances in metres, on the WGS 84 ellipsoid."""

import math
from typing import Any

import numpy as np
import shapely
from pyproj import Geod

from .shapes import Shape

_GEOD = Geod(ellps="WGS84")
# A degree of latitude is never shorter, nor is one of longitude once it is divided by its latitude's cosine.
_DEGREE_M_MIN = 110_574.0


def metres(lon: Any, lat: Any, other_lon: Any, other_lat: Any) -> Any:
    """Between two positions, or between the pairs of four arrays."""
    return _GEOD.inv(lon, lat, other_lon, other_lat, return_back_azimuth=False)[2]


def metres_apart(shape: Shape, other: Shape) -> float:
    """Between the nearest points of two shapes, also across the antimeridian. 0 if they meet."""
    shifted = [other]
    if max(shape.bounds[2] - other.bounds[0], other.bounds[2] - shape.bounds[0]) > 180:
        shifted += [_mapped(other, shift, 1) for shift in (360.0, -360.0)]
    return min(_metres_apart(shape, one) for one in shifted)


def box_around(lon: float, lat: float, radius_m: float) -> tuple[float, float, float, float]:
    """It holds every position within the radius. Near a pole or the antimeridian it goes round the globe."""
    height = radius_m / _DEGREE_M_MIN
    width = 360.0 if abs(lat) + height >= 90 else height / math.cos(math.radians(abs(lat) + height))
    west, east = (-180.0, 180.0) if abs(lon) + width >= 180 else (lon - width, lon + width)
    return west, lat - height, east, lat + height


def step_between(lon: float, lat: float, to_lon: float, to_lat: float) -> list[Shape]:
    """The straight line from one position to the next, the short way: so two lines, if that is across 180 degrees."""
    if abs(to_lon - lon) <= 180:
        return [shapely.linestrings([(lon, lat), (to_lon, to_lat)])]
    turn = math.copysign(360, lon)
    return list(shapely.linestrings([[(lon, lat), (to_lon + turn, to_lat)], [(lon - turn, lat), (to_lon, to_lat)]]))


def _metres_apart(shape: Shape, other: Shape) -> float:
    # The nearest points in degrees give the latitude. With longitudes scaled for it, the plane is true nearby.
    ends = shapely.get_coordinates(shapely.shortest_line(shape, other))
    if (ends[0] == ends[1]).all():
        return 0.0
    scale = max(1e-6, math.cos(math.radians(ends[:, 1].mean())))
    line = shapely.shortest_line(_mapped(shape, 0, scale), _mapped(other, 0, scale))
    return float(metres(*(shapely.get_coordinates(line) / (scale, 1)).ravel().tolist()))


def _mapped(shape: Shape, shift: float, scale: float) -> Shape:
    return shapely.transform(shape, lambda xy: (xy + np.array((shift, 0))) * (scale, 1))
