"""A fence's record in the log, checked as a worker will check it."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Raw

from ...core.faults import InvalidEvent, too_large
from ...core.fences.fence import Fence
from ...core.formats.codecs import NULL, to_json
from ...core.formats.parse import Parser
from ...core.records import LogRecord


def record_of(fence: Fence) -> bytes:
    if fence.geometry == NULL:
        return to_json({"fence": fence.id, "op": "delete"})
    return to_json({"fence": fence.id, "geometry": Raw(fence.geometry), "properties": Raw(fence.properties)})


def checked_fence(parser: Parser, fence_id: object, feature: Mapping[str, Any]) -> Fence:
    """From the members of an event or a Feature, of which a delete is a removal. May raise InvalidEvent."""
    members = {name: feature.get(name) for name in ("geometry", "properties", "crs_epsg")}
    if polygons := list(_collected_polygons(members["geometry"])):
        members["geometry"] = {"type": "MultiPolygon", "coordinates": polygons}
    value = to_json({"fence": fence_id} | ({"op": "delete"} if feature.get("op") == "delete" else members))
    (fence,) = parser.parse([LogRecord(0, 0, None, value)])
    if isinstance(fence, InvalidEvent):
        raise fence
    assert isinstance(fence, Fence)
    if (size := len(record_of(fence))) > parser.rules.max_record_bytes:
        raise too_large("The fence, once normalised,", size, parser.rules.max_record_bytes)
    return fence


def _collected_polygons(geometry: Any) -> Iterator[Any]:
    """The polygons of a GeometryCollection. Feeds of fires and alerts put a label's point beside them."""
    members = geometry.get("geometries") if isinstance(geometry, Mapping) else None
    for member in members if isinstance(members, list) else ():
        kind = member.get("type") if isinstance(member, Mapping) else None
        if kind == "Polygon":
            yield member.get("coordinates")
        elif kind == "MultiPolygon" and isinstance(member.get("coordinates"), list | tuple):
            yield from member["coordinates"]
        else:
            yield from _collected_polygons(member)
