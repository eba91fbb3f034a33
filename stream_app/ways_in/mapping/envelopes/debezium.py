"""Parses Debezium's change event in each of its forms: whole, as a CloudEvent, flattened, and as a tombstone."""

from base64 import b64encode
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from ....core.faults import InvalidEvent, Reason, shown
from ..fields import Fields, fold
from . import mongodb
from .connect import UNAVAILABLE, key_fields, key_id, scaled_decimal
from .envelope import MessageMetadata

# Debezium writes a placeholder for an unchanged value that it cannot read. The placeholder has the column's type: text,
# bytes, a UUID, a map, or an array of these or of numbers.
_UNAVAILABLE_AS: tuple[Any, ...] = (
    UNAVAILABLE,
    UNAVAILABLE.encode(),
    b64encode(UNAVAILABLE.encode()).decode(),
    {UNAVAILABLE: UNAVAILABLE},
    list(UNAVAILABLE.encode()),
    ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"],
)
ADDED_FIELDS = {"__deleted", "__op", "__source_ts_ms", "__source_lsn", "__lsn"}
_CLOUD_PREFIX = "iodebezium"


class ChangeEvent(Struct):
    row: Fields
    primary_key: Fields
    op: str | None  # r, c, u or d. None if a flattened row does not say.
    source: Fields  # The names are normalised by `fold`, to match a CloudEvent's: `ts_ms` becomes `tsms`.
    is_partial: bool = False
    may_omit_geometry: bool = False


def is_whole(message: Fields) -> bool:
    return "op" in message and isinstance(message.get("source"), dict) and bool(message.keys() & {"before", "after"})


def from_cloud_event(attributes: Fields, data: Any) -> Any:
    """Rebuild the whole change event from one of Debezium's CloudEvents.

    Other CloudEvents' data is returned as it is.
    """
    is_change = isinstance(data, dict) and data.keys() & {"before", "after"} and not is_whole(data)
    if not is_change or not (_CLOUD_PREFIX + "op" in attributes or str(attributes.get("source")).startswith("/debez")):
        return data
    source = {name.removeprefix(_CLOUD_PREFIX): v for name, v in attributes.items() if name.startswith(_CLOUD_PREFIX)}
    op = source.get("op") or ("u" if data.get("after") or data.get("updateDescription") else "d")
    connector = str(attributes.get("source")).removeprefix("/debezium/").partition("/")[0]
    return data | {"op": op, "source": {"connector": connector, "tsms": attributes.get("time")} | source}


def whole(event: Fields, metadata: MessageMetadata) -> ChangeEvent:
    op, before, after = event["op"], event.get("before"), event.get("after")
    source = {fold(name): value for name, value in event["source"].items()}
    source["tsms"] = source.get("tsms") or event.get("ts_ms")  # A row of a MongoDB snapshot has no time in `source`.
    row, key = before if op == "d" else after, key_fields(metadata.key) or {}
    if op in ("r", "c", "u", "d"):
        if isinstance(row, str) or (row is None and source.get("connector") == "mongodb"):
            return _document(row, key, op, source, event.get("updateDescription"))
        if isinstance(row := row or key or None, dict):
            # With REPLICA IDENTITY FULL the old row has its geometry, and nothing is left out of the new one.
            is_full = isinstance(before, dict) and any(map(_is_geometry, before.values()))
            return _row(row, key, op, source, may_omit_geometry=op == "u" and not is_full)
    raise InvalidEvent(
        Reason.BAD_FIELD,
        f"Debezium's operation {shown(op)} names no row: delete rows one by one in place of a TRUNCATE.",
    )


def has_added_fields(row: Fields) -> bool:
    """Whether the row itself shows that Debezium flattened it."""
    return not ADDED_FIELDS.isdisjoint(row) or UNAVAILABLE in row.values()


def holds_its_key(row: Fields, metadata: MessageMetadata) -> bool:
    key = key_fields(metadata.key)
    return key is not None and (key.items() <= row.items() or (key.keys() == {"id"} and row.get("_id") == key["id"]))


def has_traces(row: Fields, schema_name: str, metadata: MessageMetadata) -> bool:
    """For a row that contains its key, whether its headers, schema name or values show that it came from Debezium."""
    return bool(_connector(metadata)) or schema_name.endswith(".Value") or any(map(_has_its_type, row.values()))


def flattened(row: Fields, metadata: MessageMetadata, kept: Collection[str]) -> ChangeEvent:
    """Parse a flattened row. Debezium's added fields start with two underscores, and only the `kept` ones stay."""
    added = metadata.headers_under("__") | {name[2:]: value for name, value in row.items() if name.startswith("__")}
    source = {"connector": _connector(metadata)} | {fold(name): value for name, value in added.items()}
    source |= {name.removeprefix("source"): value for name, value in source.items() if name.startswith("source")}
    op = "d" if source.get("deleted") in ("true", True) else source.get("op")
    row = {name: value for name, value in row.items() if not name.startswith("__") or name in kept}
    key = key_fields(metadata.key) or {}
    if key.keys() == {"id"} and "_id" in row and row["_id"] == key["id"]:
        source["connector"], key = "mongodb", {"_id": mongodb.document_id(key["id"])}
    return _row(row, key, op, source, may_omit_geometry=op in ("u", None))


def tombstone(metadata: MessageMetadata) -> ChangeEvent:
    """A delete whose row is the primary key. A key that is not a structure is taken as the column `id`."""
    key = key_fields(metadata.key) or {"id": key_id(metadata.key)}
    if key == {"id": None} or str(key.get("id")).startswith("Struct{"):
        raise InvalidEvent(
            Reason.MISSING_ID,
            f"A null value deletes its key, but {shown(metadata.key)} names no row: "
            "give the table a primary key, and have Debezium write keys as JSON or Avro.",
        )
    return _row(key, key, "d", {}, may_omit_geometry=False)


def _document(text: Any, key: Fields, op: str, source: Fields, description: Any) -> ChangeEvent:
    is_partial = op == "u" and text is None and isinstance(description, dict)
    row = mongodb.updated_fields(description) if is_partial else mongodb.document(text) if isinstance(text, str) else {}
    if "id" in key:
        key = {"_id": mongodb.id_in_key(key["id"])}
    elif "_id" in row:
        key = {"_id": mongodb.document_id(row["_id"])}
    else:
        raise InvalidEvent(Reason.MISSING_ID, "Only its Kafka key names this change's document: read it with `intake`.")
    # If the document was deleted before Debezium could fetch it, this is an empty patch, and the delete follows.
    return ChangeEvent(row | key, key, op, source, is_partial=op != "d" and text is None)


def _row(row: Fields, key: Fields, op: str | None, source: Fields, *, may_omit_geometry: bool) -> ChangeEvent:
    known = {name: _number(value) for name, value in (row | key).items() if not _is_unavailable(value)}
    may_omit_geometry &= source.get("connector") in (None, "postgresql")
    return ChangeEvent(known, key, op, source, len(known) < len(row | key), may_omit_geometry)


def _connector(metadata: MessageMetadata) -> str | None:
    return metadata.headers_under("__debezium.context.").get("connectorName")


def _number(value: Any) -> Any:
    return [scaled_decimal(item) for item in value] if type(value) is list else scaled_decimal(value)


def _is_geometry(value: Any) -> bool:
    return isinstance(value, dict) and "wkb" in value


def _has_its_type(value: Any) -> bool:
    return (_is_geometry(value) and "srid" in value) or _is_unavailable(value)


def _is_unavailable(value: Any) -> bool:
    if value in _UNAVAILABLE_AS:
        return True
    if isinstance(value, dict):
        return value.get("wkb") in _UNAVAILABLE_AS or (len(value) == 2 and value.get("value") in _UNAVAILABLE_AS)
    return isinstance(value, list) and len(value) == 1 and value[0] in _UNAVAILABLE_AS
