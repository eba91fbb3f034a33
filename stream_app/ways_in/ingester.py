"""What every way in does with a message: open it, map its records, and check each as a worker will."""

import logging
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Struct

from ..core.event import Event, Repaired
from ..core.faults import InvalidEvent, Reason, as_fault, shown, too_large
from ..core.formats.codecs import from_json, to_json
from ..core.formats.messages import dead_letter
from ..core.formats.parse import Parser, to_feature_id, too_deep
from ..core.formats.revisions import is_revision
from ..core.formats.schemas import decode_outline
from ..core.records import Headers, LogRecord, Message
from ..errors import StreamAppError
from ..settings import Settings
from ..settings.mapping import RecordMapping
from .mapping.envelopes import ChangeOrder, Delivery, Envelope, Unwrapper, is_punctuation
from .mapping.mapper import Mapper, Warn
from .records import as_fields, envelope_of, is_row, records_in
from .transform import Transform

# A byte-order mark, left inside joined files too, and the separator of RFC 7464.
_BEFORE_JSON = b"\xef\xbb\xbf\x1e"
_NOT_A_NUMBER = re.compile(rb"[:,\[] *-?(NaN|Infinity) *[,\]}\r\n]")
# At most this many tracebacks are logged for each type of exception. The dead letters have every record.
_TRACEBACKS_MAX = 5

_log = logging.getLogger(__name__)


class InputRecord(Struct, gc=False):
    """A message as a way in received it. Its `offset` is a line, an index or a Kafka offset."""

    offset: int
    value: bytes | None
    key: bytes | None = None
    headers: Headers = ()
    decoded: Any = None  # Its content, where that is not the JSON in `value`; or why it could not be read.
    decoded_key: Any = None
    crs_epsg: int | None = None  # What its file or collection says.
    timestamp_ms: int | None = None  # Of a Kafka record.


class MappedRecord(Struct, gc=False):
    """What became of one record of a message. Exactly one of `value` and `fault` is set."""

    item: InputRecord
    value: bytes | None = None  # The event or punctuation.
    key: bytes | None = None  # None for a punctuation, which goes to every partition.
    fault: InvalidEvent | None = None
    index: int | None = None  # Its place in a message of several records, and that record.
    record: Any = None
    about: dict[str, Any] | None = None  # The id and time of a refused event, where the mapping found them.


class TooMany(Exception):
    """The messages hold more records than the caller allows."""


class Ingester:
    def __init__(self, settings: Settings, mapping_name: str | None = None, warn: Warn = _log.warning) -> None:
        """With the named mapping if there is one, and else with the settings' own."""
        named = settings.mappings.get(mapping_name) if mapping_name else None
        mapping: RecordMapping = named or settings
        zone = (named and named.timezone) or settings.timezone
        self.mapper = Mapper(mapping, settings.rules, UTC if zone == "UTC" else ZoneInfo(zone), warn)
        self.skipped = 0
        self.size_max = int(settings.max_record_size)
        self._mapping = mapping
        self._named = {"mapping": mapping_name} if named else {}
        self._parser = Parser(settings.rules)
        self._transform = Transform(mapping.transform) if mapping.transform else None
        self._maps_nothing = zone == "UTC" and all(getattr(mapping, name) == value for name, value in RecordMapping())
        self._unwrapper = Unwrapper(mapping, settings.rules, self.mapper.notices)
        self._tracebacks: Counter[type] = Counter()

    def admit(
        self, items: Sequence[InputRecord], count_max: int = sys.maxsize, order: ChangeOrder | None = None
    ) -> list[MappedRecord]:
        """The outcome of each record, in order. Records that the mapping skips are only counted.

        `order` is that of the Kafka partition that they come from. Debezium's changes advance it.
        """
        self._unwrapper.order = order
        now_ms = time.time_ns() // 1_000_000
        keys = self._keys_as_they_stand(items, now_ms) if self._maps_nothing else [None] * len(items)
        outcomes, unchecked = [], []
        for item, key in zip(items, keys, strict=True):
            if key is not None:
                outcomes.append(MappedRecord(item, item.value, key))
                continue
            for mapped in self._map(item):
                outcomes.append(mapped)
                unchecked.append(mapped)
                if len(outcomes) > count_max:
                    raise TooMany
        if unchecked:
            self._check(unchecked, now_ms)
        for mapped in unchecked:
            if mapped.fault is not None and mapped.fault.unforeseen is not None:
                self._log_traceback(mapped.fault.unforeseen, mapped.item)
        return outcomes

    def letter(self, mapped: MappedRecord, stage: str, place: dict[str, Any]) -> Message:
        """The dead letter of a refused record."""
        assert mapped.fault is not None
        item, value, place = mapped.item, mapped.item.value, place | self._named | (mapped.about or {})
        if mapped.index is not None:
            value, place = _as_json(mapped.record), place | {"index": mapped.index}
        elif value is None and isinstance(item.decoded, dict):
            value = _as_json(item.decoded)
        record = item.key, value, item.headers
        return dead_letter(mapped.fault, record, stage=stage, place=place, size_max=self.size_max)

    def _log_traceback(self, error: Exception, item: InputRecord) -> None:
        self._tracebacks[type(error)] += 1
        if self._tracebacks[type(error)] <= _TRACEBACKS_MAX:
            _log.error("The record at %d is refused as internal_error.", item.offset, exc_info=error)

    def _keys_as_they_stand(self, items: Sequence[InputRecord], now_ms: int) -> list[bytes | None]:
        """The key of each record that has no field to map, and that a worker would take unchanged."""
        keys: list[bytes | None] = [None] * len(items)
        chosen = [at for at, item in enumerate(items) if _is_in_event_format(item, self.size_max)]
        parsed = self._parser.parse([LogRecord(0, now_ms, None, items[at].value) for at in chosen])
        for at, event in zip(chosen, parsed, strict=True):
            if type(event) is Event:
                keys[at] = event.feature_id.encode()
        return keys

    def _check(self, outcomes: list[MappedRecord], now_ms: int) -> None:
        events = [mapped for mapped in outcomes if mapped.key is not None]
        parsed = self._parser.parse([LogRecord(0, now_ms, None, mapped.value) for mapped in events])
        for mapped, event in zip(events, parsed, strict=True):
            if isinstance(event, InvalidEvent):
                mapped.about = _about(mapped.value or b"")
                mapped.value, mapped.key, mapped.fault = None, None, event
            else:
                assert isinstance(event, Event | Repaired)
                mapped.key = (event.event if isinstance(event, Repaired) else event).feature_id.encode()

    def _map(self, item: InputRecord) -> Iterator[MappedRecord]:
        key = item.key if item.decoded_key is None else item.decoded_key
        delivery = Delivery(key, item.headers, item.offset, item.timestamp_ms)
        try:
            has_no_value = self._has_no_value(item, delivery)
            message = None if has_no_value else self._content(item)
            if has_no_value or self._unwrapper.is_null_row(message, delivery):
                yield from self._tombstone(item, delivery)
                return
            # A batch of wrapped records is opened record by record.
            parts = message if isinstance(message, list) and not is_row(message, self._mapping) else [message]
            if parts is message and self._unwrapper.is_binary_cloud_event(delivery):  # The array is one event's data.
                parts = [message]
        except Exception as error:
            yield MappedRecord(item, fault=record_fault(error))
            return
        index = 0
        for part in parts:
            for record, outcome in self._outcomes(part, item, delivery):
                mapped = MappedRecord(item) if record is message else MappedRecord(item, index=index, record=record)
                index += 1
                if outcome is None:
                    self.skipped += 1
                    continue
                if isinstance(outcome, InvalidEvent):
                    mapped.fault = outcome
                else:
                    mapped.value, mapped.key = outcome
                yield mapped

    def _outcomes(self, part: Any, item: InputRecord, delivery: Delivery) -> Iterator[tuple[Any, Any]]:
        """Each record as it would be sent again, with its event's value and key, its fault, or None to skip it."""
        try:
            found = [self._open(one, item, delivery) for one in self._transformed(part)]
        except Exception as error:
            yield part, record_fault(error)
            return
        if not found:
            yield part, None
        for records, envelope, root, epsg in found:
            for record in records:
                alone = len(found) == 1 and len(records) == 1
                yield part if alone else record, self._outcome(record, envelope, delivery.key, root, epsg)

    def _outcome(self, record: Any, envelope: Envelope, key: Any, root: Any, epsg: int | None) -> Any:
        try:
            fields = as_fields(record, self._mapping)
            event = self.mapper.event(fields, envelope_of(fields, envelope, root), key, root, epsg)
            # Until the event is checked, an empty key tells it from a punctuation.
            return event and (_written(event), None if "punctuation" in event else b"")
        except Exception as error:
            return record_fault(error)

    def _content(self, item: InputRecord) -> Any:
        if isinstance(item.decoded, InvalidEvent):
            raise item.decoded
        if item.decoded is not None:
            return item.decoded
        value = (item.value or b"").lstrip(_BEFORE_JSON)
        try:
            return from_json(value)
        except UnicodeDecodeError:
            raise InvalidEvent(Reason.BAD_JSON, "The record is not UTF-8: save it so, or set --encoding.") from None
        except ValueError as error:
            if len(value) > self.size_max:
                raise too_large("The record", len(value), self.size_max) from None
            raise _not_json(value, error) from None

    def _transformed(self, message: Any) -> list[Any]:
        return [message] if self._transform is None or is_punctuation(message) else self._transform(message)

    def _open(self, message: Any, item: InputRecord, delivery: Delivery) -> tuple[list[Any], Envelope, Any, int | None]:
        """The records in a message, with its envelope, the root of `$.` paths, and the CRS that it names."""
        content, envelope = self._unwrapper.unwrap(message, delivery)
        records, epsg = records_in(content, self._mapping, item.crs_epsg)
        return records, envelope, content, epsg

    def _has_no_value(self, item: InputRecord, delivery: Delivery) -> bool:
        if item.value or item.decoded is not None:
            return False
        return item.value is None or self._unwrapper.is_binary_cloud_event(delivery)

    def _tombstone(self, item: InputRecord, delivery: Delivery) -> Iterator[MappedRecord]:
        """A delete: with its time in a header, as those of `state` have it, or else Debezium's or a CloudEvent's."""
        event: dict[str, Any] | None = None
        if "observed_at" in (headers := delivery.headers_under("")):
            event = self.mapper.tombstone(delivery.key, headers)
        elif deleted := self._unwrapper.delete(delivery):
            event = self.mapper.event(*deleted, delivery.key, None, None)
        if event is None:
            self.skipped += 1
        else:
            yield MappedRecord(item, _written(event), b"")


def _not_json(value: bytes, error: ValueError) -> InvalidEvent:
    why, remedy = str(error).removeprefix("JSON is malformed: "), "send one UTF-8 JSON object"
    if value[:1] == b"\0":
        remedy = "set --schema-registry if it is Avro"
    elif value.lstrip()[:1] not in b"{[":
        why = f"it starts with {shown(value[:20].decode(errors='replace'))}"
    elif found := _NOT_A_NUMBER.search(value):
        why, remedy = f"it has {found[1].decode()}", "write null in its place"
    return InvalidEvent(Reason.BAD_JSON, f"The record is not JSON ({why}): {remedy}.")


def _is_in_event_format(item: InputRecord, size_max: int) -> bool:
    if item.value is None or item.decoded is not None or item.crs_epsg is not None:
        return False
    try:
        if len(item.value) > size_max:  # A revision may be, and mapping would make it an event that is too large.
            return is_revision(item.value, size_max)
        geometry = decode_outline(item.value).geometry
    except Exception:  # The mapping reads the record again, and says what is wrong with it.
        return False
    return geometry is None or b'"crs"' not in bytes(geometry)  # Only the mapping reads a geometry's own `crs`.


def _about(event: bytes) -> dict[str, Any] | None:
    try:
        members = from_json(event)
        return {"feature_id": to_feature_id(members["feature_id"]), "observed_at": members["observed_at"]}
    except (ValueError, RecursionError, InvalidEvent):
        return None


def record_fault(error: Exception) -> InvalidEvent:
    """Why a way in refuses a record, given what its work raised. An error that stops the command is raised again."""
    if isinstance(error, StreamAppError):
        raise error
    return too_deep() if isinstance(error, RecursionError) else as_fault(error)


def _written(event: dict[str, Any]) -> bytes:
    try:
        return to_json(event)
    except (TypeError, ValueError) as error:
        raise InvalidEvent(Reason.BAD_FIELD, f"The record cannot be written as JSON ({error}): correct it.") from None


def _as_json(record: Any) -> bytes:
    try:
        return to_json(record)
    except (TypeError, ValueError, RecursionError):
        return shown(record).encode(errors="replace")
