"""Where a record is: which of its fields hold the geometry, and in which coordinate system."""

import re
from copy import deepcopy
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from ...core.faults import InvalidEvent, Reason, shown
from ...settings.mapping import RecordMapping
from . import fields
from .crs import is_projected, named_epsg, positions
from .fields import Finder, Found, Path, fold, is_blank, required
from .geometries import read_geometry, read_point

_GRID_AXIS = re.compile(r"^[xe]$|^x|x$|east")
# For a longitude and a latitude: what a column of hemispheres holds, the positive one first, and its names.
_SIDES = (
    (("e", "east", "eastern"), ("w", "west", "western")),
    (("n", "north", "northern"), ("s", "south", "southern")),
)
_SUFFIX = "(dir|direction|ref|hem|hemi|hemisphere|ind|indicator)"
_SIDE_NAMES = (
    re.compile(rf"(gps)?(lon|long|lng|longitude)(ew|{_SUFFIX})|(ew|we|eastwest){_SUFFIX}?|hemisphere"),
    re.compile(rf"(gps)?(lat|latitude)(ns|{_SUFFIX})|(ns|northsouth){_SUFFIX}?|hemisphere"),
)
_VAGUE = ("ns", "ew", "we", "hemisphere")  # Columns that may hold something else.
_PAST_180 = 180.001  # Up to here, a longitude is left to the event's check, which forgives rounding.


class Location(NamedTuple):
    geometry: Any
    epsg: int | None
    paths: list[Path]  # Of the fields that it came from.


def locate(finder: Finder, mapping: RecordMapping, file_epsg: int | None, *, may_lack: bool) -> Location:
    geometry = lon = lat = epsg = None
    if mapping.geometry_field:
        geometry = finder.named(mapping.geometry_field)
        if not may_lack:
            required(geometry, finder, Reason.BAD_GEOMETRY, "geometry", mapping.geometry_field)
    elif mapping.lon_field and mapping.lat_field:
        lon, lat = finder.named(mapping.lon_field), finder.named(mapping.lat_field)
    else:
        geometry, lon, lat = _obvious_geometry(finder)
    if lon or lat or (mapping.lon_field and not may_lack):
        lon = required(lon, finder, Reason.BAD_GEOMETRY, "lon", mapping.lon_field)
        lat = required(lat, finder, Reason.BAD_GEOMETRY, "lat", mapping.lat_field)
        shape = read_point(lon.value, lat.value)
        if shape and abs(shape["coordinates"][0]) <= 360 and abs(shape["coordinates"][1]) <= 90:
            _apply_hemispheres(shape["coordinates"], finder, lon.path, lat.path)
            # A layer's CRS is that of its geometry. Columns of longitude and latitude beside it hold degrees.
            if file_epsg and not _GRID_AXIS.search(fold("".join(lon.path[-1:]))) and is_projected(file_epsg):
                file_epsg = None if mapping.crs_epsg and not is_projected(mapping.crs_epsg) else 4326
    else:
        shape, epsg = read_geometry(geometry and geometry.value, ".".join(geometry.path) if geometry else "")
    if finder.record.get("type") == "Feature":
        epsg = epsg or named_epsg(finder.record.get("crs"))
    paths = [found.path for found in (geometry, lon, lat) if found]
    return Location(shape, epsg or file_epsg or mapping.crs_epsg, paths)


def point_of(geometry: Any) -> tuple[Any, ...] | None:
    """A Point's x and y."""
    if isinstance(geometry, dict) and geometry.get("type") == "Point":
        coordinates = geometry.get("coordinates")
        return tuple(coordinates[:2]) if isinstance(coordinates, list) else None
    return None


def within_180(geometry: Any, epsg: Any, *, wrap: bool) -> Any:
    """Longitudes from 0 to 360 are moved if the setting says so. Otherwise a point's refusal names that setting."""
    if not wrap:
        match point_of(geometry):
            case (int() | float() as lon, int() | float() as lat) if _PAST_180 < lon <= 360 and abs(lat) <= 90:
                if epsg in (None, 4326):
                    raise InvalidEvent(
                        Reason.OUT_OF_RANGE,
                        f"The longitude {lon} is past 180: set --wrap-longitudes if they run from 0 to 360, "
                        "or --crs-epsg if these are not degrees.",
                    )
    elif not (type(epsg) is int and is_projected(epsg)):
        geometry = deepcopy(geometry)  # A dead letter shows what arrived.
        for position in positions(geometry):
            if type(position[0]) in (int, float) and 180 < position[0] <= 360:
                position[0] = round(position[0] - 360, 12)
    return geometry


def _obvious_geometry(finder: Finder) -> tuple[Found | None, Found | None, Found | None]:
    """A geometry, or else a longitude and a latitude."""
    geometry = finder.obvious(fields.GEOMETRIES)
    if geometry and (not is_blank(geometry.value) or "properties" in finder.record):
        return geometry, None, None
    lon, lat = finder.obvious(fields.LONS), finder.obvious(fields.LATS)
    if lon or lat or geometry:
        return geometry, lon, lat
    for name, value in finder.record.items():
        if isinstance(value, dict) and ("wkb" in value or value.keys() == {"type", "coordinates"}):
            return Found(value, (name,)), None, None
        if isinstance(value, dict) and fold(name) in fields.PLACES:
            lon, lat = Finder(value).obvious(fields.LONS), Finder(value).obvious(fields.LATS)
            if lon and lat:
                return None, Found(lon.value, (name, *lon.path)), Found(lat.value, (name, *lat.path))
    lon, lat = finder.obvious(("x",)), finder.obvious(("y",))
    return (None, lon, lat) if lon and lat and "properties" not in finder.record else (None, None, None)


def _apply_hemispheres(position: list[float], finder: Finder, lon: Path, lat: Path) -> None:
    """Signs a position by the columns that hold its N or S and its E or W."""
    row: Any = finder.record
    for name in lon[:-1]:
        row = row.get(name) if isinstance(row, dict) else None
    if not (isinstance(row, dict) and lon and lat and lon[:-1] == lat[:-1]):
        return
    columns, neighbours = _side_columns(tuple(row), lon[-1], lat[-1])
    if neighbours and all(_sign(row[name], axis) for axis, name in enumerate(neighbours)):
        columns = neighbours
    for axis, column in enumerate(columns):
        side = row[column] if column else None
        if not isinstance(side, str) or not side.strip():
            continue
        sign = _sign(side, axis)
        if sign == -1:
            position[axis] = -abs(position[axis])
        elif (sign == 1 and position[axis] < 0) or (sign == 0 and len(side) == 1 and fold(column or "") not in _VAGUE):
            raise InvalidEvent(
                Reason.BAD_GEOMETRY,
                f"The hemisphere {shown(side)} in `{column}` does not fit the coordinate {position[axis]}: "
                "write N or S beside a latitude and E or W beside a longitude, with no sign.",
            )


@lru_cache(maxsize=64)
def _side_columns(names: tuple[str, ...], lon: str, lat: str) -> tuple[tuple[str | None, ...], tuple[str, ...]]:
    """The columns whose names say that they hold hemispheres; and those right after the coordinates, as in NMEA."""

    def named(axis: int, own: str) -> str | None:
        after_own = re.compile(re.escape(fold(own)) + _SUFFIX)
        found = (name for name in names if _SIDE_NAMES[axis].fullmatch(fold(name)) or after_own.fullmatch(fold(name)))
        return min(found, key=lambda name: fold(name) in _VAGUE, default=None)

    following = dict(pairwise(names))
    neighbours = tuple(following[own] for own in (lon, lat) if following.get(own, lon) not in (lon, lat))
    columns = named(0, lon), named(1, lat)
    return columns if any(columns) else (), neighbours if len(neighbours) == 2 else ()


def _sign(side: object, axis: int) -> int:
    text = side.strip().lower() if isinstance(side, str) else None
    return (text in _SIDES[axis][0]) - (text in _SIDES[axis][1])
