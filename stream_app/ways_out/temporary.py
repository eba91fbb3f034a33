"""Temporary SQLite databases, for ways out whose memory must not grow with the number of features."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import StreamAppError


def temporary_database(schema: str) -> sqlite3.Connection:
    """A database with no file name, which SQLite removes however the process ends. One thread at a time may use it."""
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript(f"PRAGMA journal_mode = OFF; {schema}")
    return database


@contextmanager
def explaining_full_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StreamAppError(f"Cannot write a temporary file ({error}): make room, or set TMPDIR.") from None
