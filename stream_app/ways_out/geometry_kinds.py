"""Taking geometries apart by kind. A layer of a GIS has one kind of geometry, and QGIS draws no GeometryCollection."""

from collections.abc import Iterator
from typing import Any, Literal

Kind = Literal["points", "lines", "polygons"]

# The GeoJSON type of each kind's parts. A kind's layer is named after the whole one, as in `features_points`.
KINDS: dict[Kind, str] = {"points": "Point", "lines": "LineString", "polygons": "Polygon"}

_Geometry = dict[str, Any] | None


def part_of(geometry: _Geometry, kind: Kind) -> _Geometry:
    """All the parts of this kind as one multi-geometry, so that a layer has only one type. None if there is none.

    >>> part_of({"type": "GeometryCollection", "geometries": [{"type": "Point", "coordinates": [1, 2]}]}, "points")
    {'type': 'MultiPoint', 'coordinates': [[1, 2]]}
    """
    parts = list(_parts(geometry, KINDS[kind]))
    return {"type": f"Multi{KINDS[kind]}", "coordinates": parts} if parts else None


def kinds_in(geometry: _Geometry) -> list[Kind]:
    return [kind for kind, name in KINDS.items() if any(_parts(geometry, name))]


def _parts(geometry: _Geometry, name: str) -> Iterator[list[Any]]:
    if geometry is None:
        return
    for member in geometry.get("geometries", ()):
        yield from _parts(member, name)
    if geometry["type"] in (name, f"Multi{name}"):
        yield from filter(None, [geometry["coordinates"]] if geometry["type"] == name else geometry["coordinates"])
