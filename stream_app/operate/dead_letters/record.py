"""Reading a dead letter: the record in it, and the feature that it was about."""

from base64 import b64decode
from typing import Any

from ...core.faults import InvalidEvent
from ...core.formats.parse import decode_object, to_feature_id
from ...core.formats.times import NS_PER_MS, parse_time
from ...core.records import LogRecord
from ...core.rules import Rules

Letter = dict[str, Any]


def record_of(letter: Letter, append_ms: int) -> LogRecord:
    """The refused record, as if it were appended at this time."""
    headers = [(header["name"], _bytes(header, "value")) for header in letter["headers"]]
    return LogRecord(0, append_ms, _bytes(letter, "key"), _bytes(letter, "value"), headers)


def _member(letter: Letter, *names: str) -> object:
    """The first of these members that the refused record has, if it is JSON."""
    try:
        members = decode_object(_bytes(letter, "value") or b"")
    except InvalidEvent:
        return None
    return next((members[name] for name in names if members.get(name) is not None), None)


def feature_of(letter: Letter) -> str | None:
    """The id that the mapping of a way in found, or the one in the record, or else its key."""
    try:
        return to_feature_id(letter.get("feature_id") or _member(letter, "feature_id", "id"))
    except InvalidEvent:
        return letter.get("key")


def observed_ns_of(letter: Letter, rules: Rules) -> int | None:
    """The time that the mapping of a way in found, or the one in the record."""
    try:
        return parse_time(letter.get("observed_at") or _member(letter, "observed_at", "updated_at"), rules.zone)
    except InvalidEvent:
        return None


def future_skew(letter: Letter, arrived_ms: int, rules: Rules) -> tuple[str, int]:
    """The feature of an event that was refused for its date, and how far ahead it was: `max_future` at the least."""
    observed_ns = observed_ns_of(letter, rules)
    skew_ms = 0 if observed_ns is None else observed_ns // NS_PER_MS - arrived_ms
    return feature_of(letter) or "(unknown)", max(skew_ms, rules.max_future_ms)


def _bytes(holder: dict[str, Any], name: str) -> bytes | None:
    if f"{name}_base64" in holder:
        return b64decode(holder[f"{name}_base64"])
    text: str | None = holder[name]
    return None if text is None else text.encode()
