"""An index of the held events by event time, to find those that a watermark has reached."""

from heapq import heappop, heappush
from operator import attrgetter
from typing import Final

from ..event import Event, total_size
from ..formats.times import LATEST_NS

BY_ARRIVAL: Final = attrgetter("arrival")
# Events wait unsorted in buckets of 8 ms, since one heap of them all is too large for the processor's cache.
_BUCKET_BITS: Final = 23


class TimeIndex:
    def __init__(self) -> None:
        self.earliest_ns = LATEST_NS  # No event is before this.
        self.count = self.size = 0  # These include events that something other than the watermark has released.
        self._buckets: dict[int, list[Event]] = {}
        self._numbers: list[int] = []  # A heap of the buckets' numbers.
        # The remaining events of buckets that a watermark has partly passed, as a heap by time and arrival.
        self._entered: list[tuple[int, int, Event]] = []

    def add(self, event: Event) -> None:
        self.count += 1
        self.size += event.size
        if event.observed_ns < self.earliest_ns:
            self.earliest_ns = event.observed_ns
        number = event.observed_ns >> _BUCKET_BITS
        bucket = self._buckets.get(number)
        if bucket is None:
            self._buckets[number] = [event]
            heappush(self._numbers, number)
        else:
            bucket.append(event)

    def take_up_to(self, watermark_ns: int) -> list[Event]:
        """Remove the events at or before the watermark, and return them in arrival order."""
        numbers, entered = self._numbers, self._entered
        taken: list[Event] = []
        while entered and entered[0][0] <= watermark_ns:
            taken.append(heappop(entered)[2])
        while numbers and numbers[0] <= watermark_ns >> _BUCKET_BITS:
            for event in self._buckets.pop(heappop(numbers)):
                if event.observed_ns <= watermark_ns:
                    taken.append(event)
                else:
                    heappush(entered, (event.observed_ns, event.arrival, event))
        self.earliest_ns = min(
            numbers[0] << _BUCKET_BITS if numbers else LATEST_NS, entered[0][0] if entered else LATEST_NS
        )
        self.count -= len(taken)
        self.size -= total_size(taken)
        if len(taken) > 1:
            taken.sort(key=BY_ARRIVAL)
        return taken
