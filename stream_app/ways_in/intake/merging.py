"""The rule by which `intake` merges partitions while it is behind. It has no I/O, and is given the clocks.

A topic's partitions are fetched at different speeds, and events that were written side by side would reach the workers
far apart, and go stale. So, as in Kafka Streams (KIP-695), the next record is the earliest at the head of any
partition, and none is taken while a partition has records in Kafka but none here.

The members of a group hold to each other through their *reach*: the time at which a member's next batch would end.
Each commits its reach with its offsets, and takes nothing later than the lowest reach of the others. The member with
the lowest reach can therefore always go on, and no other overtakes more than a batch of its records.

All times are Kafka's record timestamps, in milliseconds.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

SourcePartition = tuple[str, int]  # A source topic and one of its partitions.
_Counts = dict[SourcePartition, int]  # Numbers of records from the head of each buffer.

# How long the others wait for a partition that gives neither a record nor its end, as when it has no leader.
PATIENCE_S = 10.0
# A member that has caught up lets the others go this far past its clock, so that live records wait for nobody.
LIVE_LEAD_MS = 500
# A record's timestamp may be this far ahead of the machine's clock, and still be believed.
_AHEAD_MS = 60_000


def rising(times_ms: list[int], now_ms: int, floor_ms: int = 0) -> list[int]:
    """The times at which a partition's records are due. No record is due before the one ahead of it.

    A time in the future counts as none, since it would block its partition until all the others had ended.
    """
    if not times_ms or (times_ms[0] >= floor_ms and times_ms[-1] <= now_ms and sorted(times_ms) == times_ms):
        return times_ms
    believed = (0 if time_ms > now_ms + _AHEAD_MS else time_ms for time_ms in times_ms)
    return list(accumulate(believed, max, initial=floor_ms))[1:]


def interleaved(runs: Sequence[tuple[list[int], list[T]]], now_ms: int) -> list[T]:
    """Merge runs of items by their times. Each run keeps its own order."""
    if len(runs) == 1:
        return runs[0][1]
    times = list(chain.from_iterable(rising(times_ms, now_ms) for times_ms, _ in runs))
    items = list(chain.from_iterable(items for _, items in runs))
    return [items[at] for at in sorted(range(len(times)), key=times.__getitem__)]


class PartitionBuffer(Generic[T]):
    """The records of one partition that have been fetched and not yet taken."""

    def __init__(self) -> None:
        self.records: list[T] = []
        self.due_ms: list[int] = []
        self.sizes: list[int] = []
        self.size = 0
        self.is_at_end = False  # Whether Kafka has no further record, as far as is known.
        self.awaited_since: float | None = None  # Since when other partitions' records have been waiting for this one.

    def add(self, records: list[T], times_ms: list[int], sizes: list[int], now_ms: int) -> None:
        self.due_ms += rising(times_ms, now_ms, self.due_ms[-1] if self.due_ms else 0)
        self.records += records
        self.sizes += sizes
        self.size += sum(sizes)
        self.is_at_end, self.awaited_since = False, None

    def pop(self, count: int) -> list[T]:
        taken = self.records[:count]
        self.size -= sum(self.sizes[:count])
        del self.records[:count], self.due_ms[:count], self.sizes[:count]
        return taken


class BatchLimit(NamedTuple):
    records: int
    size: int  # A batch has one record even if that is larger.


class PartitionMerge(Generic[T]):
    """Chooses the next batch from the buffers of one member's partitions. `now` is a reading of a monotonic clock."""

    def __init__(self, places: Sequence[SourcePartition], size_max: int) -> None:
        self.buffers = {place: PartitionBuffer[T]() for place in places}
        self._size_max, self._share = size_max, size_max // max(1, len(places))
        self._taken_ms = 0
        self.paused: set[SourcePartition] = set()  # The partitions that must not be fetched for now.

    @property
    def is_full(self) -> bool:
        return sum(buffer.size for buffer in self.buffers.values()) >= self._size_max

    def has_batch(self, limit: BatchLimit, now: float) -> bool:
        """Whether enough records are known to be the earliest to fill a batch."""
        counts = self._due_by(self._known_until_ms(now))
        return sum(counts.values()) >= limit.records or self._size_of(counts) >= limit.size

    def update_paused(self, now: float, *, has_batch: bool) -> None:
        """If the buffers are full and yet have no batch, pause each partition that has more than its share.

        A pause lasts until half a share is left, or until the partition is the one that the batch waits for. So the
        buffers hold little more than twice `size_max`.
        """
        if self.is_full and not has_batch:
            self.paused |= {place for place, buffer in self.buffers.items() if buffer.size > self._share}
        known_ms = self._known_until_ms(now)
        self.paused = {
            place
            for place in self.paused
            if self.buffers[place].size > self._share // 2 and self.buffers[place].due_ms[-1] > known_ms
        }

    def take(self, limit: BatchLimit, until_ms: float, now: float) -> dict[SourcePartition, list[T]]:
        """Remove and return the next batch, which has no record that is due after `until_ms`."""
        counts = self._counts(limit, min(until_ms, self._known_until_ms(now)))
        self._taken_ms = self._last_due_ms(counts) if counts else self._taken_ms
        return {place: self.buffers[place].pop(count) for place, count in counts.items()}

    def reach_ms(self, limit: BatchLimit, now: float, now_ms: int) -> int:
        """The time at which the next batch would end, if no other member held it back."""
        known_until_ms = self._known_until_ms(now)
        counts = self._counts(limit, known_until_ms)
        reach_ms = self._last_due_ms(counts) if counts else self._taken_ms
        is_all = sum(counts.values()) == sum(len(buffer.records) for buffer in self.buffers.values())
        return max(reach_ms, now_ms) + LIVE_LEAD_MS if is_all and known_until_ms == math.inf else reach_ms

    def _known_until_ms(self, now: float) -> float:
        """The time up to which every partition's records are here."""
        has_records = any(buffer.records for buffer in self.buffers.values())
        known_ms = math.inf
        for buffer in self.buffers.values():
            if buffer.is_at_end:
                buffer.awaited_since = None
            elif buffer.records:
                known_ms = min(known_ms, buffer.due_ms[-1])
            else:
                if has_records and buffer.awaited_since is None:
                    buffer.awaited_since = now
                if buffer.awaited_since is None or now - buffer.awaited_since < PATIENCE_S:
                    known_ms = -math.inf
        return known_ms

    def _counts(self, limit: BatchLimit, until_ms: float) -> _Counts:
        """How many records of each partition are among the earliest that fit in a batch."""
        counts = self._earliest(limit.records, self._due_by(until_ms))
        while (count := sum(counts.values())) > 1 and (size := self._size_of(counts)) > limit.size:
            counts = self._earliest(max(1, count * limit.size // size), counts)
        return counts

    def _earliest(self, count: int, among: _Counts) -> _Counts:
        if sum(among.values()) <= count:
            return among
        times_ms = range(self._last_due_ms(among) + 1)
        last_ms = bisect_left(times_ms, count, key=lambda time_ms: sum(self._due_by(time_ms).values()))
        counts = self._due_by(last_ms - 1)
        room = count - sum(counts.values())
        # The records of the last time share the room that is left, so that equal times favour no partition.
        tied = sorted((due - counts.get(place, 0), place) for place, due in self._due_by(last_ms).items())
        for at, (waiting, place) in enumerate(tied):
            if more := min(waiting, room // (len(tied) - at)):
                counts[place], room = counts.get(place, 0) + more, room - more
        return counts

    def _due_by(self, time_ms: float) -> _Counts:
        return {place: n for place, buffer in self.buffers.items() if (n := bisect_right(buffer.due_ms, time_ms))}

    def _size_of(self, counts: _Counts) -> int:
        return sum(sum(self.buffers[place].sizes[:count]) for place, count in counts.items())

    def _last_due_ms(self, counts: _Counts) -> int:
        return max(self.buffers[place].due_ms[count - 1] for place, count in counts.items())


class Reach(NamedTuple):
    """What another member has committed for a partition in which it has records to read."""

    time_ms: int
    offset: int


# The reach of a member that has not committed one. It holds the others until it does.
UNKNOWN_REACH = Reach(-1, -1)


class MemberHold:
    """Holds one member to the others, and lets go of any that has not moved for `patience_s`, until it moves again."""

    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s
        self._given_up: dict[SourcePartition, Reach] = {}
        self._lowest: dict[SourcePartition, Reach] = {}
        self._lowest_since = 0.0

    def until_ms(self, reaches: Mapping[SourcePartition, Reach], now: float) -> float:
        """The latest time that this member may take."""
        holding = {place: reach for place, reach in reaches.items() if reach != self._given_up.get(place)}
        lowest_ms = min((reach.time_ms for reach in holding.values()), default=math.inf)
        lowest = {place: reach for place, reach in holding.items() if reach.time_ms == lowest_ms}
        if lowest != self._lowest:
            self._lowest, self._lowest_since = lowest, now
        elif now - self._lowest_since >= self._patience_s:
            self._given_up |= lowest
        return lowest_ms
