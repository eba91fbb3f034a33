"""The records that an engine has yet to read."""

from collections.abc import Iterable, Sequence
from itertools import islice

from .event import Record


class Unread:
    """Draws them from their source only as they are needed, so that they are made, read and freed in the cache."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._source = iter(records)
        self._drawn: list[Record] = []
        self.last: Record | None = None  # The last that was read.

    def __bool__(self) -> bool:
        return bool(self._drawn or self.peek(1))

    def peek(self, count: int) -> Sequence[Record]:
        self._drawn += islice(self._source, max(0, count - len(self._drawn)))
        return self._drawn[:count]

    def drop(self, count: int) -> None:
        if count:
            self.last = self._drawn[count - 1]
            del self._drawn[:count]
