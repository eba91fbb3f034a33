"""Waiting events in a temporary file, and the order in which a buffer of any size would release them.

A buffer releases events in arrival order, each after the older ones of its feature. So an event's *turn* is the first
arrival among those events of its feature that are due, and are not older than it.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..core.event import Event
from ..core.formats.times import EARLIEST_NS
from .scratch import ScratchDatabase

_SCHEMA = """
    CREATE TABLE waiting (offset INTEGER PRIMARY KEY, id TEXT, key INT, time INT, version INT, size INT, value BLOB);
    CREATE TABLE turns (offset INT, turn INT);
"""
_NOTE_TURNS = """
    INSERT INTO turns SELECT * FROM (
        SELECT offset, min(CASE WHEN {is_due} THEN offset END)
            OVER (PARTITION BY id ORDER BY key DESC, time DESC, version DESC) AS turn
        FROM {rows}
    ) WHERE turn IS NOT NULL
"""
# The due events and all that may be older, found without reading the others.
_UP_TO_DUE = """
    (SELECT id, max(key) AS last FROM waiting INDEXED BY {index} WHERE {is_due} GROUP BY id) AS due
    CROSS JOIN waiting INDEXED BY by_feature USING (id) WHERE key <= last
"""
_TAKEN = "FROM turns CROSS JOIN waiting USING (offset)"


class Waiting(NamedTuple):
    turn: int
    feature_id: str
    observed_ns: int
    version: int
    offset: int
    value: bytes | None  # None for an event that the engine holds already.


class Spill:
    """Exhaust the result of a `take_` method before calling any other method. `take_all` ends the spill's use."""

    def __init__(self) -> None:
        self.count = self.size = 0
        self._database = ScratchDatabase(_SCHEMA)
        self._has_indexes = False

    def add(self, events: Iterable[tuple[int, Event, bytes | None]]) -> None:
        """Add events, each with its offset and its record's value."""
        rows = [
            (offset, event.feature_id, event.sort_key, event.observed_ns, event.version, event.size, value)
            for offset, event, value in events
        ]
        self._database.write("INSERT INTO waiting VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        self.count += len(rows)
        self.size += sum([row[5] for row in rows])

    def take_all(self) -> Iterator[Waiting]:
        """Every event, by turn and then in order. Events that share an instant are adjacent, and in arrival order."""
        self._database.write(_NOTE_TURNS.format(is_due="true", rows="waiting"))
        return self._in_turn()

    def take_up_to(self, watermark_ns: int) -> Iterator[Waiting]:
        """Like `take_all`, for the events at or before the watermark and the older ones of their features."""
        return self._take("time <= ?1", max(watermark_ns, EARLIEST_NS - 1), "by_time")

    def take_feature(self, feature_id: str) -> Iterator[Waiting]:
        return self._take("id = ?1", feature_id, "by_feature")

    def in_arrival_order(self) -> Iterator[tuple[int, bytes]]:
        """The offset and value of each event that the engine does not hold."""
        return self._database.rows("SELECT offset, value FROM waiting WHERE value IS NOT NULL ORDER BY offset")

    def _take(self, is_due: str, value: object, index: str) -> Iterator[Waiting]:
        database = self._database
        if not self._has_indexes:  # Most files have no punctuation and no reset, and never need these.
            database.write("CREATE INDEX by_time ON waiting (time)")
            database.write("CREATE INDEX by_feature ON waiting (id, key)")
            self._has_indexes = True
        rows = _UP_TO_DUE.format(is_due=is_due, index=index)
        database.write(_NOTE_TURNS.format(is_due=is_due, rows=rows), [(value,)])
        [(count, size)] = database.rows(f"SELECT count(*), total(size) {_TAKEN}")
        if count:
            yield from self._in_turn()
            self.count, self.size = self.count - count, self.size - int(size)
            database.write("DELETE FROM waiting WHERE offset IN (SELECT offset FROM turns)")
            database.write("DELETE FROM turns")

    def _in_turn(self) -> Iterator[Waiting]:
        query = f"SELECT turn, id, time, version, offset, value {_TAKEN} ORDER BY turn, key, time, version, offset"
        return map(Waiting._make, self._database.rows(query))
