"""The storage of an archive's files. A file is replaced atomically, and only if it is unchanged since it was read."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Protocol
from zlib import crc32

from ...errors import TransientError
from .. import require_extra
from .errors import WriteConflict

# Spark, Trino and GeoPandas skip a folder whose name starts with an underscore.
OWN_FOLDER = "_stream-app"
_LOCKS = 16


class Storage(Protocol):
    """File names are relative and use `/`. A file's version is opaque text that changes whenever the file does."""

    location: str

    def open(self, name: str) -> AbstractContextManager[tuple[BinaryIO, str]]:
        """The file and its version. Raises FileNotFoundError. A read never mixes two versions."""

    def replace(self, name: str, content: bytes | None, version: str | None) -> str | None:
        """Write the file if it still has `version`, and return its new version. Otherwise raise WriteConflict.

        A `version` of None requires that the file does not exist. A `content` of None deletes it.
        """

    def names(self, folder: str) -> list[str]:
        """The names of the files in this folder and its subfolders."""


def remove(storage: Storage, name: str) -> None:
    """Remove a file that nobody writes any more, if it is still there."""
    with suppress(FileNotFoundError, WriteConflict):
        with storage.open(name) as (_, version):
            pass
        storage.replace(name, None, version)


def open_storage(location: str) -> Storage:
    if not location.startswith("s3://"):
        return FolderStorage(location)
    require_extra("s3")
    from .s3 import Bucket

    return Bucket(location)


class FolderStorage:
    def __init__(self, location: str) -> None:
        self._root = Path(location).expanduser()
        self.location = str(self._root)

    @contextmanager
    def open(self, name: str) -> Iterator[tuple[BinaryIO, str]]:
        with (self._root / name).open("rb") as file:
            yield file, _version(os.fstat(file.fileno()))

    def replace(self, name: str, content: bytes | None, version: str | None) -> str | None:
        path, lock = self._root / name, self._root / OWN_FOLDER / "locks" / str(crc32(name.encode()) % _LOCKS)
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            with lock.open("ab") as held:
                fcntl.flock(held, fcntl.LOCK_EX)
                if (_version(path.stat()) if path.exists() else None) != version:
                    raise WriteConflict(str(path))
                if content is not None:
                    return _write(path, content, lock.with_suffix(".tmp"))
                path.unlink()
                if not name.startswith(OWN_FOLDER):
                    with suppress(OSError):  # The folder has other files.
                        path.parent.rmdir()
                return None
        except OSError as error:
            remedy = "make room on its disk, or check the path and its permissions"
            raise TransientError(f"Cannot write {path} ({error.strerror}): {remedy}.") from None

    def names(self, folder: str) -> list[str]:
        found = ((Path(parent).relative_to(self._root), files) for parent, _, files in os.walk(self._root / folder))
        return sorted((parent / name).as_posix() for parent, files in found for name in files)


def _write(path: Path, content: bytes, scratch: Path) -> str:
    """Write durably: the content and the name are both synced, so no file that is written later survives without it."""
    try:
        with scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if not path.parent.is_dir():
            path.parent.mkdir(exist_ok=True)
            _sync(path.parent.parent)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
    _sync(path.parent)
    return _version(path.stat())


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _version(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}"
