"""What stays, stops and trips share: how a span of time is written, and when an unfinished one is published again."""

from typing import Final

from ..formats.times import NS_PER_SECOND, format_time

_REFRESH_NS: Final = 60 * NS_PER_SECOND


def time_text(time_ns: int) -> str:
    return format_time(time_ns).decode()


def seconds_of(length_ns: int) -> object:
    """A whole number, if it is one."""
    return length_ns / NS_PER_SECOND if length_ns % NS_PER_SECOND else length_ns // NS_PER_SECOND


def is_refresh_due(start_ns: int, put_ns: int, time_ns: int) -> bool:
    """After a minute, or once the span has grown by an eighth. So the bytes of all its revisions grow only linearly."""
    return time_ns - put_ns >= max(_REFRESH_NS, (put_ns - start_ns) // 8)


def next_wake_ns(silent_ns: int, max_gap_ns: int, expire_ns: int | None) -> int | None:
    """After a silence of this length: how long until it passes `max_gap`, or else `expire_after`."""
    wait_ns = max_gap_ns - silent_ns if silent_ns < max_gap_ns else None
    if expire_ns is not None and silent_ns < expire_ns and (wait_ns is None or expire_ns - silent_ns < wait_ns):
        return expire_ns - silent_ns
    return wait_ns
