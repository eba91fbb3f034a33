"""Temporary SQLite databases for data that may not fit in memory. Their files vanish even if the process is killed."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from ..core.state.stored import Change, MemoryTable
from ..errors import StreamAppError

_CACHE_KIB = 32 * 1024
_ROW_OVERHEAD_BYTES = 150  # What a dictionary adds to a row's key and value.


class ScratchDatabase:
    def __init__(self, schema: str) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False)
        self._connection.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIB}; {schema}")

    def rows(self, query: str, *values: object) -> Iterator[Any]:
        try:
            yield from self._connection.execute(query, values)
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None

    def count(self, clauses: str) -> int:
        return int(next(self.rows(f"SELECT count(*) {clauses}"))[0])

    def write(self, statement: str, rows: Iterable[tuple[object, ...]] = ((),)) -> None:
        try:
            with self._connection:
                self._connection.executemany(statement, rows)
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None


class ScratchTable:
    """An implementation of the core's `Table` on a temporary file."""

    def __init__(self) -> None:
        self._database = ScratchDatabase("CREATE TABLE rows (key BLOB UNIQUE, value BLOB)")

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        query = "SELECT max(value) FROM rows WHERE key = ?"  # With `max`, an absent key returns one row with NULL.
        return [value for key in keys for (value,) in self._database.rows(query, key)]

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        query = "SELECT key, value FROM rows WHERE key >= ? ORDER BY key"
        for key, value in self._database.rows(query, max(prefix, start)):
            if not key.startswith(prefix):
                return
            yield key, value

    def write(self, changes: Iterable[Change]) -> None:
        latest = dict(changes).items()
        self._database.write("DELETE FROM rows WHERE key = ?", [(key,) for key, value in latest if value is None])
        self._database.write("INSERT OR REPLACE INTO rows VALUES (?, ?)", [row for row in latest if row[1] is not None])


class GrowingTable:
    """A `Table` that is in memory until it outgrows `bytes_max`, and then on a temporary file."""

    def __init__(self, bytes_max: int = 128 * 2**20) -> None:
        self._table: MemoryTable | ScratchTable = MemoryTable()
        self._bytes_max = bytes_max
        self._unmeasured_bytes = 0  # Written since the table was last measured.

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return self._table.get_many(keys)

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        return self._table.scan(prefix, start)

    def write(self, changes: Iterable[Change]) -> None:
        table, changes = self._table, list(changes)
        table.write(changes)
        if not isinstance(table, MemoryTable):
            return
        self._unmeasured_bytes += _size_of(changes)
        if self._unmeasured_bytes > self._bytes_max // 4:
            self._unmeasured_bytes = 0
            if _size_of(table.rows.items()) > self._bytes_max:
                self._table = ScratchTable()
                self._table.write(table.rows.items())


def _size_of(rows: Iterable[Change]) -> int:
    return sum([_ROW_OVERHEAD_BYTES + len(value) for _, value in rows if value is not None])


def _no_room(error: Exception) -> StreamAppError:
    return StreamAppError(f"Cannot keep the data in a temporary file ({error}): set TMPDIR to a folder with room.")
