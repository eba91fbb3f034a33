"""Parses and formats event times. Inside the core, a time is an integer of nanoseconds since 1970."""

import math
import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Final

from ..faults import InvalidEvent, Reason, shown

NS_PER_MS: Final = 1_000_000
NS_PER_SECOND: Final = 1_000_000_000
# The range of 64-bit nanoseconds: 1677-09-21 to 2262-04-11.
EARLIEST_NS: Final = -(2**63)
LATEST_NS: Final = 2**63 - 1

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)
_HEAD = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d", re.ASCII)
_TAIL = re.compile(r"(?:\.(\d{1,9}))?(Z|([+-])([01]\d|2[0-3]):?([0-5]\d))?", re.ASCII)
_FRACTION = re.compile(r"(?<=\d\d)[.,](\d+)", re.ASCII)
_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)


def parse_time(value: object, zone: tzinfo = UTC) -> int:
    """Nanoseconds for ISO 8601 text or an epoch number. Text with no zone is in `zone`.

    >>> parse_time("1970-01-01T01:00:01.5+01:00"), parse_time(1.5), parse_time(1_783_944_000_000)
    (1500000000, 1500000000, 1783944000000000000)
    """
    if type(value) is str:
        if len(value) <= 64:
            # Nearby events share their date and second, and often their fraction and zone. So both halves are cached.
            wall_ns = _wall_ns(value[:19])
            tail_ns = _tail_ns(value[19:]) if zone is UTC or value.endswith("Z") else None
            if wall_ns is not None and tail_ns is not None:
                return wall_ns + tail_ns
            return _parse_text(value, zone)
    elif type(value) is int or (type(value) is float and math.isfinite(value)):
        return _from_epoch(value)
    raise _not_a_time(value)


def format_time(ns: int) -> bytes:
    """UTC with `Z` and 0, 3, 6 or 9 decimals.

    >>> format_time(-750_000_000)
    b'1969-12-31T23:59:59.250Z'
    """
    fraction_ns = ns % NS_PER_SECOND
    fraction = _fraction_text(fraction_ns) if fraction_ns % NS_PER_MS else _MILLISECONDS[fraction_ns // NS_PER_MS]
    return _second_text(ns // NS_PER_SECOND) + fraction


@lru_cache(maxsize=4096)
def _wall_ns(head: str) -> int | None:
    if not _HEAD.fullmatch(head):
        return None
    try:
        return (datetime.fromisoformat(head + "Z") - _EPOCH) // _SECOND * NS_PER_SECOND
    except ValueError:
        return None


@lru_cache(maxsize=4096)
def _tail_ns(tail: str) -> int | None:
    """The fraction of a second minus the zone's offset from UTC. None if the text is not of the usual form."""
    found = _TAIL.fullmatch(tail)
    if found is None:
        return None
    offset_s = int(found[3] + "1") * (int(found[4]) * 3600 + int(found[5]) * 60) if found[3] else 0
    return int((found[1] or "").ljust(9, "0")) - offset_s * NS_PER_SECOND


def _parse_text(value: str, zone: tzinfo) -> int:
    text = value.strip().upper()
    number = _NUMBER.fullmatch(text)
    if number and not (len(text) == 8 and text.isdigit()):  # Eight digits are a date such as 20260713.
        return _from_epoch(float(text) if number[1] else int(text))
    fraction = _FRACTION.search(text)  # datetime would cut it to microseconds.
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise _not_a_time(value) from None
    moment = moment.replace(microsecond=0, tzinfo=moment.tzinfo or zone)
    return (moment - _EPOCH) // _SECOND * NS_PER_SECOND + (int(fraction[1][:9].ljust(9, "0")) if fraction else 0)


def _from_epoch(number: int | float) -> int:
    """Seconds below 1e11, then milliseconds below 1e14, microseconds below 1e17, and nanoseconds.

    >>> _from_epoch(10**17 - 1), _from_epoch(10**17), _from_epoch(10**400) == 10**400
    (99999999999999999000, 100000000000000000, True)
    """
    # When compiled, `abs(number)` would convert an integer to a float, and round it or overflow.
    size = abs(int(number))
    unit_ns = 10**9 if size < 10**11 else 10**6 if size < 10**14 else 10**3 if size < 10**17 else 1
    if isinstance(number, int):
        return number * unit_ns
    whole = math.floor(number)
    return whole * unit_ns + round((number - whole) * unit_ns / 1000) * 1000


def _not_a_time(value: object) -> InvalidEvent:
    return InvalidEvent(
        Reason.BAD_TIME,
        f"{shown(value)} is not a time: send ISO 8601, such as 2026-07-13T12:00:00Z, or an epoch number.",
    )


@lru_cache(maxsize=4096)
def _second_text(seconds: int) -> bytes:
    return (_EPOCH + seconds * _SECOND).isoformat()[:19].encode()


def _fraction_text(ns: int) -> bytes:
    digits = b"%09d" % ns
    while digits.endswith(b"000"):
        digits = digits[:-3]
    return b".%bZ" % digits if digits else b"Z"


_MILLISECONDS: Final = [_fraction_text(ms * NS_PER_MS) for ms in range(1000)]
