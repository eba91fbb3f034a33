"""The full check of one geometry, which rejects it, repairs it, or leaves its coordinates untouched."""

from contextlib import suppress

import numpy as np
import shapely

from ..faults import InvalidEvent, Reason
from ..formats.codecs import to_json
from . import budget, overlay, seam, structure
from .screen import is_on_earth
from .shapes import Shape, from_shape, of_dimension, to_shape_within_budget
from .structure import Geometry, GeometryCollection, LineString, MultiLineString, MultiPolygon, Path, Polygon, Simple
from .validity import is_valid

# Rounding leaves published data with longitudes such as 180.00000000000014. This much is about a centimetre.
_SLACK_DEGREES = 1e-7
_PARTS_UNITED_MAX = 100
_MEMBER_STEPS = 400
_PASS_STEPS = 10_000


class _Collapsed(InvalidEvent):
    """The geometry has no length or area left. A collection can drop such a member and lose nothing."""


def repair(geometry: Geometry, *, split_antimeridian: bool) -> tuple[Geometry, list[str]]:
    """A valid geometry of the same dimension, and the names of the repairs that it took. May change its argument."""
    repairs: list[str] = []
    _check_positions(geometry, repairs)
    try:
        with budget.for_one_record(), np.errstate(all="ignore"):
            return _repaired(geometry, repairs, split_antimeridian), list(dict.fromkeys(repairs))
    except budget.TooComplex as error:
        raise InvalidEvent(
            Reason.BAD_GEOMETRY,
            f"The shape cannot be checked or repaired, as {error}: "
            "check the order of its positions, simplify it, or send it as several features.",
        ) from None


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


def _repaired(geometry: Geometry, repairs: list[str], split: bool) -> Geometry:
    if isinstance(geometry, GeometryCollection):
        return _repaired_members(geometry, repairs, split)
    if isinstance(geometry, structure.Point | structure.MultiPoint) or not geometry.coordinates:
        return geometry
    dimension = _dimension(geometry)
    geometry = _without_short_paths(geometry, repairs)
    is_split = split and any(map(seam.crossings, structure.paths(geometry)))
    pieces = seam.split(geometry) if is_split else geometry
    if not pieces.coordinates:
        raise _collapsed(geometry, "it lies along the antimeridian")
    if is_split:
        repairs.append("split_antimeridian")
    if dimension == 1 and not is_split and all(map(_has_length, structure.paths(geometry))):
        return geometry
    shape = to_shape_within_budget(to_json(pieces))
    if is_valid(shape):
        return from_shape(of_dimension(shape, dimension)) if is_split else geometry
    repaired = _make_valid(shape, dimension)
    if repaired is None:
        raise _collapsed(geometry, shapely.is_valid_reason(shape))
    repairs.append("make_valid")
    return from_shape(repaired)


def _repaired_members(collection: GeometryCollection, repairs: list[str], split: bool) -> Geometry:
    """A member that has collapsed is dropped, if another keeps the collection's dimension."""
    budget.spend(len(collection.geometries) * _MEMBER_STEPS, "so many members")
    repaired, first_fault = GeometryCollection([]), None
    for member in collection.geometries:
        try:
            repaired.geometries.append(_repaired(member, repairs, split))
        except _Collapsed as fault:
            first_fault = first_fault or fault
    if first_fault and _dimension(repaired) < _dimension(collection):
        raise first_fault
    if first_fault:
        repairs.append("drop_collapsed")
    return repaired


def _dimension(geometry: Geometry) -> int:
    """0 for points, 1 for lines, 2 for polygons, and -1 for an empty geometry."""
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


def _has_length(line: Path) -> bool:
    return any(position[:2] != line[0][:2] for position in line)


def _whole_rings(rings: list[Path]) -> list[Path]:
    return [ring for ring in rings if len(ring) >= 4] if rings and len(rings[0]) >= 4 else []


def _make_valid(shape: Shape, dimension: int) -> Shape | None:
    # Where a ring runs along itself, one pass leaves parts that share an edge, and the next unites them.
    with suppress(shapely.errors.GEOSException):
        for _ in range(3):
            shape = of_dimension(_one_pass(shape, dimension), dimension)
            if shape.is_empty:
                break
            if is_valid(shape):
                return shape
    return None


def _one_pass(shape: Shape, dimension: int) -> Shape:
    budget.spend(_PASS_STEPS, "so many members to repair")
    sound = []
    if dimension == 2:
        # Repair only the faulty parts. GEOS would unite a mainland with all its islands, and read the mainland again
        # each time their number doubles.
        if shapely.get_num_geometries(shape) > _PARTS_UNITED_MAX:
            parts = shapely.get_parts(shape)
            is_suspect = overlay.parts_to_repair(parts)
            shape, sound = shapely.MultiPolygon(list(parts[is_suspect])), list(parts[~is_suspect])
        overlay.spend_on_union_of_parts(shape)
    return shapely.geometrycollections([shapely.make_valid(shape, method="structure", keep_collapsed=False), *sound])


def _collapsed(geometry: Simple, fault: str) -> InvalidEvent:
    extent = "length" if isinstance(geometry, LineString | MultiLineString) else "area"
    return _Collapsed(
        Reason.BAD_GEOMETRY,
        f"The {type(geometry).__name__} is invalid ({fault}) and no repair leaves any {extent}: correct it.",
    )
