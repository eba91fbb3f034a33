"""The buffer: a partition's held events, and the order in which they are released.

Events are released in arrival order, except that each is preceded by the older held events of its feature. A released
event waits in `leaving` until the engine settles it.
"""

from bisect import bisect_left
from heapq import heappop, heappush
from typing import Final

from ..event import HELD, RELEASED, SETTLED, Event, total_size
from ..result import Observer
from ..rules import MIB
from .features import FeatureCache, prefetch
from .time_index import BY_ARRIVAL, TimeIndex

# A feature with more held events than this gets an index, so that finding a duplicate or a tie takes constant time.
_SCAN_MAX: Final = 8
_SETTLED_BYTES_MAX: Final = 4 * MIB


class Held:
    def __init__(self, features: FeatureCache, observer: Observer | None, *, by_version: bool) -> None:
        self.leaving: list[Event] = []
        self.count = self.size = 0  # The number and the bytes of the held events, not counting `leaving`.
        # While this is set, neither a watermark nor a version releases an event. `run` sets it while it keeps further
        # events on disk, since those may be older.
        self.is_paused = False
        self._features, self._observer, self._by_version = features, observer, by_version
        # This list and `_by_time` keep released events until `drop_settled` removes them.
        self._by_arrival: list[Event] = []
        self._by_arrival_size = 0
        self._oldest = 0  # No event before this index of `_by_arrival` is held.
        self._by_time: TimeIndex | None = None  # Built when a watermark first needs it.
        self._indexes: dict[str, dict[object, Event]] = {}

    def __del__(self) -> None:
        # A held event and its feature refer to each other, and the cycle collector tracks neither.
        for event in self._by_arrival:
            event.feature = None

    def add(self, event: Event) -> None:
        waiting = self._features.held_beside(event)
        self._by_arrival.append(event)
        self._by_arrival_size += event.size
        self.count += 1
        self.size += event.size
        if self._by_time is not None:
            self._by_time.add(event)
        heappush(waiting, event)
        if self._indexes and event.feature_id in self._indexes:
            self._index(event.feature_id, [event])
        elif len(waiting) > _SCAN_MAX:
            self._index(event.feature_id, waiting)

    def add_leaving(self, event: Event) -> None:
        """Add an event that is released at once, such as a reset. It is settled after those already in `leaving`."""
        self._by_arrival.append(event)
        self._by_arrival_size += event.size
        event.stage = RELEASED
        self.leaving.append(event)

    def restore_leaving(self, events: list[Event]) -> None:
        """After a restart, put the released events back in their order. Call this once every event has been added."""
        self.leaving[:] = events
        following: dict[str, list[Event]] = {}
        for event in reversed(events):
            later = following.get(event.feature_id) or self._features.held_beside(event)
            event.loses_tie = len(later) > 0 and later[0].ties_with(event)
            following[event.feature_id] = [event]

    def at_instant_of(self, event: Event, waiting: list[Event]) -> list[Event]:
        """The events in `waiting` that this one could repeat or tie with."""
        if len(waiting) > _SCAN_MAX:
            index = self._indexes[event.feature_id]
            return [index[key] for key in _index_keys(event) if key in index]
        return [other for other in waiting if other.shares_instant(event)]

    def oldest(self) -> Event | None:
        """The held event that arrived first."""
        while self._oldest < len(self._by_arrival):
            event = self._by_arrival[self._oldest]
            if event.stage == HELD:
                return event
            self._oldest += 1
        return None

    def between(self, start: int, end: int) -> list[Event]:
        """The held and leaving events with `start <= arrival < end`, in arrival order."""
        first, last = (bisect_left(self._by_arrival, arrival, key=BY_ARRIVAL) for arrival in (start, end))
        return [event for event in self._by_arrival[first:last] if event.stage != SETTLED]

    def release(self, event: Event, cause: str) -> None:
        """Release an event after its feature's older ones. When ordering by version, consecutive versions follow it."""
        waiting = self._features.held_beside(event)
        last = self._release_first(waiting, cause)
        while waiting and (event.stage == HELD or (self._by_version and self.is_next(waiting[0], last.version))):
            last = self._release_first(waiting, cause)
        if self._indexes and not waiting:
            self._indexes.pop(event.feature_id, None)

    def is_next(self, event: Event, version: int) -> bool:
        """When ordering by version: whether the event has nothing to wait for once this version is released."""
        return event.version <= version + 1 and not self.is_paused

    def release_held_since(self, clock_ms: int, cause: str) -> None:
        """Release the events that arrived at or before this reading of the log clock."""
        end = self._oldest
        while end < len(self._by_arrival) and self._by_arrival[end].held_since_ms <= clock_ms:
            end += 1
        prefetch(self._by_arrival[self._oldest : end])
        while (event := self.oldest()) is not None and event.held_since_ms <= clock_ms:
            self.release(event, cause)

    def release_up_to(self, watermark_ns: int) -> None:
        """Release the events at or before the watermark."""
        if self.is_paused:
            return
        by_time = self._by_time or self._index_by_time()
        if by_time.earliest_ns <= watermark_ns:
            prefetch(due := by_time.take_up_to(watermark_ns))
            for event in due:
                if event.stage == HELD:
                    self.release(event, "watermark")

    def drop_settled(self) -> None:
        """Free settled events: those at the front at once, and the others once there are enough for a full pass."""
        if not self.leaving:
            self.oldest()
            self._by_arrival_size -= total_size(self._by_arrival[: self._oldest])
            del self._by_arrival[: self._oldest]
            self._oldest = 0
        count_max = 2 * (self.count + len(self.leaving)) + 10
        size_max = self.size + min(self.size + 4096, _SETTLED_BYTES_MAX)
        if self._by_time is not None and (self._by_time.count > count_max or self._by_time.size > size_max):
            self._by_time = None
        if len(self._by_arrival) > count_max or (self._by_arrival_size > size_max and not self.leaving):
            self._by_arrival = [event for event in self._by_arrival if event.stage != SETTLED]
            self._by_arrival_size, self._oldest = self.size + total_size(self.leaving), 0

    def _index_by_time(self) -> TimeIndex:
        by_time = self._by_time = TimeIndex()
        for event in self._by_arrival:
            if event.stage == HELD:
                by_time.add(event)
        return by_time

    def _release_first(self, waiting: list[Event], cause: str) -> Event:
        event = heappop(waiting) if len(waiting) > 2 else waiting.pop(0)  # A heap of two is sorted.
        event.stage = RELEASED
        if waiting:
            event.loses_tie = waiting[0].ties_with(event)
        self.leaving.append(event)
        self.count -= 1
        self.size -= event.size
        if self._indexes and (index := self._indexes.get(event.feature_id)):
            for key in _index_keys(event):
                if index.get(key) is event:
                    del index[key]
        if self._observer is not None:
            self._observer("released", event, cause)
        return event

    def _index(self, feature_id: str, events: list[Event]) -> None:
        index = self._indexes.setdefault(feature_id, {})
        for event in events:
            for key in _index_keys(event):
                if key not in index or index[key] < event:
                    index[key] = event


def _index_keys(event: Event) -> list[object]:
    """The keys under which a tie, a repeated content and a repeated idempotency key would each find this event."""
    time_ns, version, key = event.observed_ns, event.version, event.idempotency_key
    tie, content = (time_ns, version, event.op), (time_ns, version, event.checksum, event.geometry, event.properties)
    return [tie, content] if key is None else [tie, content, (time_ns, version, key)]
