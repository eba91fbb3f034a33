"""Converts the geometry formats of other systems to GeoJSON, and returns any EPSG code that they carry."""

import math
import re
import struct
import warnings
from base64 import b64decode
from copy import deepcopy
from itertools import chain, repeat
from typing import Any

from ...core.faults import InvalidEvent, Reason, shown
from ...core.formats.codecs import from_json
from ...core.formats.parse import decode_object
from . import esri
from .crs import named_epsg, positions
from .fields import is_blank, numbers_in
from .well_known import plain_wkb, plain_wkt

_SRID = re.compile(r"SRID=(\d{1,9});", re.IGNORECASE)
_WKB_POINT = struct.Struct("<BIdd")
_HEX = re.compile(r"(?:\\x|0x)?(0[01][0-9a-fA-F]+)")
_DEGREES = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?) ?°?", re.ASCII)
_PART = r"(\d{1,3}(?:[.,]\d+)?)"
_SEXAGESIMAL = re.compile(
    rf"([NSEW-]?) ?{_PART}(?: ?[°º] ?(?:{_PART} ?['\u2032\u2019] ?(?:{_PART} ?(?:[\"\u2033\u201d]|''))?)?)? ?([NSEW]?)",
    re.ASCII,
)


def read_geometry(value: Any, field: str = "") -> tuple[Any, Any]:
    """Parse GeoJSON, Esri JSON, [x, y], (E)WKT, (E)WKB as bytes, hex or base64, or Debezium's {wkb, srid}.

    The EPSG code is returned as the data has it, for the parser to check.
    """
    if is_blank(value):
        return None, None
    if isinstance(value, dict):
        if _is_plain_point(value):
            return value, None
        if "wkb" in value and isinstance(value["wkb"], str | bytes | None):
            geometry, epsg = read_geometry(value["wkb"])
            return geometry, epsg or value.get("srid") or None
        if esri.is_geometry(value):
            geometry, epsg = esri.read_geometry(value)
            return _with_numbers(geometry), epsg
        return _with_numbers(value), named_epsg(value.get("crs"))
    if isinstance(value, bytes):
        return _well_known(value)
    if isinstance(value, list) and len(value) == 2:
        return read_point(*value), None
    if isinstance(value, str) and value.lstrip().startswith("{"):
        return read_geometry(decode_object(value.encode()))
    if isinstance(value, str) and field and numbers_in(value):
        raise InvalidEvent(
            Reason.BAD_GEOMETRY,
            f"{shown(value)} does not say which number is the latitude: "
            f"if it is the first, set --lat-field {field}.0 --lon-field {field}.1, and otherwise the reverse.",
        )
    if isinstance(value, str):
        return _well_known(value)
    raise _not_a_geometry(value)


def read_point(lon: object, lat: object) -> dict[str, Any] | None:
    if is_blank(lon) and is_blank(lat):
        return None
    return {"type": "Point", "coordinates": [_coordinate(lon, "EW"), _coordinate(lat, "NS")]}


def _is_plain_point(value: dict[str, Any]) -> bool:
    position = value.get("coordinates")
    is_point = len(value) == 2 and value.get("type") == "Point"
    return is_point and type(position) is list and set(map(type, position)) == {float}


def _with_numbers(geometry: Any) -> Any:
    """Turn quoted coordinates into numbers. Only the first position is checked for quotes."""
    if str not in map(type, next(positions(geometry), ())):
        return geometry
    geometry = deepcopy(geometry)  # Copied so that a dead letter shows the record as it arrived.
    for position in positions(geometry):
        position[:] = map(_coordinate, position, chain(("EW", "NS"), repeat("  ")))
    return geometry


def _coordinate(value: object, sides: str) -> int | float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    found = _DEGREES.fullmatch(value.strip().replace("\N{MINUS SIGN}", "-")) if isinstance(value, str) else None
    if found and math.isfinite(number := float(found[1].replace(",", "."))):
        return number
    if isinstance(value, str) and (degrees := _from_compass(value, sides)) is not None:
        return degrees
    what = "One of the two coordinates is missing" if is_blank(value) else f"{shown(value)} is not a coordinate"
    raise InvalidEvent(Reason.BAD_GEOMETRY, f"{what}: write both as decimal numbers, such as -73.9857.")


def _from_compass(text: str, sides: str) -> float | None:
    """Parse a coordinate such as 13.4 W or 13°24'00"W. The second of the two `sides` is the negative one."""
    if (found := _SEXAGESIMAL.fullmatch(text.strip())) is None:
        return None
    side = found[1] + found[5]
    degrees, minutes, seconds = (float((part or "0").replace(",", ".")) for part in found.group(2, 3, 4))
    if side not in ("", "-", *sides) or minutes >= 60 or seconds >= 60:
        return None
    return round(degrees + minutes / 60 + seconds / 3600, 10) * (-1 if side in ("-", sides[1]) else 1)


def _well_known(value: str | bytes) -> tuple[Any, int | None]:
    if point := _plain_wkb_point(value):
        return point, None
    import shapely

    epsg, source = None, value
    try:
        if isinstance(value, str):
            source = value.replace("\N{NO-BREAK SPACE}", " ").strip()
            if digits := _HEX.fullmatch(source):
                source = bytes.fromhex(digits[1])
            elif "(" not in source and " " not in source:
                source = b64decode(source, validate=True)
            elif prefix := _SRID.match(source):
                epsg, source = int(prefix[1]), source[prefix.end() :]
        with warnings.catch_warnings(action="ignore"):
            shape = (
                shapely.from_wkb(plain_wkb(source))
                if isinstance(source, bytes)
                else shapely.from_wkt(plain_wkt(source))
            )
        return from_json(shapely.to_geojson(shape)), epsg or int(shapely.get_srid(shape)) or None
    except (shapely.errors.ShapelyError, ValueError, struct.error, NotImplementedError) as error:
        raise _not_a_geometry(value, f" ({str(error).strip()[:200]})") from None


def _plain_wkb_point(value: str | bytes) -> dict[str, Any] | None:
    """Most rows of GIS files are points, and a call into GEOS costs many times as much as unpacking one."""
    if isinstance(value, bytes) and len(value) == _WKB_POINT.size:
        byte_order, kind, x, y = _WKB_POINT.unpack(value)
        if byte_order == kind == 1 and math.isfinite(x + y):
            return {"type": "Point", "coordinates": [x, y]}
    return None


def _not_a_geometry(value: object, why: str = "") -> InvalidEvent:
    return InvalidEvent(
        Reason.BAD_GEOMETRY,
        f"{shown(value)} is not a geometry{why}: write GeoJSON, WKT or WKB, or correct --geometry-field.",
    )
