"""A finding is one condition that `status` reports, with a code, a level and a message that gives the remedy."""

from typing import Literal, NamedTuple

_DOWN = ("resized", "topic_lost", "partition_count", "position_lost", "no_worker", "stalled", "unreadable")


class Finding(NamedTuple):
    code: str
    level: Literal["ok", "warning", "down"]  # "down" when events are not being processed.
    message: str


def finding_of(code: str, message: str) -> Finding:
    return Finding(code, "down" if code in _DOWN else "ok" if code == "healthy" else "warning", message)
