"""Splitting at the antimeridian. The `antimeridian` library cuts; this adds either winding, Z and a bound."""

import warnings
from itertools import pairwise
from typing import Any

import antimeridian
import numpy as np
import shapely

from ..faults import InvalidEvent, Reason
from .shapes import Shape, of_dimension
from .structure import Path, Position

# The library joins a polygon's pieces by recursion, in quadratic time.
CROSSINGS_MAX = 200


def crossing_edges(path: Path) -> list[tuple[Position, Position]]:
    return [(start, end) for start, end in pairwise(path) if 180 < abs(end[0] - start[0]) < 360]


def split(shape: Shape, edges: list[tuple[Position, Position]]) -> Shape:
    """Lines or polygons, cut where these edges of theirs cross."""
    dimension = int(shapely.get_dimensions(shape))
    if dimension == 2 and len(edges) > CROSSINGS_MAX:
        raise _not_split(f"more than {CROSSINGS_MAX} crossings")
    flat = shapely.force_2d(shape)
    if dimension == 2:
        flat = shapely.multipolygons([_wound(polygon) for polygon in shapely.get_parts(flat)])
    try:
        with warnings.catch_warnings(action="ignore"):
            # GeoJSON's edges are straight in longitude and latitude.
            pieces = shapely.geometry.shape(antimeridian.fix_shape(flat, fix_winding=True, great_circle=False))
    except Exception as error:  # The library fails in many ways on a ring that also crosses itself.
        raise _not_split(str(error)[:200] or "its rings do not enclose one area") from None
    pieces = of_dimension(pieces, dimension)
    return _with_heights(pieces, shape, edges) if shape.has_z and not pieces.is_empty else pieces


def _wound(polygon: Shape) -> Shape:
    """A ring of either winding means the side without the poles. One that circles a pole has its area on the left."""
    xy = shapely.get_coordinates(polygon.exterior)
    xy[:, 0] = np.unwrap(xy[:, 0], period=360)
    if abs(xy[0, 0] - xy[-1, 0]) > 180 or shapely.is_ccw(shapely.linearrings(xy)):
        return polygon
    return shapely.reverse(polygon)


def _with_heights(pieces: Shape, original: Shape, edges: list[tuple[Position, Position]]) -> Shape:
    """The library knows no Z. Each position gets that of the nearest original position or crossing."""
    cuts = []
    for edge in edges:
        (west_x, west_y, west_z), (east_x, east_y, east_z) = sorted(edge, reverse=True)
        share = (180 - west_x) / (east_x + 360 - west_x)
        cuts += [(x, west_y + share * (east_y - west_y), west_z + share * (east_z - west_z)) for x in (180, -180)]
    known = np.concatenate((shapely.get_coordinates(original, include_z=True), cuts))
    tree = shapely.STRtree(shapely.points(known))

    def lift(xyz: Any) -> Any:
        return np.column_stack((xyz[:, :2], known[tree.nearest(shapely.points(xyz)), 2]))

    return shapely.transform(shapely.force_3d(pieces), lift, include_z=True)


def _not_split(why: str) -> InvalidEvent:
    return InvalidEvent(
        Reason.BAD_GEOMETRY,
        f"The shape crosses the antimeridian and cannot be split there ({why}): send it already split.",
    )
