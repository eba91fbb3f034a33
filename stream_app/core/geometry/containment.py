"""A fast first check of whether a point is in a polygon or a circle.

It answers only where rounding cannot matter. A point on or very near the boundary is left to GEOS or PROJ,
so the answers are always theirs.
"""

from math import cos, pi, sin
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i32, i64

from .globe import metres
from .structure import decode_geometry, paths

OUTSIDE: Final = 0
INSIDE: Final = 1
UNSURE: Final = 2

# A determinant of doubles has the right sign if it is larger than this share of its two products. Shewchuk's bound for
# that is 3.3e-16.
_ROUNDING_SHARE: Final = 1e-14
_UNDERFLOW: Final = 1e-200
_EDGES_PER_BAND: Final = 16
# Bands list each edge at most this often on average, which bounds the memory of a polygon with long edges.
_LISTINGS_PER_EDGE: Final = 3
# The radii of curvature of WGS 84 are between these, so a distance is between the lengths of its arc on two spheres.
_RADIUS_M_MIN: Final = 6_335_000.0
_RADIUS_M_MAX: Final = 6_400_000.0
_SLACK_M: Final = 0.001
_RADIANS: Final = pi / 180


class Rings:
    """The rings of a valid polygon or multipolygon, with their edges listed by bands of latitude."""

    def __init__(self, geometry: bytes, south: float, north: float) -> None:
        xy, edges, climb = vec[float](), vec[i32](), 0.0  # An edge is the index in `xy` of its first position.
        for ring in paths(decode_geometry(geometry)):
            for number, position in enumerate(ring):
                if number:
                    edges, climb = append(edges, i32(len(xy) - 2)), climb + abs(position[1] - xy[-1])
                xy = append(append(xy, position[0]), position[1])
        height = max(north - south, _UNDERFLOW)
        count = float(len(edges))
        bands = max(1, int(min(count / _EDGES_PER_BAND, _LISTINGS_PER_EDGE * count * height / (climb + height))))
        self._xy, self._south, self._bands_per_degree, self._last_band = xy[:], south, bands / height, i64(bands - 1)
        listed: list[list[int]] = [[] for _ in range(bands)]
        for edge in edges:
            one, other = self._band_of(xy[i64(edge) + 1]), self._band_of(xy[i64(edge) + 3])
            for band in range(min(one, other), max(one, other) + 1):
                listed[band].append(int(edge))
        # The vector begins with the index at which each band's edges start, and the index at which the last ones end.
        starts = [bands + 1]
        for members in listed:
            starts.append(starts[-1] + len(members))
        self._listed = vec[i32](starts + [edge for members in listed for edge in members])

    def place_of(self, lon: float, lat: float) -> int:
        """Counts the edges that a ray from the point to the east crosses."""
        xy, listed, band, is_inside = self._xy, self._listed, self._band_of(lat), False
        for at in range(i64(listed[band]), i64(listed[band + 1])):
            edge = i64(listed[at])
            y0, y1 = xy[edge + 1] - lat, xy[edge + 3] - lat
            if (y0 > 0 and y1 > 0) or (y0 < 0 and y1 < 0):
                continue
            x0, x1 = xy[edge] - lon, xy[edge + 2] - lon
            if (x0 > 0 and x1 > 0) or (x0 < 0 and x1 < 0):
                is_east = x0 > 0
            elif abs(x0 * y1 - x1 * y0) <= _ROUNDING_SHARE * (abs(x0 * y1) + abs(x1 * y0)) + _UNDERFLOW:
                return UNSURE
            else:
                is_east = (x0 * y1 > x1 * y0) == (y1 > y0)
            if is_east and (y0 > 0) != (y1 > 0):
                is_inside = not is_inside
        return INSIDE if is_inside else OUTSIDE

    def _band_of(self, lat: float) -> i64:
        band = i64(int((lat - self._south) * self._bands_per_degree))
        return 0 if band < 0 else self._last_band if band > self._last_band else band


def is_in_circle(lon: float, lat: float, centre_lon: float, centre_lat: float, radius_m: float) -> bool:
    """The edge counts. This is for a radius of up to some thousands of kilometres.

    >>> [is_in_circle(0.0, lat, 0.0, 0.0, 111_000.0) for lat in (0.9, 1.003, 1.004, 1.1)]
    [True, True, False, False]
    """
    across, along = _haversine((lat - centre_lat) * _RADIANS), _haversine((lon - centre_lon) * _RADIANS)
    haversine = across + cos(lat * _RADIANS) * cos(centre_lat * _RADIANS) * along
    if haversine > _haversine((radius_m + _SLACK_M) / _RADIUS_M_MIN):
        return False
    if haversine < _haversine(max(0.0, radius_m - _SLACK_M) / _RADIUS_M_MAX):
        return True
    return bool(metres(centre_lon, centre_lat, lon, lat) <= radius_m)


def _haversine(angle: float) -> float:
    sine = sin(angle / 2)
    return sine * sine
