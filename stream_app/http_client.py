"""Shared by the commands that call other systems over HTTP: `poll` and `sink webhook`."""

from contextlib import suppress
from email.utils import parsedate_to_datetime

_RETRY_AFTER_MAX_S = 86_400


def retry_after_s(header: str, now_s: float) -> float:
    """Parse a Retry-After header, which has seconds or a date. The wait is at most a day, and 0 if it is invalid."""
    with suppress(ValueError, OverflowError):
        wait_s = int(header) if header.strip().isdecimal() else parsedate_to_datetime(header).timestamp() - now_s
        return min(max(0, wait_s), _RETRY_AFTER_MAX_S)
    return 0
