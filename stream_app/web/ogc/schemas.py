"""A collection's columns as JSON Schema: to read its features by, and to filter them by."""

from typing import Any

from ...ways_out.property_types import column_type
from .collection import TIME, Types
from .question import OF_ITEMS

Schema = dict[str, Any]

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def feature_schema(url: str, title: str, columns: Types) -> Schema:
    """GDAL takes its fields from this. It would otherwise go by the first few features, and drop what they lack."""
    properties = {"type": "object", "properties": {name: _column(kinds) for name, kinds in columns.items()}}
    members = {"id": {"type": "string"}, "geometry": {"type": ["object", "null"]}, "properties": properties}
    return {"$schema": _DIALECT, "$id": url, "title": title, "type": "object", "properties": members}


def queryables(columns: Types) -> dict[str, Schema]:
    """The columns that a parameter of the same name can filter by."""
    return {
        name: {"type": "string", "format": TIME} if kinds == [TIME] else {"type": column_type(kinds)}
        for name, kinds in columns.items()
        if name and name not in OF_ITEMS and not (kinds and set(kinds) <= {"array", "object"})
    }


def queryables_schema(url: str, title: str, columns: Types) -> Schema:
    members = {"properties": queryables(columns), "additionalProperties": False}
    return {"$schema": _DIALECT, "$id": url, "title": title, "type": "object"} | members


def _column(kinds: list[str]) -> Schema:
    """GDAL reads a column that has a list of types as text, which loses nothing. So null is not listed for the rest."""
    if kinds == [TIME]:
        return {"type": "string", "format": TIME, "nullable": True}
    if (kind := column_type(kinds)) in ("integer", "number", "boolean") or kinds == ["string"]:
        return {"type": kind, "nullable": True}
    return {"type": list(dict.fromkeys("string" if one == TIME else one for one in [*kinds, "null"]))}
