"""Temporary SQLite databases, for what may not fit in memory. Their files go when the process ends, however it ends."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from ..core.state.stored import Change
from ..errors import StreamAppError

_CACHE_KIB = 32 * 1024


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
    """The core's `Table`."""

    def __init__(self) -> None:
        self._database = ScratchDatabase("CREATE TABLE rows (key BLOB UNIQUE, value BLOB)")

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        query = "SELECT max(value) FROM rows WHERE key = ?"  # With `max`, an absent key gives a null.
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


def _no_room(error: Exception) -> StreamAppError:
    return StreamAppError(f"Cannot keep the layer in a temporary file ({error}): set TMPDIR to a folder with room.")
