"""Times as people write them. An ambiguous one is refused, with the name of the setting that would decide it."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

from dateutil import parser

from ...core.faults import InvalidEvent, Reason, shown
from ...core.formats.times import EARLIEST_NS, LATEST_NS, NS_PER_SECOND, format_time, parse_time
from .fields import whole
from .notices import Notices

_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][+-]?\d+)?", re.ASCII)
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d([0-5]\d){1,2}", re.ASCII)
_NUMERIC_DATE = re.compile(r"(\d{1,4})[./-] ?(\d\d?)[./-] ?(\d\d?)", re.ASCII)
_YEAR_FIRST = re.compile(r"\d{4}\D")
# dateutil reads GMT+2 as POSIX does, two hours behind; people mean ahead.
_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[+-]\d)")
# JavaScript, Java and Go add the zone's name, and Go a monotonic clock. They are dropped only after an offset.
_AFTER_OFFSET = re.compile(
    r"(?:(?<=[+-]\d{4})|(?<=[+-]\d\d:\d\d)|(?<=\dZ)) ?[(\[][^()\[\]]*[)\]]$"
    r"|(?<=\d [+-]\d{4}) (?:[A-Z][A-Za-z]{2,4}|[+-]\d\d|[+-]\d{4})(?: m=[+-][\d.]+)?$"
)
_PAST_MICROSECONDS = re.compile(r"(?<=:\d\d[.,]\d{6})\d+", re.ASCII)
_LOCAL = re.compile(r"\d{4}-?\d\d-?\d\d[T ][\d:.,]+", re.ASCII | re.IGNORECASE)
# Numbers of a pattern that stand side by side, such as %H%M. A leading year has its four digits in any case.
_RUN = re.compile(r"((?:%Y)?)((?:%[mdyHIMS]|(?<=%[md])%Y){2,})(?!%)")
_DIRECTIVES = dict.fromkeys(("%m", "%d", "%y", "%H", "%I", "%M", "%S"), r"\d\d?") | {"%Y": r"\d{4}"}
_EPOCH_DOUBTFUL_NS = 3652 * 86_400 * NS_PER_SECOND  # Until 1980.
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SPREADSHEET_DAYS = (20_000, 80_000)  # 1954 to 2119; as epoch seconds, all on the first day of 1970.
_YEARS = (1678, 2261)
# Whether the day, and whether the year, comes first.
_ORDERS = {"dmy": (True, False), "mdy": (False, False), "ymd": (False, True)}
_LENGTH_MAX = 100


class Dates:
    def __init__(
        self, zone: tzinfo, pattern: str | None = None, order: str | None = None, notices: Notices | None = None
    ) -> None:
        self._zone, self._pattern, self._order = zone, pattern, order
        self._notices = notices or Notices()
        self._from_text = lru_cache(maxsize=4096)(self._read_text)

    def read(self, value: object) -> str:
        """The instant in UTC, as ISO 8601."""
        if type(value) in (int, float) and self._pattern not in (None, "epoch"):
            value = str(whole(value))
        if isinstance(value, str) and len(value) <= _LENGTH_MAX:
            return self._from_text(value)
        return _iso_text(self._from_epoch(value), value)

    def read_parts(self, day: object, time_of_day: object) -> str:
        if day in (None, ""):
            raise InvalidEvent(Reason.MISSING_TIME, "The record has a time of day, but its date is empty: fill it in.")
        if ":" not in str(time_of_day) and self._pattern is None:
            raise _bad(time_of_day, "is beside a date, but is not written as 12:30: set --time-field and --time-format")
        return self.read(f"{day} {time_of_day}")

    def _read_text(self, value: str) -> str:
        text = " ".join(value.split())
        # datetime ends at microseconds.
        finer = _PAST_MICROSECONDS.search(text)
        cut, finer_ns = (_PAST_MICROSECONDS.sub("", text), int(finer[0][:3].ljust(3, "0"))) if finer else (text, 0)
        if self._pattern not in (None, "epoch", "excel"):
            moment = self._by_pattern(cut)
        elif self._pattern is None and _COMPACT.fullmatch(text):
            moment = self._by_dateutil(text)
        elif _NUMBER.fullmatch(text):
            return _iso_text(self._from_number(text.replace(",", ".")), value)
        else:
            with suppress(InvalidEvent):
                return _iso_text(self._from_iso(text), value)
            moment = self._by_dateutil(cut)
        return _iso_text(self._from_iso(moment.isoformat()) + finer_ns, value)

    def _from_iso(self, text: str) -> int:
        time_ns = parse_time(text, self._zone)
        if self._zone is not UTC and _LOCAL.fullmatch(text):
            local = datetime.fromisoformat(text.upper()).replace(tzinfo=self._zone)
            first, second = local.utcoffset() or timedelta(), local.replace(fold=1).utcoffset() or timedelta()
            if first != second:
                fault = (
                    "comes twice, as the clocks go back" if first > second else "is skipped as the clocks go forward"
                )
                self._notices.warn(
                    fault,
                    f"{text} {fault} in {self._zone}, and is read as {format_time(time_ns).decode()}, so events of "
                    "that hour may be out of order: write times in UTC or with their offset.",
                )
        return time_ns

    def _from_epoch(self, value: object) -> int:
        time_ns = parse_time(value, self._zone)
        if abs(time_ns) < _EPOCH_DOUBTFUL_NS and self._pattern is None:
            self._notices.warn(
                "epoch",
                f"The time {shown(value)} is read as an epoch number, {format_time(time_ns).decode()}: "
                "if that is right, set --time-format epoch, and otherwise --time-field or --time-format.",
            )
        return time_ns

    def _from_number(self, text: str) -> int:
        number = float(text)
        if self._pattern == "excel" and 0 < number < 200_000:
            # A fraction of a day is seldom saved with enough digits for fractions of a second.
            return self._from_iso((_SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))).isoformat())
        if self._pattern == "excel":
            raise _bad(text, "is not a spreadsheet's day number: correct it, or --time-format")
        if self._pattern is None and _SPREADSHEET_DAYS[0] <= number < _SPREADSHEET_DAYS[1]:
            raise _bad(text, "may be a spreadsheet's day number or epoch seconds: set --time-format to excel or epoch")
        if self._pattern is None and len(text) == 4 and _YEARS[0] <= number <= _YEARS[1]:
            raise _bad(text, "may be a year or epoch seconds: set --time-format to %Y or epoch")
        if "e" in text.lower():
            raise _bad(text, "has been rounded by a spreadsheet: save the column with all its digits")
        if self._pattern is None and len(text) == 8 and text.isdigit():  # A date such as 20260713.
            return parse_time(text, self._zone)
        return self._from_epoch(float(text) if "." in text else int(text))

    def _by_pattern(self, text: str) -> datetime:
        try:
            return datetime.strptime(_with_leading_zeros(text, self._pattern or ""), self._pattern or "")
        except (ValueError, re.error):
            with suppress(ValueError):  # ISO 8601 means one thing, so a punctuation or a corrected row may use it.
                return datetime.fromisoformat(text)
            raise _bad(text, f"does not match the pattern {self._pattern!r}: correct it, or --time-format") from None

    def _by_dateutil(self, text: str) -> datetime:
        orders = ["ymd"] if _YEAR_FIRST.match(text) or text.isdigit() else [self._order] if self._order else _ORDERS
        plain = _BEFORE_OFFSET.sub(" ", _AFTER_OFFSET.sub("", text)).replace("(", " ").replace(")", "")
        readings: set[datetime] = set()
        for order in orders:
            day_first, year_first = _ORDERS[order]
            with suppress(ValueError, ArithmeticError):
                # A part that the text lacks comes from the default, so the two results then differ.
                one, other = (
                    parser.parse(plain, default=default, dayfirst=day_first, yearfirst=year_first, tzinfos=_zone_of)
                    for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
                )
                if one != other:
                    raise _bad(text, "is not a whole date: join its parts, as in --time-field '{date} {time}'")
                # dateutil takes an order as a hint, and swaps the parts where it does not fit.
                if (parts := _NUMERIC_DATE.match(text)) is None or int(parts[order.index("m") + 1]) == one.month:
                    readings.add(one)
        if len(readings) > 1:
            days = " or ".join(sorted({str(reading.date()) for reading in readings}))
            raise _bad(text, f"is ambiguous, as it could be {days}: set --date-order to dmy or mdy, or --time-format")
        if not readings:
            raise _bad(text, "is not a time: write ISO 8601, such as 2026-07-13T12:00:00Z, or set --time-format")
        return readings.pop()


def _with_leading_zeros(text: str, pattern: str) -> str:
    """A clock time that was saved as a number has lost its zeros, and strptime would read 130 as 13:00."""
    if (runs := _runs(pattern)) is None or (found := runs[0].fullmatch(text)) is None:
        return text
    for group, (width, may_pad) in reversed(list(enumerate(runs[1], 1))):
        if len(found[group]) < width and not may_pad:
            raise _bad(found.string, f"has too few digits for the pattern {pattern!r}: write its leading zeros")
        text = text[: found.start(group)] + found[group].zfill(width) + text[found.end(group) :]
    return text


@lru_cache(maxsize=16)
def _runs(pattern: str) -> tuple[re.Pattern[str], list[tuple[int, bool]]] | None:
    """An expression with a group for each run of a pattern; and each run's width, and whether zeros can lead it."""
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
    """Refuses a zone's name with no offset. Left alone, dateutil would take the machine's zone if the names match."""
    if name and offset_s is None:
        raise _bad(name, "names several zones: write an offset, or put the letters in --time-format and set --timezone")
    return UTC if offset_s == 0 else offset_s


def _iso_text(time_ns: int, value: object) -> str:
    if not EARLIEST_NS <= time_ns <= LATEST_NS:
        raise _bad(value, "is outside the years 1678 to 2261: correct it")
    return format_time(time_ns).decode()


def _bad(value: object, why: str) -> InvalidEvent:
    return InvalidEvent(Reason.BAD_TIME, f"{shown(value)} {why}.")
