"""Parses MongoDB's documents, which Debezium writes as strings of Extended JSON."""

from contextlib import suppress
from typing import Any

from ....core.faults import InvalidEvent, Reason
from ....core.formats.codecs import from_json
from ....core.formats.parse import decode_object
from ....core.formats.times import NS_PER_MS, format_time
from ..fields import Fields, as_text

_TEXTS = ("$oid", "$symbol", "$uuid")
_NUMBERS = ("$numberInt", "$numberLong", "$numberDouble", "$numberDecimal")


def document(text: str) -> Fields:
    return {name: _plain(value) for name, value in decode_object(text.encode()).items()}


def document_id(value: Any) -> Any:
    """An `_id` as a feature id. An `_id` that is a structure becomes its JSON text."""
    return value if type(value) is int else as_text(value)


def id_in_key(value: Any) -> Any:
    """The feature id from a Kafka key, which holds the `_id` as JSON text."""
    with suppress(ValueError, TypeError):
        value = _plain(from_json(value))
    return document_id(value)


def updated_fields(description: Fields) -> Fields:
    """The patch for an update that came without its document."""
    patch = document(description.get("updatedFields") or "{}") | dict.fromkeys(description.get("removedFields") or ())
    if description.get("truncatedArrays") or any("." in name for name in patch):
        raise InvalidEvent(
            Reason.BAD_FIELD,
            "The update changes part of a field, and came without its document: "
            "set Debezium's capture.mode=change_streams_update_full, unless the document has since been deleted.",
        )
    return patch


def _plain(value: Any) -> Any:
    """Convert Extended JSON to plain JSON, such as {"$oid": "a1"} to "a1". Types with no equivalent are unchanged."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {name: _plain(inner) for name, inner in value.items()}
    if fields.keys() == {"$binary", "$type"}:
        return fields["$binary"]
    if len(fields) == 1:
        ((name, inner),) = fields.items()
        with suppress(ValueError, TypeError, KeyError, OverflowError):
            if name in _NUMBERS:
                return from_json(inner)
            if name == "$date" and type(inner) is int:
                return format_time(inner * NS_PER_MS).decode()
            if name == "$binary":
                return inner["base64"]
            if name in (*_TEXTS, "$date"):
                return inner
    return fields
