"""Chooses and reads the fields that hold a record's geometry, and works out which coordinate system that is in."""

import re
from copy import deepcopy
from functools import lru_cache
from typing import Any, Final

from ...core.event import OP_NAMES
from ...core.faults import InvalidEvent, Reason
from ...settings.mapping import RecordMapping
from . import fields
from .coordinates import PointColumns
from .crs import is_projected, named_epsg, positions
from .faults import Ambiguous
from .fields import EVENT_MEMBERS, Finder, Path, as_integer, fold, is_blank, is_in_event_format
from .geometries import read_geometry
from .notices import Notices
from .readers import ABSENT, FieldReader, SourceRecord, reader_at, reader_of

_PAST_180: Final = 180.001  # A longitude up to this value is left to the parser, which tolerates rounding.
_NULL_ISLAND: tuple[Any, ...] = ((0, 0),)
# Coordinates under names that are not obvious, such as `pickup_lat`, `gpsLongitude` or `Easting`.
_LIKE_LON, _LIKE_LAT = (
    re.compile(rf"(?:.*[\W_]|.*[a-z](?=[A-Z]))?(?i:{words})(?:[\W_A-Z\d].*)?")
    for words in ("lon|lng|long|longitude|easting", "lat|latitude|northing")
)


class GeometryByContent(FieldReader):
    """Reads the first field that looks like a geometry, whatever its name."""

    def read(self, source: SourceRecord) -> Any:
        for name, value in source.fields.items():
            if type(value) is dict and (
                "wkb" in value or ("coordinates" in value and "type" in value and len(value) == 2)
            ):
                self.name, self.path = name, (name,)
                return value
        self.path = ()
        return ABSENT


class LocationPlan:
    def __init__(self, mapping: RecordMapping, source: SourceRecord, notices: Notices) -> None:
        self._mapping, self._notices, finder = mapping, notices, source.finder()
        self._geometry: FieldReader | None = None
        self._columns: list[PointColumns] = []  # The first of these that a record has is read, if it has no geometry.
        if mapping.geometry_field == "none":
            self._geometry = FieldReader("none", None)
        elif mapping.geometry_field:
            self._geometry = reader_of(mapping.geometry_field, finder)
        elif mapping.lon_field and mapping.lat_field:
            lon, lat = reader_of(mapping.lon_field, finder), reader_of(mapping.lat_field, finder)
            self._columns = [PointColumns(mapping, lon, lat, source)]
        else:
            self._choose_obvious(source, finder)
        self._wraps, self._epsg = mapping.wrap_longitudes, mapping.crs_epsg
        self._is_feature = source.fields.get("type") == "Feature"
        # The event format and a database's row can state a null geometry, or a point at 0, 0, and mean it.
        is_mapped = not (source.envelope.is_row or is_in_event_format(source.fields))
        self._no_fix: tuple[Any, ...] = (
            (_NULL_ISLAND if is_mapped else ()) if mapping.no_position is None else mapping.no_position
        )
        self._blank_is_no_fix = is_mapped and bool(self._no_fix)
        self._read_from: FieldReader | PointColumns | None = None  # What gave the last record's geometry.
        self.readers = [one for columns in self._columns for one in columns.readers] + [*filter(None, [self._geometry])]

    def __str__(self) -> str:
        return "none" if self._read_from is None else self._read_from.name

    def add_to(self, event: dict[str, Any], source: SourceRecord) -> None:
        """Set the event's geometry and CRS. A record with no fix becomes a patch, which leaves the feature in place."""
        geometry, epsg = self.read(source)
        if self._read_from is None and event.get("op") != "patch":
            self._check_absence(source)
        if "crs_epsg" in event:
            epsg = as_integer(event.pop("crs_epsg"))
        if geometry is None:
            has_no_fix = self._blank_is_no_fix and isinstance(self._read_from, PointColumns)
        else:
            point = point_of(geometry)
            has_no_fix = point in self._no_fix
            if self._wraps:
                geometry = _wrapped(geometry, epsg)
            elif point and not has_no_fix and isinstance(point[0], (float, int)) and point[0] > _PAST_180:
                _refuse_past_180(point, epsg)
        if has_no_fix and event.get("op", "patch") in OP_NAMES:
            event |= {"op": "patch", "geometry": None}
            return
        event["geometry"] = geometry
        if epsg is not None and epsg != 4326:
            event["crs_epsg"] = as_integer(epsg)

    def read(self, source: SourceRecord) -> tuple[Any, Any]:
        """The record's geometry as GeoJSON, and its EPSG code."""
        geometry: Any = None
        epsg: Any = None
        file_epsg, self._read_from = source.epsg, None
        value = ABSENT if self._geometry is None else self._geometry.read(source)
        if self._geometry is not None and value is not ABSENT:
            geometry, epsg = read_geometry(value, ".".join(self._geometry.path))
            geometry = _swapped(geometry) if self._mapping.lat_first else geometry
            self._read_from = self._geometry
        if value is ABSENT or is_blank(value):
            for columns in self._columns:
                if (found := columns.read(source)) is not None:
                    (geometry, file_epsg), self._read_from = found, columns
                    break
        else:
            for columns in self._columns:
                columns.stay_properties()
        if self._is_feature and not epsg:
            epsg = named_epsg(source.fields.get("crs"))
        return geometry, epsg or file_epsg or self._epsg

    def paths(self, source: SourceRecord) -> list[Path]:
        geometry = self._geometry.paths(source) if self._geometry else []
        if self._geometry and geometry and not is_blank(self._geometry.read(source)):
            return geometry
        return geometry + [path for columns in self._columns for path in columns.paths(source)]

    def may_be_omitted(self, source: SourceRecord) -> bool:
        """Whether a null in the row could be a geometry that Debezium omitted. It never omits lon and lat columns."""
        by_numbers = self._mapping.lon_field or (self._columns and source.finder().obvious(fields.LONS))
        return None in source.fields.values() and (not by_numbers or bool(source.finder().obvious(fields.GEOMETRIES)))

    def _choose_obvious(self, source: SourceRecord, finder: Finder) -> None:
        def add(lon: FieldReader, lat: FieldReader, *, is_optional: bool = False) -> None:
            is_certain = self._geometry is None
            self._columns.append(PointColumns(self._mapping, lon, lat, source, is_certain, is_optional))

        geometry, lon, lat = map(finder.obvious, (fields.GEOMETRIES, fields.LONS, fields.LATS))
        if geometry or lon or lat:
            self._geometry = geometry and reader_at(geometry)
            if (lon or lat) and not (geometry and "properties" in source.fields):
                add(reader_at(lon), reader_at(lat))
            return
        self._geometry = GeometryByContent("")
        for name in source.fields:
            if fold(name) in fields.PLACES:
                add(PlaceReader(name, fields.LONS), PlaceReader(name, fields.LATS), is_optional=True)
        x, y = finder.obvious(("x",)), finder.obvious(("y",))
        if x and y and "properties" not in source.fields:
            add(reader_at(x), reader_at(y))

    def _check_absence(self, source: SourceRecord) -> None:
        """An event needs no geometry, but a record without one often means a wrong or missing setting."""
        record = source.fields
        if self._mapping.geometry_field and self._geometry is not None:
            raise self._geometry.lack(source, Reason.BAD_GEOMETRY, "geometry")
        if self._mapping.lon_field:
            raise self._columns[0].lack(source)
        if source.envelope.is_row or "properties" in record or record.keys() <= EVENT_MEMBERS:
            return
        if pair := _like_coordinates(tuple(source.finder().names())):
            raise Ambiguous(
                Reason.BAD_GEOMETRY,
                f"The record has no obvious position, but it has `{pair[0]}` and `{pair[1]}`: set --lon-field and "
                "--lat-field to its coordinates, or --geometry-field to `none` if it has no geometry.",
            )
        if self._notices.is_new("geometry"):
            self._notices.warn(
                "geometry",
                "A record has no obvious geometry field, so its geometry is null: if it has one, "
                f"set --geometry-field, or --lon-field and --lat-field, to one of {source.finder().listing()}.",
            )


class PlaceReader(FieldReader):
    """Reads a coordinate with an obvious name inside an object such as `location`."""

    def __init__(self, place: str, names: tuple[str, ...]) -> None:
        super().__init__(place)
        self._place, self._names = place, names
        self._inner_names: tuple[str, ...] = ()  # Those of the last record's object, for which `path` holds.

    def read(self, source: SourceRecord) -> Any:
        place = source.fields[self._place]
        inner_names = tuple(place) if type(place) is dict else ()
        if inner_names != self._inner_names:
            found = Finder(dict.fromkeys(inner_names)).obvious(self._names)
            self._inner_names, self.path = inner_names, (self._place, found.path[0]) if found else ()
        return place[self.path[1]] if self.path else ABSENT


def point_of(geometry: Any) -> tuple[Any, ...] | None:
    """A Point's x and y."""
    if type(geometry) is dict and geometry.get("type") == "Point":
        coordinates = geometry.get("coordinates")
        return (coordinates[0], coordinates[1]) if isinstance(coordinates, list) and len(coordinates) > 1 else None
    return None


@lru_cache(maxsize=64)
def _like_coordinates(names: tuple[str, ...]) -> tuple[str, str] | None:
    lon, lat = (
        next(filter(pattern.fullmatch, (name[:100] for name in names)), None) for pattern in (_LIKE_LON, _LIKE_LAT)
    )
    return (lon, lat) if lon and lat and lon != lat else None


def _refuse_past_180(point: tuple[Any, ...], epsg: Any) -> None:
    lon: Any = point[0]
    lat: Any = point[1]
    if type(lat) in (int, float) and lon <= 360 and -90 <= lat <= 90 and epsg in (None, 4326):
        raise InvalidEvent(
            Reason.OUT_OF_RANGE,
            f"The longitude {lon} is past 180: set --wrap-longitudes if they run from 0 to 360, "
            "or --crs-epsg if these are not degrees.",
        )


def _wrapped(geometry: Any, epsg: Any) -> Any:
    """Convert longitudes from 0..360 to -180..180."""
    if type(epsg) is int and is_projected(epsg):
        return geometry
    geometry = deepcopy(geometry)  # Copied so that a dead letter shows the record as it arrived.
    for position in positions(geometry):
        if type(position[0]) in (int, float) and 180 < position[0] <= 360:
            position[0] = round(position[0] - 360, 12)
    return geometry


def _swapped(geometry: Any) -> Any:
    geometry = deepcopy(geometry)
    for position in positions(geometry):
        position[:2] = position[1::-1]
    return geometry
