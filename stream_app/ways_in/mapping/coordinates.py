"""Reads a point from two fields, with the hemisphere columns and the notation that GPS receivers use."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Any

from ...core.faults import InvalidEvent, Reason, shown
from ...settings.mapping import RecordMapping
from .crs import is_projected
from .faults import Ambiguous
from .fields import Path, fold
from .geometries import read_point
from .readers import ABSENT, ColumnReader, FieldReader, SourceRecord

_GRID_AXIS = re.compile(r"^[xe]$|^x|x$|east")
# For longitude and then latitude: the values of a hemisphere column, positive first, and the names of such columns.
_SIDES = (
    (("e", "east", "eastern"), ("w", "west", "western")),
    (("n", "north", "northern"), ("s", "south", "southern")),
)
_SUFFIX = "(dir|direction|ref|hem|hemi|hemisphere|ind|indicator)"
_SIDE_NAMES = (
    re.compile(rf"(gps)?(lon|long|lng|longitude)(ew|{_SUFFIX})|(ew|we|eastwest){_SUFFIX}?|hemisphere"),
    re.compile(rf"(gps)?(lat|latitude)(ns|{_SUFFIX})|(ns|northsouth){_SUFFIX}?|hemisphere"),
)
_VAGUE = ("ns", "ew", "we", "hemisphere")  # Columns with these names may hold something other than a hemisphere.


class PointColumns:
    def __init__(
        self,
        mapping: RecordMapping,
        lon: FieldReader,
        lat: FieldReader,
        source: SourceRecord,
        is_certain: bool = True,
        is_optional: bool = False,
    ) -> None:
        """`is_certain` says that no geometry field comes first, and `is_optional` that one coordinate alone is none."""
        self._mapping, self._lon, self._lat, self._is_optional = mapping, lon, lat, is_optional
        self._has_minutes = mapping.degrees_minutes
        are_columns = isinstance(lon, ColumnReader) and isinstance(lat, ColumnReader)
        self._may_have_sides = not are_columns or any(_side_columns(tuple(source.fields), lon.name, lat.name))
        # These tell the properties which fields were used. Unless the fields always are, `read` sets their paths.
        self._are_always_used = is_certain and not is_optional
        self.readers = [lon, lat] if self._are_always_used else [FieldReader(""), FieldReader("")]

    @property
    def name(self) -> str:
        return ", ".join(".".join(reader.path) or reader.name for reader in (self._lon, self._lat))

    def read(self, source: SourceRecord) -> tuple[Any, int | None] | None:
        """The point, which is None if its fields are blank, and the file's CRS for it. None if they are absent."""
        lon, lat, epsg = self._lon.read(source), self._lat.read(source), source.epsg
        if lon is ABSENT or lat is ABSENT:
            if lon is lat or self._is_optional:
                self.stay_properties()
                return None
            raise self.lack(source)
        if not self._are_always_used:
            self.readers[0].path, self.readers[1].path = self._lon.path, self._lat.path
        if type(lon) is float and type(lat) is float:
            position: list[Any] = [lon, lat]
        elif point := read_point(lon, lat):
            position = point["coordinates"]
        else:
            return None, epsg
        if self._has_minutes:
            position[:] = map(_from_degrees_minutes, position)
        if -360 <= position[0] <= 360 and -90 <= position[1] <= 90:
            if self._may_have_sides:
                self._apply_hemispheres(position, source)
            # A layer's CRS describes its geometry column. Separate longitude and latitude columns hold degrees.
            if epsg and not _GRID_AXIS.search(fold("".join(self._lon.path[-1:]))) and is_projected(epsg):
                epsg = None if self._mapping.crs_epsg and not is_projected(self._mapping.crs_epsg) else 4326
        elif not (epsg or self._mapping.crs_epsg or "crs_epsg" in source.fields):
            self._refuse_degrees_minutes(position, source)
        return {"type": "Point", "coordinates": position}, epsg

    def stay_properties(self) -> None:
        """Note that this record's geometry is not from these fields."""
        if not self._are_always_used:
            self.readers[0].path = self.readers[1].path = ()

    def lack(self, source: SourceRecord) -> InvalidEvent:
        reader, role = (self._lon, "lon") if self._lon.read(source) is ABSENT else (self._lat, "lat")
        return reader.lack(source, Reason.BAD_GEOMETRY, role)

    def paths(self, source: SourceRecord) -> list[Path]:
        paths = self._lon.paths(source) + self._lat.paths(source)
        return paths + [(*self._lon.path[:-1], column) for _, column, side in self._sides(source) if side]

    def _sides(self, source: SourceRecord) -> list[tuple[int, str, Any]]:
        """The axis, name and value of each of the record's hemisphere columns."""
        lon, lat = self._lon.path, self._lat.path
        row: Any = source.fields
        for name in lon[:-1]:
            row = row.get(name) if isinstance(row, dict) else None
        if not (isinstance(row, dict) and lon and lat and lon[:-1] == lat[:-1]):
            return []
        if len(row) == 2:  # It has only the coordinates.
            return []
        columns, neighbours = _side_columns(tuple(row), lon[-1], lat[-1])
        if neighbours and all(_sign(row[name], axis) for axis, name in enumerate(neighbours)):
            columns = neighbours
        return [(axis, column, row[column]) for axis, column in enumerate(columns) if column]

    def _apply_hemispheres(self, position: list[Any], source: SourceRecord) -> None:
        for axis, column, side in self._sides(source):
            if not isinstance(side, str) or not side.strip():
                continue
            sign = _sign(side, axis)
            if sign == -1:
                position[axis] = -abs(position[axis])
            elif (sign == 1 and position[axis] < 0) or (sign == 0 and len(side) == 1 and fold(column) not in _VAGUE):
                raise InvalidEvent(
                    Reason.BAD_GEOMETRY,
                    f"The hemisphere {shown(side)} in `{column}` does not fit the coordinate {position[axis]}: "
                    "write N or S beside a latitude and E or W beside a longitude, with no sign.",
                )

    def _refuse_degrees_minutes(self, position: list[Any], source: SourceRecord) -> None:
        """For a position that is not on Earth. With hemispheres beside it, the whole file is likely to be in NMEA's."""
        lon, lat = map(abs, position)
        has_sides = [bool(_sign(side, axis)) for axis, _, side in self._sides(source)] == [True, True]
        if lon < 18_000 and lat < 9_000 and max(lon % 100, lat % 100) < 60 and (has_sides or lat > 180):
            raise (Ambiguous if has_sides else InvalidEvent)(
                Reason.OUT_OF_RANGE,
                f"The position {position} is not in degrees: set --degrees-minutes if it is degrees and minutes as "
                "NMEA writes them (ddmm.mmmm), or --crs-epsg if it is in a grid.",
            )


def _from_degrees_minutes(number: Any) -> Any:
    degrees, minutes = divmod(abs(number), 100)
    if minutes >= 60:
        raise InvalidEvent(Reason.OUT_OF_RANGE, f"{number} has over 59 minutes: correct it, or --degrees-minutes.")
    return round(degrees + minutes / 60, 10) * (-1 if number < 0 else 1)


@lru_cache(maxsize=256)
def _side_columns(names: tuple[str, ...], lon: str, lat: str) -> tuple[tuple[str | None, ...], tuple[str, ...]]:
    """Returns the columns named like hemispheres, and the columns right after the coordinates (as in NMEA)."""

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
