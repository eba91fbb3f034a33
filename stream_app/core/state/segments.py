"""Held events in the table. A batch's are written as one segment, since a key for each would double the writes."""

from bisect import bisect_right
from typing import Final

import msgspec

from ..event import SETTLED, Event, StoredEvent, from_stored
from ..faults import CorruptState
from .features import Features
from .held import Held
from .stored import GONE, LEAVING_KEY, SEGMENT, Change, Checkpoint, Table, pack, unpack

_SEGMENT_BYTES: Final = 512 * 1024
# A segment is rewritten once this share of it has left, so that a few stragglers do not keep the rest on disk.
_REWRITE_SHARE: Final = 7 / 8
_ID_AT: Final = 9  # In a stored event.

_events: Final = msgspec.msgpack.Decoder(list[StoredEvent])
_arrivals: Final = msgspec.msgpack.Decoder(list[int])


class _Segment:
    def __init__(self, first: int, events: list[Event], gone: list[int]) -> None:
        self.first, self.end = first, events[-1].arrival + 1  # The arrivals that it covers. `first` is its name.
        self.count = len(events)
        self.gone = gone  # The arrivals of those of its events that have been settled.
        self.has_gone_key = bool(gone)


class HeldSegments:
    def __init__(self, held: Held, features: Features, checkpoint: Checkpoint, table: Table) -> None:
        """Fills the empty buffer from the table."""
        self._held, self._checkpoint, self._table = held, checkpoint, table
        self._erased: set[str] = set()  # The features that this batch has erased.
        self._firsts: list[int] = []  # Sorted.
        self._segments: dict[int, _Segment] = {}
        self._struck: dict[int, _Segment] = {}  # Those whose `gone` has grown in this batch.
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
                held.add(event, features.held_of(event.feature_id))
        held.leaving[:] = [events[arrival] for arrival in leaving]
        self._last_leaving = leaving[-1] if leaving else None  # The last arrival under LEAVING_KEY.

    def note_settled(self, events: list[Event]) -> None:
        for event in events:
            event.stage = SETTLED
            if event.arrival < self._first_unstored:
                first = self._firsts[bisect_right(self._firsts, event.arrival) - 1]
                segment = self._struck[first] = self._segments[first]
                segment.gone.append(event.arrival)

    def note_erased(self, feature_id: str) -> None:
        self._erased.add(feature_id)

    def flush(self, changes: list[Change], next_arrival: int, erasing_bytes_max: int) -> None:
        """Bring the table up to date with the buffer, at the end of a batch."""
        leaving = self._held.leaving
        last_leaving = leaving[-1].arrival if leaving else None
        if last_leaving != self._last_leaving:
            # The list is written once, however many batches the release takes. The checkpoint counts what is left.
            changes.append((LEAVING_KEY, pack([event.arrival for event in leaving]) if leaving else None))
            self._last_leaving = last_leaving
        for segment in self._struck.values():
            self._strike(segment, changes)
        self._struck.clear()
        if self._erased or self._checkpoint.erasing:
            self._drop_erased(changes, erasing_bytes_max)
        self._write(self._held.between(self._first_unstored, next_arrival), changes)
        self._first_unstored = next_arrival

    def _load(self, table: Table) -> dict[int, Event]:
        """The held and leaving events by their arrival, and in that order."""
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

    def _strike(self, segment: _Segment, changes: list[Change]) -> None:
        if len(segment.gone) < segment.count * _REWRITE_SHARE:
            segment.has_gone_key = True
            changes.append((_key(GONE, segment), pack(segment.gone)))
        else:
            self._rewrite(segment, changes)

    def _drop_erased(self, changes: list[Change], bytes_max: int) -> None:
        """A segment keeps the events that have left it, so each that has an erased feature's is written again.

        One batch writes about `bytes_max` of them, and the checkpoint lists the rest.
        """
        firsts = set(self._checkpoint.erasing)
        if self._erased:
            for key, value in self._table.scan(SEGMENT):
                if any(event[_ID_AT] in self._erased for event in unpack(_events, value)):
                    firsts.add(int.from_bytes(key[1:]))
            self._erased.clear()
        # One that has lost no event since it was written has only those that came after the erasure.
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
