"""Parses Kafka Connect's JSON, which has a schema beside the payload, decimals as bytes, and structures as keys."""

from base64 import b64decode
from contextlib import suppress
from typing import Any

from ....core.faults import InvalidEvent, Reason, shown
from ....core.formats.codecs import from_json
from ..fields import Fields, as_text

UNAVAILABLE = "__debezium_unavailable_value"
_DECIMAL_BYTES_MAX = 64


def without_schema(message: Any) -> tuple[Any, str]:
    """The payload with its decimals decoded, and the name of its schema."""
    if not has_schema(message):
        return message, ""
    schema = message["schema"]
    return _with_decimals(message["payload"], schema), str(schema.get("name")) if isinstance(schema, dict) else ""


def is_null(message: Any) -> bool:
    return (message["payload"] if has_schema(message) else message) is None


def key_fields(key: Any) -> Fields | None:
    """The fields of a key that is a structure, as Debezium's keys are. None for any other key."""
    if isinstance(key, bytes) and key.startswith(b"{"):
        with suppress(ValueError, RecursionError):
            key = from_json(key)
    key, _ = without_schema(key)
    return key if isinstance(key, dict) and key else None


def key_id(key: Any) -> Any:
    """The id in a Kafka key: the key's text, or a structure's values joined by colons."""
    if fields := key_fields(key):
        return ":".join(as_text(scaled_decimal(value)) for value in fields.values())
    if not isinstance(key, bytes):
        return key
    with suppress(ValueError):
        text = from_json(key) if key[:1] == key[-1:] == b'"' else key.decode()
        if "\0" not in text:
            return text
    raise InvalidEvent(Reason.BAD_ID, f"The key {shown(key)} is not text: name a field with --id-field.")


def scaled_decimal(value: Any) -> Any:
    """Decode a `numeric` with no fixed scale, which carries its own and so needs no schema. Other values are kept."""
    if type(value) is dict and value.keys() == {"scale", "value"} and type(value["scale"]) is int:
        with suppress(TypeError, ValueError):
            return _decimal(value["value"], value["scale"])
    return value


def has_schema(message: Any) -> bool:
    return isinstance(message, dict) and message.keys() == {"schema", "payload"}


def _with_decimals(value: Any, schema: Any) -> Any:
    """Kafka Connect writes a `numeric` column as the base64 of an integer, and its scale in the schema."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # A value that does not fit its schema is kept.
        if schema.get("name") == "org.apache.kafka.connect.data.Decimal":
            return _decimal(value, schema["parameters"]["scale"])
        if schema.get("name") == "io.debezium.data.VariableScaleDecimal":
            return scaled_decimal(value)
        if isinstance(value, list):
            return [_with_decimals(item, schema["items"]) for item in value]
        if isinstance(value, dict):
            typed = (one for one in schema["fields"] if one["type"] in ("struct", "bytes", "array"))
            return value | {
                one["field"]: _with_decimals(value[one["field"]], one) for one in typed if one["field"] in value
            }
    return value


def _decimal(text: str, scale: int | str) -> int | float:
    data = b64decode(text, validate=True)
    if not 0 < len(data) <= _DECIMAL_BYTES_MAX or data == UNAVAILABLE.encode():
        raise ValueError
    digits = int.from_bytes(data, signed=True)
    return float(f"{digits}e{-int(scale)}") if int(scale) else digits
