"""Which JSON types each property has had, for a reader that wants typed columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# Ids used as names would otherwise make a column for each feature.
NAMES_MAX = 1000
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


def note_types(types: dict[str, list[str]], properties: Iterable[Mapping[str, Any]]) -> None:
    """Add to `types`, by name, JSON Schema's word for each type that these have. A null adds the name alone."""
    for names, kinds in dict.fromkeys((tuple(one), tuple(map(type, one.values()))) for one in properties):
        for name, kind in zip(names, kinds, strict=True):
            if name in types or len(types) < NAMES_MAX:
                known = types.setdefault(name, [])
                if (word := _JSON_TYPES.get(kind)) and word not in known:
                    known.append(word)


def note_column_types(types: dict[str, list[str]], properties: Sequence[Mapping[str, Any]]) -> None:
    """The same for GDAL's OGC API driver, whose integers have 32 bits.

    A wider integer also counts as a number, or as a string if a double cannot hold it.
    """
    note_types(types, properties)
    wide = (
        {name: 0.0 if abs(value) <= 2**53 else ""}
        for one in properties
        for name, value in one.items()
        if type(value) is int and not -(2**31) <= value < 2**31
    )
    note_types(types, wide)


def column_type(types: list[str]) -> str:
    """The one type that holds them all: text, unless they agree or are all numbers."""
    if len(types) == 1:
        return types[0]
    return "number" if set(types) == {"integer", "number"} else "string"
