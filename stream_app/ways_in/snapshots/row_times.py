"""The time that a snapshot's row has of its own, as the setting `row_time` directs.

A later snapshot may hold an older row, such as a vehicle's earlier fix from a cache that lags. That row is skipped.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ...core.faults import InvalidEvent
from ...core.formats.times import NS_PER_SECOND
from ...text import counted
from ..mapping.envelopes.envelope import NO_ENVELOPE
from ..mapping.fields import Finder
from ..mapping.readers import ABSENT, SourceRecord, reader_of

# Nanoseconds if the row's time dates its event. Otherwise the field's text, which is parsed only once it has changed.
RowTime = int | str | None

# Names that may say when a row was true, the likeliest first. A `date` is too often a plan, or the date of a subject.
_NAMES = (
    *("observedat", "timestamp", "fixtime", "gpstime", "devicetime", "recordedat", "lastseen", "ts"),
    *("updatedat", "updated", "lastupdated", "datetime", "time"),
)
_TEXT_MAX = 64
# A field that does not date its event is believed only from 1990, since a duration reads as a time in 1970, and up to a
# day after the snapshot, since a time in the future would hold back every later row. The day allows for a wrong zone.
_BELIEVED_FROM_NS, _BELIEVED_AHEAD_NS = 631_152_000 * NS_PER_SECOND, 86_400 * NS_PER_SECOND


class RowTimes:
    def __init__(self, mode: str, field: str | None, read_ns: Callable[[object], int]) -> None:
        self.dates_events = mode == "use"
        self._is_checked, self._read_ns = mode == "auto", read_ns
        self._reader = reader_of(field, Finder({"properties": {}})) if field else None
        self._name_among = lru_cache(maxsize=64)(self._obvious_name)
        self._name = field  # For the message.

    def text_in(self, properties: dict[str, Any] | None) -> str | None:
        if not (self._is_checked and properties):
            return None
        if self._reader is not None:
            value = self._reader.read(SourceRecord({"properties": properties}, NO_ENVELOPE))
        else:
            value = (name := self._name_among(tuple(properties))) and properties[name]
        return None if value is None or value is ABSENT else str(value)[:_TEXT_MAX]

    def is_older(self, new: int | str, last: int | str, snapshot_ns: int) -> bool:
        """False if the times are equal, or if either cannot be read."""
        with suppress(InvalidEvent):
            new_ns, last_ns = (one if isinstance(one, int) else self._read_ns(one) for one in (new, last))
            is_believed = new_ns >= _BELIEVED_FROM_NS and last_ns <= snapshot_ns + _BELIEVED_AHEAD_NS
            return new_ns < last_ns and (self.dates_events or is_believed)
        return False

    def question_about(self, older: int) -> str | None:
        """Unless the user has said what the field means, an older row may as well be a correction."""
        if not older or self.dates_events:
            return None
        return (
            f"It skips {counted(older, 'row')} whose `{self._name}` is earlier than in the last snapshot: set "
            "--row-time use if that is when a row was observed, or --row-time ignore if it may be corrected."
        )

    def _obvious_name(self, names: tuple[str, ...]) -> str | None:
        if (found := Finder({"properties": dict.fromkeys(names)}).obvious(_NAMES)) is None:
            return None
        self._name = found.path[-1]
        return self._name
