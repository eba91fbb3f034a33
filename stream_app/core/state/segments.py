"""Held events in the table. A batch's are written as one run, since a key for each would double the writes."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import takewhile

import msgspec
from msgspec import Struct

from ..event import Event
from ..faults import CorruptState
from .held import Held
from .stored import GONE, LEAVING_KEY, RUN, Change, Checkpoint, Table, pack, unpack

_RUN_BYTES_MAX = 512 * 1024
# A run is rewritten once this share of it has left, so that a few stragglers do not keep the rest on disk.
_REWRITE_SHARE = 7 / 8

_events = msgspec.msgpack.Decoder(list[Event])
_arrivals = msgspec.msgpack.Decoder(list[int])


class _Run(Struct):
    arrivals: list[int]
    gone: list[int]


class HeldSegments:
    def __init__(self, held: Held, checkpoint: Checkpoint, table: Table) -> None:
        """Fills the empty buffer from the table."""
        self._held, self._checkpoint = held, checkpoint
        self._names: list[int] = []  # Sorted.
        self._runs: dict[int, _Run] = {}
        self._first_unstored = checkpoint.counts.read
        events = {event.arrival: event for event in self._load(table)}
        (value,) = table.get_many([LEAVING_KEY])
        leaving = unpack(_arrivals, value)[-checkpoint.leaving :] if value else []
        if (len(events), len(leaving)) != (checkpoint.counts.held, checkpoint.leaving) or set(leaving) - events.keys():
            raise CorruptState(f"{len(events)} held events, where the checkpoint has {checkpoint.counts.held}")
        self._leaving = {arrival: events.pop(arrival) for arrival in leaving}  # As the table lists them.
        held.leaving.extend(self._leaving.values())
        for event in events.values():
            held.add(event)

    def store(self, released: Iterable[int], changes: list[Change]) -> None:
        """Bring the table up to date with the buffer, at the end of a batch."""
        held, first = self._held, self._first_unstored
        new = list(takewhile(lambda event: event.arrival >= first, reversed(held.events.values())))[::-1]
        if not held.leaving and self._leaving:
            self._leaving = {}
            changes.append((LEAVING_KEY, None))
        elif held.leaving and held.leaving[-1].arrival not in self._leaving:
            # Written once, however many batches the release takes: the checkpoint counts what is left of it.
            self._leaving = {event.arrival: event for event in held.leaving}
            changes.append((LEAVING_KEY, pack(list(self._leaving))))
            new += [event for event in held.leaving if event.arrival >= first]
            new.sort(key=lambda event: event.arrival)
        self._strike(sorted([arrival for arrival in released if arrival < first]), changes)
        self._write(new, changes)
        self._first_unstored = self._checkpoint.counts.read

    def _load(self, table: Table) -> Iterator[Event]:
        """The held events, in arrival order."""
        gone = {key[1:]: unpack(_arrivals, value) for key, value in table.scan(GONE)}
        for key, value in table.scan(RUN):
            events = unpack(_events, value)
            run = self._add(int.from_bytes(key[1:]), events)
            run.gone = gone.get(key[1:], [])
            left = set(run.gone)
            yield from (event for event in events if event.arrival not in left)

    def _write(self, events: list[Event], changes: list[Change]) -> None:
        """Store new events, given in arrival order."""
        if not events:
            return
        value = pack(events)
        if len(value) > _RUN_BYTES_MAX and len(events) > 1:
            step = max(1, int(len(events) * 0.9 * _RUN_BYTES_MAX / len(value)))
            for start in range(0, len(events), step):
                self._write(events[start : start + step], changes)
        else:
            self._add(events[0].arrival, events)
            changes.append((_key(RUN, events[0].arrival), value))

    def _strike(self, arrivals: list[int], changes: list[Change]) -> None:
        """Record that stored events, given in arrival order, have left."""
        start = 0
        while start < len(arrivals):
            place = bisect_right(self._names, arrivals[start]) - 1
            name = self._names[place]
            run = self._runs[name]
            end = bisect_left(arrivals, run.arrivals[-1] + 1, start)
            was_marked = bool(run.gone)
            run.gone += arrivals[start:end]
            start = end
            if len(run.gone) < len(run.arrivals) * _REWRITE_SHARE:
                changes.append((_key(GONE, name), pack(run.gone)))
                continue
            if was_marked:
                changes.append((_key(GONE, name), None))
            if len(run.gone) == len(run.arrivals):
                del self._names[place], self._runs[name]
                changes.append((_key(RUN, name), None))
            else:
                run.arrivals, run.gone = sorted(set(run.arrivals).difference(run.gone)), []
                kept = [self._held.events.get(arrival) or self._leaving[arrival] for arrival in run.arrivals]
                changes.append((_key(RUN, name), pack(kept)))

    def _add(self, name: int, events: list[Event]) -> _Run:
        self._names.append(name)
        run = self._runs[name] = _Run([event.arrival for event in events], [])
        return run


def _key(kind: bytes, name: int) -> bytes:
    return kind + name.to_bytes(8)
