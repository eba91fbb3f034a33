"""Lets long blocking work stop early when nobody waits for its result any more.

A thread cannot be stopped from outside, so the work itself calls `raise_if_cancelled()` between its steps. The same
code also runs outside any `Cancellation`, in commands and in users' programs, and there that call does nothing.

>>> cancellation = Cancellation()
>>> cancellation.cancel()
>>> cancellation.run(raise_if_cancelled)
Traceback (most recent call last):
stream_app.cancellation.Cancelled
>>> raise_if_cancelled()
"""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


class Cancelled(BaseException):
    """Ends cancelled work. Like asyncio's `CancelledError`, it is not an `Exception`, so no retry loop catches it."""


class Cancellation:
    """A cancellation token: one thread does its work inside `run`, and any other thread may call `cancel`."""

    def __init__(self) -> None:
        self.is_cancelled = False

    def cancel(self) -> None:
        self.is_cancelled = True

    def run(self, work: Callable[[], T]) -> T:
        token = _current.set(self)
        try:
            raise_if_cancelled()
            return work()
        finally:
            _current.reset(token)


_current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def raise_if_cancelled() -> None:
    """Raise `Cancelled` if this thread runs work that has been cancelled."""
    cancellation = _current.get()
    if cancellation is not None and cancellation.is_cancelled:
        raise Cancelled


def until_cancelled(items: Iterable[T]) -> Iterator[T]:
    """Yield the items, and call `raise_if_cancelled()` before each."""
    for item in items:
        raise_if_cancelled()
        yield item
