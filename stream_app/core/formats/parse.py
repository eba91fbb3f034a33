"""The event format: from a record's bytes to what it means, or to why it is refused."""

from collections.abc import Sequence
from typing import Any, Final

import msgspec

from ..event import DELETE, OP_NAMES, PATCH, RESET, UPSERT, Erasure, Event, Extras, Punctuation, Repaired, checksum_of
from ..faults import InvalidEvent, Reason, as_fault, shown, too_large
from ..fences.fence import MEMBERS, Fence, to_fence
from ..geometry.screen import Screen
from ..geometry.structure import decode_geometry, to_geometry
from ..records import LogRecord, Record
from ..rules import Rules
from .codecs import NULL, canonical_json, to_json
from .control import bad_control, is_tell, to_control
from .revisions import revision_members
from .schemas import OPTIONAL_MEMBERS, Control, Count, Members, decode_members
from .times import EARLIEST_NS, LATEST_NS, NS_PER_MS, format_time, parse_time
from .values import MAX_DEPTH, check_depth, decode_object, to_feature_id, too_deep

__all__ = ["MAX_DEPTH", "Parsed", "Parser", "bad_control", "decode_object", "to_feature_id", "too_deep"]

# msgspec leaves up to half as much again unused behind its output, so content past this size is copied.
_TRIM_BYTES: Final = 512
_OPS: Final = {None: UPSERT} | {name: op for op, name in enumerate(OP_NAMES)}

Parsed = Event | Repaired | Punctuation | Control | Fence | Erasure | InvalidEvent


class Parser:
    """Reads records under one set of rules."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.warnings: set[str] = set()  # For the caller to take.
        self._screen = Screen()
        self._source: str | None = None  # Events of one source in a row share this string.
        self._zone = rules.zone
        self._by_version = rules.order_by == "version"
        self._resolution = rules.resolution
        self._size_max = rules.max_record_bytes
        self._append_ms, self._future_ns = 0, rules.max_future_ms * NS_PER_MS  # The latest time that is taken then.

    def parse(self, records: Sequence[Record]) -> list[Parsed]:
        """What each record means. An event's arrival is left for the engine to fill in."""
        try:
            return self._parse_together(records)
        except Exception as error:
            fault = as_fault(error)
        # The screen is shared, so what was not foreseen is blamed on a record only when that record raises it alone.
        return [fault] if len(records) == 1 else [self.parse([record])[0] for record in records]

    def _parse_together(self, records: Sequence[Record]) -> list[Parsed]:
        parsed: list[Parsed] = []
        self._screen = Screen()
        for record in records:
            try:
                parsed.append(self._parse(record))
            except InvalidEvent as fault:
                parsed.append(fault.with_traceback(None))
        if doubtful := self._screen.doubtful():
            return [self._look_closer(item, doubtful) if isinstance(item, Event) else item for item in parsed]
        return parsed

    def _parse(self, record: Record) -> Parsed:
        value = record.value
        if value is None:
            return self._event(_tombstone(record), record, 0)
        size = len(value)
        if size > self._size_max:
            return self._oversized(value, record)
        try:
            members: Members = decode_members(value)
        except (ValueError, RecursionError):
            document = self._document(value)
            if _first(document, "feature_id", "id") is None:
                return self._not_an_event(document, value, record)
            members = self._members(document)
        return self._event(members, record, size)

    def _oversized(self, value: bytes, record: Record) -> Parsed:
        """A `tell` and a revision wrap a feature that may itself be at the limit. Any other record is refused."""
        if is_tell(value, self._size_max):
            return to_control(value, self._size_max)
        if (document := revision_members(value, self._size_max)) is None:
            raise too_large("The record", len(value), self._size_max)
        return self._event(self._members(document), record, len(value))

    def _document(self, value: bytes) -> dict[str, Any]:
        try:
            return decode_object(value)
        except InvalidEvent as fault:
            # A revision's references nest another feature's properties two levels deeper than its event did.
            if fault.reason != Reason.TOO_DEEP or (document := revision_members(value, self._size_max)) is None:
                raise
            return document

    def _not_an_event(self, document: dict[str, Any], value: bytes, record: Record) -> Parsed:
        if "punctuation" in document:
            return self._punctuation(document)
        if "control" in document:
            return to_control(value, self._size_max)
        if "fence" in document and document.keys() <= MEMBERS and document.get("op") in (None, "upsert", "delete"):
            return self._fence(document, record)
        if document.keys() == {"erase"} and (record.key or b"") == str(document["erase"]).encode():
            return Erasure(to_feature_id(document["erase"]))
        raise InvalidEvent(Reason.MISSING_ID, "The event has no `feature_id` or `id`: add one.")

    def _fence(self, document: dict[str, Any], record: Record) -> Fence:
        """It is checked and repaired as an event is, though it has no time."""
        value = to_json(document | {"feature_id": document["fence"], "observed_at": 0, "version": 0})
        parser = Parser(self.rules)
        (event,) = parser.parse([LogRecord(record.offset, record.timestamp, None, value)])
        self.warnings |= parser.warnings
        if isinstance(event, InvalidEvent):
            raise event
        assert isinstance(event, Event | Repaired)
        return to_fence(event.event if isinstance(event, Repaired) else event)

    def _members(self, document: dict[str, Any]) -> Members:
        """Of an event that `decode_members` refused: it has other names or foreign members, or it is wrong."""
        observed_at = _first(document, "observed_at", "updated_at")
        if observed_at is None:
            raise InvalidEvent(Reason.MISSING_TIME, "The event has no `observed_at` or `updated_at`: add one.")
        optional = {name: document.get(name) for name in OPTIONAL_MEMBERS}
        optional["version"] = _first(document, "version", "revision")
        try:
            members = msgspec.convert({"feature_id": "", "observed_at": 0} | optional, Members)
        except msgspec.ValidationError as error:
            raise InvalidEvent(Reason.BAD_FIELD, f"A member is wrong ({str(error)[:200]}): correct it.") from None
        if document.get("geometry") is not None and _OPS[members.op] < DELETE:
            members.geometry = to_geometry(document["geometry"])
        members.feature_id = to_feature_id(_first(document, "feature_id", "id"))
        parse_time(observed_at, self._zone)  # It refuses the types that the member cannot hold.
        members.observed_at = observed_at
        return members

    def _punctuation(self, document: dict[str, Any]) -> Punctuation:
        source, sources = document.get("source"), self.rules.sources
        if source not in (sources or (None,)):
            remedy = f"name one of {', '.join(sources)}" if sources else "leave `source` out"
            raise InvalidEvent(
                Reason.UNKNOWN_SOURCE,
                f"The punctuation's source is {shown(source)}, not one of `sources`: {remedy}, or change that setting.",
            )
        time_ns = parse_time(document["punctuation"], self._zone)
        return Punctuation(min(max(time_ns, EARLIEST_NS), LATEST_NS), source or "")

    def _event(self, members: Members, record: Record, size: int) -> Event:
        feature_id = to_feature_id(members.feature_id)
        observed_ns = self._observed_ns(members.observed_at, record.timestamp)
        op, version, geometry = _OPS[members.op], members.version or 0, members.geometry
        if self._by_version and members.version is None and op != RESET:
            raise InvalidEvent(
                Reason.MISSING_VERSION, 'The event has no `version`, which `order_by = "version"` needs.'
            )
        try:
            properties = canonical_json(members.properties or {})
        except RecursionError:
            raise too_deep() from None
        if len(properties) >= MAX_DEPTH:
            check_depth(members.properties, properties, MAX_DEPTH - 1)
        if op >= DELETE:
            geometry, properties = None, NULL
        event = Event(
            feature_id, version if self._by_version else observed_ns, observed_ns, version, op, to_json(geometry),
            properties, record.offset, size, self._extras(members, op),
        )  # fmt: skip
        self._seal(event, "The event, written out,")
        if geometry is not None:
            self._screen.add(event, geometry, members.crs_epsg)
        return event

    def _observed_ns(self, observed_at: object, append_ms: int) -> int:
        observed_ns = parse_time(observed_at, self._zone)
        if append_ms != self._append_ms:
            self._append_ms, self._future_ns = append_ms, (append_ms + self.rules.max_future_ms) * NS_PER_MS
        if observed_ns > self._future_ns:
            raise InvalidEvent(
                Reason.FUTURE_TIME,
                f"{shown(observed_at)} is more than `max_future` after the event's arrival at "
                f"{format_time(append_ms * NS_PER_MS).decode()}: correct the sender's clock or `timezone`.",
            )
        if not EARLIEST_NS <= observed_ns <= LATEST_NS:
            raise InvalidEvent(
                Reason.BAD_TIME, f"{shown(observed_at)} is outside the years 1678 to 2261, which are kept: correct it."
            )
        return observed_ns

    def _extras(self, members: Members, op: int) -> Extras | None:
        source, key, counts = members.source, members.idempotency_key, members.version_vector
        resolution = (members.resolution_hint or self._resolution) if op == UPSERT else "lww"
        vector = {name: counts[name] for name in sorted(counts) if counts[name]} if counts and op != PATCH else None
        if members.version is None and source is None and key is None and resolution == "lww" and not vector:
            return None
        if source != self._source:
            self._source = source
        return members.version is not None, self._source, None if key is None else str(key), resolution, vector or None

    def _seal(self, event: Event, what: str) -> None:
        """Check the size of an event's content, and give it its checksum."""
        content = event.geometry + event.properties
        if len(content) > self._size_max:
            raise too_large(what, len(content), self._size_max)
        if len(content) > _TRIM_BYTES:
            event.geometry, event.properties = content[: len(event.geometry)], content[len(event.geometry) :]
        event.checksum = checksum_of(event, content)

    def _look_closer(self, event: Event, doubtful: dict[Event, int | None]) -> Parsed:
        try:
            return self._normalised(event, doubtful[event]) if event in doubtful else event
        except InvalidEvent as fault:
            return fault.with_traceback(None)

    def _normalised(self, event: Event, epsg: int | None) -> Event | Repaired:
        # These are imported late, so that a stream of points never loads GEOS or PROJ.
        from ..geometry.repair import repair

        original = event.geometry
        geometry = decode_geometry(original)
        if epsg is not None and epsg != 4326:
            from ..geometry.crs import transform

            if warning := transform(geometry, epsg):
                self.warnings.add(warning)
        geometry, repairs = repair(geometry, split_antimeridian=self.rules.split_antimeridian)
        event.geometry = to_json(geometry)
        self._seal(event, "The event, once normalised,")
        return Repaired(event, original, repairs, epsg) if repairs else event


def _tombstone(record: Record) -> Members:
    headers = {name: value.decode(errors="replace") for name, value in record.headers if value is not None}
    if "observed_at" not in headers:
        raise InvalidEvent(
            Reason.MISSING_TIME, "A null value deletes its key, but needs an `observed_at` header: add one."
        )
    if not record.key:
        raise InvalidEvent(Reason.MISSING_ID, "A null value deletes its key, but this record has none: add one.")
    try:
        feature_id = record.key.decode()
    except UnicodeDecodeError:
        raise InvalidEvent(Reason.BAD_ID, f"The key {shown(record.key)} is not UTF-8: send the feature id.") from None
    try:
        version = msgspec.convert(_first(headers, "version", "revision"), Count | None, strict=False)
    except msgspec.ValidationError:
        raise InvalidEvent(Reason.BAD_FIELD, "The version header is not a whole number from 0: correct it.") from None
    return Members(feature_id, headers["observed_at"], op="delete", version=version)


def _first(members: dict[str, Any], name: str, stand_in: str) -> Any:
    value = members.get(name)
    return members.get(stand_in) if value is None else value
