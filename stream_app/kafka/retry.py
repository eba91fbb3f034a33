"""Trying again: the back-off after a failure, the loop that restarts work, and waiting up to a deadline."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_FIRST_S, _GROWTH, _LONGEST_S = 0.1, 1.5, 5.0
_CALM_S = 120.0


class BackOff:
    """Counts the failures in a row. Two minutes without one end a row."""

    def __init__(self) -> None:
        self.failures = 0
        self._failed_at = 0.0
        self._pause_s = _FIRST_S

    def note_failure(self, now: float) -> float:
        """The seconds to pause before the next try. `now` is a reading of a monotonic clock."""
        if now - self._failed_at >= _CALM_S:
            self.failures, self._pause_s = 0, _FIRST_S
        self.failures, self._failed_at = self.failures + 1, now
        self._pause_s = min(_LONGEST_S, self._pause_s * _GROWTH)
        return self._pause_s


def keep_trying(
    work: Callable[[], object], on_failure: Callable[[Exception], object], stop: threading.Event | None = None
) -> None:
    """Call `work` until it returns or `stop` is set, and back off after each failure.

    `on_failure` reports the error, or raises it to give up.
    """
    stop, back_off = stop or threading.Event(), BackOff()
    while not stop.is_set():
        try:
            work()
            return
        except Exception as error:
            on_failure(error)
        stop.wait(back_off.note_failure(time.monotonic()))


def wait_for(look: Callable[[], T], timeout_s: float, every_s: float = 0.1) -> T:
    """The first answer of `look` that is true, or its last answer once the time is up. It looks at least once."""
    deadline = time.monotonic() + timeout_s
    while not (answer := look()) and time.monotonic() < deadline:
        time.sleep(every_s)
    return answer


def retry(call: Callable[[], T], is_transient: Callable[[Exception], bool], timeout_s: float) -> T:
    """The result of `call`. A transient error is raised only once the time is up, and any other at once."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            return call()
        except Exception as error:
            if not is_transient(error) or time.monotonic() >= deadline:
                raise
        time.sleep(_FIRST_S)
