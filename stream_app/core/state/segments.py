"""Stores the held events in the table.

The events that one batch adds are written together as a *segment*, since a key for each event would double the writes.
When some of them are settled, only a list of their arrival numbers is written.
"""

from bisect import bisect_right
from typing import Final

import msgspec

from ..event import SETTLED, Event, StoredEvent, from_stored
from ..faults import CorruptState
from .held import Held
from .stored import GONE, LEAVING_KEY, SEGMENT, Change, Checkpoint, Table, pack, unpack

_SEGMENT_BYTES: Final = 512 * 1024
# A segment is rewritten once this share of it is settled, so that a few stragglers do not keep the rest on disk.
_REWRITE_SHARE: Final = 7 / 8
_ID_AT: Final = 9  # The index of the feature id in a `StoredEvent`.

_events: Final = msgspec.msgpack.Decoder(list[StoredEvent])
_arrivals: Final = msgspec.msgpack.Decoder(list[int])


class _Segment:
    def __init__(self, first: int, events: list[Event], gone: list[int]) -> None:
        self.first, self.end = first, events[-1].arrival + 1  # Its range of arrivals. `first` is also its key.
        self.count = len(events)
        self.gone = gone  # The arrival numbers of its settled events.
        self.has_gone_key = bool(gone)


class HeldSegments:
    def __init__(self, held: Held, checkpoint: Checkpoint, table: Table) -> None:
        """Loads the stored events into `held`, which must be empty."""
        self._held, self._checkpoint, self._table = held, checkpoint, table
        self._erased: set[str] = set()  # The features that this batch has erased.
        self._firsts: list[int] = []  # The segments' keys, sorted.
        self._segments: dict[int, _Segment] = {}
        self._shrunk: dict[int, _Segment] = {}  # The segments whose `gone` has grown in this batch.
        self._first_unstored = checkpoint.counts.read
        events = self._load(table)
        (value,) = table.get_many([LEAVING_KEY])
        leaving = unpack(_arrivals, value)[-checkpoint.leaving :] if value else []
        if (len(events), len(leaving)) != (checkpoint.counts.held, checkpoint.leaving) or set(leaving) - events.keys():
            raise CorruptState(f"{len(events)} held events, where the checkpoint has {checkpoint.counts.held}")
        is_leaving = set(leaving)
        for event in events.values():
            if event.arrival in is_leaving:
                held.add_leaving(event)
            else:
                held.add(event)
        held.restore_leaving([events[arrival] for arrival in leaving])
        self._last_leaving = leaving[-1] if leaving else None  # The last entry stored under LEAVING_KEY.

    def note_settled(self, events: list[Event]) -> None:
        segment: _Segment | None = None
        for event in events:
            event.stage, event.feature = SETTLED, None
            if event.arrival < self._first_unstored:
                if segment is None or not segment.first <= event.arrival < segment.end:
                    first = self._firsts[bisect_right(self._firsts, event.arrival) - 1]
                    segment = self._shrunk[first] = self._segments[first]
                segment.gone.append(event.arrival)

    def note_erased(self, feature_id: str) -> None:
        self._erased.add(feature_id)

    def flush(self, changes: list[Change], next_arrival: int, erasing_bytes_max: int) -> None:
        """At the end of a batch, append to `changes` whatever brings the table up to date with the buffer."""
        leaving = self._held.leaving
        last_leaving = leaving[-1].arrival if leaving else None
        if last_leaving != self._last_leaving:
            # The list is written once, however many batches it takes to settle. The checkpoint counts how many remain.
            changes.append((LEAVING_KEY, pack([event.arrival for event in leaving]) if leaving else None))
            self._last_leaving = last_leaving
        for segment in self._shrunk.values():
            self._store_gone(segment, changes)
        self._shrunk.clear()
        if self._erased or self._checkpoint.erasing:
            self._drop_erased(changes, erasing_bytes_max)
        self._write(self._held.between(self._first_unstored, next_arrival), changes)
        self._first_unstored = next_arrival

    def _load(self, table: Table) -> dict[int, Event]:
        """The stored held and leaving events, keyed and ordered by arrival."""
        found: dict[int, Event] = {}
        gone = {key[1:]: unpack(_arrivals, value) for key, value in table.scan(GONE)}
        for key, value in table.scan(SEGMENT):
            events = [from_stored(event) for event in unpack(_events, value)]
            if not events:
                raise CorruptState("a segment of held events is empty")
            segment = self._add(int.from_bytes(key[1:]), events, gone.get(key[1:], []))
            left = set(segment.gone)
            found |= {event.arrival: event for event in events if event.arrival not in left}
        return found

    def _write(self, events: list[Event], changes: list[Change]) -> None:
        """Store new events, given in arrival order."""
        start = size = 0
        for index, event in enumerate(events):
            size += max(event.size, len(event.geometry) + len(event.properties) + len(event.feature_id) + 64)
            if size >= _SEGMENT_BYTES or index == len(events) - 1:
                members = events[start : index + 1]
                changes.append(_change(self._add(members[0].arrival, members, []), members))
                start, size = index + 1, 0

    def _store_gone(self, segment: _Segment, changes: list[Change]) -> None:
        if len(segment.gone) < segment.count * _REWRITE_SHARE:
            segment.has_gone_key = True
            changes.append((_key(GONE, segment), pack(segment.gone)))
        else:
            self._rewrite(segment, changes)

    def _drop_erased(self, changes: list[Change], bytes_max: int) -> None:
        """Rewrite each segment that has an erased feature's events, since a segment still contains its settled events.

        One batch rewrites about `bytes_max` of segments. The checkpoint lists the rest for the next batches.
        """
        firsts = set(self._checkpoint.erasing)
        if self._erased:
            for key, value in self._table.scan(SEGMENT):
                if any(event[_ID_AT] in self._erased for event in unpack(_events, value)):
                    firsts.add(int.from_bytes(key[1:]))
            self._erased.clear()
        # If none of a segment's events is settled, then all of them survived the erasure, and it needs no rewrite.
        waiting = sorted(first for first in firsts if first in self._segments and self._segments[first].gone)
        size = 0
        while waiting and size <= bytes_max:
            self._rewrite(self._segments[waiting.pop()], changes)
            size += len(changes[-1][1] or b"")
        self._checkpoint.erasing = waiting

    def _rewrite(self, segment: _Segment, changes: list[Change]) -> None:
        if segment.has_gone_key:
            changes.append((_key(GONE, segment), None))
        kept = self._held.between(segment.first, segment.end) if len(segment.gone) < segment.count else []
        changes.append(_change(segment, kept))
        if kept:
            self._segments[segment.first] = _Segment(segment.first, kept, [])
        else:
            del self._firsts[bisect_right(self._firsts, segment.first) - 1], self._segments[segment.first]

    def _add(self, first: int, events: list[Event], gone: list[int]) -> _Segment:
        self._firsts.append(first)
        segment = self._segments[first] = _Segment(first, events, gone)
        return segment


def _change(segment: _Segment, events: list[Event]) -> Change:
    return _key(SEGMENT, segment), pack([event.stored() for event in events]) if events else None


def _key(kind: bytes, segment: _Segment) -> bytes:
    return kind + segment.first.to_bytes(8, "big")
