"""Choosing a name and a type for each column of a table, so that no value is lost or changed."""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain, count, repeat
from typing import Any, Literal, NamedTuple, cast

from ..property_types import NAMES_MAX, column_type, note_kinds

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
    """The types of the values seen under each key. Only the first `NAMES_MAX` keys are tracked."""

    def __init__(self, keys: Mapping[str, str], text_of: Callable[[str], str]) -> None:
        """`keys` are the first columns, with the JSON type that each has even in an empty table."""
        self.types = {key: [kind] for key, kind in keys.items()}
        self.has_more = False  # Whether there are keys past those that are tracked.
        self.longest_texts: dict[str, int] = {}
        self._past_a_float: set[str] = set()
        self._only_json: set[str] = set()
        self._text_of, self._unfit = text_of, set[str]()

    def note(self, rows: list[dict[str, Any]]) -> None:
        for key in dict.fromkeys(chain.from_iterable(rows)):
            if key in self.types or len(self.types) < NAMES_MAX:
                self._note_values(key, values_of(key, rows))
            else:
                self.has_more = True

    def _note_values(self, key: str, values: list[Any]) -> None:
        kinds = set(map(type, values))
        note_kinds(self.types.setdefault(key, []), kinds)
        if str in kinds:
            texts = values if len(kinds) == 1 else [value for value in values if type(value) is str]
            self.longest_texts[key] = max(self.longest_texts.get(key, 0), max(map(len, texts)))
            if self._text_of(joined := "".join(texts)) != joined:
                self._unfit.add(key)
        if int in kinds:
            integers = values if len(kinds) == 1 else [value for value in values if type(value) is int]
            for value in min(integers), max(integers):
                if abs(value) > _EXACT_IN_A_FLOAT:
                    (self._past_a_float if -_INTEGER_LIMIT <= value < _INTEGER_LIMIT else self._only_json).add(key)

    def unfit_texts(self) -> set[str]:
        """The keys of the text columns that have a value which `text_of` changes."""
        return {key for key in self._unfit if self.type_of(key) == "string"}

    def type_of(self, key: str) -> ColumnType:
        kinds = self.types[key]
        common = column_type(kinds)
        is_exact = len(kinds) <= 1 or (common == "number" and key not in self._past_a_float)
        if key in self._only_json or common in ("array", "object") or not is_exact:
            return "json"
        return cast(ColumnType, common)


def values_of(key: str, rows: list[dict[str, Any]]) -> list[Any]:
    return list(map(dict.get, rows, repeat(key)))


def can_name_a_column(key: str) -> bool:
    return key.strip() != "" and key.isprintable()


def column_names(own: Iterable[str], keys: list[str], name_of: Callable[[str], str] = str) -> dict[str, str]:
    """A column name for each property. A name that is taken, ignoring case as SQLite and GDAL do, gets `_2`, `_3`..."""
    taken, names = {*_RESERVED, *own}, {}
    # Sorted, so that names do not depend on row order.
    ordered = sorted(keys, key=lambda key: (name_of(key) != key, not key.islower(), key))
    for key in ordered:
        if name_of(key).casefold() not in taken:
            names[key] = name_of(key)
            taken.add(names[key].casefold())
    for key in ordered:
        if key not in names:
            names[key] = next(name for n in count(2) if (name := f"{name_of(key)}_{n}").casefold() not in taken)
            taken.add(names[key].casefold())
    return names
