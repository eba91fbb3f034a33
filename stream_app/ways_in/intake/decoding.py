"""Turns Kafka records into input for an `Ingester`: decodes what is binary, and skips the workers' control records."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import TYPE_CHECKING

import msgspec
from confluent_kafka import Message

from ...core.faults import InvalidEvent
from ...core.formats.schemas import Control
from ...errors import UsageError
from ...settings import Settings
from ...text import printable
from ..ingester import Ingester, InputRecord, MappedRecord, Stamp
from ..mapping.envelopes import ChangeOrder
from .keys import KeyDecoder

if TYPE_CHECKING:
    from .registry import SchemaReader

_CONTROL_START = b'{"control":'
_KEY_HEADER, _VALUE_HEADER = "__key_schema_id", "__value_schema_id"
_decode_control = msgspec.json.Decoder(Control).decode


class TopicDecoder:
    def __init__(self, settings: Settings, topic: str, stamp: Stamp | None = None) -> None:
        self.warn: Callable[[str], None] = lambda text: print(printable(f"Warning: {topic}: {text}"), file=sys.stderr)
        self.ingester = Ingester(settings, topic, self.warn)
        self.ingester.stamp = stamp or Stamp()
        self._schemas = _schema_reader(str(settings.schema_registry)) if settings.schema_registry else None
        self._keys = KeyDecoder(self._schemas.read if self._schemas else None)

    def admit(self, messages: Sequence[Message], order: ChangeOrder | None = None) -> tuple[list[MappedRecord], int]:
        """Map records of one partition. Returns the results, and the number of records that were skipped."""
        items = [
            InputRecord(
                message.offset() or 0,
                value,
                message.key(),
                message.headers() or (),  # type: ignore[arg-type]
                timestamp_ms=time_ms if (time_ms := message.timestamp()[1]) > 0 else None,
            )
            for message in messages
            if (value := message.value()) is None or not (value.startswith(_CONTROL_START) and _is_control(value))
        ]
        if self._schemas is not None:
            self._schemas.ask_again()
        binary = [item for item in items if item.key and not item.key[0]]
        if self._schemas is not None:  # With its schema's id in a header, a key can start with any byte.
            binary = [item for item in binary if not item.headers or _KEY_HEADER not in dict(item.headers)]
        for item, content in zip(binary, self._keys.decode([item.key or b"" for item in binary]), strict=True):
            item.decoded_key = content
        if self._schemas is not None:
            _decode_by_schema(items, self._schemas)
        self.ingester.skipped = len(messages) - len(items)
        return self.ingester.admit(items, order=order), self.ingester.skipped


def _schema_reader(url: str) -> "SchemaReader":
    try:
        from .registry import SchemaReader
    except ImportError:
        raise UsageError("`schema_registry` needs an extra: run `pip install 'stream-app[schemas]'`.") from None
    return SchemaReader(url)


def _is_control(value: bytes) -> bool:
    """Whether the record is a tick or a reference message, which only the instance that wrote it can use."""
    with suppress(ValueError, RecursionError):
        return bool(_decode_control(value))
    return False


def _decode_by_schema(items: list[InputRecord], schemas: "SchemaReader") -> None:
    """Decode each value that has a schema's id before it, and each key or value that has one in a header."""
    framed = [(item, item.value) for item in items if item.value and not item.value[0] and len(item.value) > 5]
    if keys := _with_id_from_header(items, _KEY_HEADER, attrgetter("key")):
        for (item, _), content in zip(keys, schemas.read([data for _, data in keys]), strict=True):
            item.decoded_key = None if isinstance(content, InvalidEvent) else content
    if values := _with_id_from_header(items, _VALUE_HEADER, attrgetter("value")):
        offsets = {item.offset for item, _ in values}
        framed = [(item, data) for item, data in framed if item.offset not in offsets] + values
    for (item, _), content in zip(framed, schemas.read([data for _, data in framed]), strict=True):
        item.decoded = content


def _with_id_from_header(
    items: list[InputRecord], header: str, part: Callable[[InputRecord], bytes | None]
) -> list[tuple[InputRecord, bytes]]:
    """The items that have the header, each with its key or value behind the schema's id."""
    return [
        (item, schema_id + data)
        for item in items
        for name, schema_id in item.headers
        if name == header and schema_id and schema_id[0] <= 1 and (data := part(item)) is not None
    ]
