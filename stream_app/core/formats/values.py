"""The checks that all kinds of record share: a JSON object, nested within the limit, with valid ids."""

from typing import Any, Final

from ..faults import InvalidEvent, Reason, shown
from .codecs import from_json
from .schemas import MAX_NAME_LENGTH

MAX_DEPTH: Final = 128


def decode_object(value: bytes) -> dict[str, Any]:
    """Decode a JSON object. Raises InvalidEvent for anything else, or if it nests deeper than the limit."""
    try:
        members = from_json(value)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise InvalidEvent(Reason.BAD_JSON, f"The record is not JSON ({error}): send one UTF-8 JSON object.") from None
    check_depth(members, value, MAX_DEPTH)
    if not isinstance(members, dict):
        raise InvalidEvent(Reason.BAD_JSON, f"The record is {shown(members)}: send one JSON object for each event.")
    return members


def to_feature_id(value: object) -> str:
    """A valid id as text. An integer names the same feature as its decimal text."""
    text = value if type(value) is str else str(value) if type(value) is int else ""
    if 0 < len(text) <= MAX_NAME_LENGTH:
        return text
    raise InvalidEvent(
        Reason.BAD_ID,
        f"{shown(value)} is not a feature id: send an integer, or text of 1 to {MAX_NAME_LENGTH} characters.",
    )


def check_depth(value: object, text: bytes, limit: int) -> None:
    """Raises if `value` nests deeper than `limit`. `text` is its JSON, by which most values pass without a walk."""
    if text.count(b"[") + text.count(b"{") < MAX_DEPTH:
        return
    level = [value]
    for _ in range(limit):
        level = [
            child
            for parent in level
            if isinstance(parent, (dict, list))
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    if level:
        raise too_deep()


def too_deep() -> InvalidEvent:
    return InvalidEvent(Reason.TOO_DEEP, f"The record nests more than {MAX_DEPTH} levels deep: flatten it.")
