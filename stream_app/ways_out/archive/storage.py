"""Where an archive's files are. A file changes whole and at once, and only if it is still what its writer read."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Protocol
from zlib import crc32

from ...errors import TransientError
from . import require_extra

# Spark, Trino and GeoPandas pass over a folder whose name starts with an underscore.
OWN_FOLDER = "_stream-app"
_LOCKS = 16


class Overtaken(TransientError):
    """Another writer has changed the file since it was opened. Open it again."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path} was changed while it was in use: try again.")


class Storage(Protocol):
    """Names are relative, with `/`. A file's version is text that differs after each change."""

    location: str

    def open(self, name: str) -> AbstractContextManager[tuple[BinaryIO, str]]:
        """The file and its version. Raises FileNotFoundError. A read never mixes two versions."""

    def replace(self, name: str, content: bytes | None, version: str | None) -> str | None:
        """Returns the new version, or raises Overtaken. None stands for no file, as the content or the version."""

    def names(self, folder: str) -> list[str]:
        """Of the files in this folder and below it."""


def open_storage(location: str) -> Storage:
    if not location.startswith("s3://"):
        return Folder(location)
    require_extra("s3")
    from .s3 import Bucket

    return Bucket(location)


class Folder:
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
                    raise Overtaken(str(path))
                if content is not None:
                    return _write(path, content, lock.with_suffix(".tmp"))
                path.unlink()
                with suppress(OSError):  # The folder has other files.
                    path.parent.rmdir()
                return None
        except OSError as error:
            remedy = "make room on its disk, or check the path and its permissions"
            raise TransientError(f"Cannot write {path} ({error.strerror}): {remedy}.") from None

    def names(self, folder: str) -> list[str]:
        paths = (self._root / folder).rglob("*")
        return sorted(path.relative_to(self._root).as_posix() for path in paths if path.is_file())


def _write(path: Path, content: bytes, scratch: Path) -> str:
    """The content and its name are both on the disk when this returns, so a later file never outlives it."""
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
