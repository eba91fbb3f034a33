"""Parses CloudEvents in the binary and the structured mode of their Kafka and HTTP bindings."""

from base64 import b64decode
from typing import Any

from ....core.faults import InvalidEvent, Reason
from ....core.formats.codecs import from_json
from ..fields import Fields
from .envelope import MessageMetadata

_REQUIRED = {"specversion", "id", "source", "type"}


def binary_attributes(metadata: MessageMetadata) -> Fields:
    """The attributes in the headers, unless the content type says that the value holds the whole event."""
    attributes = metadata.headers_under("ce_")
    return {} if attributes and _content_type(metadata).startswith(b"application/cloudevents") else attributes


def split(message: Any, metadata: MessageMetadata) -> tuple[Fields, Any]:
    """Return a CloudEvent's attributes and its data. Any other message is returned as it is, with no attributes."""
    attributes = binary_attributes(metadata)
    if not (isinstance(message, dict) and "specversion" in message):
        return attributes, message
    # A relay may drop a structured event's content type and keep its ce_ headers, so the headers alone do not decide.
    if attributes and (_content_type(metadata) or not message.keys() >= _REQUIRED):
        return attributes, message
    data = message.get("data")
    try:
        if message.get("data_base64") is not None:
            data = b64decode(message["data_base64"])
        return message, from_json(data) if isinstance(data, str | bytes) else data
    except (ValueError, TypeError):
        raise InvalidEvent(Reason.BAD_JSON, "The CloudEvent's data is not JSON: send a JSON object.") from None


def _content_type(metadata: MessageMetadata) -> bytes:
    found = (value for name, value in metadata.headers if value and name.lower() == "content-type")
    return next(found, b"").strip().lower()
