"""The buffer: a partition's held events, and the order in which they leave.

Events leave in arrival order, each preceded by the older held events of its feature. A released event waits
in `leaving` until the engine gives it its outcome.
"""

from bisect import bisect_left
from heapq import heappop, heappush
from typing import Final

from ..event import HELD, RELEASED, SETTLED, Event
from ..result import Observer
from ..rules import MIB
from .features import Features
from .timeline import BY_ARRIVAL, Timeline

# A feature with more held events than this gets an index, so that the search for an instant takes constant time.
_SCAN_MAX: Final = 8
_SETTLED_BYTES_MAX: Final = 4 * MIB


class Held:
    def __init__(self, features: Features, observer: Observer | None, *, by_version: bool) -> None:
        self.leaving: list[Event] = []
        self.count = self.size = 0  # Of the held events, without those that are leaving.
        self._features, self._observer, self._by_version = features, observer, by_version
        # This list and the timeline keep events that have left until `tidy` drops them.
        self._by_arrival: list[Event] = []
        self._by_arrival_size = 0
        self._oldest = 0  # No event before this index of `_by_arrival` is held.
        self._timeline: Timeline | None = None  # Built when a watermark first needs it.
        self._indexes: dict[str, dict[object, Event]] = {}

    def add(self, event: Event, waiting: list[Event]) -> None:
        """Hold an event among its feature's `waiting` ones."""
        self._by_arrival.append(event)
        self._by_arrival_size += event.size
        self.count += 1
        self.size += event.size
        if self._timeline is not None:
            self._timeline.add(event)
        heappush(waiting, event)
        if self._indexes and event.feature_id in self._indexes:
            self._index(event.feature_id, [event])
        elif len(waiting) > _SCAN_MAX:
            self._index(event.feature_id, waiting)

    def add_leaving(self, event: Event) -> None:
        """Take an event that is never held: it leaves after those that are leaving now."""
        self._by_arrival.append(event)
        self._by_arrival_size += event.size
        event.stage = RELEASED
        self.leaving.append(event)

    def at_instant_of(self, event: Event, waiting: list[Event]) -> list[Event]:
        """Those of its feature's `waiting` events that the event could repeat, or tie with."""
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
        """The held and leaving events whose arrival is from `start` up to but not including `end`, in that order."""
        first, last = (bisect_left(self._by_arrival, arrival, key=BY_ARRIVAL) for arrival in (start, end))
        return [event for event in self._by_arrival[first:last] if event.stage != SETTLED]

    def release(self, event: Event, cause: str) -> None:
        """Release it after its feature's older events. By version, those that are then next in line follow."""
        waiting = self._features.held_of(event.feature_id)
        last = self._release_first(waiting, cause)
        while waiting and (event.stage == HELD or (self._by_version and waiting[0].version <= last.version + 1)):
            last = self._release_first(waiting, cause)
        if self._indexes and not waiting:
            self._indexes.pop(event.feature_id, None)

    def release_held_since(self, clock_ms: int, cause: str) -> None:
        """Release the events that arrived at or before this reading of the log clock."""
        while (event := self.oldest()) is not None and event.held_since_ms <= clock_ms:
            self.release(event, cause)

    def release_up_to(self, watermark_ns: int) -> None:
        """Release the events at or before the watermark."""
        timeline = self._timeline or self._new_timeline()
        if timeline.earliest_ns <= watermark_ns:
            for event in timeline.take_up_to(watermark_ns):
                if event.stage == HELD:
                    self.release(event, "watermark")

    def tidy(self) -> None:
        """Drop the settled events: at once if they arrived first, and else once they pay for a pass over the rest."""
        if not self.leaving:
            self.oldest()
            self._by_arrival_size -= sum([event.size for event in self._by_arrival[: self._oldest]])
            del self._by_arrival[: self._oldest]
            self._oldest = 0
        count_max = 2 * (self.count + len(self.leaving)) + 10
        size_max = self.size + min(self.size + 4096, _SETTLED_BYTES_MAX)
        if self._timeline is not None and (self._timeline.count > count_max or self._timeline.size > size_max):
            self._timeline = None
        if len(self._by_arrival) > count_max or (self._by_arrival_size > size_max and not self.leaving):
            self._by_arrival = [event for event in self._by_arrival if event.stage != SETTLED]
            self._by_arrival_size, self._oldest = self.size + sum([event.size for event in self.leaving]), 0

    def _new_timeline(self) -> Timeline:
        timeline = self._timeline = Timeline()
        for event in self._by_arrival:
            if event.stage == HELD:
                timeline.add(event)
        return timeline

    def _release_first(self, waiting: list[Event], cause: str) -> Event:
        event = heappop(waiting)
        event.stage = RELEASED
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
    """What a tie, a repeated content and a repeated idempotency key would each have in common with the event."""
    time_ns, version, key = event.observed_ns, event.version, event.idempotency_key
    tie, content = (time_ns, version, event.op), (time_ns, version, event.checksum, event.geometry, event.properties)
    return [tie, content] if key is None else [tie, content, (time_ns, version, key)]
