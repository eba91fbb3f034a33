"""Where the current features are kept: in memory, or in a temporary file.

Both stores have each feature's last revision by id, and leave out deleted features. Ids sort by their UTF-8 bytes.
"""

import sqlite3
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from ...errors import StreamAppError
from ..revision import Revision


class MemoryStore(dict[str, Revision]):
    """One thread may write while others read."""

    def __init__(self) -> None:
        self._sorting = threading.Lock()
        self._sorted_ids: list[str] | None = None  # Dropped when a feature is added. It may list deleted ones.

    def write(self, revisions: Iterable[Revision]) -> None:
        for revision in revisions:
            if revision.deleted:
                self.pop(revision.id, None)
            elif revision.id in self:
                self[revision.id] = revision
            else:
                with self._sorting:
                    self[revision.id], self._sorted_ids = revision, None

    def in_id_order(self, after: str = "") -> Iterator[Revision]:
        with self._sorting:
            ids = self._sorted_ids = self._sorted_ids or sorted(self)
        for index in range(bisect_right(ids, after), len(ids)):
            if (revision := self.get(ids[index])) is not None:
                yield revision

    def close(self) -> None:
        pass


class DiskStore:
    """A temporary SQLite database, so that memory does not grow with the features. For one thread at a time."""

    def __init__(self) -> None:
        # SQLite removes a database with no name however the process ends.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(
            "PRAGMA journal_mode = OFF; CREATE TABLE revisions (id BLOB PRIMARY KEY, json, deleted, part, at)"
        )

    def write(self, revisions: Iterable[Revision]) -> None:
        last = {revision.id: revision for revision in revisions}.values()
        rows = [(one.id.encode(), one.json, int(one.deleted), one.partition, one.offset) for one in last]
        try:
            self._database.executemany("REPLACE INTO revisions VALUES (?, ?, ?, ?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise StreamAppError(f"Cannot write a temporary file ({error}): make room, or set TMPDIR.") from None

    def get(self, feature_id: str, /) -> Revision | None:
        return next(self._select("id = ? AND NOT deleted", feature_id), None)

    def in_id_order(self, after: str = "") -> Iterator[Revision]:
        return self._select("id > ? AND NOT deleted", after)

    def with_deletes(self) -> Iterator[Revision]:
        """In the order of the ids, with the deletes, for a reader that must remove those features from its own copy."""
        return self._select("id > ?", "")

    def close(self) -> None:
        self._database.close()

    def _select(self, condition: str, feature_id: str) -> Iterator[Revision]:
        rows = self._database.execute(f"SELECT * FROM revisions WHERE {condition} ORDER BY id", [feature_id.encode()])
        return (Revision(key.decode(), json, bool(deleted), part, at) for key, json, deleted, part, at in rows)
