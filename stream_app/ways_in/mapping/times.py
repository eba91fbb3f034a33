"""Chooses and reads the field that dates a record, and refuses a time that is unlikely to be the event's."""

import re
from contextlib import suppress
from datetime import UTC, date, timedelta, tzinfo
from typing import Any

from ...core.faults import InvalidEvent, Reason, shown
from ...errors import UsageError
from ...settings.mapping import RecordMapping
from .dates import Dates
from .faults import Ambiguous
from .fields import TIMES, Found, Path, fold, is_blank, whole
from .readers import ABSENT, FieldReader, SourceRecord, default_reader, reader_at, reader_of

STANDARD_DATES = Dates(UTC)
# The event format's own members, which may hold any epoch number.
_OWN = (("observed_at",), ("updated_at",))
# These match folded names: the time at which a database wrote a row, and the time of the fix that the row holds.
_WRITTEN = ("updatedat", "updated", "lastupdated")
_OBSERVED = re.compile(
    "timestamp|datetime|time|ts|(recorded|measured|captured|sampled|occurred|taken)(at|on|time)"
    "|(fix|gps|device|event|position|location|observation)(time|timestamp|datetime|ts)"
)
# In a field whose name matches _CALENDAR, a number below this (1973 as epoch seconds) is more likely a year,
# a date such as 20240713 or a spreadsheet's day number.
_EPOCH_SECONDS_MIN = 10**8
_CALENDAR = re.compile(r"(?<!up)dat[eu]|year|day")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d.*|\d{1,6}(\.\d+)?", re.ASCII)
# A clock that was never set starts at Unix's epoch or at GPS's. In a zone east of Greenwich that is the day before.
_UNSET_DAYS = ("1969-12-31", "1970-01-01", "1980-01-05", "1980-01-06")


class TimeSettings:
    """What the mapping says about times, parsed once."""

    def __init__(self, mapping: RecordMapping, zone: tzinfo) -> None:
        self.dates = Dates(zone, mapping.time_format, mapping.date_order, mapping.clock_change)
        self.envelope_dates = Dates(zone, clock_change=mapping.clock_change)
        self.fixed, self.earliest = (_setting(mapping, name, zone) for name in ("fixed_time", "min_time"))


class TimePlan:
    def __init__(self, mapping: RecordMapping, settings: TimeSettings, source: SourceRecord) -> None:
        self._settings, self._dates, self._format = settings, settings.dates, mapping.time_format
        self._is_named = bool(mapping.time_field)
        # A change's own time wins over the row's columns, and `time_field` wins over both.
        self._is_changes = source.envelope.is_row and source.envelope.observed_at is not None and not self._is_named
        self._day: FieldReader | None = None  # A column with the date, if `time` may hold only a time of day.
        self._rival: FieldReader | None = None  # The fix's own time, if the obvious one is when the row was written.
        if settings.fixed or self._is_changes:
            self.reader = FieldReader("the same for all" if settings.fixed else "the change's")
        elif mapping.time_field:
            self.reader = reader_of(mapping.time_field, source.finder())
        else:
            self.reader = default_reader(source, "observed_at", "updated_at", TIMES)
            self._find_companions(source, self.reader.path)
        self.path: Path = ()  # The field that the last time came from, which is therefore no property.

    def __str__(self) -> str:
        if self._settings.fixed or self._is_changes:
            return self.reader.name
        day = f"{self._day.name} and " if self._day and not self.path else ""
        return f"{day}{self.reader.name} ({self._dates})"

    def read(self, source: SourceRecord) -> str:
        """The event's time in UTC, as ISO 8601."""
        if self._settings.fixed:
            return self._settings.fixed
        envelope = source.envelope
        # A delete always has its envelope's time, since a deleted row's column has the time of its last update.
        if envelope.observed_at is not None and (self._is_changes or envelope.op == "delete"):
            return STANDARD_DATES.read(envelope.observed_at)
        value = self.reader.read(source)
        self.path = self.reader.path
        if value is ABSENT or value is None or value == "":
            raise self.reader.lack(source, Reason.MISSING_TIME, "time")
        if not (self.path or self._is_named):  # The envelope's time, which `time_format` does not describe.
            return self._settings.envelope_dates.read(value)
        if self._day is not None and (day := self._day_of(value, source)) is not None:
            self.path = ()
            time = self._dates.read_parts(whole(day.value), value)
        else:
            time = self._dates.read(value) if type(value) is str else self._from_number(value, envelope.is_row)
        if time < (self._settings.earliest or "1981"):
            self._check_early(time, value)
        if self._rival is not None:
            self._check_rival(self._rival, time, value, source)
        return time

    def as_written(self, source: SourceRecord) -> Any:
        """The record's time before it is parsed, or None."""
        value = self.reader.read(source)
        day = self._day_of(value, source)
        return f"{day.value} {value}" if day else None if value is ABSENT else value

    def paths(self, source: SourceRecord) -> list[Path]:
        day = self._day_of(self.reader.read(source), source)
        return self.reader.paths(source) + ([day.path] if day else [])

    def _find_companions(self, source: SourceRecord, path: Path) -> None:
        name = fold(path[-1]) if path else ""
        if name == "time" and (day := source.finder().obvious(("date",))):
            self._day = reader_at(day)
        if name in _WRITTEN:
            level = source.fields[path[0]] if len(path) > 1 else source.fields
            if other := next(filter(is_rival, level), None):
                self._rival = reader_at(Found(None, (*path[:-1], other)))

    def _day_of(self, value: Any, source: SourceRecord) -> Found | None:
        """The date column's value, if `value` is only a time of day."""
        if self._day is None or not _TIME_OF_DAY.fullmatch(str(value)):
            return None
        day = self._day.read(source)
        return None if ":" in str(day) else Found(day, self._day.path)

    def _from_number(self, value: Any, is_row: bool) -> str:
        if type(value) in (int, float) and not self._format:
            if is_row and type(value) is int and abs(value) < 100_000:  # Debezium writes a `date` column as days.
                return self._dates.read(str(date(1970, 1, 1) + timedelta(days=value)))
            if self.path in _OWN:
                return STANDARD_DATES.read(value)
        if type(value) in (int, float) and 0 < value < _EPOCH_SECONDS_MIN and self.path:
            value = str(whole(value)) if _CALENDAR.search(self.path[-1].lower()) else value
        return self._dates.read(value)

    def _check_early(self, time: str, value: Any) -> None:
        if earliest := self._settings.earliest:
            if time[:19] < earliest[:19]:
                raise InvalidEvent(Reason.BAD_TIME, f"{shown(value)} is before `min_time`: correct it, or the setting.")
            return
        is_epoch = self._dates.is_epoch(value)
        if self._format == "epoch" or self.path == _OWN[0] or (self.path in _OWN and is_epoch):
            return
        if is_epoch and time > "1960" and time != "1970-01-01T00:00:00Z" and time[:10] not in _UNSET_DAYS[2:]:
            raise Ambiguous(
                Reason.BAD_TIME,
                f"The time {shown(value)} would be {time} as an epoch number: if that is right, set --time-format "
                "epoch; if a clock was not set, --min-time; and otherwise --time-field or --time-format.",
            )
        if time[:10] in _UNSET_DAYS and (is_epoch or ":" in str(value) or self._day):
            raise InvalidEvent(
                Reason.BAD_TIME,
                f"The time {time} is that of a clock that was never set: if it is right, set an earlier --min-time.",
            )

    def _check_rival(self, rival: FieldReader, time: str, value: Any, source: SourceRecord) -> None:
        other = rival.read(source)
        if other is ABSENT or is_blank(other) or other == value:
            return
        differs = ":" in str(other)  # A value that is no whole time may still be a time of day.
        with suppress(InvalidEvent):
            differs = "1981" < self._dates.read(other) != time
        if differs:
            raise Ambiguous(
                Reason.BAD_TIME,
                f"The record has two times, `{rival.name}` and `{self.reader.name}`: set --time-field to the one that "
                "says which state is newer. For a fix, that is when it was taken, and not when it was stored.",
            )


def is_rival(name: str) -> bool:
    return bool(_OBSERVED.fullmatch(fold(name)))


def _setting(mapping: RecordMapping, name: str, zone: tzinfo) -> str | None:
    try:
        dates = Dates(zone, None, mapping.date_order, mapping.clock_change)
        return getattr(mapping, name) and dates.read(getattr(mapping, name))
    except InvalidEvent:
        raise UsageError(f"The setting `{name}` is wrong: write ISO 8601, such as 2026-07-13.") from None
