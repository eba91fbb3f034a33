"""Extracts from a dead letter the refused record, and that record's feature id and time."""

from base64 import b64decode
from typing import Any

import msgspec

from ...core.faults import InvalidEvent
from ...core.formats.codecs import from_json
from ...core.formats.parse import decode_object, to_feature_id
from ...core.formats.times import NS_PER_MS, parse_time
from ...core.records import LogRecord
from ...core.result import results_role
from ...core.rules import Rules
from ...settings import Settings

Letter = dict[str, Any]


class _LetterMembers(msgspec.Struct):
    """The members that every dead letter has, and that its readers rely on."""

    reason: str
    message: str
    stage: str
    topic: str | None
    partition: int | None
    offset: int | None
    headers: list[dict[str, str | None]]


def letter_of(value: bytes | None) -> Letter | None:
    """None for a record that some other producer has put in the topic."""
    try:
        letter: Letter = from_json(value or b"")
        msgspec.convert(letter, _LetterMembers)
    except (ValueError, RecursionError):
        return None
    return letter


def is_undelivered(settings: Settings, letter: Letter) -> bool:
    """Whether a dead letter holds output that a way out or a reducer gave up on, rather than an input record."""
    topic = letter["topic"] or ""
    is_result = topic.startswith(settings.topic(results_role("")))
    return is_result or topic in (settings.topic("state"), settings.topic("crossings"))


def record_of(letter: Letter, append_ms: int) -> LogRecord:
    """The refused record, as if it were appended at this time."""
    headers = [(header["name"], _bytes(header, "value")) for header in letter["headers"]]
    return LogRecord(0, append_ms, _bytes(letter, "key"), _bytes(letter, "value"), headers)


def _member(letter: Letter, *names: str) -> object:
    """The value of the first of these members that the refused record has. None if the record is not JSON."""
    try:
        members = decode_object(_bytes(letter, "value") or b"")
    except InvalidEvent:
        return None
    return next((members[name] for name in names if members.get(name) is not None), None)


def feature_of(letter: Letter) -> str | None:
    """The feature id that a way in's mapping found, or else the id in the record, or else the record's key."""
    try:
        return to_feature_id(letter.get("feature_id") or _member(letter, "feature_id", "id"))
    except InvalidEvent:
        return letter.get("key")


def observed_ns_of(letter: Letter, rules: Rules) -> int | None:
    """The event time that a way in's mapping found, or else the time in the record."""
    try:
        return parse_time(letter.get("observed_at") or _member(letter, "observed_at", "updated_at"), rules.zone)
    except InvalidEvent:
        return None


def future_skew(letter: Letter, arrived_ms: int, rules: Rules) -> tuple[str, int]:
    """For an event refused as `future_time`, its feature id and how many ms it was ahead (at least `max_future`)."""
    observed_ns = observed_ns_of(letter, rules)
    skew_ms = 0 if observed_ns is None else observed_ns // NS_PER_MS - arrived_ms
    return feature_of(letter) or "(unknown)", max(skew_ms, rules.max_future_ms)


def _bytes(holder: dict[str, Any], name: str) -> bytes | None:
    if f"{name}_base64" in holder:
        return b64decode(holder[f"{name}_base64"])
    text: str | None = holder.get(name)
    return None if text is None else text.encode()
