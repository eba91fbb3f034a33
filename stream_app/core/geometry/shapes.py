"""Conversion between GeoJSON and GEOS, and the set operations of merges. Equal inputs always give equal bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import permutations
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate

from ..formats.codecs import NULL, to_json
from . import budget, overlay
from .structure import POSITION_BYTES, Geometry, decode_geometry
from .validity import is_valid

Shape = Any  # A shapely geometry; the library has no type information.

_READ_STEPS = 25  # For each position, and for each array of them.
_WRITE_STEPS = 25
_PART_STEPS = 150
_SHAPE_STEPS = 2500
_OPERATION_STEPS = 15_000
_SNAP_WORK_MAX = 10**7  # GEOS tries each vertex against each edge.
_MANY = "so many positions, parts or edits"
_MULTI = (shapely.multipoints, shapely.multilinestrings, shapely.multipolygons)


def to_shape(geometry: bytes) -> Shape:
    return shapely.from_geojson(geometry)


def to_shape_within_budget(geometry: bytes) -> Shape:
    budget.spend(_SHAPE_STEPS + _READ_STEPS * geometry.count(b"[") + _PART_STEPS * geometry.count(b"]]"), _MANY)
    return to_shape(geometry)


def from_shape(shape: Shape) -> Geometry:
    """The shape in normal form, with outer rings counter-clockwise as RFC 7946 asks. This spends from the budget."""
    budget.spend(_WRITE_STEPS * shapely.get_num_coordinates(shape), _MANY)
    if not np.isfinite(shapely.get_coordinates(shape, include_z=True)).all():
        # An operand had no Z, and JSON has no NaN. `force_2d` leaves a shape alone if its first position has no Z.
        shape = shapely.transform(shape, lambda xy: xy)
    return decode_geometry(shapely.to_geojson(shapely.orient_polygons(shapely.normalize(shape))))


def check_packed_polygons(rings: list[bytes], *ends: list[int]) -> list[tuple[bool, list[float]]]:
    """Whether each geometry that a `Screen` has gathered is valid, and its bounds."""
    packed = b"".join(rings)
    # MessagePack puts a one-byte tag before each position and before each number.
    xy = np.ndarray((len(packed) // POSITION_BYTES, 2), ">f8", packed, 2, (POSITION_BYTES, 9)).astype(float)
    shapes = shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, xy, tuple(map(np.array, ends)))
    with np.errstate(all="ignore"):
        return list(zip(shapely.is_valid(shapes).tolist(), shapely.bounds(shapes).tolist(), strict=True))


def of_dimension(shape: Shape, dimension: int) -> Shape:
    """Only the points (0), lines (1) or polygons (2) of a shape."""
    parts = _parts(shape)
    parts = parts[shapely.get_dimensions(parts) == dimension]
    return parts[0] if len(parts) == 1 else _MULTI[dimension](parts) if len(parts) else shapely.GeometryCollection()


@contextmanager
def _within_budget() -> Iterator[None]:
    """Raises GEOSException for a budget that runs out, so that callers handle it like any failure of GEOS."""
    try:
        with budget.for_one_record(), np.errstate(all="ignore"):  # GEOS divides by lengths that may round to zero.
            budget.spend(_OPERATION_STEPS, _MANY)
            yield
    except budget.TooComplex as error:
        raise shapely.errors.GEOSException(str(error)) from None


@_within_budget()
def meet(first: bytes, second: bytes) -> bool:
    """Whether two geometries touch or overlap, also across the antimeridian."""
    a, b = _operand(first), _operand(second)
    if a.is_empty or b.is_empty:
        return False
    (a_west, _, a_east, _), (b_west, _, b_east, _) = a.bounds, b.bounds
    shifts = [shift for shift in (0, 360, -360) if a_west <= b_east + shift and b_west + shift <= a_east]
    return any(overlay.intersects(a, translate(b, shift) if shift else b) for shift in shifts)


@_within_budget()
def unite(first: bytes, second: bytes) -> bytes:
    if first == second or NULL in (first, second):
        return second if first == NULL else first
    a, b = _operands(first, second)
    return _result(a.union(b), a, b)


@_within_budget()
def subtract(state: bytes, cut: bytes) -> bytes:
    if NULL in (state, cut):
        return state
    a, b = _operands(state, cut)
    return _result(a.difference(b), a) if overlay.intersects(a, b) else state


@_within_budget()
def merge_three_ways(ancestor: bytes, first: bytes, second: bytes) -> bytes:
    """The ancestor with whatever either side added, and without whatever either side removed."""
    if first in (second, ancestor):
        return second
    if second == ancestor:
        return first
    base, a, b = (_operand(geometry) for geometry in (ancestor, first, second))
    base, a, b = _snapped([base, a, b], overlays=2)
    merged = _highest(a.union(b))
    for side in (a, b):
        merged = merged.difference(base.difference(side))
    return _result(merged, a, b)


def _operands(first: bytes, second: bytes) -> list[Shape]:
    return _snapped([_operand(first), _operand(second)], overlays=1)


def _snapped(shapes: list[Shape], overlays: int) -> list[Shape]:
    """Add to each shape the other shapes' vertices that lie on its outline, and charge for the overlays to come.

    A vertex that an editor put on a slanted edge misses it by a rounding error, which would leave a hairline crack or
    spike.
    """
    on_edges = set(_as_numbers(overlay.spend_on_merge(shapes, overlays)))
    if on_edges:
        for own, other in permutations(range(len(shapes)), 2):
            shapes[own] = _snapped_to(shapes[own], shapes[other], on_edges)
    return shapes


def _as_numbers(positions: Any) -> list[complex]:
    return list((positions[:, :2] @ (1, 1j)).tolist())


def _snapped_to(shape: Shape, other: Shape, on_edges: set[complex]) -> Shape:
    if shape.is_empty or shapely.get_dimensions(shape) == 0:
        return shape
    positions = shapely.get_coordinates(other, include_z=other.has_z and shape.has_z)
    own = shapely.get_coordinates(shape)
    foreign = on_edges.difference(_as_numbers(own))
    positions = positions[[position in foreign for position in _as_numbers(positions)]]
    if not 0 < len(positions) * len(own) <= _SNAP_WORK_MAX:
        return shape
    budget.spend(len(positions) * len(own), "so many vertices on the other shape's edges")
    outline, points = shape.boundary if shapely.get_dimensions(shape) == 2 else shape, shapely.points(positions)
    shapely.prepare(outline)
    near = points[shapely.dwithin(outline, points, overlay.SNAP_DEGREES)]
    if not len(near):
        return shape
    snapped = shapely.snap(shape, shapely.multipoints(near), overlay.SNAP_DEGREES)
    return snapped if is_valid(snapped) else shape


def _operand(geometry: bytes) -> Shape:
    if geometry == NULL:
        return shapely.GeometryCollection()
    shape = to_shape_within_budget(geometry)
    if shape.geom_type != "GeometryCollection" or shape.is_empty:
        return shape
    members = _highest(shape)  # A collection's members may overlap, but an operand's parts must not.
    overlay.spend_on_union_of_parts(members)
    return shapely.union_all(_parts(members))


def _highest(shape: Shape) -> Shape:
    return shape if shape.is_empty else of_dimension(shape, shapely.get_dimensions(_parts(shape)).max())


def _result(shape: Shape, *operands: Shape) -> bytes:
    """Encode a result. Only parts of the operands' highest dimension are kept, so a polygon gains no stray lines."""
    if not shape.is_empty:
        shape = of_dimension(shape, max(shapely.get_dimensions(each) for each in operands if not each.is_empty))
    if shape.is_empty:
        return NULL
    if not is_valid(shape):
        raise shapely.errors.GEOSException("the result is not a valid shape")
    return to_json(from_shape(shape))


def simple_parts(shapes: Shape) -> Any:
    """An array of the points, lines and polygons in a shape or in an array of shapes, however deeply they nest."""
    parts = shapely.get_parts(shapes)
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts = shapely.get_parts(parts)
    return parts


def _parts(shape: Shape) -> Any:
    """`simple_parts`, without the empty ones."""
    parts = simple_parts(shape)
    return parts[~shapely.is_empty(parts)]
