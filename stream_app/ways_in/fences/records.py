"""Encodes a fence as a record of the log, and validates it as a worker will."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...core.faults import InvalidEvent, too_large
from ...core.fences.fence import MEMBERS, Fence, check_room
from ...core.formats.codecs import NULL, to_json
from ...core.formats.parse import Parser
from ...core.records import LogRecord
from ...errors import UsageError


def record_of(fence: Fence) -> bytes:
    if fence.geometry == NULL:
        return to_json({"fence": fence.id, "op": "delete"})
    return to_json({"fence": fence.id} | fence.members())


def checked_fence(parser: Parser, fence_id: object, feature: Mapping[str, Any]) -> Fence:
    """Build a fence from an event or a Feature. A delete gives a removal. Raises InvalidEvent for an invalid fence."""
    members = {name: feature.get(name) for name in sorted(MEMBERS - {"fence", "op"})}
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


def check_fence_limits(fences: Collection[Fence]) -> None:
    """Raise if the fences are too many, or too large in total, for a worker to hold."""
    try:
        check_room(len(fences), sum(fence.size for fence in fences))
    except InvalidEvent as fault:
        raise UsageError(fault.message) from None


def _collected_polygons(geometry: Any) -> Iterator[Any]:
    """The polygons of a GeometryCollection.

    Feeds of fires and alerts often add a point for the label, which is ignored.
    """
    members = geometry.get("geometries") if isinstance(geometry, Mapping) else None
    for member in members if isinstance(members, list) else ():
        kind = member.get("type") if isinstance(member, Mapping) else None
        if kind == "Polygon":
            yield member.get("coordinates")
        elif kind == "MultiPolygon" and isinstance(member.get("coordinates"), list | tuple):
            yield from member["coordinates"]
        else:
            yield from _collected_polygons(member)
