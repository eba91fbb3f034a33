"""The close look at one geometry: refuse it, mend it, or leave its coordinates untouched."""

import warnings
from itertools import pairwise

import antimeridian
import shapely

from ..event import to_json
from ..faults import InvalidEvent, Reason
from .shapes import Shape, from_shape, of_dimension, to_shape
from .structure import (
    Geometry,
    GeometryCollection,
    LineString,
    MultiLineString,
    MultiPoint,
    MultiPolygon,
    Path,
    Point,
    Polygon,
    Simple,
    edit_positions,
    paths,
)


def repair(geometry: Geometry, *, split_antimeridian: bool) -> tuple[Geometry, list[str]]:
    """A valid geometry of the same dimension, and the names of the repairs that it took. May change its argument."""
    repairs: list[str] = []
    _check_positions(geometry, repairs)
    return _mend(geometry, repairs, split_antimeridian), list(dict.fromkeys(repairs))


def _check_positions(geometry: Geometry, repairs: list[str]) -> None:
    lengths = set()
    for path in paths(geometry):
        for position in path:
            if len(position) < 2:
                raise InvalidEvent(Reason.BAD_GEOMETRY, "A position has one number: send [longitude, latitude].")
            if not (-180 <= position[0] <= 180 and -90 <= position[1] <= 90):
                raise InvalidEvent(
                    Reason.OUT_OF_RANGE,
                    f"The position {position[:2]} is outside longitude -180 to 180 and latitude -90 to 90: "
                    "send longitude first, and `crs_epsg` if these are not degrees.",
                )
            lengths.add(len(position))
    if len(lengths) > 1 or max(lengths, default=2) > 3:
        length = min(3, *lengths)
        edit_positions(geometry, lambda position: position[:length])
        repairs.append("trim_positions")


def _mend(geometry: Geometry, repairs: list[str], split: bool) -> Geometry:
    if isinstance(geometry, GeometryCollection):
        return _mend_members(geometry, repairs, split)
    if isinstance(geometry, Point | MultiPoint) or not geometry.coordinates:
        return geometry
    dimension = 1 if isinstance(geometry, LineString | MultiLineString) else 2
    geometry = _without_short_paths(geometry, repairs)
    shape = original = to_shape(to_json(geometry))
    if split and any(map(_crosses_antimeridian, paths(geometry))):
        shape = _split(shape, dimension)
        repairs.append("split_antimeridian")
    if not shape.is_valid:
        fault = shapely.is_valid_reason(shape)
        shape = _make_valid(shape, dimension)
        if shape.is_empty or not shape.is_valid:
            raise _collapsed(geometry, fault)
        repairs.append("make_valid")
    return geometry if shape is original else from_shape(shape)


def _mend_members(collection: GeometryCollection, repairs: list[str], split: bool) -> Geometry:
    members, faults = [], []
    for member in collection.geometries:
        try:
            members.append(_mend(member, repairs, split))
        except InvalidEvent as fault:
            faults.append(fault)
    if faults and not members:
        raise faults[0]
    if faults:
        repairs.append("drop_collapsed")
    return GeometryCollection(members)


def _without_short_paths(geometry: Simple, repairs: list[str]) -> Simple:
    """Close open rings, and drop the paths that are too short for GEOS to hold."""
    if isinstance(geometry, Polygon | MultiPolygon):
        for ring in paths(geometry):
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


def _crosses_antimeridian(path: Path) -> bool:
    return any(180 < abs(end[0] - start[0]) < 360 for start, end in pairwise(path))


def _split(shape: Shape, dimension: int) -> Shape:
    try:
        with warnings.catch_warnings(action="ignore"):
            # GeoJSON's edges are straight in longitude and latitude; a ring of either winding means the smaller side.
            split = shapely.geometry.shape(antimeridian.fix_shape(shape, fix_winding=True, great_circle=False))
    except Exception as error:  # The library fails in many ways on a ring that also crosses itself.
        raise InvalidEvent(
            Reason.BAD_GEOMETRY,
            f"The shape crosses the antimeridian and cannot be split there ({error}): send it already split.",
        ) from None
    return of_dimension(split, dimension)


def _make_valid(shape: Shape, dimension: int) -> Shape:
    try:
        return of_dimension(shapely.make_valid(shape, method="structure", keep_collapsed=False), dimension)
    except shapely.errors.GEOSException:
        return shape


def _collapsed(geometry: Simple, fault: str) -> InvalidEvent:
    extent = "length" if isinstance(geometry, LineString | MultiLineString) else "area"
    return InvalidEvent(
        Reason.BAD_GEOMETRY,
        f"The {type(geometry).__name__} is invalid ({fault}) and no repair leaves any {extent}: correct it.",
    )
