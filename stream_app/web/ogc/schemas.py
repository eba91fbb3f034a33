"""A collection's columns as JSON Schema: its schema, that of its features as GeoJSON, and its queryables."""

from typing import Any

from ...ways_out.geometry_kinds import KINDS, Kind
from ...ways_out.property_types import column_type
from .collection import TIME, Types
from .parameters import OF_ITEMS

Schema = dict[str, Any]

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def collection_schema(url: str, title: str, columns: Types, kind: Kind | None) -> Schema:
    """The schema of OGC API Features Part 5, from which QGIS takes the fields and the type of geometry."""
    properties: dict[str, Schema] = {
        name: _plain_type(kinds) | {"x-ogc-propertySeq": place}
        for place, (name, kinds) in enumerate(columns.items(), 1)
    }
    geometry = next(name for count in range(len(columns) + 1) if (name := "geometry" + "_" * count) not in columns)
    form = f"geometry-multi{KINDS[kind].lower()}" if kind else "geometry-any"
    properties[geometry] = {"x-ogc-role": "primary-geometry", "format": form}
    return {"$schema": _DIALECT, "$id": url, "title": title, "type": "object", "properties": properties}


def feature_schema(url: str, title: str, columns: Types) -> Schema:
    """GDAL takes its fields from this schema. Without one it guesses from the first features, and drops the rest."""
    properties = {"type": "object", "properties": {name: _column(kinds) for name, kinds in columns.items()}}
    members = {"id": {"type": "string"}, "geometry": {"type": ["object", "null"]}, "properties": properties}
    return {"$schema": _DIALECT, "$id": url, "title": title, "type": "object", "properties": members}


def queryables(columns: Types) -> dict[str, Schema]:
    """The columns that can be filtered, by a query parameter of the same name."""
    return {
        name: _plain_type(kinds)
        for name, kinds in columns.items()
        if name and name not in OF_ITEMS and not (kinds and set(kinds) <= {"array", "object"})
    }


def queryables_schema(url: str, title: str, columns: Types) -> Schema:
    members = {"properties": queryables(columns), "additionalProperties": False}
    return {"$schema": _DIALECT, "$id": url, "title": title, "type": "object"} | members


def _plain_type(kinds: list[str]) -> Schema:
    return {"type": "string", "format": TIME} if kinds == [TIME] else {"type": column_type(kinds)}


def _column(kinds: list[str]) -> Schema:
    """GDAL reads a column with a list of types as text, so a column of one simple type uses `nullable` instead."""
    if kinds == [TIME]:
        return {"type": "string", "format": TIME, "nullable": True}
    if (kind := column_type(kinds)) in ("integer", "number", "boolean") or kinds == ["string"]:
        return {"type": kind, "nullable": True}
    return {"type": list(dict.fromkeys("string" if one == TIME else one for one in [*kinds, "null"]))}
