"""Long work in short turns. Such work is a generator, and its caller commits and takes new revisions at each pause."""

import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
Work = Generator[None, None, T]

_TURN_S = 0.15


class Turns:
    def __init__(self) -> None:
        self._ends_at = 0.0
        self._thread = ThreadPoolExecutor(1, "archive-reader")

    def begin(self) -> None:
        self._ends_at = time.monotonic() + _TURN_S

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._ends_at

    def result_of(self, read: Callable[[], T]) -> Work[T]:
        """Call `read` on another thread, and pause until it has returned."""
        future = self._thread.submit(read)
        while not wait([future], max(0, self._ends_at - time.monotonic())).done:
            yield
        return future.result()

    def for_each(self, batches: Iterable[T], use: Callable[[T], Work[None]]) -> Work[None]:
        """Read each batch on another thread, and use it on this one."""

        def read() -> Generator[T, None, None]:
            yield from batches

        reading = read()
        try:
            while (batch := (yield from self.result_of(lambda: next(reading, None)))) is not None:
                yield from use(batch)
        finally:
            self._thread.submit(reading.close)  # That thread may still be in the middle of a batch.
