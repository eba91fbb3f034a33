"""The event format: from a record's bytes to what it means, or to why it is refused."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal
from zlib import crc32

import msgspec
from msgspec import Meta, Struct

from ..event import (
    CHECKSUM_MODULUS,
    DELETE,
    MAX_NAME_LENGTH,
    NO_EXTRAS,
    OP_NAMES,
    PATCH,
    RESET,
    UPSERT,
    Control,
    Event,
    Extras,
    Punctuation,
    Repaired,
)
from ..faults import InvalidEvent, Reason, shown, too_large
from ..geometry.structure import Geometry, Point, Simple, to_geometry
from ..records import Record
from ..rules import Rules
from .codecs import NULL, canonical_json, from_json, to_json
from .plain import plain_events
from .times import EARLIEST_NS, LATEST_NS, NS_PER_MS, format_time, parse_time

MAX_DEPTH = 128
MAX_VECTOR_LENGTH = 256

Parsed = Event | Repaired | Punctuation | Control | InvalidEvent

_Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_OPS = {None: UPSERT} | {name: op for op, name in enumerate(OP_NAMES)}


class _Common(Struct, forbid_unknown_fields=True, gc=False):
    """The members of nearly every event. The decoder checks these in C; a record with more takes the longer way."""

    feature_id: str | int
    observed_at: str | int | float
    geometry: Simple | None = None
    properties: dict[str, Any] | None = None
    op: Literal["upsert", "patch", "delete", "reset"] | None = None
    version: _Count | None = None
    source: _Name | None = None
    idempotency_key: _Name | int | None = None
    resolution_hint: Literal["lww", "merge", "subtract"] | None = None
    version_vector: Annotated[dict[_Name, _Count], Meta(max_length=MAX_VECTOR_LENGTH)] | None = None
    crs_epsg: Annotated[int, Meta(ge=0, le=2**31 - 1)] | None = None


_decode_common = msgspec.json.Decoder(_Common).decode
_OPTIONAL = _Common.__struct_fields__[3:]


class Parser:
    """Reads records under one set of rules."""

    def __init__(self, rules: Rules, warnings: set[str] | None = None) -> None:
        self.rules = rules
        self.warnings = set() if warnings is None else warnings
        self._zone = rules.zone
        self._by_version = rules.order_by == "version"
        self._merges = rules.resolution != "lww"

    def parse(self, records: Sequence[Record]) -> list[Parsed]:
        """What each record means. An event's place in the log is left for the engine to fill in."""
        if self._by_version or self._merges:
            return self.parse_each(records)
        events, others = plain_events(records, self.rules)
        parsed: list[Parsed] = list(events)
        for index, item in zip(others, self.parse_each([records[index] for index in others]), strict=True):
            parsed.insert(index, item)
        return parsed

    def parse_each(self, records: Sequence[Record]) -> list[Parsed]:
        """The same with no short cut."""
        parsed: list[Parsed] = []
        unchecked: list[tuple[int, Event, Geometry, int | None]] = []
        for record in records:
            try:
                members = self._decode(record)
                if type(members) is not _Common:
                    parsed.append(members)  # type: ignore[arg-type]
                    continue
                event = self._event(members, record)
            except InvalidEvent as fault:
                parsed.append(fault.with_traceback(None))
                continue
            geometry = members.geometry
            if geometry is not None and event.op < DELETE:
                # A point in range, in degrees, needs no further look.
                xy = geometry.coordinates if type(geometry) is Point and members.crs_epsg in (None, 4326) else ()
                if not (1 < len(xy) < 4 and -180 <= xy[0] <= 180 and -90 <= xy[1] <= 90):
                    unchecked.append((len(parsed), event, geometry, members.crs_epsg))
            parsed.append(event)
        if unchecked:
            self._normalise(unchecked, parsed)
        return parsed

    def _decode(self, record: Record) -> _Common | Punctuation | Control:
        value = record.value
        if value is None:
            return _tombstone(record)
        if len(value) > self.rules.max_record_bytes:
            return self._oversized(value)
        try:
            return _decode_common(value)
        except (ValueError, RecursionError):
            return self._decode_any(decode_object(value))

    def _oversized(self, value: bytes) -> Control:
        # A `tell` wraps a feature that may itself be at the limit.
        if value.startswith(b'{"control":"tell"'):
            return _control(decode_object(value))
        raise too_large("The record", len(value), self.rules.max_record_bytes)

    def _decode_any(self, members: dict[str, Any]) -> _Common | Punctuation | Control:
        feature_id = _first(members, "feature_id", "id")
        if feature_id is None:
            if "punctuation" in members:
                return self._punctuation(members)
            if "control" in members:
                return _control(members)
            raise InvalidEvent(Reason.MISSING_ID, "The event has no `feature_id` or `id`: add one.")
        observed_at = _first(members, "observed_at", "updated_at")
        if observed_at is None:
            raise InvalidEvent(Reason.MISSING_TIME, "The event has no `observed_at` or `updated_at`: add one.")
        optional = {name: members.get(name) for name in _OPTIONAL} | {"version": _first(members, "version", "revision")}
        try:
            common = msgspec.convert({"feature_id": "", "observed_at": 0, **optional}, _Common)
        except msgspec.ValidationError as error:
            raise InvalidEvent(Reason.BAD_FIELD, f"A member is wrong ({str(error)[:200]}): correct it.") from None
        common.feature_id, common.observed_at = feature_id, observed_at
        if members.get("geometry") is not None and _OPS[common.op] < DELETE:
            common.geometry = to_geometry(members["geometry"])  # type: ignore[assignment]
        return common

    def _punctuation(self, members: dict[str, Any]) -> Punctuation:
        source, sources = members.get("source"), self.rules.sources
        if source not in (sources or (None,)):
            cure = f"name one of {', '.join(sources)}" if sources else "leave `source` out"
            raise InvalidEvent(
                Reason.UNKNOWN_SOURCE,
                f"The punctuation's source is {shown(source)}, not one of `sources`: {cure}, or change that setting.",
            )
        time_ns = parse_time(members["punctuation"], self._zone)
        return Punctuation(min(max(time_ns, EARLIEST_NS), LATEST_NS), source)

    def _event(self, members: _Common, record: Record) -> Event:
        feature_id = members.feature_id
        if type(feature_id) is not str or not 0 < len(feature_id) <= MAX_NAME_LENGTH:
            feature_id = to_feature_id(feature_id)
        observed_ns = parse_time(members.observed_at, self._zone)
        if not EARLIEST_NS <= observed_ns <= (record.timestamp + self.rules.max_future_ms) * NS_PER_MS or (
            observed_ns > LATEST_NS
        ):
            raise self._untimely(members.observed_at, observed_ns, record.timestamp)
        op, version = _OPS[members.op], members.version
        if version is None and self._by_version and op != RESET:
            raise InvalidEvent(
                Reason.MISSING_VERSION, 'The event has no `version`, which `order_by = "version"` needs.'
            )
        if op < DELETE:
            geometry, properties = to_json(members.geometry), self._properties(members.properties)
            if len(geometry) + len(properties) > self.rules.max_record_bytes:
                raise too_large("The event, written out,", len(geometry) + len(properties), self.rules.max_record_bytes)
        else:
            self._properties(members.properties)  # Or the depth refused would be whatever the stack has room for.
            geometry = properties = NULL
        extras = None
        if (
            version is not None
            or self._merges
            or members.source is not None
            or members.idempotency_key is not None
            or members.resolution_hint
            or members.version_vector
        ):
            extras = self._extras(members, op)
        version = version or 0
        event = Event(
            version if self._by_version else observed_ns,
            observed_ns, version, op, 0, 0, geometry, properties, 0, feature_id, record.offset, 0,
            len(record.value or b""), extras,
        )  # fmt: skip
        event.checksum = _checksum(event)
        return event

    def _properties(self, properties: dict[str, Any] | None) -> bytes:
        try:
            text = canonical_json(properties or {})
        except RecursionError:
            raise _too_deep() from None
        if len(text) > MAX_DEPTH and _may_be_deep(text) and _is_deeper(properties, MAX_DEPTH - 1):
            raise _too_deep()
        return text

    def _extras(self, members: _Common, op: int) -> Extras | None:
        key = members.idempotency_key
        vector = {name: count for name, count in sorted((members.version_vector or {}).items()) if count}
        extras = Extras(
            versioned=members.version is not None,
            source=members.source,
            idempotency_key=None if key is None else str(key),
            resolution=(members.resolution_hint or self.rules.resolution) if op == UPSERT else "lww",
            vector=vector if vector and op != PATCH else None,
        )
        return None if extras == NO_EXTRAS else extras

    def _untimely(self, observed_at: object, observed_ns: int, append_ms: int) -> InvalidEvent:
        if observed_ns <= (append_ms + self.rules.max_future_ms) * NS_PER_MS:
            return InvalidEvent(
                Reason.BAD_TIME, f"{shown(observed_at)} is outside the years 1678 to 2261, which are kept: correct it."
            )
        return InvalidEvent(
            Reason.FUTURE_TIME,
            f"{shown(observed_at)} is more than `max_future` after the event's arrival at "
            f"{format_time(append_ms * NS_PER_MS).decode()}: correct the sender's clock or `timezone`.",
        )

    def _normalise(self, unchecked: list[tuple[int, Event, Geometry, int | None]], parsed: list[Parsed]) -> None:
        # Imported late, so that a stream of points never loads GEOS.
        from ..geometry.screen import plainly_sound

        sound = plainly_sound([geometry for _, _, geometry, _ in unchecked])
        for (index, event, geometry, epsg), is_sound in zip(unchecked, sound, strict=True):
            if not is_sound or epsg not in (None, 4326):
                try:
                    parsed[index] = self._look_closer(event, geometry, epsg)
                except InvalidEvent as fault:
                    parsed[index] = fault.with_traceback(None)

    def _look_closer(self, event: Event, geometry: Geometry, epsg: int | None) -> Event | Repaired:
        from ..geometry.repair import repair

        original = event.geometry
        if epsg is not None and epsg != 4326:
            from ..geometry.crs import transform

            if warning := transform(geometry, epsg):
                self.warnings.add(warning)
        geometry, repairs = repair(geometry, split_antimeridian=self.rules.split_antimeridian)
        event.geometry = to_json(geometry)
        event.checksum = _checksum(event)
        if (size := len(event.geometry) + len(event.properties)) > self.rules.max_record_bytes:
            raise too_large("The event, once normalised,", size, self.rules.max_record_bytes)
        return Repaired(event, original, repairs, epsg) if repairs else event


def decode_object(value: bytes) -> dict[str, Any]:
    """A JSON object that nests no deeper than the limit."""
    try:
        members = from_json(value)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise InvalidEvent(Reason.BAD_JSON, f"The record is not JSON ({error}): send one UTF-8 JSON object.") from None
    if _may_be_deep(value) and _is_deeper(members, MAX_DEPTH):
        raise _too_deep()
    if not isinstance(members, dict):
        raise InvalidEvent(Reason.BAD_JSON, f"The record is {shown(members)}: send one JSON object for each event.")
    return members


def to_feature_id(value: object) -> str:
    """An integer id is the same feature as its decimal text."""
    text = str(value) if type(value) is int else value
    if isinstance(text, str) and 0 < len(text) <= MAX_NAME_LENGTH:
        return text
    raise InvalidEvent(
        Reason.BAD_ID,
        f"{shown(value)} is not a feature id: send an integer, or text of 1 to {MAX_NAME_LENGTH} characters.",
    )


def _checksum(event: Event) -> int:
    seed = (event.observed_ns + event.version * 7919 + event.op) % CHECKSUM_MODULUS
    extras = event.stored_extras
    if extras is not None and (extras.vector or extras.resolution != "lww"):
        seed = crc32(to_json((extras.resolution, extras.vector)), seed)
    return crc32(event.properties, crc32(event.geometry, seed))


def _tombstone(record: Record) -> _Common:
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
        version = msgspec.convert(_first(headers, "version", "revision"), _Count | None, strict=False)
    except msgspec.ValidationError:
        raise InvalidEvent(Reason.BAD_FIELD, "The version header is not a whole number from 0: correct it.") from None
    return _Common(feature_id, headers["observed_at"], op="delete", version=version)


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
    return text.count(b"[") + text.count(b"{") >= MAX_DEPTH


def _is_deeper(value: object, limit: int) -> bool:
    level = [value]
    for _ in range(limit):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True


def _too_deep() -> InvalidEvent:
    return InvalidEvent(Reason.TOO_DEEP, f"The record nests more than {MAX_DEPTH} levels deep: flatten it.")
