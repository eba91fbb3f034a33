"""Held events by event time, to find those that a watermark has reached."""

from heapq import heappop, heappush
from operator import attrgetter
from typing import Final, final

from ..event import Event

BY_ARRIVAL: Final = attrgetter("arrival")


@final
class Timeline:
    def __init__(self) -> None:
        self.count = self.size = 0  # Of its events, which include those that have left the buffer in another way.
        self._events: dict[int, list[Event]] = {}  # By their time.
        self._times: list[int] = []  # A heap of those times.

    def add(self, event: Event) -> None:
        self.count += 1
        self.size += event.size
        events = self._events.get(event.observed_ns)
        if events is None:
            self._events[event.observed_ns] = [event]
            heappush(self._times, event.observed_ns)
        else:
            events.append(event)

    def has_any_up_to(self, watermark_ns: int) -> bool:
        return len(self._times) > 0 and self._times[0] <= watermark_ns

    def take_up_to(self, watermark_ns: int) -> list[Event]:
        """Remove the events at or before the watermark, and return them in arrival order."""
        taken: list[Event] = []
        while self.has_any_up_to(watermark_ns):
            taken += self._events.pop(heappop(self._times))
        for event in taken:
            self.count -= 1
            self.size -= event.size
        taken.sort(key=BY_ARRIVAL)
        return taken
