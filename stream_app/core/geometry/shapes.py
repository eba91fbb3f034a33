"""Between GeoJSON and GEOS, and the set operations of a merge. Results are canonical: equal inputs, equal bytes."""

from itertools import combinations, permutations
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate

from ..formats.codecs import NULL, from_json, to_json
from .screen import POSITION_BYTES
from .structure import Geometry, to_geometry
from .tangles import TOO_TANGLED, is_tangled

Shape = Any  # A shapely geometry; the library has no type information.

_SNAP_DEGREES = 1e-8  # About a millimetre.
_SNAP_WORK_MAX = 10**7  # GEOS tries each vertex against each edge.
_MULTI = (shapely.multipoints, shapely.multilinestrings, shapely.multipolygons)


def to_shape(geometry: bytes) -> Shape:
    return shapely.geometry.shape(from_json(geometry))


def from_shape(shape: Shape) -> Geometry:
    """In normal form, with outer rings counter-clockwise as RFC 7946 asks."""
    if shape.has_z and np.isnan(shapely.get_coordinates(shape, include_z=True)).any():
        shape = shapely.force_2d(shape)  # An operand had no Z, and JSON has no NaN.
    return to_geometry(from_json(to_json(shapely.orient_polygons(shapely.normalize(shape)).__geo_interface__)))


def check_packed_polygons(rings: list[bytes], *ends: list[int]) -> list[tuple[bool, list[float]]]:
    """Whether each geometry that a `Screen` has gathered is valid, and its bounds."""
    packed = b"".join(rings)
    # Each number has a tag of one byte before it, and so has each position.
    xy = np.ndarray((len(packed) // POSITION_BYTES, 2), ">f8", packed, 2, (POSITION_BYTES, 9)).astype(float)
    shapes = shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, xy, tuple(map(np.array, ends)))
    with np.errstate(all="ignore"):
        return list(zip(shapely.is_valid(shapes).tolist(), shapely.bounds(shapes).tolist(), strict=True))


def of_dimension(shape: Shape, dimension: int) -> Shape:
    """Only the points (0), lines (1) or polygons (2) of a shape."""
    parts = [part for part in _parts(shape) if shapely.get_dimensions(part) == dimension]
    return parts[0] if len(parts) == 1 else _MULTI[dimension](parts) if parts else shapely.GeometryCollection()


def meet(first: bytes, second: bytes) -> bool:
    """Whether they touch or overlap, also across the antimeridian."""
    a, b = _operand(first), _operand(second)
    return any(a.intersects(translate(b, shift) if shift else b) for shift in (0, 360, -360))


def unite(first: bytes, second: bytes) -> bytes:
    if first == second or NULL in (first, second):
        return second if first == NULL else first
    a, b = _operands(first, second)
    return _result(a.union(b), a, b)


def subtract(state: bytes, cut: bytes) -> bytes:
    if NULL in (state, cut):
        return state
    a, b = _operands(state, cut)
    return _result(a.difference(b), a) if a.intersects(b) else state


def merge_three_ways(ancestor: bytes, first: bytes, second: bytes) -> bytes:
    """What either side added to the ancestor is there, and what either side removed is gone."""
    if first in (second, ancestor):
        return second
    if second == ancestor:
        return first
    base, a, b = _operands(ancestor, first, second)
    merged = _highest(a.union(b))
    for side in (a, b):
        merged = merged.difference(base.difference(side))
    return _result(merged, a, b)


def _operands(*geometries: bytes) -> list[Shape]:
    shapes = [_operand(geometry) for geometry in geometries]
    if any(is_tangled(a, b) for a, b in combinations(shapes, 2)):
        raise shapely.errors.GEOSException(TOO_TANGLED)
    for own, other in permutations(range(len(shapes)), 2):
        shapes[own] = _snapped(shapes[own], shapes[other])
    return shapes


def _snapped(shape: Shape, other: Shape) -> Shape:
    """With the other's vertices that lie on its outline.

    A vertex put on a slanted edge is a rounding error off it, which would leave a hairline crack or spike.
    """
    if shape.is_empty or shapely.get_dimensions(shape) == 0:
        return shape
    outline = shape.boundary if shapely.get_dimensions(shape) == 2 else shape
    positions = shapely.get_coordinates(other, include_z=other.has_z and shape.has_z)
    own = shapely.get_coordinates(shape)
    points = shapely.points(positions[~np.isin(positions[:, :2] @ (1, 1j), own @ (1, 1j))])
    shapely.prepare(outline)
    with np.errstate(all="ignore"):  # GEOS divides by the squared length of an edge, which may round to zero.
        near = points[shapely.dwithin(outline, points, _SNAP_DEGREES)]
    if not 0 < len(near) * len(own) <= _SNAP_WORK_MAX:
        return shape
    snapped = shapely.snap(shape, shapely.multipoints(near), _SNAP_DEGREES)
    return snapped if snapped.is_valid else shape


def _operand(geometry: bytes) -> Shape:
    if geometry == NULL:
        return shapely.GeometryCollection()
    shape = to_shape(geometry)
    if shape.geom_type != "GeometryCollection" or shape.is_empty:
        return shape
    members = _highest(shape)  # They may overlap, which an operand's parts may not.
    if is_tangled(members, members):
        raise shapely.errors.GEOSException(TOO_TANGLED)
    return shapely.union_all(_parts(members))


def _highest(shape: Shape) -> Shape:
    return shape if shape.is_empty else of_dimension(shape, max(shapely.get_dimensions(_parts(shape))))


def _result(shape: Shape, *operands: Shape) -> bytes:
    """The parts of the operands' highest dimension, so that a polygon grows no stray lines or points."""
    if not shape.is_empty:
        shape = of_dimension(shape, max(shapely.get_dimensions(each) for each in operands if not each.is_empty))
    if not shape.is_valid:
        raise shapely.errors.GEOSException(shapely.is_valid_reason(shape))
    return NULL if shape.is_empty else to_json(from_shape(shape))


def _parts(shape: Shape) -> list[Shape]:
    if hasattr(shape, "geoms"):
        return [part for member in shape.geoms for part in _parts(member)]
    return [] if shape.is_empty else [shape]
