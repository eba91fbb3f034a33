"""The limit on the geometry work that one record may cause.

A call to GEOS cannot be interrupted, and n edges can cost it n² tests. So each call's work is estimated from the
shapes, in *steps*, and charged before the call is made. The estimate depends only on the shapes, so every worker and
every replay rejects the same records. A step is about 30 ns on the benchmark's machine, and `python -m bench.limits`
measures the worst cases.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import SupportsInt

STEPS_MAX = 60_000_000


class TooComplex(Exception):
    """The work would pass a limit. The message is a clause that names the limit, for use in a longer sentence."""


class Budget:
    def __init__(self) -> None:
        self.spent = 0


_current: ContextVar[Budget] = ContextVar("budget")


@contextmanager
def for_one_record() -> Iterator[Budget]:
    """All geometry work inside this context shares one budget. A nested context shares the outer one's."""
    budget = _current.get(None) or Budget()
    token = _current.set(budget)
    try:
        yield budget
    finally:
        _current.reset(token)


def require(steps: int, cause: str) -> None:
    """Raises TooComplex unless this many steps remain, but charges nothing. A total of exactly STEPS_MAX is allowed."""
    if _current.get().spent + steps > STEPS_MAX:
        raise TooComplex(f"it would take more than {STEPS_MAX:,} steps of work, with {cause}")


def spend(steps: SupportsInt, cause: str) -> None:
    """Charge these steps, or raise TooComplex. `cause` completes the message."""
    require(int(steps), cause)
    _current.get().spent += int(steps)
