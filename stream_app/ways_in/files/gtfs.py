"""Reads a GTFS-Realtime protobuf feed, and supplies the mapping for its vehicle positions."""

import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import UsageError
from ...settings import Settings
from ...settings.mapping import each
from ..ingester import InputRecord
from .sources import OpenFile, ReadContext
from .streams import ByteStream, Unreadable

# A feed's first field is its header, and the header's first field is the version of the specification.
SIGNATURE = rb"(?s)\n[\x80-\xff]?.\n[\x01-\x08]\d"
SUFFIXES = (".pb",)
# A vehicle often drops out of a poll or two. A delete would then give it a false exit and enter.
_DELETE_AFTER_MS = 60_000
_BATCH_RECORDS = 1000
_GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
_DAMAGED = "is protobuf that is cut short, or is not GTFS-Realtime: fetch it again."

_VEHICLE = (
    *("trip.tripId", "trip.routeId", "trip.directionId", "vehicle.label", "position.bearing", "position.speed"),
    *("currentStatus", "stopId", "occupancyStatus", "timestamp"),
)
# An entity's id can change with each poll, so the vehicle's id is preferred.
_MAPPING = {
    "records_field": "entity",
    "id_field": "vehicle.vehicle.id|id",
    "time_field": "vehicle.timestamp|$.header.timestamp",
    "lon_field": "vehicle.position.longitude",
    "lat_field": "vehicle.position.latitude",
    "keep_properties": tuple(f"vehicle.{name}" for name in _VEHICLE),
}
# For a setting of `_MAPPING`, the other setting that does its job.
_RIVALS = {
    "id_field": "fixed_id",
    "time_field": "fixed_time",
    "lon_field": "geometry_field",
    "lat_field": "geometry_field",
}


class FeedOutline(NamedTuple):
    timestamp: int  # The header's, or 0 if it has none.
    entity_ids: list[str]  # One for each record.
    replaced: list[str] | None  # The entities that a DIFFERENTIAL feed replaces or deletes. None for a full dataset.


def is_gtfs(path: Path) -> bool:
    """A pipe is not looked into, since it can be read only once."""
    with suppress(*_GZIP_ERRORS), ExitStack() as stack:
        if path.is_file():
            source = _open(path, stack)
            return source.suffix in SUFFIXES or bool(re.match(SIGNATURE, source.stream.peek(1)))
    return False


def settings_for(names: Sequence[str], settings: Settings) -> Settings:
    """The settings with which to read these files."""
    feeds = [name for name in names if is_gtfs(Path(name))]
    if 0 < len(feeds) < len(names):
        raise UsageError(f"{feeds[0]} is GTFS-Realtime, which has its own mapping: read the other files separately.")
    return with_gtfs_mapping(settings) if feeds else settings


def with_gtfs_mapping(settings: Settings) -> Settings:
    """Fill each setting that the user has left open with its value for vehicle positions."""
    update: dict[str, object] = {
        name: value
        for name, value in _MAPPING.items()
        if not (getattr(settings, name) or getattr(settings, _RIVALS.get(name, name)))
    }
    if "lon_field" in update or not settings.only_when:
        update["only_when"] = ("vehicle.position", *each(settings.only_when))
    if settings.row_time == "auto" and not settings.fixed_time:
        update["row_time"] = "use"
    if settings.delete_after is None:
        update["delete_after"] = _DELETE_AFTER_MS
    return settings.model_copy(update=update)


def read_gtfs(context: ReadContext) -> Iterator[list[InputRecord]]:
    """Each entity that is not deleted becomes a record: a feed of that one entity, as JSON has it."""
    if not context.settings.records_field:
        raise Unreadable("is GTFS-Realtime: name the feed's own file, not a pipe or a zip, or `poll` its address.")
    message = _parse(context.source.stream)
    header, living = _as_json(message.header), _living(message)
    if not living:
        yield [InputRecord(1, None, decoded={"header": header, "entity": []})]
    for start in range(0, len(living), _BATCH_RECORDS):
        yield [
            InputRecord(number, None, decoded={"header": header, "entity": [_as_json(entity)]})
            for number, entity in enumerate(living[start : start + _BATCH_RECORDS], start + 1)
        ]


def outline_of(path: Path) -> FeedOutline | None:
    """None if the file is in another format, or is damaged, which reading its records then reports."""
    with suppress(Unreadable, *_GZIP_ERRORS), ExitStack() as stack:
        if is_gtfs(path):
            message = _parse(_open(path, stack).stream)
            header, ids = message.header, [entity.id for entity in message.entity]
            replaced = ids if header.incrementality == header.DIFFERENTIAL else None
            return FeedOutline(header.timestamp, [entity.id for entity in _living(message)], replaced)
    return None


def _open(path: Path, stack: ExitStack) -> OpenFile:
    return OpenFile(path.name, ByteStream(stack.enter_context(path.open("rb")).read1), stack)


def _parse(stream: ByteStream) -> Any:
    try:
        from google.protobuf.message import DecodeError  # type: ignore[import, unused-ignore]
        from google.transit.gtfs_realtime_pb2 import FeedMessage  # type: ignore[import, unused-ignore]
    except ImportError:
        raise UsageError("GTFS-Realtime needs an extra: run pip install 'stream-app[gtfs]'.") from None
    with suppress(DecodeError, ValueError):
        message = FeedMessage.FromString(b"".join(iter(stream.read, b"")))
        # protobuf gives bytes for text that is not UTF-8.
        if message.HasField("header") and all(isinstance(entity.id, str) for entity in message.entity):
            return message
    raise Unreadable(_DAMAGED)


def _living(message: Any) -> list[Any]:
    return [entity for entity in message.entity if not entity.is_deleted]


def _as_json(part: Any) -> dict[str, Any]:
    from google.protobuf.json_format import MessageToDict  # type: ignore[import, unused-ignore]

    try:
        return _with_numeric_times(MessageToDict(part))
    except (ValueError, TypeError, AttributeError):  # Text that is not UTF-8 raises one of these.
        raise Unreadable(_DAMAGED) from None


def _with_numeric_times(members: dict[str, Any]) -> dict[str, Any]:
    """protobuf's JSON writes a 64-bit integer as a string. Some feeds write 0 for a time that they lack."""
    return {
        name: _with_numeric_times(value) if isinstance(value, dict) else int(value) if name == "timestamp" else value
        for name, value in members.items()
        if (name, value) != ("timestamp", "0")
    }
