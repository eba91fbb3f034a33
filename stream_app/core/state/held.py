"""The held events of a partition, and the order in which they leave.

Events leave in arrival order, each preceded by the older held events of its feature. A released event waits
in `leaving` until the engine applies it.
"""

from collections import deque
from collections.abc import Iterable
from heapq import heappop, heappush

from ..event import Event
from .timeline import Timeline

# A feature with more held events than this gets an index, which keeps the search for twins constant.
_SCAN_MAX = 8


class Held:
    def __init__(self, *, by_version: bool) -> None:
        self.events: dict[int, Event] = {}  # By arrival, and in that order.
        self.by_feature: dict[str, list[Event]] = {}  # Heaps in the total order.
        self.leaving: deque[Event] = deque()
        self.size = 0
        self._by_version = by_version
        # Both may list events that have left. A dictionary is slow to find its first key after many deletions.
        self._arrivals: deque[int] = deque()
        self._timeline: Timeline | None = None  # Built when a watermark first needs it.
        self._indexes: dict[str, dict[tuple[object, ...], Event]] = {}

    def add(self, event: Event) -> None:
        arrival = event.arrival
        self.events[arrival] = event
        self._arrivals.append(arrival)
        self.size += event.size
        if self._timeline is not None:
            self._timeline.add(event.observed_ns, arrival)
        waiting = self.by_feature.get(event.feature_id)
        if waiting is None:
            self.by_feature[event.feature_id] = [event]
            return
        heappush(waiting, event)
        if event.feature_id in self._indexes:
            self._index(event.feature_id, (event,))
        elif len(waiting) > _SCAN_MAX:
            self._index(event.feature_id, waiting)

    def twins(self, event: Event, waiting: list[Event]) -> list[Event]:
        """Among its feature's held events, those of its instant that could be its duplicate or its rival in a tie."""
        if len(waiting) > _SCAN_MAX:
            index = self._indexes[event.feature_id]
            return [index[token] for token in _tokens(event) if token in index]
        twins = []
        for other in waiting:
            if other.observed_ns == event.observed_ns and other.version == event.version:
                twins.append(other)
        return twins

    def oldest(self) -> Event | None:
        """The earliest arrival."""
        arrivals, events = self._arrivals, self.events
        while arrivals and arrivals[0] not in events:
            arrivals.popleft()
        return events[arrivals[0]] if arrivals else None

    def release(self, event: Event) -> None:
        """Release it after its feature's older events. By version, those that are then next in line follow."""
        waiting = self.by_feature[event.feature_id]
        index = self._indexes.get(event.feature_id) if self._indexes else None
        reached = False
        while True:
            first = heappop(waiting)
            del self.events[first.arrival]
            self.size -= first.size
            self.leaving.append(first)
            if index:
                for token in _tokens(first):
                    if index.get(token) is first:
                        del index[token]
            if not waiting:
                del self.by_feature[event.feature_id]
                if index is not None:
                    del self._indexes[event.feature_id]
                return
            reached = reached or first is event
            if reached and not (self._by_version and waiting[0].version <= first.version + 1):
                return

    def release_feature(self, feature_id: str) -> None:
        if waiting := self.by_feature.get(feature_id):
            self.release(max(waiting))

    def release_held_since(self, clock_ms: int) -> None:
        """Release the events that arrived at or before this reading of the log clock."""
        while (event := self.oldest()) is not None and event.held_since_ms <= clock_ms:
            self.release(event)

    def release_up_to(self, watermark_ns: int) -> None:
        """Release the events at or before the watermark."""
        for arrival in (self._timeline or self.timeline()).take_up_to(watermark_ns):
            if (found := self.events.get(arrival)) is not None:
                self.release(found)

    def timeline(self) -> Timeline:
        if self._timeline is None:
            self._timeline = Timeline()
            for event in self.events.values():
                self._timeline.add(event.observed_ns, event.arrival)
        return self._timeline

    def tidy(self) -> None:
        """Forget the events that have left by other ways once they are the most, so that nothing grows for good."""
        bound = 2 * len(self.events) + 1000
        if self._timeline is not None and self._timeline.count > bound:
            self._timeline = None
        if len(self._arrivals) > bound:
            self._arrivals = deque(self.events)

    def _index(self, feature_id: str, events: Iterable[Event]) -> None:
        index = self._indexes.setdefault(feature_id, {})
        for event in events:
            for token in _tokens(event):
                index[token] = max(event, index.get(token, event))


def _tokens(event: Event) -> list[tuple[object, ...]]:
    instant = (event.observed_ns, event.version)
    tokens: list[tuple[object, ...]] = [
        (*instant, event.op),
        (*instant, event.checksum, event.geometry, event.properties),
    ]
    if (key := event.extras.idempotency_key) is not None:
        tokens.append((*instant, key))
    return tokens
