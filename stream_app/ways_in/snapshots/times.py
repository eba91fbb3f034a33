"""A snapshot's time, by the setting `snapshot_time`."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import tzinfo
from pathlib import PurePath
from typing import Any

from ...core.faults import InvalidEvent
from ...core.formats.times import NS_PER_MS, parse_time
from ...errors import StreamAppError, UsageError
from ...kafka.clients import now_ms
from ...settings.mapping import RecordMapping
from ...text import instant
from ..mapping.dates import Dates
from ..mapping.fields import Finder, is_blank

# A file's name cannot hold a colon everywhere, so any of these characters, or none, may stand between the parts.
_DATE_IN_NAME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?([0-3]\d)"
    r"(?:[-_. T]?([0-2]\d)(?:[-_.:h]?([0-5]\d)(?:[-_.:]?([0-5]\d)(\.\d+)?)?)?(Z|[+-][01]\d:?[0-5]\d)?)?(?!\d)",
    re.ASCII,
)
_EPOCH_IN_NAME = re.compile(r"(?<!\d)1\d{9}(\d{3})?(?!\d)", re.ASCII)


class SnapshotTime:
    def __init__(self, spec: str, mapping: RecordMapping, zone: tzinfo, max_future_ms: int) -> None:
        self._spec = mapping.fixed_time if spec == "now" and mapping.fixed_time else spec
        self._future_ms = max_future_ms
        self._standard = Dates(zone, order=mapping.date_order)
        self._own = Dates(zone, mapping.time_format, mapping.date_order)
        self.is_field = self._spec.startswith("$.")
        if not self.is_field and self._spec not in ("now", "name"):
            try:
                self._read(self._spec)
            except InvalidEvent:
                raise UsageError(
                    "The setting `snapshot_time` is wrong: write a time such as 2026-07-13T12:00:00Z, "
                    'a field such as $.metadata.generated, "name" or "now".'
                ) from None

    def field_in(self, document: Any) -> Any:
        """The field's value, or None."""
        found = Finder(document).named(self._spec) if isinstance(document, dict) else None
        return None if found is None or is_blank(found.value) else found.value

    def of(self, what: str, name: str, document: Callable[[], Any], fetched_ms: int) -> int:
        """`what` is how messages call the snapshot, and `name` is its file's name."""
        if self._spec == "now":
            return fetched_ms * NS_PER_MS
        value: Any = self._spec
        if self._spec == "name":
            if (value := _time_in(PurePath(name).name)) is None:
                raise StreamAppError(
                    f"{what} has no one time in its name: name it like fires-2026-07-13T1200Z.json, "
                    "or change `snapshot_time`."
                )
        elif self.is_field and (value := self.field_in(found := document())) is None:
            listing = Finder(found).listing() if isinstance(found, dict) else "no fields"
            raise StreamAppError(f"{what} has no field `{self._spec}`, but {listing}: change `snapshot_time`.")
        try:
            return self.checked(what, self._read(value))
        except InvalidEvent as fault:
            raise StreamAppError(f"{what} has a wrong `snapshot_time`: {fault.message}") from None

    def checked(self, what: str, time_ns: int) -> int:
        """The workers would refuse the events of a snapshot from the future, and it would make the next ones old."""
        if time_ns > (now_ms() + self._future_ms) * NS_PER_MS:
            raise StreamAppError(
                f"{what} is dated {instant(time_ns)}, more than `max_future` ahead: "
                "correct `snapshot_time` or `timezone`."
            )
        return time_ns

    def _read(self, value: object) -> int:
        """`time_format` describes the records' times, and a document's own may or may not be written like them."""
        with suppress(InvalidEvent):
            return parse_time(self._own.read(value))
        return parse_time(self._standard.read(value))


def _time_in(name: str) -> str | None:
    found = {
        f"{year}-{month}-{day}T{hour or '00'}:{minute or '00'}:{second or '00'}{fraction}{offset}"
        for year, month, day, hour, minute, second, fraction, offset in _DATE_IN_NAME.findall(name)
    } or {match[0] for match in _EPOCH_IN_NAME.finditer(name)}
    return found.pop() if len(found) == 1 else None
