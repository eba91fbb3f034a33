"""The last few seconds of a topic, from which every client takes the batches that it lacks, at its own pace."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ...ways_out.following import StatePosition
from ...ways_out.revision import Revision
from .batch import StreamBatch
from .positions import has_reached, is_same_place

# Batches are not filtered again after an erasure, so none is kept for longer than other readers take to notice one.
_KEPT_S, _KEPT_BYTES = 5.0, 32 * 1024 * 1024
# A write to a client costs the same for one record as for a hundred, so with more clients the batches are longer.
_PACE_S, _PACE_S_PER_CLIENT = 0.02, 0.0002
# The topic is still read for this long after its last client has left, since a browser soon reconnects.
_LINGER_S = 30.0


class Broadcast:
    """The topic's reader calls `feed` and `interrupt` from its own thread. Everything else is for the event loop."""

    def __init__(self) -> None:
        self.clients = 0
        self.head: StatePosition | None = None  # The end of the last batch. None while the topic is not being read.
        self._fed: StatePosition | None = None  # The end of the records that wait for the next batch.
        self._records: list[Revision] = []
        self._before: list[bytes | None] | None = None
        self._batches: deque[tuple[float, StreamBatch]] = deque()
        self._size = 0
        self._wanted_until = 0.0
        self._is_due = False
        self._changed = asyncio.Event()

    @property
    def is_wanted(self) -> bool:
        return self.clients > 0 or time.monotonic() < self._wanted_until

    @property
    def oldest(self) -> StatePosition | None:
        self._evict()
        return self._batches[0][1].start if self._batches else self.head

    def want(self) -> None:
        """Have the reader feed this broadcast for a while."""
        if not self.is_wanted:
            self._clear()
        self._loop, self._wanted_until = asyncio.get_running_loop(), time.monotonic() + _LINGER_S

    @contextmanager
    def subscribed(self) -> Iterator[None]:
        self.want()
        self.clients += 1
        try:
            yield
        finally:
            self.want()
            self.clients -= 1

    def feed(
        self, start: StatePosition, end: StatePosition, records: list[Revision], before: list[bytes | None] | None
    ) -> None:
        self._call_soon(self._add, start, end, records, before)

    def interrupt(self) -> None:
        """Say that the records which follow will not continue those that were fed."""
        self._call_soon(self._clear)

    def covers(self, position: StatePosition) -> bool:
        """Whether the broadcast has, or will have, every record after this position."""
        return (oldest := self.oldest) is not None and has_reached(position, oldest)

    def has_passed(self, position: StatePosition) -> bool:
        return self._fed is not None and has_reached(self._fed, position)

    def next_after(self, position: StatePosition) -> StreamBatch | None:
        """The next batch for a client at a position that is covered. None if the client has them all."""
        if self.head is None or has_reached(position, self.head):
            return None
        batch = next(batch for _, batch in reversed(self._batches) if has_reached(position, batch.start))
        return batch if is_same_place(position, batch.start) else batch.since(position)

    async def changed(self, timeout_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _call_soon(self, call: Callable[..., None], *arguments: Any) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(call, *arguments)

    def _add(
        self, start: StatePosition, end: StatePosition, records: list[Revision], before: list[bytes | None] | None
    ) -> None:
        if self._fed is None or not is_same_place(self._fed, start):
            self._clear()
            self.head = start
        self._fed = end
        self._records += records
        if before is not None:
            self._before = [] if self._before is None else self._before
            self._before += before
        if not self._is_due:
            self._is_due = True
            self._loop.call_later(_PACE_S + self.clients * _PACE_S_PER_CLIENT, self._publish)

    def _publish(self) -> None:
        self._is_due = False
        if self.head is not None and self._fed is not None and not is_same_place(self.head, self._fed):
            batch = StreamBatch(self.head, self._fed, self._records, self._before)
            self._batches.append((time.monotonic(), batch))
            self._size += batch.size
            self._wake()
        self.head, self._records, self._before = self._fed, [], None
        self._evict()

    def _evict(self) -> None:
        batches, now = self._batches, time.monotonic()
        while batches and (now - batches[0][0] > _KEPT_S or (self._size > _KEPT_BYTES and len(batches) > 2)):
            self._size -= batches.popleft()[1].size

    def _clear(self) -> None:
        self.head = self._fed = self._before = None
        self._records, self._size = [], 0
        self._batches.clear()
        self._wake()
