"""Parses times as people write them. An ambiguous time is refused, and the error names the setting that decides it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

from dateutil import parser

from ...core.faults import InvalidEvent, Reason, shown
from ...core.formats.times import EARLIEST_NS, LATEST_NS, NS_PER_SECOND, format_time, parse_time
from .faults import Ambiguous
from .fields import whole

_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][+-]?\d+)?", re.ASCII)
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d([0-5]\d){1,2}", re.ASCII)
_NUMERIC_DATE = re.compile(r"(\d{1,4})[./-] ?(\d\d?)[./-] ?(\d\d?)", re.ASCII)
_WHOLE_NUMERIC_DATE = re.compile(r"\d\d?[./-] ?\d\d?[./-] ?(\d{4}|\d\d)(?!\d)", re.ASCII)
_YEAR_FIRST = re.compile(r"\d{4}\D")
# dateutil reads GMT+2 as POSIX does, as two hours behind UTC. People mean two hours ahead.
_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[+-]\d)")
# JavaScript, Java and Go append the zone's name, and Go also a monotonic clock. These are dropped if they follow an
# offset.
_AFTER_OFFSET = re.compile(
    r"(?:(?<=[+-]\d{4})|(?<=[+-]\d\d:\d\d)|(?<=\dZ)) ?[(\[][^()\[\]]*[)\]]$"
    r"|(?<=\d [+-]\d{4}) (?:[A-Z][A-Za-z]{2,4}|[+-]\d\d|[+-]\d{4})(?: m=[+-][\d.]+)?$"
)
_USUAL_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?(Z|[+-]\d\d:?\d\d)?", re.ASCII)
_ISO_OFFSET = re.compile(r"(?:Z|[T ][\d:.,]+ ?[+-][\d:.]+)$", re.ASCII | re.IGNORECASE)
# The minutes, seconds and fraction of a time of day. An offset such as +02:00 does not match.
_PAST_THE_HOUR = re.compile(r"(?<![\d+:-])\d\d?(:([0-5]\d)(?::([0-5]\d)(?:([.,])(\d+))?)?)(?![\d:]|[.,]\d)", re.ASCII)
# A run of adjacent numeric directives in a pattern, such as %H%M. A leading %Y always has its four digits.
_RUN = re.compile(r"((?:%Y)?)((?:%[mdyHIMS]|(?<=%[md])%Y){2,})(?!%)")
_DIRECTIVES = dict.fromkeys(("%m", "%d", "%y", "%H", "%I", "%M", "%S"), r"\d\d?") | {"%Y": r"\d{4}"}
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
# As day numbers these are 1954 to 2119. As epoch seconds they are all on 1970-01-01.
_SPREADSHEET_DAYS = (20_000, 80_000)
_YEARS = (1678, 2261)
# dateutil's `dayfirst` and `yearfirst` for each `date_order`.
_ORDERS = {"dmy": (True, False), "mdy": (False, False), "ymd": (False, True)}
_LENGTH_MAX = 100


class Dates:
    def __init__(
        self, zone: tzinfo, pattern: str | None = None, order: str | None = None, clock_change: str | None = None
    ) -> None:
        self._zone, self._pattern, self._clock_change = zone, pattern, clock_change
        self._stated_order = self._order = order
        self._is_strptime = pattern not in (None, "epoch", "excel")
        self._from_text = lru_cache(maxsize=4096)(self._read_text)
        self._wall_clock = lru_cache(maxsize=4096)(self._read_wall_clock)
        self._offsets_ns = lru_cache(maxsize=4096)(self._offsets_at)

    def __str__(self) -> str:
        return ", ".join(filter(None, (self._pattern or self._order, str(self._zone))))

    def read(self, value: object) -> str:
        """The instant in UTC, as ISO 8601."""
        if not isinstance(value, str):
            if type(value) not in (int, float) or self._pattern in (None, "epoch"):
                return _iso_text(parse_time(value), value)
            value = str(whole(value))
        # Most times are ISO 8601 in UTC, which is parsed in less time than a cache would take to miss.
        if value.endswith("Z") and len(value) > 19 and value[4] == "-" and not self._is_strptime:
            try:
                return _iso_text(parse_time(value), value)
            except InvalidEvent:
                pass
        return self._from_text(value) if len(value) <= _LENGTH_MAX else _iso_text(parse_time(value), value)

    def is_epoch(self, value: object) -> bool:
        """Whether `read` takes the value for an epoch number."""
        text = str(value).strip()
        could_be_date = type(value) is str and self._pattern is None
        is_date = could_be_date and (_COMPACT.fullmatch(text) or (len(text) == 8 and text.isdigit()))
        return self._pattern in (None, "epoch") and bool(_NUMBER.fullmatch(text)) and not is_date

    def learn_order(self, values: Iterable[object]) -> None:
        """Take the order of day, month and year from these times, if no setting gives it and only one fits them all."""
        if self._stated_order or self._pattern:
            return
        texts = (value for value in values if type(value) is str and not _YEAR_FIRST.match(value))
        days = {found[0] for text in texts if (found := _WHOLE_NUMERIC_DATE.match(text))}
        fitting = [orders for day in days if (orders := {one for one in _ORDERS if _fits(day, one)})]
        common = set.intersection(*fitting) if fitting else set()
        if (order := common.pop() if len(common) == 1 else None) != self._order:
            self._order = order
            self._from_text.cache_clear()
            self._wall_clock.cache_clear()

    def read_parts(self, day: object, time_of_day: object) -> str:
        if day in (None, ""):
            raise InvalidEvent(Reason.MISSING_TIME, "The record has a time of day, but its date is empty: fill it in.")
        if ":" not in str(time_of_day) and self._pattern is None:
            raise _bad(time_of_day, "is beside a date, but is not written as 12:30: set --time-field and --time-format")
        return self.read(f"{day} {time_of_day}")

    def _read_text(self, value: str) -> str:
        if not self._is_strptime and (usual := _USUAL_ISO.fullmatch(value)):
            time_ns, is_local = parse_time(value), not usual[1]
        elif self.is_epoch(text := " ".join(value.split())) or (self._pattern == "excel" and _NUMBER.fullmatch(text)):
            time_ns, is_local = self._from_number(text.replace(",", "."))
        else:
            time_ns, is_local = self._by_hour(text)
        return _iso_text(self._from_local(time_ns, value) if is_local and self._zone is not UTC else time_ns, value)

    def _by_hour(self, text: str) -> tuple[int, bool]:
        """Parsing is slow, so the whole hour is parsed and cached, and the minutes and seconds are added to it."""
        if (found := _PAST_THE_HOUR.search(text)) is None or ":%M" not in (self._pattern or ":%M"):
            return self._wall_clock(text)
        _, minutes, seconds, mark, fraction = found.groups("")
        zeros = ":00" + (":00" if seconds else "") + (f"{mark}0" if fraction else "")
        try:
            hour_ns, is_local = self._wall_clock(text[: found.start(1)] + zeros + text[found.end(1) :])
        except InvalidEvent:
            return self._wall_clock(text)  # The error then shows the time as it was written.
        past_ns = (int(minutes) * 60 + int(seconds or 0)) * NS_PER_SECOND + int(fraction[:9].ljust(9, "0"))
        return hour_ns + past_ns, is_local

    def _read_wall_clock(self, text: str) -> tuple[int, bool]:
        """Returns the time, and whether it has no offset. Such a local time is returned as if it were in UTC."""
        if self._is_strptime:
            return _from_iso(self._by_pattern(text).isoformat())
        if not _COMPACT.fullmatch(text):
            with suppress(InvalidEvent):
                return _from_iso(text)
        return _from_iso(self._by_dateutil(text).isoformat())

    def _from_local(self, wall_ns: int, text: str) -> int:
        before_ns, after_ns = self._offsets_ns(wall_ns // (60 * NS_PER_SECOND))
        if before_ns != after_ns and self._clock_change is None:
            fault = "comes twice, as the clocks go back" if before_ns > after_ns else "is skipped as the clocks go on"
            raise _ambiguous(
                text,
                f"is ambiguous, since in {self._zone} that hour {fault}: write times with their offset, or set "
                "--clock-change to before or after, for the offset before the change or the one after it",
            )
        return wall_ns - (after_ns if self._clock_change == "after" else before_ns)

    def _offsets_at(self, minute: int) -> tuple[int, int]:
        """The zone's offsets at a minute of its wall clock. They differ only in an hour in which the clocks change."""
        local = datetime(1970, 1, 1, tzinfo=self._zone) + timedelta(minutes=minute)
        before, after = (local.replace(fold=fold).utcoffset() or timedelta() for fold in (0, 1))
        return int(before.total_seconds()) * NS_PER_SECOND, int(after.total_seconds()) * NS_PER_SECOND

    def _from_number(self, text: str) -> tuple[int, bool]:
        number = float(text)
        if self._pattern == "excel" and 0 < number < 200_000:
            # A fraction of a day is seldom saved with enough digits for fractions of a second.
            return _from_iso((_SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))).isoformat())
        if self._pattern == "excel":
            raise _bad(text, "is not a spreadsheet's day number: correct it, or --time-format")
        if self._pattern is None and _SPREADSHEET_DAYS[0] <= number < _SPREADSHEET_DAYS[1]:
            raise _ambiguous(
                text, "may be a spreadsheet's day number or epoch seconds: set --time-format to excel or epoch"
            )
        if self._pattern is None and len(text) == 4 and _YEARS[0] <= number <= _YEARS[1]:
            raise _ambiguous(text, "may be a year or epoch seconds: set --time-format to %Y or epoch")
        if "e" in text.lower():
            raise _bad(text, "has been rounded by a spreadsheet: save the column with all its digits")
        return parse_time(float(text) if "." in text else int(text)), False

    def _by_pattern(self, text: str) -> datetime:
        try:
            return datetime.strptime(_with_leading_zeros(text, self._pattern or ""), self._pattern or "")
        except (ValueError, re.error):
            # ISO 8601 is unambiguous, so it is always accepted, as in a punctuation or a corrected row.
            with suppress(ValueError):
                return datetime.fromisoformat(text)
            raise _bad(text, f"does not match the pattern {self._pattern!r}: correct it, or --time-format") from None

    def _by_dateutil(self, text: str) -> datetime:
        orders = ["ymd"] if _YEAR_FIRST.match(text) or text.isdigit() else [self._order] if self._order else _ORDERS
        plain = _BEFORE_OFFSET.sub(" ", _AFTER_OFFSET.sub("", text)).replace("(", " ").replace(")", "")
        readings: set[datetime] = set()
        for order in orders:
            day_first, year_first = _ORDERS[order]
            with suppress(ValueError, ArithmeticError):
                # dateutil fills a missing part from the default, so two different defaults reveal an incomplete date.
                one, other = (
                    parser.parse(plain, default=default, dayfirst=day_first, yearfirst=year_first, tzinfos=_zone_of)
                    for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
                )
                if one != other:
                    raise _bad(text, "is not a whole date: join its parts, as in --time-field '{date} {time}'")
                # dateutil takes an order only as a hint, and swaps day and month if the order does not fit.
                if (parts := _NUMERIC_DATE.match(text)) is None or int(parts[order.index("m") + 1]) == one.month:
                    readings.add(one)
        if len(readings) > 1:
            days = " or ".join(sorted({str(reading.date()) for reading in readings}))
            raise _ambiguous(
                text, f"is ambiguous, as it could be {days}: set --date-order to dmy or mdy, or --time-format"
            )
        if not readings:
            raise _bad(text, "is not a time: write ISO 8601, such as 2026-07-13T12:00:00Z, or set --time-format")
        return readings.pop()


def _from_iso(text: str) -> tuple[int, bool]:
    return parse_time(text), not _ISO_OFFSET.search(text)


def _fits(day: str, order: str) -> bool:
    """Whether a date such as 13/07/24 can be in this order."""
    parts = dict(zip(order, re.findall(r"\d+", day), strict=True))
    return 1 <= int(parts["m"]) <= 12 and 1 <= int(parts["d"]) <= 31 and len(parts["y"]) > 1


def _with_leading_zeros(text: str, pattern: str) -> str:
    """Restore the leading zeros of a clock time that was saved as a number, since strptime would read 130 as 13:00."""
    if (runs := _runs(pattern)) is None or (found := runs[0].fullmatch(text)) is None:
        return text
    for group, (width, may_pad) in reversed(list(enumerate(runs[1], 1))):
        if len(found[group]) < width and not may_pad:
            raise _bad(found.string, f"has too few digits for the pattern {pattern!r}: write its leading zeros")
        text = text[: found.start(group)] + found[group].zfill(width) + text[found.end(group) :]
    return text


@lru_cache(maxsize=16)
def _runs(pattern: str) -> tuple[re.Pattern[str], list[tuple[int, bool]]] | None:
    """A regex with a group for each run in the pattern, and for each run its width and whether it may be padded."""
    expression, runs, at = "", [], 0

    def between(part: str) -> str:
        pieces = re.findall(r"%.|.", " ".join(re.split(r"\s+", part)))
        return "".join(_DIRECTIVES.get(one, ".+?") if len(one) == 2 else re.escape(one) for one in pieces)

    for run in _RUN.finditer(pattern):
        width = len(run[0]) + 2 * run[0].count("%Y")
        expression += between(pattern[at : run.start()]) + rf"(\d{{1,{width}}})"
        runs.append((width, not run[1] and len(run[0]) <= 6))
        at = run.end()
    return (re.compile(expression + between(pattern[at:]), re.IGNORECASE), runs) if runs else None


def _zone_of(name: str | None, offset_s: int | None) -> tzinfo | int | None:
    """Refuse a zone name that has no offset. By default dateutil would use the machine's zone if the names match."""
    if name and offset_s is None:
        raise _ambiguous(
            name, "names several zones: write an offset, or put the letters in --time-format and set --timezone"
        )
    return UTC if offset_s == 0 else offset_s


def _iso_text(time_ns: int, value: object) -> str:
    if not EARLIEST_NS <= time_ns <= LATEST_NS:
        raise _bad(value, "is outside the years 1678 to 2261: correct it")
    return format_time(time_ns).decode()


def _ambiguous(value: object, why: str) -> Ambiguous:
    return Ambiguous(Reason.BAD_TIME, f"{shown(value)} {why}.")


def _bad(value: object, why: str) -> InvalidEvent:
    return InvalidEvent(Reason.BAD_TIME, f"{shown(value)} {why}.")
