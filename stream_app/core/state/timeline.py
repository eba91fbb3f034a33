"""Held events by event time, to find those that a watermark has reached."""

from heapq import heappop, heappush

from ..formats.times import LATEST_NS

# Arrivals wait unsorted in buckets of 8 ms, since one heap of them all is too large for the processor's cache.
_BUCKET_BITS = 23


class Timeline:
    def __init__(self) -> None:
        self.earliest_ns = LATEST_NS  # No entry is before this.
        self.count = 0
        self._buckets: dict[int, list[int]] = {}  # A time, its arrival, the next time, and so on.
        self._names: list[int] = []  # A heap of the buckets' names.
        self._near: list[tuple[int, int]] = []  # A heap of what is left of the buckets that a watermark has entered.

    def add(self, time_ns: int, arrival: int) -> None:
        self.count += 1
        if time_ns < self.earliest_ns:
            self.earliest_ns = time_ns
        if bucket := self._buckets.get(name := time_ns >> _BUCKET_BITS):
            bucket += time_ns, arrival
        else:
            self._buckets[name] = [time_ns, arrival]
            heappush(self._names, name)

    def take_up_to(self, watermark_ns: int) -> list[int]:
        """Remove the arrivals at or before the watermark, and return them in order."""
        names, near, last = self._names, self._near, watermark_ns >> _BUCKET_BITS
        taken: list[int] = []
        while names and names[0] < last:
            taken += self._buckets.pop(heappop(names))[1::2]
        if names and names[0] == last:
            bucket = self._buckets.pop(heappop(names))
            for entry in zip(bucket[::2], bucket[1::2], strict=True):
                heappush(near, entry)
        while near and near[0][0] <= watermark_ns:
            taken.append(heappop(near)[1])
        self.earliest_ns = min(names[0] << _BUCKET_BITS if names else LATEST_NS, near[0][0] if near else LATEST_NS)
        self.count -= len(taken)
        return sorted(taken)
