"""Converts ArcGIS's Esri JSON to GeoJSON: features with `attributes`, and geometries of x and y, paths or rings."""

import re
from typing import Any

from ...core.faults import InvalidEvent, Reason, shown
from .crs import Crs, read_crs
from .fields import Fields

_FEATURE_MEMBERS = {"attributes", "geometry", "centroid", "symbol", "popupInfo", "id"}
_SHAPES = {"x", "points", "paths", "rings", "xmin", "curvePaths", "curveRings"}
_WEB_MERCATOR = {102100: 3857, 102113: 3857}


def is_feature(record: Any) -> bool:
    if not (isinstance(record, dict) and isinstance(record.get("attributes"), dict)):
        return False
    # Other formats use `attributes` too, but beside an id or a geometry of another kind.
    geometry = record.get("geometry")
    fits = (
        is_geometry(geometry) if geometry and isinstance(geometry, dict) else "geometry" in record or "id" not in record
    )
    return fits and record.keys() <= _FEATURE_MEMBERS


def as_feature(record: Fields) -> Fields:
    """Convert to a GeoJSON Feature. The geometry stays Esri JSON, since `read_geometry` converts it later."""
    kept: Fields = {name: record[name] for name in ("id", "geometry") if record.get(name) is not None}
    return {"type": "Feature", **kept, "properties": record["attributes"]}


def is_geometry(value: Fields) -> bool:
    return "type" not in value and not _SHAPES.isdisjoint(value)


def read_geometry(value: Fields) -> tuple[Any, int | None]:
    """Return the geometry as GeoJSON, and its EPSG code."""
    import shapely

    if value.keys() & {"curvePaths", "curveRings"}:
        raise InvalidEvent(Reason.BAD_GEOMETRY, "The geometry has curves: ask for it with returnTrueCurves=false.")
    crs = _crs(value.get("spatialReference"))
    try:
        return crs.apply(_as_geojson(value)), crs.epsg
    except (TypeError, ValueError, LookupError, OverflowError, shapely.errors.ShapelyError):
        raise InvalidEvent(Reason.BAD_GEOMETRY, f"{shown(value)} is not a whole Esri geometry: correct it.") from None


def _crs(reference: Any) -> Crs:
    if not isinstance(reference, dict):
        return Crs(None)
    wkid = str(reference.get("latestWkid") or reference.get("wkid") or "").removesuffix(".0")
    if re.fullmatch("[0-9]{1,9}", wkid):
        code = _WEB_MERCATOR.get(int(wkid), int(wkid))
        return Crs(code) if code < 32_768 else read_crs(f"ESRI:{code}")  # Esri's own codes are higher than EPSG's.
    definition = reference.get("wkt2") or reference.get("wkt") or (wkid and f"EPSG:{wkid}")
    return read_crs(str(definition)) if definition else Crs(None)


def _as_geojson(value: Fields) -> Fields | None:
    width = 2 if value.get("hasM") and not value.get("hasZ") else 3  # An M value must not be read as a height.

    def path(points: Any) -> list[list[Any]]:
        return [point[:2] if point[2:3] == [None] else point[:width] for point in points]

    # Esri writes an empty point or envelope with null or "NaN" coordinates.
    if value.get("x", value.get("xmin", 0)) in (None, "NaN") and value.get("y") in (None, "NaN"):
        return None
    if "x" in value:
        height = [] if value.get("z") in (None, "NaN") else [value["z"]]
        return {"type": "Point", "coordinates": [value["x"], value["y"], *height]}
    if "xmin" in value:
        west, south, east, north = (value[name] for name in ("xmin", "ymin", "xmax", "ymax"))
        ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
        return {"type": "Polygon", "coordinates": [ring]}
    if "points" in value:
        return {"type": "MultiPoint", "coordinates": path(value["points"])} if value["points"] else None
    kind, name = ("LineString", "paths") if "paths" in value else ("Polygon", "rings")
    parts = [path(points) for points in value[name] if points]
    if not parts:
        return None
    parts = _polygons(parts) if kind == "Polygon" else parts
    return {"type": f"Multi{kind}", "coordinates": parts} if parts[1:] else {"type": kind, "coordinates": parts[0]}


def _polygons(rings: list[Any]) -> list[Any]:
    """Group rings, which come in any order, into polygons.

    A clockwise ring is a shell, and any other is a hole of the smallest shell around it.
    """
    import shapely

    shapes = [shapely.Polygon([point[:2] for point in ring]) for ring in rings]
    is_shell = [not shape.exterior.is_ccw for shape in shapes]
    areas = shapely.area(shapes)
    tree = shapely.STRtree([shape if shell else None for shape, shell in zip(shapes, is_shell, strict=True)])
    # GeoJSON winds its rings the other way.
    polygons = {at: [ring[::-1]] for at, ring in enumerate(rings) if is_shell[at]}
    for at, ring in enumerate(rings):
        if not is_shell[at]:
            near = tree.query(shapes[at].point_on_surface(), "intersects")
            if around := [shell for shell in near if areas[shell] > areas[at]]:
                polygons[min(around, key=areas.__getitem__)].append(ring[::-1])
            else:
                polygons[at] = [ring]
    return list(polygons.values())
