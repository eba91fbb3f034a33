"""GTFS-Realtime's protobuf, turned into the JSON that a mapping reads."""

import re
from dataclasses import dataclass
from typing import Any

from ...core.formats.codecs import to_json
from ...core.formats.times import NS_PER_SECOND
from ...errors import TransientError, UsageError
from ...settings import Settings
from .fetching import Page

# A feed starts with its header, and that with the specification's version.
_START = re.compile(rb"\n[\x80-\xff]?.\n[\x01-\x10]\d", re.DOTALL)
_VEHICLE = (
    *("trip.tripId", "trip.routeId", "trip.directionId", "vehicle.label", "position.bearing", "position.speed"),
    *("currentStatus", "stopId", "occupancyStatus", "timestamp"),
)
# An entity's own id can change with each poll, so the vehicle's comes first.
_MAPPING = {
    "records_field": "entity",
    "only_when": "vehicle.position",
    "id_field": "vehicle.vehicle.id|id",
    "lon_field": "vehicle.position.longitude",
    "lat_field": "vehicle.position.latitude",
    "keep_properties": [f"vehicle.{name}" for name in _VEHICLE],
}


@dataclass
class Feed:
    time_ns: int | None
    entity_ids: list[bytes]  # One for each line of the page.
    replaced: list[bytes] | None  # The entities that a DIFFERENTIAL feed replaces or deletes. None for a full dataset.


def is_gtfs(page: Page) -> bool:
    return bool(_START.match(page.head())) or "protobuf" in page.content_type or page.path.suffix == ".pb"


def with_gtfs_mapping(settings: Settings) -> Settings:
    """The settings that the user has left alone are those for vehicle positions."""
    wanted = Settings.model_validate(_MAPPING)
    names = {name for name in _MAPPING if not getattr(settings, name)}
    names -= {"lon_field", "lat_field"} if settings.geometry_field else set()
    return settings.model_copy(update={name: getattr(wanted, name) for name in names})


def rewrite_as_json(page: Page, shown: str) -> Feed:
    """Each living entity becomes a line, which is a feed of that one entity."""
    try:
        from google.protobuf.json_format import MessageToDict  # type: ignore[import, unused-ignore]
        from google.protobuf.message import DecodeError  # type: ignore[import, unused-ignore]
        from google.transit.gtfs_realtime_pb2 import FeedHeader, FeedMessage  # type: ignore[import, unused-ignore]
    except ImportError:
        raise UsageError("GTFS-Realtime needs an extra: run pip install 'stream-app[gtfs]'.") from None
    try:
        message = FeedMessage.FromString(page.path.read_bytes())
        if not message.HasField("header"):
            raise DecodeError
        living = [entity for entity in message.entity if not entity.is_deleted]
        header = _numbered(MessageToDict(message.header))
        lines = [to_json({"header": header, "entity": [_numbered(MessageToDict(entity))]}) for entity in living]
        ids = [entity.id.encode() for entity in message.entity]
    except (DecodeError, ValueError, TypeError, AttributeError):  # The last three are of text that is not UTF-8.
        raise TransientError(f"{shown} gave protobuf that is cut short, or is not GTFS-Realtime.") from None
    page.path = page.path.with_name("entities.jsonl")
    page.path.write_bytes(b"\n".join(lines or [to_json({"header": header, "entity": []})]))
    return Feed(
        message.header.timestamp * NS_PER_SECOND or None,
        [entity.id.encode() for entity in living],
        ids if message.header.incrementality == FeedHeader.DIFFERENTIAL else None,
    )


def _numbered(members: dict[str, Any]) -> dict[str, Any]:
    """Protobuf's JSON has a 64-bit integer as text."""
    return {
        name: _numbered(value) if isinstance(value, dict) else int(value) if name == "timestamp" else value
        for name, value in members.items()
    }
