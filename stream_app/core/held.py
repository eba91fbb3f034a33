"""The held events of a partition, and the order in which they leave.

Events leave in arrival order, each preceded by the older held events of its feature. A released event waits
in `leaving` until the engine applies it.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable
from heapq import heapify, heappop, heappush

from .event import Event

# The time heap holds one integer for each event, since integers compare faster than tuples.
_ARRIVAL_BITS = 48
_ARRIVAL_MASK = (1 << _ARRIVAL_BITS) - 1
# A feature with more held events than this gets an index, which keeps the search for twins constant.
_SCAN_MAX = 8


class Held:
    def __init__(self, *, by_version: bool) -> None:
        self.events: OrderedDict[int, Event] = OrderedDict()  # By arrival.
        self.by_feature: dict[str, list[Event]] = {}  # Heaps in the total order.
        self.leaving: deque[Event] = deque()
        self.size = 0
        self._by_version = by_version
        self._by_time: list[int] | None = None  # Built when a watermark first needs it. May list events that left.
        self._indexes: dict[str, dict[tuple[object, ...], Event]] = {}

    def add(self, event: Event) -> None:
        self.events[event.arrival] = event
        self.size += event.size
        if self._by_time is not None:
            heappush(self._by_time, event.observed_ns << _ARRIVAL_BITS | event.arrival)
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
        return next(iter(self.events.values()), None)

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
        by_time = self._by_time
        if by_time is None:
            by_time = self._by_time = [e.observed_ns << _ARRIVAL_BITS | e.arrival for e in self.events.values()]
            heapify(by_time)
        bound = (watermark_ns + 1) << _ARRIVAL_BITS
        if not by_time or by_time[0] >= bound:
            return
        arrivals = []
        while by_time and by_time[0] < bound:
            arrivals.append(heappop(by_time) & _ARRIVAL_MASK)
        arrivals.sort()
        for arrival in arrivals:
            event = self.events.get(arrival)
            if event is not None:
                self.release(event)

    def tidy(self) -> None:
        """Drop the time heap once most of it has left by other ways, so that it cannot grow without bound."""
        if self._by_time is not None and len(self._by_time) > 2 * len(self.events) + 1000:
            self._by_time = None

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
