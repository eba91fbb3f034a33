"""What each `max_wait` would do to a partition's log, from one pass of the real core. No I/O.

The core runs with no `max_wait` and an unlimited buffer, which finds the duplicates, the rejections and the watermark's
releases. Each remaining event gets its own revision if `max_wait` is longer than its lateness, and is otherwise stale.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ...core.engine import Engine
from ...core.event import DELETE, RESET, Event
from ...core.faults import Reason
from ...core.formats.codecs import from_json
from ...core.formats.times import NS_PER_MS
from ...core.lateness import NewestEvents
from ...core.records import LogPartition, LogRecord
from ...core.rules import Rules
from ...core.state.stored import Counts, MemoryTable
from ..dead_letters.record import future_skew

ON_TIME = -1  # The lateness of an event that arrived before any newer one. It is less than every wait.
LOST = sys.maxsize  # The lateness of an event that is stale however long the wait.

Numbers = NDArray[np.int64]


class Peak(NamedTuple):
    events: int
    size: int  # The bytes of their records.


@dataclass
class Simulation:
    """One partition's result. Each array has an item for each distinct, valid event, in arrival order."""

    counts: Counts
    features: list[str]
    clock_ms: Numbers
    late_ms: Numbers
    skew_ms: Numbers  # The event's time minus its arrival time.
    size: Numbers
    append_ms: Numbers
    lives: Numbers  # 0 for a delete or a reset, and else 1.
    left_before: Numbers  # The index of the first event to arrive after this one was released without `max_wait`.
    partial: int  # The number of patches and merges. A late one may still cause a revision.
    from_the_future: list[tuple[str, int]]  # The feature and skew of each event that was rejected for its date.

    def kept(self, wait_ms: int) -> int:
        return int((self.late_ms < wait_ms).sum())

    def peak(self, wait_ms: int) -> Peak:
        """The buffer's peak. An event is released together with the first newer one, if that is due sooner."""
        count = len(self.clock_ms)
        if not wait_ms or not count:
            return Peak(0, 0)
        held = self.late_ms < wait_ms
        due_ms = self.clock_ms[held] - np.maximum(self.late_ms[held], 0) + wait_ms
        gone = np.minimum(np.searchsorted(self.clock_ms, due_ms), self.left_before[held])
        events = np.cumsum(held - np.bincount(gone, minlength=count + 1)[:count])
        size = np.cumsum(held * self.size - np.bincount(gone, self.size[held], minlength=count + 1)[:count])
        return Peak(int(events.max()), int(size.max()))


def quantiles_s(spans_ms: Numbers) -> dict[str, float | None]:
    return {
        name: float(np.quantile(spans_ms, share, method="higher")) / 1000 if len(spans_ms) else None
        for name, share in (("median", 0.5), ("p90", 0.9), ("p99", 0.99), ("max", 1.0))
    }


def simulate_waits(batches: Iterable[Sequence[LogRecord]], rules: Rules, place: LogPartition) -> Simulation:
    seen = _Observations()
    unlimited = replace(rules, max_wait_ms=None, max_held=sys.maxsize, max_held_bytes=sys.maxsize, references={})
    unlimited = replace(unlimited, expire_after_ms=None, expires_field=None, forget_after_ms=None)
    engine = seen.engine = Engine(MemoryTable(), unlimited, place, observer=seen.observe)
    from_the_future = []
    for records in batches:
        for result in engine.run(records):
            arrivals = {record.offset: record.timestamp for record in records} if result.dead_letters else {}
            for letter in (from_json(value or b"") for _, value, _ in result.dead_letters):
                if letter["reason"] == Reason.FUTURE_TIME:
                    from_the_future.append(future_skew(letter, arrivals[letter["offset"]], rules))
    columns = np.array(seen.rows, dtype=np.int64).reshape(-1, 6).T
    left_before = np.full(len(seen.rows), len(seen.rows))
    left_before[list(seen.left_before)] = list(seen.left_before.values())
    clock_ms, late_ms, skew_ms, size, append_ms, lives = columns
    counts = engine.checkpoint.counts
    return Simulation(
        counts, seen.features, clock_ms, late_ms, skew_ms, size, append_ms, lives, left_before, seen.partial,
        from_the_future,
    )  # fmt: skip


class _Observations:
    engine: Engine

    def __init__(self) -> None:
        self.features: list[str] = []
        self.rows: list[tuple[int, ...]] = []
        self.left_before: dict[int, int] = {}
        self.partial = 0
        self._last_offset = -1  # The offset of the last row's event.
        self._row_of: dict[int, int] = {}  # By the event's arrival number.
        self._newest: defaultdict[str, NewestEvents[Event]] = defaultdict(NewestEvents)
        self._lost: set[tuple[str, int, int]] = set()

    def observe(self, what: str, event: Event, detail: str) -> None:
        if what == "held":
            newer = self._newest[event.feature_id].first_newer(event)
            self._add(event, ON_TIME if newer is None else event.held_since_ms - newer.held_since_ms)
            self.partial += not event.replaces()
        elif what == "released":
            by_the_last_row = self._last_offset == self.engine.checkpoint.last_offset
            self.left_before[self._row_of[event.arrival]] = len(self.rows) - by_the_last_row
        elif what == "applied" and event.op == RESET:
            self._newest.pop(event.feature_id, None)
        elif what == "stale" and event.arrival not in self._row_of:
            # The core does not remember stale events, so it reports a repeated one as stale again.
            mark = (event.feature_id, event.sort_key, event.checksum)
            if mark not in self._lost:
                self._lost.add(mark)
                self._add(event, LOST)

    def _add(self, event: Event, late_ms: int) -> None:
        self._row_of[event.arrival], self._last_offset = len(self.rows), event.offset
        append_ms = self.engine.checkpoint.append_ms or 0
        skew_ms = event.observed_ns // NS_PER_MS - append_ms
        self.features.append(event.feature_id)
        self.rows.append((event.held_since_ms, late_ms, skew_ms, event.size, append_ms, event.op < DELETE))
