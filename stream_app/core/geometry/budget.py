"""The bound on one record's geometry work.

GEOS cannot be interrupted, and n edges can cost it n² tests. So the work of each call is counted from the shapes before
the call is made. The count depends on the shapes alone, so every worker and every replay refuses the same records.
A step is about 30 ns on the benchmark's machine. `python -m bench.limits` shows what the weights come to.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import SupportsInt

STEPS_MAX = 60_000_000


class TooComplex(Exception):
    """A limit would be passed. The text is a clause that says which."""


class Budget:
    def __init__(self) -> None:
        self.spent = 0


_current: ContextVar[Budget] = ContextVar("budget")


@contextmanager
def for_one_record() -> Iterator[Budget]:
    """All geometry work inside shares one budget. An inner use joins the outer one."""
    budget = _current.get(None) or Budget()
    token = _current.set(budget)
    try:
        yield budget
    finally:
        _current.reset(token)


def require(steps: int, cause: str) -> None:
    """Refuse early, where this many steps are sure to be spent later. Exactly `STEPS_MAX` is within the budget."""
    if _current.get().spent + steps > STEPS_MAX:
        raise TooComplex(f"it would take more than {STEPS_MAX:,} steps of work, with {cause}")


def spend(steps: SupportsInt, cause: str) -> None:
    require(int(steps), cause)
    _current.get().spent += int(steps)
