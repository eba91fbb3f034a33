"""An engine whose buffer goes on in a temporary file once it is full, so that `run` orders a file of any length.

While there is such a *spill*, the engine is paused and arriving events are written to disk unread. Those that fall due
are then given to the engine a few at a time, and released in their turn. The output is that of a buffer with no limit,
except that an event may wait longer: no version releases it, and `delay` is applied only now and then.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush

from msgspec import structs

from ..core.engine import Engine
from ..core.event import HELD, RESET, Event
from ..core.records import LogRecord
from ..core.result import Result
from ..core.rules import Rules
from ..core.state.stored import WritableTable
from .spill import Spill, Waiting

# With a spill, `delay` is applied after this many records, since each look at the disk costs as much as many events.
_DELAY_STEP = 1000
# The engine is given this share of its buffer's limits at a time.
_CHUNK_SHARE = 1 / 16


class SpillingEngine:
    def __init__(self, table: WritableTable, rules: Rules, *, may_spill: bool) -> None:
        """Without `may_spill`, a full buffer releases events early, as a worker's does."""
        unlimited = structs.replace(rules, max_held=sys.maxsize, max_held_bytes=sys.maxsize)
        self.engine = Engine(table, unlimited if may_spill else rules)
        self._count_max, self._bytes_max = rules.max_held, rules.max_held_bytes
        self._has_delay = rules.delay_ms is not None
        self._spill: Spill | None = None
        self._in_memory: dict[int, Event] = {}  # By offset: the events of the spill that the engine holds.

    def read(self, records: Sequence[LogRecord], events: Sequence[Event | None]) -> Iterator[Result]:
        """`events` has each record parsed, or None for a punctuation. All records must have the same append time."""
        done, held = 0, self.engine.held
        while self._spill is not None and done < len(records):
            end = next((at for at in range(done, len(records)) if self._may_release(records[at], events[at])), None)
            stop = len(records) if end is None else end + 1
            yield from self._defer(self._spill, records[done:stop], events[done:stop])
            done = stop
        if self._spill is None:
            yield from self.engine.run(records[done:])
            if held.count > self._count_max or held.size > self._bytes_max:
                self._pause()

    def end(self) -> Iterator[Result]:
        """Release everything, because the input has ended."""
        if self._spill is not None:
            yield from self._release(self._spill.take_all())
        self.engine.release_all()
        yield from self.engine.run([])

    def _may_release(self, record: LogRecord, event: Event | None) -> bool:
        return event is None or event.op == RESET or (self._has_delay and record.offset % _DELAY_STEP == 0)

    def _defer(self, spill: Spill, records: Sequence[LogRecord], events: Sequence[Event | None]) -> Iterator[Result]:
        """Add events to the spill. Only the last record may be one that releases any."""
        engine, last = self.engine, events[-1]
        pairs = zip(records, events, strict=True)
        waiting = [(one.offset, event, one.value) for one, event in pairs if event is not None and event.op != RESET]
        spill.add(waiting)
        for _, event, _ in waiting if self._has_delay else ():
            engine.releaser.apply_delay(event)
        if not self._may_release(records[-1], last):
            return
        if last is not None and last.op == RESET:
            yield from self._release(spill.take_feature(last.feature_id))
            yield from engine.run(records[-1:])
        else:
            if last is None:
                yield from engine.run(records[-1:])
            if engine.checkpoint.watermark_ns is not None:
                yield from self._release(spill.take_up_to(engine.checkpoint.watermark_ns))
        if 2 * spill.count <= self._count_max and 2 * spill.size <= self._bytes_max:
            yield from self._resume(spill)

    def _pause(self) -> None:
        self._in_memory = self._held_since(0)
        self._spill, self.engine.held.is_paused = Spill(), True
        self._spill.add((offset, event, None) for offset, event in self._in_memory.items())

    def _resume(self, spill: Spill) -> Iterator[Result]:
        yield from self._hold(spill.in_arrival_order())
        self._spill, self._in_memory, self.engine.held.is_paused = None, {}, False

    def _release(self, due: Iterator[Waiting]) -> Iterator[Result]:
        """Tied events are read together, at the first one's turn. The winner waits for its own, if there is room."""
        pending: list[tuple[int, int, int]] = []  # A heap by turn and then by order. Each entry ends with an offset.
        leading, number = None, 0
        for chunk in self._chunks(due):
            first_arrival = self.engine.checkpoint.counts.read
            yield from self._hold(sorted((one.offset, one.value) for one in chunk if one.value is not None))
            self._in_memory |= self._held_since(first_arrival)
            for one in chunk:
                if one.offset == one.turn and self.engine.rules.order_by == "time":  # A version leaves as a whole.
                    leading = _instant(one)
                heappush(pending, (one.offset if _instant(one) == leading else one.turn, number, one.offset))
                number += 1
            held = self.engine.held
            while pending and (
                pending[0][0] <= chunk[-1].turn or len(pending) > self._count_max or held.size > 3 * self._bytes_max
            ):
                self._release_one(heappop(pending)[2])
            yield from self.engine.run([])
        if pending:
            for _, _, offset in sorted(pending):
                self._release_one(offset)
            yield from self.engine.run([])

    def _release_one(self, offset: int) -> None:
        event = self._in_memory.pop(offset, None)  # A duplicate or a stale event was never held.
        if event is not None and event.stage == HELD:
            self.engine.held.release(event, "end")

    def _chunks(self, due: Iterator[Waiting]) -> Iterator[list[Waiting]]:
        """A chunk ends between two instants, unless one instant alone would fill the buffer."""
        chunk: list[Waiting] = []
        size = 0
        for one in due:
            share = max(len(chunk) / self._count_max, size / self._bytes_max)
            if share > 1 or (share > _CHUNK_SHARE and _instant(one) != _instant(chunk[-1])):
                yield chunk
                chunk, size = [], 0
            chunk.append(one)
            size += len(one.value or b"")
        if chunk:
            yield chunk

    def _hold(self, values: Iterable[tuple[int, bytes]]) -> Iterator[Result]:
        append_ms = self.engine.checkpoint.append_ms or 0
        return self.engine.run(LogRecord(offset, append_ms, None, value) for offset, value in values)

    def _held_since(self, first_arrival: int) -> dict[int, Event]:
        events = self.engine.held.between(first_arrival, self.engine.checkpoint.counts.read)
        return {event.offset: event for event in events}


def _instant(one: Waiting) -> tuple[str, int, int]:
    return one.feature_id, one.observed_ns, one.version
