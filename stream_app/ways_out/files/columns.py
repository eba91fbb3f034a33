"""A table's columns: the name and the type under which each member and property loses nothing."""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, Literal, NamedTuple, cast

from ..property_types import column_type, note_types

# A `json` column has the JSON text of each value.
ColumnType = Literal["string", "integer", "number", "boolean", "time", "json"]

OVERFLOW = "overflow"
# Names that a format, GDAL or GeoPandas gives a meaning of its own.
_RESERVED = ("geometry", "geom", "wkt", "bbox", "fid", "ogc_fid")
_INTEGER_LIMIT, _EXACT_IN_A_FLOAT = 2**63, 2**53


class Column(NamedTuple):
    name: str
    type: ColumnType
    key: str
    is_property: bool


class ValueTypes:
    """What the values under each key have been. Keys past `NAMES_MAX` are not kept."""

    def __init__(self, keys: Mapping[str, str]) -> None:
        """These keys come first, and have this JSON type even in an empty table."""
        self.types = {key: [kind] for key, kind in keys.items()}
        self._past_a_float: set[str] = set()
        self._only_json: set[str] = set()

    def note(self, rows: list[dict[str, Any]]) -> None:
        note_types(self.types, rows)
        for row in rows:
            for key, value in row.items():
                if type(value) is str:
                    if "\0" in value and key in self.types:  # GDAL and spreadsheets would end the text there.
                        self._only_json.add(key)
                elif type(value) is int and abs(value) > _EXACT_IN_A_FLOAT and key in self.types:
                    (self._past_a_float if -_INTEGER_LIMIT <= value < _INTEGER_LIMIT else self._only_json).add(key)

    def type_of(self, key: str) -> ColumnType:
        kinds = self.types[key]
        common = column_type(kinds)
        is_exact = len(kinds) <= 1 or (common == "number" and key not in self._past_a_float)
        if key in self._only_json or common in ("array", "object") or not is_exact:
            return "json"
        return cast(ColumnType, common)


def can_name_a_column(key: str) -> bool:
    return key.strip() != "" and key.isprintable()


def column_names(own: Iterable[str], keys: list[str]) -> dict[str, str]:
    """A name for each property. SQLite, GDAL and DuckDB ignore letter case, so one taken in any case gets `_2`."""
    taken, names = {*_RESERVED, *own}, {}
    ordered = sorted(keys, key=lambda key: (not key.islower(), key))  # So the order of the rows does not matter.
    for key in ordered:
        if key.casefold() not in taken:
            names[key] = key
            taken.add(key.casefold())
    for key in ordered:
        if key not in names:
            names[key] = next(name for n in count(2) if (name := f"{key}_{n}").casefold() not in taken)
            taken.add(names[key].casefold())
    return names
