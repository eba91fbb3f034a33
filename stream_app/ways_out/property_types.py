"""Tracking the JSON types of each property's values, for outputs that have typed columns."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

# Without a limit, data that uses ids as property names would get a column for each feature.
NAMES_MAX = 1000
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


def note_types(types: dict[str, list[str]], properties: Iterable[Mapping[str, Any]]) -> None:
    """Add each value's JSON Schema type to the list under its name in `types`. A null adds only the name."""
    for names, kinds in dict.fromkeys((tuple(one), tuple(map(type, one.values()))) for one in properties):
        for name, kind in zip(names, kinds, strict=True):
            if name in types or len(types) < NAMES_MAX:
                note_kinds(types.setdefault(name, []), [kind])


def note_kinds(known: list[str], kinds: Collection[type]) -> None:
    """Add the JSON Schema types of these Python types to `known`."""
    known += [word for kind, word in _JSON_TYPES.items() if kind in kinds and word not in known]


def note_column_types(types: dict[str, list[str]], properties: Sequence[Mapping[str, Any]]) -> None:
    """Like `note_types`, for GDAL's OGC API driver, whose integers have 32 bits.

    A wider integer also counts as a number, or as a string if a double cannot hold it exactly.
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
    """The type of a column for values of these types: their common type if there is one, or else string."""
    if len(types) == 1:
        return types[0]
    return "number" if set(types) == {"integer", "number"} else "string"
