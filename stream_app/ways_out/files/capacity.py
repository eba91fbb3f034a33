"""What a file format can hold. A table puts the exact form of anything else in its column `overflow`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...core.formats.codecs import to_json
from ...core.geometry.structure import Geometry, GeometryCollection, decode_geometries, paths


class Shape(NamedTuple):
    """The traits of a geometry that some file formats cannot store."""

    type: str
    has_xy: bool  # Some part has positions with no Z.
    has_z: bool
    has_empty_part: bool


def _without_nul(text: str) -> str:
    """GDAL and spreadsheets end a text at a NUL."""
    return text.replace("\0", "\ufffd")


class Capacity(NamedTuple):
    has_only_ms: bool = False  # Whether times are stored only to the millisecond.
    text_of: Callable[[str], str] = _without_nul  # The nearest text that a cell can hold.
    name_of: Callable[[str], str] = str  # The nearest name that a column can have.
    reserved: tuple[str, ...] = ()  # Names that have a meaning of their own in this format, in lower case.
    # Whether a shape is altered in a layer with these geometry types, and the words for such geometries.
    alters: Callable[[Shape, list[str]], bool] = lambda shape, types: False
    altered: str = ""


CSV, GEOPARQUET, GEOPACKAGE = Capacity(), Capacity(text_of=str), Capacity(has_only_ms=True)
# FlatGeobuf drops empty parts, and keeps Z only in a layer of one type.
FLATGEOBUF = Capacity(
    has_only_ms=True,
    alters=lambda shape, types: shape.has_empty_part or (shape.has_z and (shape.has_xy or len(types) > 1)),
    altered="geometries that are empty, or have Z among others that differ",
)


def typed(geometries: list[dict[str, Any] | None]) -> list[Geometry | None]:
    # Encoding and decoding is faster than `msgspec.convert`, which would analyse the union type for each call.
    return decode_geometries(to_json(geometries))


def shapes_of(geometries: list[dict[str, Any] | None]) -> set[Shape | None]:
    # Points with as many numbers have the same shape, so one stands for all.
    points = {len(one["coordinates"]): one for one in geometries if one and one["type"] == "Point"}
    others = [one for one in geometries if not one or one["type"] != "Point"]
    return set(map(shape_of, typed([*points.values(), *others])))


def shape_of(geometry: Geometry | None) -> Shape | None:
    if geometry is None:
        return None
    widths = set(_widths(geometry))
    return Shape(type(geometry).__name__, 2 in widths, 3 in widths, 0 in widths)


def _widths(geometry: Geometry) -> list[int]:
    """The number of dimensions of each part of the geometry, or 0 for an empty part."""
    if isinstance(geometry, GeometryCollection):
        return [width for member in geometry.geometries for width in _widths(member)] or [0]
    widths = [len(path[0]) if path else 0 for path in paths(geometry)]
    return widths if all(part != [] for part in geometry.coordinates) and widths else [*widths, 0]
