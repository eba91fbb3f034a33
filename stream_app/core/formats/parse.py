"""The event format: from a record's bytes to what it means, or to why it is refused."""

from collections.abc import Sequence
from typing import Any, Final, final
from zlib import crc32

import msgspec

from ..event import DELETE, OP_NAMES, PATCH, RESET, UPSERT, Event, Punctuation, Repaired
from ..faults import InvalidEvent, Reason, shown, too_large
from ..geometry.screen import Screen
from ..geometry.structure import Geometry, to_geometry
from ..records import Record
from ..rules import Rules
from .codecs import NULL, canonical_json, from_json, to_json
from .schemas import MAX_NAME_LENGTH, OPTIONAL_MEMBERS, Control, Extras, Members, decode_members, to_count, to_members
from .times import EARLIEST_NS, LATEST_NS, NS_PER_MS, format_time, parse_time

MAX_DEPTH: Final = 128
# The largest prime below 2**32, which lets every bit of an instant reach a checksum's seed.
_CHECKSUM_MODULUS: Final = 4_294_967_291
_OPS: Final = {name: op for op, name in enumerate(OP_NAMES)}

Parsed = Event | Repaired | Punctuation | Control | InvalidEvent


@final
class Parser:
    """Reads records under one set of rules."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.warnings: set[str] = set()  # For the caller to take.
        self._zone = rules.zone
        self._by_version = rules.order_by == "version"
        self._resolution = rules.resolution
        self._size_max = rules.max_record_bytes
        self._max_future_ms = rules.max_future_ms

    def parse(self, records: Sequence[Record]) -> list[Parsed]:
        """What each record means. An event's arrival is left for the engine to fill in."""
        parsed: list[Parsed] = []
        screen = Screen()
        for record in records:
            try:
                parsed.append(self._parse(record, screen, len(parsed)))
            except InvalidEvent as fault:
                parsed.append(fault.with_traceback(None))
        for index, epsg in screen.doubtful():
            event = parsed[index]
            assert isinstance(event, Event)
            try:
                parsed[index] = self._normalised(event, epsg)
            except InvalidEvent as fault:
                parsed[index] = fault.with_traceback(None)
        return parsed

    def _parse(self, record: Record, screen: Screen, index: int) -> Parsed:
        value = record.value
        if value is None:
            return self._event(_tombstone(record), record, 0, screen, index)
        if len(value) > self._size_max:
            # A `tell` wraps a feature that may itself be at the limit.
            if value.startswith(b'{"control":"tell"'):
                return _control(decode_object(value))
            raise too_large("The record", len(value), self._size_max)
        try:
            members: Members = decode_members(value)
        except (ValueError, RecursionError):
            document = decode_object(value)
            if _first(document, "feature_id", "id") is None:
                return self._not_an_event(document)
            members = self._members(document)
        return self._event(members, record, len(value), screen, index)

    def _not_an_event(self, document: dict[str, Any]) -> Punctuation | Control:
        if "punctuation" in document:
            return self._punctuation(document)
        if "control" in document:
            return _control(document)
        raise InvalidEvent(Reason.MISSING_ID, "The event has no `feature_id` or `id`: add one.")

    def _members(self, document: dict[str, Any]) -> Members:
        """Of an event that `decode_members` refused: it has other names or foreign members, or it is wrong."""
        observed_at = _first(document, "observed_at", "updated_at")
        if observed_at is None:
            raise InvalidEvent(Reason.MISSING_TIME, "The event has no `observed_at` or `updated_at`: add one.")
        optional = {name: document.get(name) for name in OPTIONAL_MEMBERS}
        optional["version"] = _first(document, "version", "revision")
        try:
            members = to_members({"feature_id": "", "observed_at": 0} | optional)
        except msgspec.ValidationError as error:
            raise InvalidEvent(Reason.BAD_FIELD, f"A member is wrong ({str(error)[:200]}): correct it.") from None
        if document.get("geometry") is not None and _op(members) < DELETE:
            members.geometry = to_geometry(document["geometry"])
        members.feature_id = to_feature_id(_first(document, "feature_id", "id"))
        parse_time(observed_at, self._zone)  # It refuses the types that the member cannot hold.
        members.observed_at = observed_at
        return members

    def _punctuation(self, document: dict[str, Any]) -> Punctuation:
        source, sources = document.get("source"), self.rules.sources
        if source not in (sources or (None,)):
            cure = f"name one of {', '.join(sources)}" if sources else "leave `source` out"
            raise InvalidEvent(
                Reason.UNKNOWN_SOURCE,
                f"The punctuation's source is {shown(source)}, not one of `sources`: {cure}, or change that setting.",
            )
        time_ns = parse_time(document["punctuation"], self._zone)
        return Punctuation(min(max(time_ns, EARLIEST_NS), LATEST_NS), source or "")

    def _event(self, members: Members, record: Record, size: int, screen: Screen, index: int) -> Event:
        feature_id = to_feature_id(members.feature_id)
        observed_ns = self._observed_ns(members.observed_at, record.timestamp)
        op, version = _op(members), members.version
        if version is None and self._by_version and op != RESET:
            raise InvalidEvent(
                Reason.MISSING_VERSION, 'The event has no `version`, which `order_by = "version"` needs.'
            )
        properties = _properties(members.properties)  # A delete's are checked too, or their depth would be unbounded.
        geometry = members.geometry if op < DELETE else None
        number = version or 0
        lead = number if self._by_version else observed_ns
        event = Event(
            feature_id, lead, observed_ns, number, op, _trimmed(to_json(geometry)), properties if op < DELETE else NULL,
            self._extras(members, op, version is not None), record.offset, size,
        )  # fmt: skip
        if op < DELETE:
            self._check_size(event, "The event, written out,")
        event.checksum = _checksum(event)
        if geometry is not None:
            screen.add(index, geometry, members.crs_epsg)
        return event

    def _observed_ns(self, observed_at: object, append_ms: int) -> int:
        observed_ns = parse_time(observed_at, self._zone)
        if (observed_ns - 1) // NS_PER_MS >= append_ms + self._max_future_ms:  # Exactly `max_future` ahead is taken.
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

    def _extras(self, members: Members, op: int, is_versioned: bool) -> Extras | None:
        source, key, counts = members.source, members.idempotency_key, members.version_vector
        resolution = (members.resolution_hint or self._resolution) if op == UPSERT else "lww"
        vector = {name: counts[name] for name in sorted(counts) if counts[name]} if counts and op != PATCH else None
        if not is_versioned and source is None and key is None and resolution == "lww" and not vector:
            return None
        return Extras(is_versioned, source, None if key is None else str(key), resolution, vector or None)

    def _check_size(self, event: Event, what: str) -> None:
        size = len(event.geometry) + len(event.properties)
        if size > self._size_max:
            raise too_large(what, size, self._size_max)

    def _normalised(self, event: Event, epsg: int | None) -> Event | Repaired:
        # These are imported late, so that a stream of points never loads GEOS or PROJ.
        from ..geometry.repair import repair

        original = event.geometry
        geometry: Geometry = to_geometry(from_json(original))
        if epsg is not None and epsg != 4326:
            from ..geometry.crs import transform

            if warning := transform(geometry, epsg):
                self.warnings.add(warning)
        geometry, repairs = repair(geometry, split_antimeridian=self.rules.split_antimeridian)
        event.geometry = to_json(geometry)
        event.checksum = _checksum(event)
        self._check_size(event, "The event, once normalised,")
        return Repaired(event, original, repairs, epsg) if repairs else event


def decode_object(value: bytes) -> dict[str, Any]:
    """A JSON object that nests no deeper than the limit."""
    try:
        members = from_json(value)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise InvalidEvent(Reason.BAD_JSON, f"The record is not JSON ({error}): send one UTF-8 JSON object.") from None
    if _may_be_deep(value) and _is_deeper(members, MAX_DEPTH):
        raise too_deep()
    if not isinstance(members, dict):
        raise InvalidEvent(Reason.BAD_JSON, f"The record is {shown(members)}: send one JSON object for each event.")
    return members


def to_feature_id(value: object) -> str:
    """An integer id is the same feature as its decimal text."""
    text = value if isinstance(value, str) else str(value) if type(value) is int else ""
    if 0 < len(text) <= MAX_NAME_LENGTH:
        return text
    raise InvalidEvent(
        Reason.BAD_ID,
        f"{shown(value)} is not a feature id: send an integer, or text of 1 to {MAX_NAME_LENGTH} characters.",
    )


def _op(members: Members) -> int:
    name = members.op
    return UPSERT if name is None else _OPS[name]


def _properties(properties: dict[str, Any] | None) -> bytes:
    try:
        text = _trimmed(canonical_json(properties or {}))
    except RecursionError:
        raise too_deep() from None
    if _may_be_deep(text) and _is_deeper(properties, MAX_DEPTH - 1):
        raise too_deep()
    return text


def _trimmed(text: bytes) -> bytes:
    """msgspec leaves up to half as much again unused behind its output, and an event may be kept for long."""
    return text if len(text) < 512 else bytes(memoryview(text))


def _checksum(event: Event) -> int:
    seed = (event.observed_ns + event.version * 7919 + event.op) % _CHECKSUM_MODULUS
    extras = event.extras
    if extras is not None and (extras.vector or extras.resolution != "lww"):
        seed = crc32(to_json((extras.resolution, extras.vector)), seed)
    return crc32(event.geometry + event.properties, seed)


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
        version = to_count(_first(headers, "version", "revision"))
    except msgspec.ValidationError:
        raise InvalidEvent(Reason.BAD_FIELD, "The version header is not a whole number from 0: correct it.") from None
    return to_members(
        {"feature_id": feature_id, "observed_at": headers["observed_at"], "op": "delete", "version": version}
    )


def _control(members: dict[str, Any]) -> Control:
    try:
        control = msgspec.convert(members, Control)
        if control.control != "tick":
            to_feature_id(control.target)
            if control.view != "null":
                control.view = to_json(decode_object(control.view.encode())).decode()
    except (msgspec.ValidationError, InvalidEvent):
        raise bad_control() from None
    return control


def bad_control() -> InvalidEvent:
    return InvalidEvent(
        Reason.BAD_FIELD, "`control` is for the workers' own records: send an event with a `feature_id`."
    )


def _first(members: dict[str, Any], name: str, stand_in: str) -> Any:
    value = members.get(name)
    return members.get(stand_in) if value is None else value


def _may_be_deep(text: bytes) -> bool:
    return len(text) >= MAX_DEPTH and text.count(b"[") + text.count(b"{") >= MAX_DEPTH


def _is_deeper(value: object, limit: int) -> bool:
    level = [value]
    for _ in range(limit):
        level = [
            child
            for parent in level
            if isinstance(parent, (dict, list))
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return False
    return True


def too_deep() -> InvalidEvent:
    return InvalidEvent(Reason.TOO_DEEP, f"The record nests more than {MAX_DEPTH} levels deep: flatten it.")
