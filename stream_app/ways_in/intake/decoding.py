"""A topic's records as input for an `Ingester`: Avro decoded, and another instance's control records left out."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from confluent_kafka import Message

from ...core.faults import InvalidEvent, Reason
from ...core.fences.fence import MEMBERS
from ...core.formats.codecs import from_json
from ...core.formats.schemas import Control
from ...errors import StreamAppError, TransientError, UsageError
from ...settings import Settings
from ...text import printable
from ..ingester import Ingester, InputRecord, MappedRecord, record_fault
from ..mapping.envelopes import ChangeOrder

_SCHEMA_NOT_FOUND = 40403
_decode_control = msgspec.json.Decoder(Control).decode
_decode_outline = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
# Times become ISO 8601 and bytes base64, as Kafka Connect's JSON would have them.
_encode = msgspec.json.Encoder(decimal_format="number").encode


class Decoder:
    def __init__(self, settings: Settings, topic: str) -> None:
        self._warn: Callable[[str], None] = lambda text: print(printable(f"Warning: {topic}: {text}"), file=sys.stderr)
        self.ingester, self._is_log = Ingester(settings, topic, self._warn), topic.endswith(".events")
        self._avro = _Avro(settings) if settings.schema_registry else None

    def admit(self, messages: Sequence[Message], order: ChangeOrder | None = None) -> tuple[list[MappedRecord], int]:
        """One partition's records as mapped, and how many were skipped."""
        items = [_input_record(message) for message in messages if not self._is_control(message)]
        if self._avro is not None:
            for item in items:
                try:
                    self._avro.decode(item)
                except Exception as error:
                    item.decoded = record_fault(error)
        self.ingester.skipped = len(messages) - len(items)
        return self.ingester.admit(items, order=order), self.ingester.skipped

    def _is_control(self, message: Message) -> bool:
        """Ticks, references, fences and erasures belong to the instance that wrote them."""
        value = message.value() or b""
        with suppress(ValueError, RecursionError):
            if value.startswith(b'{"control":'):
                return bool(_decode_control(value))
            # A user's record may have a member `fence` too, but then a key, or an id and a time.
            if self._is_log and message.key() is None and b'"fence"' in value:
                return "fence" in (members := _decode_outline(value)) and members.keys() <= MEMBERS
            if self._is_log and value.startswith(b'{"erase":') and len(members := from_json(value)) == 1:
                self._warn(f"{members['erase']!r} was erased there: run `stream-app erase` for it here too.")
                return True
        return False


def _input_record(message: Message) -> InputRecord:
    item = InputRecord(message.offset() or 0, message.value(), message.key(), message.headers() or ())  # type: ignore[arg-type]
    if (timestamp_ms := message.timestamp()[1]) > 0:
        item.timestamp_ms = timestamp_ms
    return item


class _Avro:
    """Schema Registry's wire format: a zero byte, the schema's id in four more, and the data."""

    def __init__(self, settings: Settings) -> None:
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient
            from confluent_kafka.schema_registry.avro import AvroDeserializer
        except ImportError:
            raise UsageError("Reading Avro needs an extra: run `pip install 'stream-app[avro]'`.") from None
        self._client = SchemaRegistryClient({"url": str(settings.schema_registry), "timeout": 5, "max.retries": 0})
        self._deserialize = AvroDeserializer(self._client)

    def decode(self, item: InputRecord) -> None:
        try:
            item.decoded_key = self._read(item.key)
        except InvalidEvent:
            item.decoded_key = None  # A binary key of another kind can start with a zero too.
        item.decoded = self._read(item.value)

    def _read(self, data: bytes | None) -> Any:
        if data is None or len(data) < 6 or data[0] != 0:
            return None
        self._fetch_schema(int.from_bytes(data[1:5]))
        try:
            return from_json(_encode(self._deserialize(data)))
        except Exception as error:  # Damaged data can raise nearly anything.
            raise InvalidEvent(
                Reason.BAD_AVRO, f"The record does not match its Avro schema ({error!r:.200}): correct its producer."
            ) from None

    def _fetch_schema(self, schema_id: int) -> None:
        """Apart from decoding, so that an absent registry is never taken for a bad record. The client caches it."""
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        try:
            self._client.get_schema(schema_id)
        except SchemaRegistryError as error:
            if error.error_code == _SCHEMA_NOT_FOUND:
                raise InvalidEvent(
                    Reason.BAD_AVRO,
                    f"Schema Registry has no schema {schema_id}: check `schema_registry` and the producer.",
                ) from None
            if error.http_status_code in (401, 403, 404):
                raise StreamAppError(
                    f"Schema Registry answered {error.http_status_code}: check `schema_registry` and its login."
                ) from None
            raise TransientError(f"Schema Registry answered {error.http_status_code}") from None
        except Exception as error:  # Those of whichever HTTP library the client uses.
            raise TransientError(f"Schema Registry does not answer: {type(error).__name__}") from None
