"""Geometry in the spellings that other systems use, as GeoJSON with the EPSG code that came with it."""

import math
import re
from base64 import b64decode
from typing import Any

from ...core.event import from_json
from ...core.faults import InvalidEvent, Reason, shown
from ...core.parse import MAX_DEPTH, decode_object
from .fields import is_blank

_SRID = re.compile(r"SRID=(\d{1,9});", re.IGNORECASE)
_HEX = re.compile(r"(?:\\x|0x)?(0[01][0-9a-fA-F]+)")
_DEGREES = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?) ?°?", re.ASCII)
_EPSG = re.compile(r"EPSG(?::[\d.]*:|:|/\d+/)(\d{1,9})$", re.IGNORECASE)


def read_geometry(value: Any) -> tuple[Any, int | None]:
    """From GeoJSON or its text, [x, y], WKT or EWKT, WKB or EWKB (bytes, hex or base64), or Debezium's {wkb, srid}."""
    if is_blank(value):
        return None, None
    if isinstance(value, dict):
        if "wkb" in value and isinstance(value["wkb"], str | bytes | None):
            geometry, epsg = read_geometry(value["wkb"])
            return geometry, epsg or value.get("srid") or None
        return value, named_epsg(value.get("crs"))
    if isinstance(value, list) and len(value) == 2:
        return read_point(*value), None
    if isinstance(value, str) and value.lstrip().startswith("{"):
        return read_geometry(decode_object(value.encode()))
    if isinstance(value, str | bytes):
        return _well_known(value)
    raise _not_a_geometry(value)


def read_point(lon: object, lat: object) -> dict[str, Any] | None:
    if is_blank(lon) and is_blank(lat):
        return None
    return {"type": "Point", "coordinates": [_coordinate(lon), _coordinate(lat)]}


def named_epsg(crs: Any) -> int | None:
    """The code in the `crs` member that GeoJSON had before RFC 7946, and that GDAL and PostGIS still write."""
    if not isinstance(crs, dict):
        return None
    properties = crs.get("properties")
    name = str(properties.get("name") or f"EPSG:{properties.get('code')}") if isinstance(properties, dict) else ""
    if name.endswith("CRS84"):
        return 4326
    if found := _EPSG.search(name):
        return int(found[1])
    raise InvalidEvent(Reason.UNKNOWN_CRS, f"The `crs` {shown(crs)} names no EPSG code: save the data in EPSG:4326.")


def _coordinate(value: object) -> int | float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    found = _DEGREES.fullmatch(value.strip().replace("\N{MINUS SIGN}", "-")) if isinstance(value, str) else None
    if found and math.isfinite(number := float(found[1].replace(",", "."))):
        return number
    what = "One of the two coordinates is missing" if is_blank(value) else f"{shown(value)} is not a coordinate"
    raise InvalidEvent(Reason.BAD_GEOMETRY, f"{what}: write both as decimal numbers, such as -73.9857.")


def _well_known(value: str | bytes) -> tuple[Any, int | None]:
    import shapely

    epsg = None
    try:
        if isinstance(value, bytes):
            shape = shapely.from_wkb(value)
        elif digits := _HEX.fullmatch(text := value.strip()):
            shape = shapely.from_wkb(digits[1])
        elif "(" in text or " " in text:
            if prefix := _SRID.match(text):
                epsg, text = int(prefix[1]), text[prefix.end() :]
            if text.upper().count("COLLECTION") > MAX_DEPTH:  # GEOS would recurse once for each.
                raise InvalidEvent(Reason.TOO_DEEP, f"The geometry has over {MAX_DEPTH} collections: flatten it.")
            shape = shapely.from_wkt(text)
        else:
            shape = shapely.from_wkb(b64decode(text, validate=True))
        return from_json(shapely.to_geojson(shape)), epsg or int(shapely.get_srid(shape)) or None
    except (shapely.errors.ShapelyError, ValueError, NotImplementedError) as error:
        raise _not_a_geometry(value, f" ({str(error).strip()[:200]})") from None


def _not_a_geometry(value: object, why: str = "") -> InvalidEvent:
    return InvalidEvent(
        Reason.BAD_GEOMETRY,
        f"{shown(value)} is not a geometry{why}: write GeoJSON, WKT or WKB, or correct --geometry-field.",
    )
