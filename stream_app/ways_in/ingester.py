"""The steps that every way in shares: unwrap a message, map its records, and validate each as a worker will."""

import logging
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct

from ..core.event import Event
from ..core.faults import InvalidEvent, Reason, as_fault, shown, too_large
from ..core.formats.codecs import from_json, to_json
from ..core.formats.messages import dead_letter
from ..core.formats.parse import Parser, event_of, to_feature_id, too_deep
from ..core.formats.revisions import is_revision
from ..core.formats.schemas import decode_outline
from ..core.records import Headers, LogRecord, Message
from ..errors import StreamAppError
from ..settings import Settings
from ..settings.mapping import RecordMapping
from .mapping.envelopes import ChangeOrder, MessageMetadata, Unwrapper, is_punctuation
from .mapping.envelopes.envelope import NO_ENVELOPE
from .mapping.fields import fold
from .mapping.mapper import Mapper
from .mapping.notices import Warn
from .mapping.readers import SourceRecord
from .phones import PHONE_ROUTES, phone_mapping
from .records import as_fields, envelope_of, is_collection, is_row, records_in
from .redaction import Redaction
from .transform import Transform

# What may stand before a JSON value: a byte-order mark, which concatenated files also have in the middle, and the
# record separator of RFC 7464.
BEFORE_JSON = b"\xef\xbb\xbf\x1e"
_NOT_A_NUMBER = re.compile(rb"[:,\[] *-?(NaN|Infinity) *[,\]}\r\n]")
# At most this many tracebacks are logged for each type of exception. The dead letters have every record.
_TRACEBACKS_MAX = 5
# The error messages for these reasons may quote any part of a record, including a field of `drop_properties`.
_QUOTING = (Reason.BAD_JSON, Reason.BAD_AVRO, Reason.BAD_PROTOBUF, Reason.TRANSFORM_FAILED, Reason.INTERNAL_ERROR)
_NOT_QUOTED = "The cause is left out, since it may quote a field of `drop_properties`: see what the way in reported."

_log = logging.getLogger(__name__)


class InputRecord(Struct, gc=False):
    """A message as a way in received it. `offset` is a line number, an index in a file or post, or a Kafka offset."""

    offset: int
    value: bytes | None
    key: bytes | None = None
    headers: Headers = ()
    # The content, if the way in has decoded it already (a CSV row, Avro), or the InvalidEvent that decoding raised.
    decoded: Any = None
    decoded_key: Any = None
    crs_epsg: int | None = None  # The CRS that the message's file or collection declares.
    timestamp_ms: int | None = None  # Set only for a Kafka record.


class MappedRecord(Struct, gc=False):
    """The result of mapping one record of a message. Exactly one of `value` and `fault` is set."""

    item: InputRecord
    value: bytes | None = None  # The event or punctuation.
    key: bytes | None = None  # None for a punctuation, which goes to every partition.
    fault: InvalidEvent | None = None
    index: int | None = None  # If the message has several records, this is the index of the one in `record`.
    record: Any = None
    about: dict[str, Any] | None = None  # The id and time of a refused event, where the mapping found them.
    event: Event | None = None  # An accepted event, parsed as a worker will parse it.


class Stamp(NamedTuple):
    """Members that a command adds to every event that it sends."""

    source: str | None = None  # An event that names its own source keeps it.
    version: int | None = None  # This is added to an event's own version, so that events of one time keep their order.

    def on(self, event: dict[str, Any]) -> dict[str, Any]:
        if "punctuation" in event:
            return event
        if self.source and event.get("source") is None:
            event["source"] = self.source
        # A reset with a new version would not be known as a repeat, and would remove its feature again.
        if self.version is not None and event.get("op") != "reset" and type(own := event.get("version") or 0) is int:
            event["version"] = self.version + own
        return event


# A record that has yet to be mapped, and the place for its result.
_Pending = tuple[MappedRecord, SourceRecord]


class TooMany(Exception):
    """The messages hold more records than the caller allows."""


class Ingester:
    def __init__(self, settings: Settings, mapping_name: str | None = None, warn: Warn = _log.warning) -> None:
        """Uses the mapping `mappings.<mapping_name>` if that exists, and otherwise the top-level mapping settings."""
        named = settings.mappings.get(mapping_name) if mapping_name else None
        if mapping_name in PHONE_ROUTES:
            named = phone_mapping(settings, mapping_name)
        mapping: RecordMapping = named or settings
        zone = (named and named.timezone) or settings.timezone
        self.mapper = Mapper(mapping, settings.rules, UTC if zone == "UTC" else ZoneInfo(zone), warn)
        self.stamp = Stamp()
        self.skipped = 0
        self.mapped = 0  # The records that were not ready events.
        self.size_max = int(settings.max_record_size)
        self._mapping = mapping
        self._named = {"mapping": mapping_name} if named else {}
        self._parser = Parser(settings.rules)
        self._transform = Transform(mapping.transform) if mapping.transform else None
        self._maps_nothing = zone == "UTC" and all(getattr(mapping, name) == value for name, value in RecordMapping())
        self._unwrapper = Unwrapper(mapping, settings.rules, self.mapper.notices)
        self._looks_inside = bool(mapping.transform or mapping.records_field)
        self._tracebacks: Counter[type] = Counter()

    def clock_ms(self) -> int:
        """The time by which `max_future` is judged."""
        return time.time_ns() // 1_000_000

    def admit(
        self, items: Sequence[InputRecord], count_max: int = sys.maxsize, order: ChangeOrder | None = None
    ) -> list[MappedRecord]:
        """Map and validate the records, and return their results in order.

        Records that the mapping skips have no result, and are counted in `skipped`. More than `count_max` results raise
        TooMany. `order` belongs to the Kafka partition that the items come from, and Debezium's changes update it.
        """
        self._unwrapper.order = order
        now_ms = self.clock_ms()
        outcomes: list[MappedRecord] = []
        pending: list[_Pending] = []
        for item, ready in zip(items, self._ready_events(items, now_ms), strict=True):
            if ready is not None:
                outcomes.append(ready)
                continue
            self._open(item, outcomes, pending)
            if len(outcomes) > count_max:
                raise TooMany
        if pending and self.mapper.expects_survey:
            self.mapper.survey([source for _, source in pending])
        self._map(pending)
        self._check([mapped for mapped in outcomes if mapped.key == b""], now_ms)
        kept = [mapped for mapped in outcomes if mapped.value is not None or mapped.fault is not None]
        self.skipped += len(outcomes) - len(kept)
        self.mapped += len(pending)
        for mapped in kept:
            if mapped.fault is not None and mapped.fault.unforeseen is not None:
                self._log_traceback(mapped.fault.unforeseen, mapped.item)
        return kept

    def letter(self, mapped: MappedRecord, stage: str, place: dict[str, Any]) -> Message:
        """Build the dead letter of a refused record, without the fields of `drop_properties`."""
        assert mapped.fault is not None
        fault, item, place = mapped.fault, mapped.item, place | self._named | (mapped.about or {})
        value, headers = item.value, item.headers
        if mapped.index is not None:
            value, place = _as_json(mapped.record), place | {"index": mapped.index}
        elif value is None and isinstance(item.decoded, dict):
            value = _as_json(item.decoded)
        if self._mapping.drop_properties and (value or item.decoded is not None):
            size, value = len(value or b""), self._redacted(mapped)
            if not value:
                place |= {"cut": True, "size": size}
            if (fault.reason in _QUOTING or not value) and re.search("['\"]", fault.message):
                fault = InvalidEvent(fault.reason, _NOT_QUOTED)
        if dropped := set(map(fold, self._mapping.drop_properties)) - {"observedat"}:
            headers = [header for header in headers if fold(header[0]) not in dropped or header[0].startswith("__")]
        return dead_letter(fault, (item.key, value, headers), stage=stage, place=place, size_max=self.size_max)

    def _redacted(self, mapped: MappedRecord) -> bytes:
        """The record as JSON without the dropped fields, or no bytes if the record cannot be parsed into fields."""
        item = mapped.item
        try:
            content = self._content(item) if mapped.index is None else mapped.record
            key = item.key if item.decoded_key is None else item.decoded_key
            kept = Redaction(self._mapping, self.mapper, key).of_message(content)
            return b"" if isinstance(kept, str) else to_json(kept)
        except (InvalidEvent, ValueError, TypeError, RecursionError):
            return b""

    def _log_traceback(self, error: Exception, item: InputRecord) -> None:
        self._tracebacks[type(error)] += 1
        if self._tracebacks[type(error)] <= _TRACEBACKS_MAX:
            _log.error("The record at %d is refused as internal_error.", item.offset, exc_info=error)

    def _ready_events(self, items: Sequence[InputRecord], now_ms: int) -> list[MappedRecord | None]:
        """The result of each item that is a valid event already. Any other item gets None, and is mapped."""
        ready: list[MappedRecord | None] = [None] * len(items)
        if not self._maps_nothing:
            return ready
        chosen = [at for at, item in enumerate(items) if item.decoded is None and _is_event(item, self.size_max)]
        values = [items[at].value or b"" for at in chosen]
        if any(self.stamp):
            values = [to_json(self.stamp.on(from_json(value))) for value in values]
        parsed = self._parser.parse([LogRecord(0, now_ms, None, value) for value in values])
        for at, value, event in zip(chosen, values, parsed, strict=True):
            if type(event) is Event:
                ready[at] = MappedRecord(items[at], value, event.feature_id.encode(), event=event)
        return ready

    def _open(self, item: InputRecord, outcomes: list[MappedRecord], pending: list[_Pending]) -> None:
        """Add a place in `outcomes` for each of the item's records, and add those that need mapping to `pending`."""
        key = item.key if item.decoded_key is None else item.decoded_key
        try:
            has_content = item.value or item.decoded is not None
            message: Any = self._content(item) if has_content else None
            if type(message) is dict and self._is_one_record(message, key, item):
                outcomes.append(mapped := MappedRecord(item))
                pending.append((mapped, SourceRecord(message, NO_ENVELOPE, key, message, item.crs_epsg)))
                return
            metadata = MessageMetadata(key, item.headers, item.offset, item.timestamp_ms)
            is_binary = self._unwrapper.is_binary_cloud_event(metadata)
            if not has_content and item.value is not None and not is_binary:
                self._content(item)  # An empty value is no tombstone, so this raises.
            if not has_content or self._unwrapper.is_null_row(message, metadata):
                outcomes.append(self._tombstone(item, metadata))
                return
            # Each element of an array may have its own envelope, but a binary CloudEvent has one for the whole array.
            is_array = isinstance(message, list) and not is_row(message, self._mapping) and not is_binary
            parts, epsg = message if is_array else [message], item.crs_epsg
            if self._transform and is_collection(message) and not self._mapping.records_field:
                parts, epsg = records_in(message, self._mapping, epsg)  # A transform gets one Feature at a time.
        except Exception as error:
            outcomes.append(MappedRecord(item, fault=record_fault(error)))
            return
        found = (one for part in parts for one in self._records(part, metadata, epsg))
        for index, (record, source) in enumerate(found):
            outcomes.append(mapped := MappedRecord(item))
            if record is not message:
                mapped.index, mapped.record = index, record
            if isinstance(source, InvalidEvent):
                mapped.fault = source
            elif source is not None:
                pending.append((mapped, source))

    def _is_one_record(self, message: dict[str, Any], key: Any, item: InputRecord) -> bool:
        may_hold_records = self._looks_inside or "features" in message
        return not may_hold_records and self._unwrapper.is_bare(message, key, item.headers)

    def _records(
        self, part: Any, metadata: MessageMetadata, epsg: int | None
    ) -> Iterator[tuple[Any, SourceRecord | InvalidEvent | None]]:
        """Each record as its dead letter would keep it, with the mapper's input, or a fault, or None to skip it."""
        try:
            messages = [part] if self._transform is None or is_punctuation(part) else self._transform(part)
            unwrapped = [self._unwrapper.unwrap(message, metadata) for message in messages]
            found = [(*records_in(content, self._mapping, epsg), content, envelope) for content, envelope in unwrapped]
        except Exception as error:
            yield part, record_fault(error)
            return
        if not found:
            yield part, None
        for records, own_epsg, content, envelope in found:
            for record in records:
                kept = part if len(found) == 1 and len(records) == 1 else record
                try:
                    fields = as_fields(record, self._mapping)
                except InvalidEvent as fault:
                    yield kept, record_fault(fault)
                else:
                    yield (
                        kept,
                        SourceRecord(fields, envelope_of(fields, envelope, content), metadata.key, content, own_epsg),
                    )

    def _map(self, pending: list[_Pending]) -> None:
        event_from, stamp = self.mapper.event, self.stamp.on if any(self.stamp) else None
        for mapped, source in pending:
            try:
                if (event := event_from(source)) is not None:
                    mapped.value = _encode_event(stamp(event) if stamp else event)
                    # The empty key marks an event, as opposed to a punctuation, until `_check` sets the real key.
                    mapped.key = None if "punctuation" in event else b""
            except Exception as error:
                mapped.fault = record_fault(error)

    def _check(self, events: list[MappedRecord], now_ms: int) -> None:
        """Parse the mapped events as a worker will, and set the `key` and `event`, or the `fault`, of each."""
        parsed = self._parser.parse([LogRecord(0, now_ms, None, mapped.value) for mapped in events])
        for mapped, result in zip(events, parsed, strict=True):
            if (event := event_of(result)) is not None:
                mapped.event, mapped.key = event, event.feature_id.encode()
            else:
                assert isinstance(result, InvalidEvent)
                mapped.about = _id_and_time(mapped.value or b"")
                mapped.value, mapped.key, mapped.fault = None, None, result

    def _content(self, item: InputRecord) -> Any:
        if item.decoded is not None:
            if isinstance(item.decoded, InvalidEvent):
                raise item.decoded
            return item.decoded
        value = (item.value or b"").lstrip(BEFORE_JSON)
        try:
            return from_json(value)
        except UnicodeDecodeError:
            raise InvalidEvent(Reason.BAD_JSON, "The record is not UTF-8: save it so, or set --encoding.") from None
        except ValueError as error:
            if len(value) > self.size_max:
                raise too_large("The record", len(value), self.size_max) from None
            raise _not_json(value, error) from None

    def _tombstone(self, item: InputRecord, metadata: MessageMetadata) -> MappedRecord:
        """Map a null value to a delete.

        The time comes from an `observed_at` header (as in `state`), from Debezium's rules, or from a CloudEvent's
        attributes.
        """
        event: dict[str, Any] | None = None
        if "observed_at" in (headers := metadata.headers_under("")):
            event = self.mapper.tombstone(metadata.key, headers)
        elif deleted := self._unwrapper.delete(metadata):
            event = self.mapper.event(SourceRecord(*deleted, metadata.key))
        return MappedRecord(item) if event is None else MappedRecord(item, _encode_event(self.stamp.on(event)), b"")


def _not_json(value: bytes, error: ValueError) -> InvalidEvent:
    why, remedy = str(error).removeprefix("JSON is malformed: "), "send one UTF-8 JSON object"
    if value[:1] == b"\0":
        remedy = "set --schema-registry if it is Avro, JSON Schema or Protobuf"
    elif value.lstrip()[:1] not in b"{[":
        why = f"it starts with {shown(value[:20].decode(errors='replace'))}"
    elif found := _NOT_A_NUMBER.search(value):
        why, remedy = f"it has {found[1].decode()}", "write null in its place"
    return InvalidEvent(Reason.BAD_JSON, f"The record is not JSON ({why}): {remedy}.")


def _is_event(item: InputRecord, size_max: int) -> bool:
    if item.value is None or item.crs_epsg is not None:
        return False
    try:
        # A revision may exceed the limit. Mapping would turn it into an event that is refused as too large.
        if len(item.value) > size_max:
            return is_revision(item.value, size_max)
        if b'"feature_id"' not in item.value:  # This spares most mapped records an exception.
            return False
        geometry = decode_outline(item.value).geometry
    except Exception:  # The mapping parses the record again, and reports what is wrong with it.
        return False
    return geometry is None or b'"crs"' not in bytes(geometry)  # Only the mapping reads a geometry's own `crs`.


def _id_and_time(event: bytes) -> dict[str, Any] | None:
    try:
        members = from_json(event)
        return {"feature_id": to_feature_id(members["feature_id"]), "observed_at": members["observed_at"]}
    except (ValueError, RecursionError, InvalidEvent):
        return None


def record_fault(error: Exception) -> InvalidEvent:
    """Turn an exception from one record's processing into that record's fault. A StreamAppError is raised again."""
    if isinstance(error, StreamAppError):
        raise error
    return too_deep() if isinstance(error, RecursionError) else as_fault(error)


def _encode_event(event: dict[str, Any]) -> bytes:
    try:
        return to_json(event)
    except (TypeError, ValueError) as error:
        raise InvalidEvent(Reason.BAD_FIELD, f"The record cannot be written as JSON ({error}): correct it.") from None


def _as_json(record: Any) -> bytes:
    try:
        return to_json(record)
    except (TypeError, ValueError, RecursionError):
        return shown(record).encode(errors="replace")
