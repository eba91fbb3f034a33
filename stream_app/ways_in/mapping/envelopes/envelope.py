"""A message's metadata, and the information that its envelope gives about the record inside."""

from typing import Any

from msgspec import Struct

from ....core.records import Headers


class MessageMetadata(Struct, gc=False):
    """The key, headers and position that came with a message. Only a Kafka record has a timestamp."""

    key: Any
    headers: Headers
    offset: int
    timestamp_ms: int | None

    def headers_under(self, prefix: str) -> dict[str, str]:
        """The headers whose names start with the prefix, decoded as text, with the prefix removed from their names."""
        return {
            name[len(prefix) :]: value.decode(errors="replace")
            for name, value in self.headers
            if value and name.startswith(prefix)
        }


class Envelope(Struct):
    """The id, time, version and operation from an envelope. Settings override these, which override obvious names."""

    feature_id: Any = None
    id_template: str | None = None
    observed_at: Any = None
    version: Any = None
    op: str | None = None
    is_row: bool = False  # The record is a table's row, so a column called `source` or `op` is an ordinary property.
    # Debezium has no placeholder for a large geometry that an update left unchanged: it writes null.
    may_omit_geometry: bool = False


NO_ENVELOPE = Envelope()


def is_punctuation(message: Any) -> bool:
    return isinstance(message, dict) and "punctuation" in message and message.keys() <= {"punctuation", "source"}
