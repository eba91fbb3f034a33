"""How large this process's transactions may be. Under a produce quota, a full one would outlast its timeout.

A quota belongs to a login or a client id, so all the writers of a process share one bound. Each has limits of its own,
and `batch_limit` scales them.
"""

import logging
import threading
from collections.abc import Callable
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

# A transaction has 10 s. After one that took `_SLOW_S` batches are halved, and after a quick one doubled.
_QUICK_S, _SLOW_S = 1.0, 3.0
# A broker lets a burst through before it throttles, so each doubling gets this long to show its effect.
_GROW_EVERY_S = 10.0
_AFTER_TIMEOUT = 8
_DIVISOR_MAX = 4096  # A worker's batch then has 8 KiB.
SHRUNK_NOTE = "Kafka took a transaction too slowly, as it does under a produce quota, so batches are now smaller."


class BatchSize:
    """Times are readings of a monotonic clock. `began_with` is the divisor as it was when that transaction began,
    so that partitions that are slow together shrink the batches once.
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
        """Whether the next try has a smaller batch. A quick failure has another cause."""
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
    """A writer's limit of bytes or records, as it stands now."""
    return max(1, full // size.divisor)


def has_shrunk(error: BaseException) -> bool:
    """Whether this failure of a transaction has made batches smaller, so that another try may succeed."""
    return SHRUNK_NOTE in getattr(error, "__notes__", ())


def retry_smaller(work: Callable[[], T]) -> T:
    """For work that makes a new writer, and goes on from what it has committed."""
    while True:
        try:
            return work()
        except Exception as error:
            if not has_shrunk(error):
                raise
            log.warning("%s", SHRUNK_NOTE)
