"""Retries: the back-off after a failure, the loop that restarts work, and polling up to a deadline."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_FIRST_S, _GROWTH, _LONGEST_S = 0.1, 1.5, 5.0
_CALM_S = 120.0


class BackOff:
    """Exponential back-off that counts consecutive failures. Two minutes with no failure reset it."""

    def __init__(self) -> None:
        self.failures = 0
        self._failed_at = 0.0
        self._pause_s = _FIRST_S

    def note_failure(self, now: float) -> float:
        """Return the seconds to pause before the retry. `now` is a reading of a monotonic clock."""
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
    """Poll `look` at least once. Return its first true result, or its last result after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (answer := look()) and time.monotonic() < deadline:
        time.sleep(every_s)
    return answer


def retry(call: Callable[[], T], is_transient: Callable[[Exception], bool], timeout_s: float) -> T:
    """Return the result of `call`. A transient error is retried until `timeout_s`, and any other is raised at once."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            return call()
        except SystemError as error:
            # confluent-kafka reports a signal's exception this way, if the handler ran while it read its arguments.
            if isinstance(error.__cause__, SystemExit | KeyboardInterrupt):
                raise error.__cause__ from None
            raise
        except Exception as error:
            if not is_transient(error) or time.monotonic() >= deadline:
                raise
        time.sleep(_FIRST_S)
