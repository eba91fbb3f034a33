"""Adapts the size of this process's transactions, since under a produce quota a full one would time out.

A quota applies to a login or a client id, so all the writers of a process share one divisor. Each writer has its own
full limits, which `batch_limit` divides.
"""

import logging
import threading
from collections.abc import Callable
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

# A transaction times out after 10 s. Batches are halved after a commit that took `_SLOW_S` or longer, and doubled after
# commits that took less than `_QUICK_S`.
_QUICK_S, _SLOW_S = 1.0, 3.0
# A broker allows a burst before it throttles, so each doubling is observed for this long before the next.
_GROW_EVERY_S = 10.0
_AFTER_TIMEOUT = 8  # Batches shrink by this factor after a transaction times out.
_DIVISOR_MAX = 4096  # At this divisor a worker's batch has 8 KiB.
SHRUNK_NOTE = "Kafka took a transaction too slowly, as it does under a produce quota, so batches are now smaller."


class BatchSize:
    """The divisor of all batch limits. Times are readings of a monotonic clock.

    `began_with` is the divisor at the start of a transaction. Shrinking starts from that value, so several partitions
    that are slow at the same time shrink the batches only once.
    """

    def __init__(self) -> None:
        self.divisor = 1
        self._changed_at = 0.0
        self._lock = threading.Lock()

    def note_commit(self, began_with: int, took_s: float, now: float) -> None:
        with self._lock:
            if took_s >= _SLOW_S:
                self._shrink(2 * began_with, now)
            elif took_s >= _QUICK_S:
                self._changed_at = now
            elif self.divisor > 1 and now - self._changed_at >= _GROW_EVERY_S:
                self.divisor, self._changed_at = self.divisor // 2, now

    def note_failure(self, began_with: int, took_s: float, now: float) -> bool:
        """Returns whether a retry will have a smaller batch. A failure that comes quickly was not caused by a quota."""
        if took_s < _SLOW_S or began_with == _DIVISOR_MAX:
            return False
        with self._lock:
            self._shrink(_AFTER_TIMEOUT * began_with, now)
        return True

    def _shrink(self, divisor: int, now: float) -> None:
        divisor, self._changed_at = min(divisor, _DIVISOR_MAX), now
        if divisor > self.divisor:
            self.divisor = divisor
            log.info("Kafka is slow to take transactions, so batches have at most 1/%d of their full size.", divisor)


size = BatchSize()


def batch_limit(full: int) -> int:
    """Scale a writer's full limit, in bytes or records, by the current divisor."""
    return max(1, full // size.divisor)


def has_shrunk(error: BaseException) -> bool:
    """Whether this failed transaction made batches smaller, so that a retry may succeed."""
    return SHRUNK_NOTE in getattr(error, "__notes__", ())


def retry_smaller(work: Callable[[], T]) -> T:
    """Retry `work` while its failures shrink the batches. Each call must make a new writer and resume."""
    while True:
        try:
            return work()
        except Exception as error:
            if not has_shrunk(error):
                raise
            log.warning("%s", SHRUNK_NOTE)
