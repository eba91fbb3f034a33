"""CloudEvents, by their bindings to Kafka and HTTP."""

from base64 import b64decode
from typing import Any

from ....core.faults import InvalidEvent, Reason
from ....core.formats.codecs import from_json
from ..fields import Fields
from .envelope import Delivery

_REQUIRED = {"specversion", "id", "source", "type"}


def binary_attributes(delivery: Delivery) -> Fields:
    """The attributes in the headers, unless the content type says that the value holds the whole event."""
    attributes = delivery.headers_under("ce_")
    return {} if attributes and _content_type(delivery).startswith(b"application/cloudevents") else attributes


def split(message: Any, delivery: Delivery) -> tuple[Fields, Any]:
    """An event's attributes and its data. A message that is no CloudEvent has no attributes."""
    attributes = binary_attributes(delivery)
    if not (isinstance(message, dict) and "specversion" in message):
        return attributes, message
    # A relay may drop the content type and keep the other headers.
    if attributes and (_content_type(delivery) or not message.keys() >= _REQUIRED):
        return attributes, message
    data = message.get("data")
    try:
        if message.get("data_base64") is not None:
            data = b64decode(message["data_base64"])
        return message, from_json(data) if isinstance(data, str | bytes) else data
    except (ValueError, TypeError):
        raise InvalidEvent(Reason.BAD_JSON, "The CloudEvent's data is not JSON: send a JSON object.") from None


def _content_type(delivery: Delivery) -> bytes:
    found = (value for name, value in delivery.headers if value and name.lower() == "content-type")
    return next(found, b"").strip().lower()
