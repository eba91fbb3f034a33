"""The current features in `data_dir`, where a restart finds them. The files are only a copy of `state`."""

import fcntl
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import msgspec

from ...errors import StreamAppError, TransientError
from ..following import StatePosition, Step, log
from ..revision import revision_of
from .database import Damaged, Database
from .queries import Queries

# While erasures keep coming, this much more time goes to following `state` than to writing the file anew.
_PAUSE_PER_REWRITE = 4


class StoredView:
    """One thread applies steps while others read.

    After a step that starts over, the topic is read into a second file, which replaces the first once it has caught up.
    After an erasure, the features that are left are copied into a second file, which replaces it too.
    """

    def __init__(self, parent: Path) -> None:
        self._resources = ExitStack()
        self._switching = threading.Lock()
        self._damage: str | None = None
        self._next: Database | None = None
        self._may_rewrite_at = 0.0
        try:
            self._folder = self._claim_folder(parent)
        except OSError as error:
            log.warning("Cannot use %s (%s), so a restart reads every feature again: set `data_dir`.", parent, error)
            temporary = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="stream-app-"))
            self._folder = self._claim_folder(Path(temporary))
        try:
            with self._noticing_faults():
                self.database = self._newest() or self._new_database()
        except BaseException:
            self._resources.close()
            raise

    @property
    def position(self) -> StatePosition | None:
        return self.database.position

    @property
    def is_damaged(self) -> bool:
        return self._damage is not None

    def apply(self, step: Step) -> None:
        if self._damage is not None:
            raise TransientError(self._damage)
        revisions = list(map(revision_of, step.messages))
        with self._noticing_faults():
            if step.start_over:
                if self._next is not None:
                    _remove(self._next)
                self._next = self._new_database()
            (self._next or self.database).write(revisions, step.position)
            if self._next is not None and step.caught_up:
                self._switch_to(self._next)
            if step.caught_up and self.database.has_erased and time.monotonic() >= self._may_rewrite_at:
                self._rewrite()

    @contextmanager
    def reading(self) -> Iterator[Queries]:
        """The features as they are now. Later writes do not show."""
        with self._noticing_faults():
            with self._switching:
                queries = Queries(self.database.path)
            with closing(queries):
                yield queries

    def close(self) -> None:
        for database in filter(None, (self.database, self._next)):
            _remove(database) if self.is_damaged else database.close()
        self._resources.close()

    def _switch_to(self, new: Database) -> None:
        with self._switching:
            old, self.database, self._next = self.database, new, None
        _remove(old)

    def _rewrite(self) -> None:
        began = time.monotonic()
        for folder in self._folder.parent.glob("view-*"):  # A server that has stopped will read `state` again.
            with suppress(OSError), _lock(folder):
                for path in folder.glob("features-*"):
                    path.unlink()
        self._next = self._new_database()
        self._next.copy_from(self.database)
        self._switch_to(self._next)
        self._may_rewrite_at = time.monotonic() + _PAUSE_PER_REWRITE * (time.monotonic() - began)

    def _claim_folder(self, parent: Path) -> Path:
        """The first that no other process has."""
        for number in count():
            folder = parent / f"view-{number}"
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(BlockingIOError):
                self._resources.enter_context(_lock(folder))
                break
        return folder

    def _newest(self) -> Database | None:
        """It removes every other file."""
        paths = sorted(self._folder.glob("features-*.sqlite"))
        database, self._files_made = None, 0
        try:
            if paths:
                database, self._files_made = Database(paths[-1]), int(paths[-1].stem.removeprefix("features-"))
        except (Damaged, sqlite3.DatabaseError, ValueError, TypeError) as error:
            log.warning("%s cannot be used (%s): reading the features again.", paths[-1], error)
        for path in self._folder.glob("features-*"):
            if database is None or not path.name.startswith(database.path.name):
                path.unlink()
        return database

    def _new_database(self) -> Database:
        self._files_made += 1
        return Database(self._folder / f"features-{self._files_made:09}.sqlite")

    @contextmanager
    def _noticing_faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, msgspec.DecodeError, FileNotFoundError) as error:
            name = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_IOERR_SHORT_READ")):
                self._damage = f"The features in {self._folder} are damaged ({error}), so they are being read again."
                raise TransientError(self._damage) from None
            raise StreamAppError(f"Cannot use {self._folder} ({error}): make room, or move `data_dir`.") from None


def was_stored(parent: Path) -> bool:
    return any(parent.glob("view-*/features-*"))


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    """Raises `BlockingIOError` if it is taken. The system drops it however the process ends."""
    with (folder / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _remove(database: Database) -> None:
    database.close()
    for path in database.path.parent.glob(f"{database.path.name}*"):
        path.unlink(missing_ok=True)
