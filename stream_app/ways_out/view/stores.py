"""The two stores of current features that do not outlive the process. `database.py` has the one that does."""

from collections.abc import Iterable, Iterator

from ..revision import Revision
from ..temporary import explaining_full_disk, temporary_database


class MemoryStore(dict[str, Revision]):
    """The living features by id. One thread may write while others read."""

    def write(self, revisions: Iterable[Revision], position: object = None) -> None:
        for revision in revisions:
            if revision.deleted:
                self.pop(revision.id, None)
            else:
                self[revision.id] = revision

    def discard(self) -> None:
        """Does nothing, because another thread may still be reading."""


class DiskStore:
    """Each feature's last revision, which may be a delete, in a temporary file. For one thread at a time."""

    def __init__(self) -> None:
        self._database = temporary_database("CREATE TABLE revisions (id BLOB PRIMARY KEY, json, deleted, part, at)")

    def write(self, revisions: Iterable[Revision], position: object = None) -> None:
        last = {revision.id: revision for revision in revisions}.values()
        rows = [(one.id.encode(), one.json, int(one.deleted), one.partition, one.offset) for one in last]
        with explaining_full_disk():
            self._database.executemany("REPLACE INTO revisions VALUES (?, ?, ?, ?, ?)", rows)

    def is_alive(self, feature_id: str) -> bool:
        query = "SELECT 1 FROM revisions WHERE id = ? AND NOT deleted"
        return self._database.execute(query, [feature_id.encode()]).fetchone() is not None

    def in_id_order(self, *, with_deletes: bool = False) -> Iterator[Revision]:
        """Ids sort by their UTF-8 bytes."""
        rows = self._database.execute("SELECT * FROM revisions WHERE ? OR NOT deleted ORDER BY id", [with_deletes])
        return (Revision(key.decode(), json, bool(deleted), part, at) for key, json, deleted, part, at in rows)

    def discard(self) -> None:
        self._database.close()
