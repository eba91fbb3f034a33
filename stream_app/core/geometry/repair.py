"""The close look at one geometry: refuse it, mend it, or leave its coordinates untouched."""

from contextlib import suppress

import shapely

from ..faults import InvalidEvent, Reason
from ..formats.codecs import to_json
from . import seam, structure
from .screen import is_on_earth
from .shapes import Shape, from_shape, of_dimension, to_shape
from .structure import Geometry, GeometryCollection, LineString, MultiLineString, MultiPolygon, Path, Polygon, Simple
from .tangles import TOO_TANGLED, is_tangled

# Rounding leaves published data with longitudes such as 180.00000000000014. This much is about a centimetre.
_SLACK_DEGREES = 1e-7


class _Collapsed(InvalidEvent):
    """It has no length or area, so a collection loses nothing by dropping it."""


def repair(geometry: Geometry, *, split_antimeridian: bool) -> tuple[Geometry, list[str]]:
    """A valid geometry of the same dimension, and the names of the repairs that it took. May change its argument."""
    repairs: list[str] = []
    _check_positions(geometry, repairs)
    return _mend(geometry, repairs, split_antimeridian), list(dict.fromkeys(repairs))


def _check_positions(geometry: Geometry, repairs: list[str]) -> None:
    if isinstance(geometry, GeometryCollection):  # Each member may have Z or not.
        for member in geometry.geometries:
            _check_positions(member, repairs)
        return
    positions = [position for path in structure.paths(geometry) for position in path]
    for position in positions:
        if not is_on_earth(position[0], position[1]):
            _clamp(position)
            repairs.append("clamp")
    lengths = set(map(len, positions))
    if len(lengths) > 1 or max(lengths, default=2) > 3:
        length = min(3, *lengths)
        for position in positions:
            del position[length:]
        repairs.append("trim_positions")


def _clamp(position: structure.Position) -> None:
    x, y = position[:2]
    if not (abs(x) <= 180 + _SLACK_DEGREES and abs(y) <= 90 + _SLACK_DEGREES):
        raise InvalidEvent(
            Reason.OUT_OF_RANGE,
            f"The position {[x, y]} is outside longitude -180 to 180 and latitude -90 to 90: "
            "send longitude first, and `crs_epsg` if these are not degrees.",
        )
    position[:2] = max(-180.0, min(x, 180.0)), max(-90.0, min(y, 90.0))


def _mend(geometry: Geometry, repairs: list[str], split: bool) -> Geometry:
    if isinstance(geometry, GeometryCollection):
        return _mend_members(geometry, repairs, split)
    if isinstance(geometry, structure.Point | structure.MultiPoint) or not geometry.coordinates:
        return geometry
    dimension = _dimension(geometry)
    geometry = _without_short_paths(geometry, repairs)
    shape = original = to_shape(to_json(geometry))
    if split and (edges := [edge for path in structure.paths(geometry) for edge in seam.crossing_edges(path)]):
        shape = seam.split(shape, edges)
        if shape.is_empty:
            raise _collapsed(geometry, "it lies along the antimeridian")
        repairs.append("split_antimeridian")
    if not shape.is_valid:
        fault = shapely.is_valid_reason(shape)
        if dimension == 2 and is_tangled(shape, shape):
            raise InvalidEvent(
                Reason.BAD_GEOMETRY, f"The shape is past repair, as {TOO_TANGLED}: check the order of its positions."
            )
        shape = _make_valid(shape, dimension)
        if shape.is_empty or not shape.is_valid:
            raise _collapsed(geometry, fault)
        repairs.append("make_valid")
    return geometry if shape is original else from_shape(shape)


def _mend_members(collection: GeometryCollection, repairs: list[str], split: bool) -> Geometry:
    """A member that has collapsed is dropped, if another keeps the collection's dimension."""
    mended, faults = GeometryCollection([]), []
    for member in collection.geometries:
        try:
            mended.geometries.append(_mend(member, repairs, split))
        except _Collapsed as fault:
            faults.append(fault)
    if faults and _dimension(mended) < _dimension(collection):
        raise faults[0]
    if faults:
        repairs.append("drop_collapsed")
    return mended


def _dimension(geometry: Geometry) -> int:
    """-1 if it is empty."""
    if isinstance(geometry, GeometryCollection):
        return max(map(_dimension, geometry.geometries), default=-1)
    if not geometry.coordinates:
        return -1
    is_line = isinstance(geometry, LineString | MultiLineString)
    return 2 if isinstance(geometry, Polygon | MultiPolygon) else int(is_line)


def _without_short_paths(geometry: Simple, repairs: list[str]) -> Simple:
    """Close open rings, and drop the paths that are too short for GEOS to hold."""
    if isinstance(geometry, Polygon | MultiPolygon):
        for ring in structure.paths(geometry):
            if ring and ring[0] != ring[-1]:
                ring.append(list(ring[0]))
                repairs.append("close_ring")
    kept: Simple = geometry
    match geometry:
        case LineString():
            kept = geometry if len(geometry.coordinates) >= 2 else LineString([])
        case MultiLineString():
            kept = MultiLineString([line for line in geometry.coordinates if len(line) >= 2])
        case Polygon():
            kept = Polygon(_whole_rings(geometry.coordinates))
        case MultiPolygon():
            kept = MultiPolygon([rings for rings in map(_whole_rings, geometry.coordinates) if rings])
    if not kept.coordinates:
        raise _collapsed(geometry, "too few positions")
    if kept != geometry:
        repairs.append("drop_collapsed")
    return kept


def _whole_rings(rings: list[Path]) -> list[Path]:
    return [ring for ring in rings if len(ring) >= 4] if rings and len(rings[0]) >= 4 else []


def _make_valid(shape: Shape, dimension: int) -> Shape:
    # Where a ring runs along itself, one pass leaves parts that share an edge, and the next unites them.
    with suppress(shapely.errors.GEOSException):
        for _ in range(3):
            shape = of_dimension(shapely.make_valid(shape, method="structure", keep_collapsed=False), dimension)
            if shape.is_valid:
                break
    return shape


def _collapsed(geometry: Simple, fault: str) -> InvalidEvent:
    extent = "length" if isinstance(geometry, LineString | MultiLineString) else "area"
    return _Collapsed(
        Reason.BAD_GEOMETRY,
        f"The {type(geometry).__name__} is invalid ({fault}) and no repair leaves any {extent}: correct it.",
    )
