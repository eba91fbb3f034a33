"""Keeps parsed events a while after their last use, so that they are freed together, in the order they were made.

Events leave in another order than they came. Freed one by one, they leave Python's allocator with holes all over the
heap, and each new object then costs a cache miss. This saves about a sixth of the core's time, and changes no result.
"""

from collections import deque

from ..event import Event
from ..rules import MIB

# Of their records. Larger events have little to gain.
LINGERING_BYTES_MAX = 8 * MIB


class Lingering:
    def __init__(self) -> None:
        self._slices: deque[tuple[list[Event], int]] = deque()
        self._count = self._size = 0

    def add(self, events: list[Event], *, in_use: int) -> None:
        """Keeps twice as many as are in use, which is how long most stay in use."""
        if events:
            size = sum([event.size for event in events])
            self._slices.append((events, size))
            self._count += len(events)
            self._size += size
        while self._count > 2 * in_use or self._size > LINGERING_BYTES_MAX:
            oldest, size = self._slices.popleft()
            self._count -= len(oldest)
            self._size -= size
