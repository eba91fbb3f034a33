"""Stored timers on one clock. Only the earliest are kept in memory, so millions of features can each have one."""

from heapq import heappop, heappush
from itertools import islice
from typing import Final

from .stored import Change, Table

_WINDOW: Final = 8192
_SET: Final = b"\x01"


class Timers:
    """Timers fire in order of time, and then of feature id. None can be cancelled: the caller ignores obsolete ones."""

    def __init__(self, table: Table, prefix: bytes) -> None:
        self._table, self._prefix = table, prefix
        self._changes: dict[bytes, bytes | None] = {}
        self._earliest: list[bytes] = []  # A heap of every key up to `_horizon`.
        self._horizon: bytes | None = prefix  # None while every timer is in memory.
        self.next_ms: int | None = None  # When the earliest timer is due.
        self._find_next()

    def add(self, due_ms: int, feature_id: str) -> None:
        """`due_ms` must not be negative."""
        key = self._prefix + due_ms.to_bytes(8, "big") + feature_id.encode()
        self._changes[key] = _SET
        if self._horizon is None or key <= self._horizon:
            heappush(self._earliest, key)
            if self.next_ms is None or due_ms < self.next_ms:
                self.next_ms = due_ms

    def pop(self) -> str:
        """Remove the earliest timer, and return its feature's id."""
        key = heappop(self._earliest)
        while self._earliest and self._earliest[0] == key:  # The same timer was added twice.
            heappop(self._earliest)
        self._changes[key] = None
        self._find_next()
        return key[len(self._prefix) + 8 :].decode()

    def flush(self, changes: list[Change]) -> None:
        changes += self._changes.items()
        self._changes.clear()
        if len(self._earliest) > 2 * _WINDOW:
            self._earliest = sorted(self._earliest)[:_WINDOW]
            self._horizon = self._earliest[-1]

    def _find_next(self) -> None:
        if not self._earliest and self._horizon is not None:
            self._read_past(self._horizon)
        start = len(self._prefix)
        self.next_ms = int.from_bytes(self._earliest[0][start : start + 8], "big") if self._earliest else None

    def _read_past(self, after: bytes) -> None:
        keys = [key for key, _ in islice(self._table.scan(self._prefix, after + b"\0"), _WINDOW)]
        horizon = self._horizon = keys[-1] if len(keys) == _WINDOW else None
        keys += [key for key in self._changes if key > after and (horizon is None or key <= horizon)]
        self._earliest = sorted(keys)
