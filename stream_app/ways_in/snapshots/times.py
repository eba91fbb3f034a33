"""Finds a snapshot's time, as the setting `snapshot_time` directs."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from ...core.faults import InvalidEvent
from ...core.formats.times import LATEST_NS, NS_PER_MS, parse_time
from ...core.rules import Rules
from ...errors import StreamAppError, UsageError
from ...kafka.clients import now_ms
from ...settings.mapping import RecordMapping
from ...text import instant
from ..mapping.dates import Dates
from ..mapping.fields import Finder, is_blank

# Some file systems allow no colon in a name, so the parts of a time may have other separators, or none.
_DATE_IN_NAME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?([0-3]\d)"
    r"(?:(?:[-_. T]?| at )([0-2]\d)(?:[-_.:h]?([0-5]\d)(?:[-_.:]?([0-5]\d)(\.\d+)?)?)?(Z|[+-][01]\d:?[0-5]\d)?)?(?!\d)",
    re.ASCII,
)
# A date, then an optional time of day, and AM or PM. The marker stands alone, unlike the PM of PM10.
_TWELVE_HOURS = re.compile(
    r"((?<!\d)(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d)"
    r"(?:(?:[-_. T]?| at )(\d\d?)(?:[-_.:h]?([0-5]\d)(?:[-_.:]?([0-5]\d)(\.\d+)?)?)?)?"
    r"[-_.\s]?([ap])\.?m(?![a-z0-9])",
    re.IGNORECASE,
)
_EPOCH_IN_NAME = re.compile(r"(?<!\d)1\d{9}(\d{3})?(?!\d)", re.ASCII)


class SnapshotTime:
    def __init__(self, spec: str, mapping: RecordMapping, rules: Rules) -> None:
        self._spec = mapping.fixed_time if spec == "now" and mapping.fixed_time else spec
        self._rules = rules
        self._standard = Dates(rules.zone, None, mapping.date_order, mapping.clock_change)
        self._own = Dates(rules.zone, mapping.time_format, mapping.date_order, mapping.clock_change)
        self.is_now = self._spec == "now"
        self.is_field = self._spec.startswith("$.")
        if not self.is_field and self._spec not in ("now", "name"):
            try:
                self.read(self._spec)
            except InvalidEvent:
                raise UsageError(
                    "The setting `snapshot_time` is wrong: write a time such as 2026-07-13T12:00:00Z, "
                    'a field such as $.metadata.generated, "name" or "now".'
                ) from None

    def field_in(self, document: Any) -> Any:
        """The value of the field that `snapshot_time` names, or None if that field is missing or blank."""
        found = Finder(document).named(self._spec) if isinstance(document, dict) else None
        return None if found is None or is_blank(found.value) else found.value

    def of(self, what: str, name: str, document: Callable[[], Any], fetched_ms: int) -> int:
        """The snapshot's time in nanoseconds. `what` names the snapshot in messages, and `name` is its file's name."""
        if self.is_now:
            return fetched_ms * NS_PER_MS
        value: Any = self._spec
        if self._spec == "name":
            if (value := _time_in(PurePath(name).name)) is None:
                raise StreamAppError(
                    f"{what} needs exactly one time in its name: name it like fires-2026-07-13T1200Z.json, "
                    "or change `snapshot_time`."
                )
        elif self.is_field and (value := self.field_in(found := document())) is None:
            listing = Finder(found).listing() if isinstance(found, dict) else "no fields"
            raise StreamAppError(f"{what} has no field `{self._spec}`, but {listing}: change `snapshot_time`.")
        try:
            return self.checked(what, self.read(value))
        except InvalidEvent as fault:
            raise StreamAppError(f"{what} has a wrong `snapshot_time`: {fault.message}") from None

    def checked(self, what: str, time_ns: int) -> int:
        """Refuse a future time: the workers would reject the events, and the next snapshots would count as older."""
        if time_ns > self._rules.latest_accepted_ns(now_ms()):
            raise StreamAppError(
                f"{what} is dated {instant(min(time_ns, LATEST_NS))}, more than `max_future` ahead: "
                "correct `snapshot_time` or `timezone`."
            )
        return time_ns

    def read(self, value: object) -> int:
        """Try `time_format` first. It describes the records' times, so the document's time may have another format."""
        with suppress(InvalidEvent):
            return parse_time(self._own.read(value))
        return parse_time(self._standard.read(value))


def _time_in(name: str) -> str | None:
    """None unless the name has exactly one time."""
    try:
        name = _TWELVE_HOURS.sub(_in_24_hours, name)
    except ValueError:
        return None
    found = {
        f"{year}-{month}-{day}T{hour or '00'}:{minute or '00'}:{second or '00'}{fraction}{offset}"
        for year, month, day, hour, minute, second, fraction, offset in _DATE_IN_NAME.findall(name)
    } or {match[0] for match in _EPOCH_IN_NAME.finditer(name)}
    return found.pop() if len(found) == 1 else None


def _in_24_hours(found: re.Match[str]) -> str:
    """Raises ValueError if the marker has no hour before it, or contradicts the hour."""
    day, hour_text, minute, second, fraction, half = found.groups("")
    hour, is_pm = int(hour_text), half in "pP"
    if (hour > 12 and not is_pm) or (hour == 0 and is_pm) or hour > 23:
        raise ValueError
    return f"{day}T{hour % 12 + 12 * is_pm:02}{minute or '00'}{second or '00'}{fraction}"
