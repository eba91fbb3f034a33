"""What other systems wrap a record in: Kafka Connect's schema, Debezium's change event, and CloudEvents."""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

from msgspec import Struct

from ...core.faults import InvalidEvent, Reason, shown
from ...core.formats.codecs import from_json
from ...core.records import Headers
from .fields import Fields, as_text

_UNAVAILABLE = "__debezium_unavailable_value"
# The placeholder takes its column's type: text, bytes, a UUID, a map, or an array of these or of numbers.
_UNAVAILABLE_AS: tuple[Any, ...] = (
    _UNAVAILABLE,
    _UNAVAILABLE.encode(),
    b64encode(_UNAVAILABLE.encode()).decode(),
    {_UNAVAILABLE: _UNAVAILABLE},
    list(_UNAVAILABLE.encode()),
    ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"],
)
_DECIMAL_BYTES_MAX = 64


class Envelope(Struct):
    """What the wrapping says about the record. Settings override it, and it overrides obvious names."""

    feature_id: Any = None
    id_template: str | None = None
    observed_at: Any = None
    version: Any = None
    op: str | None = None
    is_row: bool = False  # A table's row: a column called `source` or `op` is a property.
    # Debezium has no placeholder for a large geometry that an update left unchanged: it writes null.
    may_omit_geometry: bool = False


NO_ENVELOPE = Envelope()


def unwrap(message: Any, key: Any, headers: Headers, kind: str) -> tuple[Any, Envelope]:
    """The record inside, and what the wrapping says of it."""
    if kind == "none" or is_punctuation(message):
        return message, NO_ENVELOPE
    attributes = {name[3:]: value.decode(errors="replace") for name, value in headers if name[:3] == "ce_" and value}
    if not attributes and isinstance(message, dict) and "specversion" in message:
        attributes, message = message, _cloud_data(message)
    elif kind == "cloudevents" and not attributes:
        raise InvalidEvent(Reason.BAD_FIELD, "The record has no `specversion` or ce_ headers: correct --envelope.")
    if _has_schema(message):
        message = _with_decimals(message["payload"], message["schema"])
    if isinstance(message, dict):
        if "op" in message and isinstance(message.get("source"), dict) and message.keys() & {"before", "after"}:
            return _change(message, key)
        if "__deleted" in message or (kind == "debezium" and not message.keys() & {"before", "after"}):
            return _flattened_change(message, key)
    if attributes:
        return message, Envelope(feature_id=attributes.get("subject"), observed_at=attributes.get("time"))
    return message, NO_ENVELOPE


def is_punctuation(message: Any) -> bool:
    return isinstance(message, dict) and "punctuation" in message and message.keys() <= {"punctuation", "source"}


def key_fields(key: Any) -> Fields | None:
    """A key that is a structure, as Debezium's is."""
    if isinstance(key, bytes) and key.startswith(b"{"):
        with suppress(ValueError, RecursionError):
            key = from_json(key)
    key = _with_decimals(key["payload"], key["schema"]) if _has_schema(key) else key
    return key if isinstance(key, dict) and key else None


def key_id(key: Any) -> Any:
    """The id in a Kafka key: its text, or the values of a structure with colons between."""
    if fields := key_fields(key):
        return ":".join(map(as_text, fields.values()))
    if not isinstance(key, bytes):
        return key
    with suppress(ValueError):
        text = from_json(key) if key[:1] == key[-1:] == b'"' else key.decode()
        if "\0" not in text:
            return text
    raise InvalidEvent(Reason.BAD_ID, f"The key {shown(key)} is not text: name a field with --id-field.")


def _has_schema(message: Any) -> bool:
    return isinstance(message, dict) and message.keys() == {"schema", "payload"}


def _with_decimals(value: Any, schema: Any) -> Any:
    """Kafka Connect writes a `numeric` column as the base64 of an integer, and its scale in the schema."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # A value that does not fit its schema is kept.
        if schema.get("name") == "org.apache.kafka.connect.data.Decimal":
            return _decimal(value, schema["parameters"]["scale"])
        if schema.get("name") == "io.debezium.data.VariableScaleDecimal":
            return _decimal(value["value"], value["scale"])
        if isinstance(value, dict):
            typed = (one for one in schema["fields"] if one["type"] in ("struct", "bytes") and one["field"] in value)
            return value | {one["field"]: _with_decimals(value[one["field"]], one) for one in typed}
    return value


def _decimal(text: str, scale: int | str) -> int | float:
    if text in _UNAVAILABLE_AS or len(data := b64decode(text, validate=True)) > _DECIMAL_BYTES_MAX:
        raise ValueError
    digits = int.from_bytes(data, signed=True)
    return float(f"{digits}e{-int(scale)}") if int(scale) else digits


def _cloud_data(event: Fields) -> Any:
    data = event.get("data")
    try:
        if event.get("data_base64") is not None:
            data = b64decode(event["data_base64"])
        return from_json(data) if isinstance(data, str | bytes) else data
    except (ValueError, TypeError):
        raise InvalidEvent(Reason.BAD_JSON, "The CloudEvent's data is not JSON: send a JSON object.") from None


def _change(change: Fields, key: Any) -> tuple[Any, Envelope]:
    op, source = change["op"], change["source"]
    row = change.get("before" if op == "d" else "after") or key_fields(key)
    if op not in ("r", "c", "u", "d") or not isinstance(row, dict):
        raise InvalidEvent(
            Reason.BAD_FIELD,
            f"Debezium's operation {shown(op)} names no row: delete rows one by one in place of a TRUNCATE.",
        )
    row, envelope = _row(row, key, deleted=op == "d", time=source.get("ts_ms"), lsn=source.get("lsn"))
    # With REPLICA IDENTITY FULL the old row has its geometry, and nothing is left out of the new one.
    before = change["before"].values() if isinstance(change.get("before"), dict) else ()
    envelope.may_omit_geometry = op == "u" and not any(isinstance(old, dict) and "wkb" in old for old in before)
    return row, envelope


def _flattened_change(change: Fields, key: Any) -> tuple[Any, Envelope]:
    row = {name: value for name, value in change.items() if not name.startswith("__")}
    deleted = change.get("__deleted") in ("true", True) or change.get("__op") == "d"
    time = change.get("__source_ts_ms", change.get("__ts_ms"))
    row, envelope = _row(row, key, deleted=deleted, time=time, lsn=change.get("__source_lsn", change.get("__lsn")))
    envelope.may_omit_geometry = change.get("__op", "u") == "u"
    return row, envelope


def _row(row: Fields, key: Any, *, deleted: bool, time: Any, lsn: Any) -> tuple[Fields, Envelope]:
    # Every change of a transaction has the same time, so the log sequence number, as the version, orders them.
    known = {name: value for name, value in row.items() if not _is_unavailable(value)}
    partial = len(known) < len(row)
    envelope = Envelope(observed_at=time, version=lsn, is_row=True)
    envelope.op = "delete" if deleted else "patch" if partial else None
    if primary_key := key_fields(key):
        known |= primary_key
        template = ":".join(f"{{{name}}}" for name in primary_key)
        envelope.id_template = next(iter(primary_key)) if len(primary_key) == 1 else template
    return known, envelope


def _is_unavailable(value: Any) -> bool:
    if value in _UNAVAILABLE_AS:
        return True
    if isinstance(value, dict):
        return value.get("wkb") in _UNAVAILABLE_AS
    return isinstance(value, list) and len(value) == 1 and value[0] in _UNAVAILABLE_AS
