"""The current features in a file under `data_dir`, which survives a restart. The file is only a cache of `state`."""

import fcntl
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import msgspec

from ...errors import StreamAppError, TransientError
from ..following import StatePosition, Step, log
from .current import CurrentFeatures
from .database import Database, UnusableFile
from .queries import Queries

# After rewriting the file, wait this many times as long before the next rewrite, so that erasures cannot stall the
# view.
_PAUSE_PER_REWRITE = 4


class StoredView(CurrentFeatures[Database]):
    """One thread applies steps while other threads read.

    After an erasure, the remaining features are copied to a new file, so that no byte of the erased one stays on disk.
    """

    def __init__(self, parent: Path) -> None:
        self._resources = ExitStack()
        self._damage: str | None = None
        self._may_rewrite_at = 0.0
        try:
            self._folder = self._claim_folder(parent)
        except OSError as error:
            log.warning("Cannot use %s (%s), so a restart reads every feature again: set `data_dir`.", parent, error)
            temporary = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="stream-app-"))
            self._folder = self._claim_folder(Path(temporary))
        try:
            with self._explaining_errors():
                super().__init__(self._new_database, self._newest())
        except BaseException:
            self._resources.close()
            raise

    @property
    def position(self) -> StatePosition | None:
        return self.store.position

    @property
    def is_damaged(self) -> bool:
        return self._damage is not None

    def apply(self, step: Step) -> None:
        if self._damage is not None:
            raise TransientError(self._damage)
        with self._explaining_errors():
            super().apply(step)
            if step.caught_up and self.store.has_erased and time.monotonic() >= self._may_rewrite_at:
                self._rewrite()

    @contextmanager
    def reading(self) -> Iterator[Queries]:
        """A consistent read of the features as they are now. Later writes do not affect it."""
        with self._explaining_errors():
            with self._switching:
                queries = Queries(self.store.path)
            with closing(queries):
                yield queries

    def close(self) -> None:
        self._discard_next_store()
        self.store.discard() if self.is_damaged else self.store.close()
        self._resources.close()

    def _rewrite(self) -> None:
        began = time.monotonic()
        # Also delete the files of stopped servers, which may hold the erased feature. They will read `state` again.
        for folder in self._folder.parent.glob("view-*"):
            with suppress(OSError), _lock(folder):
                for path in folder.glob("features-*"):
                    path.unlink()
        self._next_store = self._new_database()
        self._next_store.copy_from(self.store)
        self._switch_to(self._next_store)
        self._may_rewrite_at = time.monotonic() + _PAUSE_PER_REWRITE * (time.monotonic() - began)

    def _claim_folder(self, parent: Path) -> Path:
        """Lock and return the first numbered folder that no other process has locked."""
        for number in count():
            folder = parent / f"view-{number}"
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(BlockingIOError):
                self._resources.enter_context(_lock(folder))
                break
        return folder

    def _newest(self) -> Database | None:
        """Open the newest file if it is usable, and delete all other files."""
        paths = sorted(self._folder.glob("features-*.sqlite"))
        database, self._files_made = None, 0
        try:
            if paths:
                database, self._files_made = Database(paths[-1]), int(paths[-1].stem.removeprefix("features-"))
        except (UnusableFile, sqlite3.DatabaseError, ValueError, TypeError) as error:
            log.warning("%s cannot be used (%s): reading the features again.", paths[-1], error)
        for path in self._folder.glob("features-*"):
            if database is None or not path.name.startswith(database.path.name):
                path.unlink()
        return database

    def _new_database(self) -> Database:
        self._files_made += 1
        return Database(self._folder / f"features-{self._files_made:09}.sqlite")

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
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
    """Raises `BlockingIOError` if the folder is already locked. The system releases the lock however a process ends."""
    with (folder / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
