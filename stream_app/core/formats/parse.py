"""Parses a record of the log into an event or another kind of record, or into the reason to reject it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Final

import msgspec

from ..event import DELETE, OP_NUMBERS, PATCH, RESET, UPSERT, Erasure, Event, Extras, Punctuation, Repaired, checksum_of
from ..faults import InvalidEvent, Reason, as_fault, shown, too_large
from ..fences.fence import MEMBERS, Fence, to_fence, to_scope
from ..geometry.screen import Screen
from ..geometry.structure import decode_geometry, to_geometry
from ..records import LogRecord, Record
from ..rules import Rules
from .codecs import NULL, canonical_json, to_json
from .control import bad_control, is_tell, to_control
from .messages import op_of_tombstone
from .revisions import revision_members
from .schemas import OPTIONAL_MEMBERS, STAND_INS, Control, Count, EventMembers, Members, decode_members, members_decoder
from .times import EARLIEST_NS, LATEST_NS, NS_PER_MS, format_time, parse_time
from .values import MAX_DEPTH, check_depth, decode_object, to_feature_id, too_deep

__all__ = ["MAX_DEPTH", "Parsed", "Parser", "bad_control", "decode_object", "event_of", "to_feature_id", "too_deep"]

# msgspec's output buffers can be half as large again as their content. Content above this size is copied, to free that
# spare room.
_TRIM_BYTES: Final = 512
# A decoder is made for at most this many other members. `cause` is never among them, since it can change `op`.
_OTHER_MEMBERS_MAX: Final = 32
_NOT_OTHER: Final = frozenset(EventMembers.__struct_fields__) | {"cause"}
_OPS: Final = {None: UPSERT} | OP_NUMBERS

Parsed = Event | Repaired | Punctuation | Control | Fence | Erasure | InvalidEvent


def event_of(parsed: Parsed) -> Event | None:
    """The event in a parsed record, whether or not its geometry was repaired. None for any other kind of record."""
    if isinstance(parsed, Repaired):
        return parsed.event
    return parsed if isinstance(parsed, Event) else None


class Parser:
    """Parses records under one set of rules."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.warnings: set[str] = set()  # The caller removes these as it reports them.
        self._screen = Screen()
        self._source: str | None = None  # Consecutive events of one source share this string.
        self._zone = rules.zone
        self._by_version = rules.order_by == "version"
        self._resolution = rules.resolution
        self._size_max = rules.max_record_bytes
        self._append_ms, self._future_ns = 0, rules.latest_accepted_ns(0)  # Cached for the last append time.
        self._slow_count = 0  # How many events have taken the slow path.
        self._other_members: frozenset[str] = frozenset()
        self._decode_with_others: Callable[[bytes], Any] | None = None

    def parse(self, records: Sequence[Record]) -> list[Parsed]:
        """One item for each record. The engine sets an event's `arrival` later."""
        try:
            return self._parse_together(records)
        except Exception as error:
            fault = as_fault(error)
        # Geometries are checked together, so an unexpected error is blamed on a record only if it recurs when that
        # record is parsed alone.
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
            return [self._check_geometry(item, doubtful) if isinstance(item, Event) else item for item in parsed]
        return parsed

    def _parse(self, record: Record) -> Parsed:
        value = record.value
        if value is None:
            return self._event(_tombstone(record), record, 0)
        size = len(value)
        if size > self._size_max:
            return self._oversized(value, record)
        if self._decode_with_others is not None:
            try:
                return self._event(self._decode_with_others(value), record, size)
            except (ValueError, RecursionError, InvalidEvent):
                pass  # The reason for a rejection must not depend on which decoder this parser happens to have.
        try:
            members: Members = decode_members(value)
        except (ValueError, RecursionError):
            document = self._document(value)
            if _member(document, "feature_id") is None:
                return self._not_an_event(document, value, record)
            members = self._members(document)
            self._expect_members_of(document)
        return self._event(members, record, size)

    def _expect_members_of(self, document: dict[str, Any]) -> None:
        """Make a decoder for events like this one. That is slow, so it is done ever more rarely."""
        self._slow_count += 1
        if self._slow_count >= 16 and self._slow_count.bit_count() == 1:
            own = frozenset(document.keys() - _NOT_OTHER)
            both = own | (self._other_members - {*STAND_INS.values()})
            if len(own) <= _OTHER_MEMBERS_MAX:
                with suppress(ValueError):  # msgspec refuses a name that JSON has to escape.
                    names = both if len(both) <= _OTHER_MEMBERS_MAX else own
                    self._decode_with_others, self._other_members = members_decoder(names), names

    def _oversized(self, value: bytes, record: Record) -> Parsed:
        """A `tell` or a revision wraps a feature, and so may exceed the limit. Any other record is rejected."""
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
        if document.keys() - {"until"} == {"erase"} and (record.key or b"") == str(document["erase"]).encode():
            return self._erasure(document, record.timestamp)
        raise InvalidEvent(Reason.MISSING_ID, "The event has no `feature_id` or `id`: add one.")

    def _erasure(self, document: dict[str, Any], append_ms: int) -> Erasure:
        """An erasure that `intake` has copied carries its original `until`, so that it spares the events sent since."""
        until_ns = parse_time(document["until"], self._zone) if "until" in document else append_ms * NS_PER_MS
        latest_ns = min(self.rules.latest_accepted_ns(append_ms), LATEST_NS)
        return Erasure(to_feature_id(document["erase"]), min(max(until_ns, EARLIEST_NS), latest_ns))

    def _fence(self, document: dict[str, Any], record: Record) -> Fence:
        """A fence is parsed and repaired as an event is. It has no time or version, so it is given dummies for that."""
        value = to_json(document | {"feature_id": document["fence"], "observed_at": 0, "version": 0})
        parser = Parser(self.rules)
        (parsed,) = parser.parse([LogRecord(record.offset, record.timestamp, None, value)])
        self.warnings |= parser.warnings
        if isinstance(parsed, InvalidEvent):
            raise parsed
        event = event_of(parsed)
        assert event is not None
        fence = to_fence(event)
        fence.scope, fence.set_ms = None if event.op == DELETE else to_scope(document, self._zone), record.timestamp
        return fence

    def _members(self, document: dict[str, Any]) -> Members:
        """The slow path, for an event with stand-ins, unknown members or errors, which the decoders refuse."""
        observed_at = _member(document, "observed_at")
        if observed_at is None:
            raise InvalidEvent(Reason.MISSING_TIME, "The event has no `observed_at` or `updated_at`: add one.")
        optional = {name: document.get(name) for name in OPTIONAL_MEMBERS}
        optional["version"] = _member(document, "version")
        if optional["op"] == "delete":
            optional["op"] = op_of_tombstone(document.get("cause"))
        try:
            members = msgspec.convert({"feature_id": "", "observed_at": 0} | optional, Members)
        except msgspec.ValidationError as error:
            raise InvalidEvent(Reason.BAD_FIELD, f"A member is wrong ({str(error)[:200]}): correct it.") from None
        if document.get("geometry") is not None and _OPS[members.op] < DELETE:
            members.geometry = to_geometry(document["geometry"])
        members.feature_id = to_feature_id(_member(document, "feature_id"))
        parse_time(observed_at, self._zone)  # This rejects any type that `Members.observed_at` cannot hold.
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
        self._check_and_checksum(event, "The event, written out,")
        if geometry is not None:
            self._screen.add(event, geometry, members.crs_epsg)
        return event

    def _observed_ns(self, observed_at: object, append_ms: int) -> int:
        observed_ns = parse_time(observed_at, self._zone)
        if append_ms != self._append_ms:
            self._append_ms, self._future_ns = append_ms, self.rules.latest_accepted_ns(append_ms)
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

    def _check_and_checksum(self, event: Event, what: str) -> None:
        """Check the size of an event's content, and give it its checksum."""
        content = event.geometry + event.properties
        if len(content) > self._size_max:
            raise too_large(what, len(content), self._size_max)
        if len(content) > _TRIM_BYTES:
            event.geometry, event.properties = content[: len(event.geometry)], content[len(event.geometry) :]
        event.checksum = checksum_of(event, content)

    def _check_geometry(self, event: Event, doubtful: dict[Event, int | None]) -> Parsed:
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
        self._check_and_checksum(event, "The event, once normalised,")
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
        version = msgspec.convert(_member(headers, "version"), Count | None, strict=False)
    except msgspec.ValidationError:
        raise InvalidEvent(Reason.BAD_FIELD, "The version header is not a whole number from 0: correct it.") from None
    return Members(feature_id, headers["observed_at"], op=op_of_tombstone(headers.get("cause")), version=version)


def _member(members: dict[str, Any], name: str) -> Any:
    value = members.get(name)
    return members.get(STAND_INS[name]) if value is None else value
