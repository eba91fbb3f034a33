"""Reads the geofences that Traccar exports: WKT with the latitude first in `area`, and `CIRCLE (lat lon, metres)`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ...core.faults import InvalidEvent, Reason
from ...core.formats.codecs import from_json
from ...settings.fences import FenceMapping
from ..ingester import InputRecord
from ..mapping.fields import GEOMETRIES, LONS, Fields, Finder, Found, fold
from ..records import records_in

_HINT = re.compile(rb'"area"|circle', re.IGNORECASE)
_SHAPE = re.compile(r"\s*(CIRCLE|POLYGON|LINESTRING)\s*\(", re.IGNORECASE)
_CIRCLE = re.compile(r"\s*CIRCLE\s*\(([^(),]+),\s*([\d.]+)\s*\)\s*", re.IGNORECASE)
_FIRST_OF_PAIR = re.compile(r"[(,]\s*-?(\d+(?:\.\d+)?)\s+-?\d")


def read_areas(items: Sequence[InputRecord], mapping: FenceMapping) -> FenceMapping:
    """Turn each CIRCLE in a file's items into a point with a radius, and return the mapping that the file needs.

    Raises InvalidEvent if the shapes are written as Traccar's are, and nothing tells the order of their axes.
    """
    area, has_circle, has_calendar, is_lon_first = None, False, False, bool(mapping.crs_epsg)
    for record, shape in _shapes(items, mapping):
        area = ".".join(shape.path) if fold(shape.path[-1]) == "area" else area
        has_calendar |= Finder(record).obvious(("calendarid",)) is not None
        is_lon_first |= any(float(first) > 90 for first in _FIRST_OF_PAIR.findall(shape.value))
        if circle := _CIRCLE.fullmatch(shape.value):
            has_circle = True
            _set(record, shape.path, f"POINT ({circle[1]})")
            properties = record.get("properties")
            (properties if isinstance(properties, dict) else record)["radius"] = f"{circle[2]} m"
    update: dict[str, Any] = {"geometry_field": mapping.geometry_field or area} if area else {}
    if (area or has_circle) and not is_lon_first and "lat_first" not in mapping.model_fields_set:
        if not (area and (has_circle or has_calendar)):
            raise InvalidEvent(
                Reason.BAD_GEOMETRY,
                "The shapes may have the latitude first, as Traccar's do: "
                "set --lat-first if they have, and otherwise --no-lat-first.",
            )
        update["lat_first"] = True
    return mapping.model_copy(update=update)


def _shapes(items: Sequence[InputRecord], mapping: FenceMapping) -> Iterator[tuple[Fields, Found]]:
    """Each record whose geometry is WKT of a kind that Traccar writes, with that field."""
    for item in () if mapping.lon_field else items:
        records: list[Any] = []
        with suppress(InvalidEvent, ValueError, RecursionError):  # The mapping reports such a record.
            if item.decoded is None and _HINT.search(item.value or b""):
                item.decoded = from_json(item.value or b"")
            records, _ = records_in(item.decoded, mapping, None)
        for record in records:
            found = _geometry_field(Finder(record), mapping) if isinstance(record, dict) else None
            if found and found.path and isinstance(found.value, str) and _SHAPE.match(found.value):
                yield record, found


def _geometry_field(finder: Finder, mapping: FenceMapping) -> Found | None:
    if mapping.geometry_field:
        return finder.named(mapping.geometry_field)
    return finder.obvious(GEOMETRIES) or finder.obvious(LONS) or finder.obvious(("area",))


def _set(record: Any, path: Sequence[str], value: str) -> None:
    *parents, last = path
    for name in parents:
        record = record[int(name) if isinstance(record, list) else name]
    record[int(last) if isinstance(record, list) else last] = value
