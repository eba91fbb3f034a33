"""A partition's table in RocksDB. It is a copy of the changelog, so it may be behind, or be lost."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Protocol, cast

import rocksdict
from rocksdict import Cache, DBCompressionType, Options, Rdict, WriteBatch, WriteBufferManager

from ...core.faults import CorruptState
from ...core.rules import MIB
from ...core.state.stored import Change, Table
from ...errors import Interrupted, StreamAppError

# For all of a process's partitions together.
_CACHE_BYTES = 64 * MIB
_WRITE_BUFFERS_BYTES = 64 * MIB
_DISK_FULL = ("No space left", "Disk quota exceeded", "File too large")
_REFUSED = ("Permission denied", "Read-only file system", "Too many open files", "Cannot allocate memory")


class Store(Table, Protocol):
    def write(self, changes: Iterable[Change]) -> None:
        """All or none, also across a crash. A crash may lose the latest writes."""

    def set_aside(self) -> str:
        """Start empty, and keep what it had in a place of its own, which is returned."""

    def drop_overwritten(self) -> None:
        """Leave no value that was replaced or deleted in any file."""

    def clear(self) -> None: ...
    def close(self) -> None: ...


class StoreBusy(Interrupted):
    """Another process has the folder open. It may let go."""


class StoreUnusable(StreamAppError, OSError):
    """The machine is at fault. As an `OSError` it passes through the core, which blames no record for it."""


class RocksStore:
    def __init__(self, path: Path) -> None:
        """Open it, or raise `CorruptState` after removing what could not be opened."""
        self._path = path
        try:
            self._db = self._open()
        except CorruptState:
            shutil.rmtree(path)
            raise

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        with self._faults():
            return cast(list[bytes | None], self._db.get(keys))  # type: ignore[arg-type]

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        with self._faults():
            rows = self._db.iter()
            rows.seek(max(prefix, start))
            while rows.valid() and (key := rows.key()).startswith(prefix):
                yield key, rows.value()
                rows.next()
            rows.status()  # Or a damaged block would look like the end.

    def write(self, changes: Iterable[Change]) -> None:
        batch = WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        for key, value in changes:
            if value is None:
                delete(key)
            else:
                put(key, value)
        with self._faults():
            self._db.write(batch)

    def set_aside(self) -> str:
        self.close()
        kept = self._path.rename(tempfile.mkdtemp(prefix=f"{self._path.name}.earlier-", dir=self._path.parent))
        self._db = self._open()
        return str(kept)

    def drop_overwritten(self) -> None:
        with self._faults():
            self._db.flush()
            self._db.compact_range(None, None)  # It releases the interpreter's lock, so other partitions go on.

    def clear(self) -> None:
        self.close()
        shutil.rmtree(self._path)
        self._db = self._open()

    def close(self) -> None:
        # What a failed flush loses comes back from the changelog.
        with suppress(Exception):
            self._db.close()

    def _open(self) -> Rdict:
        self._path.mkdir(parents=True, exist_ok=True)
        options = _options()
        with self._faults():
            # Without `column_families`, a reopened database loses its cache and its filter.
            db = Rdict(str(self._path), options, column_families={"default": options})
        # The changelog is the write-ahead log.
        writing = rocksdict.WriteOptions()
        writing.disable_wal = True  # type: ignore[assignment, method-assign]
        db.set_write_options(writing)
        return db

    @contextmanager
    def _faults(self) -> Iterator[None]:
        """rocksdict raises a bare `Exception`, so its text is all that tells the causes apart."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            text = str(error)
            if any(sign in text for sign in _DISK_FULL):
                raise StoreUnusable(
                    f"The disk of {self._path} is full ({text}): free some space or move `data_dir`; nothing is lost."
                ) from None
            if "LOCK" in text and ("temporarily unavailable" in text or "lock hold" in text):
                raise StoreBusy(
                    f"another process has {self._path} open; give each worker a `data_dir` of its own"
                ) from None
            if any(sign in text for sign in _REFUSED):
                raise StoreUnusable(f"Cannot use {self._path} ({text}): check `data_dir` and its limits.") from None
            raise CorruptState(text) from None


@cache
def _shared() -> tuple[Cache, WriteBufferManager]:
    return Cache(_CACHE_BYTES), WriteBufferManager(_WRITE_BUFFERS_BYTES, False)


def _options() -> Options:
    block_cache, write_buffers = _shared()
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_block_cache(block_cache)
    blocks.set_bloom_filter(10, False)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(blocks)
    options.set_compression_per_level([DBCompressionType.none(), DBCompressionType.lz4()])  # Level 0 is short-lived.
    options.set_write_buffer_manager(write_buffers)
    options.set_write_buffer_size(32 * MIB)
    options.set_max_open_files(256)
    options.set_keep_log_file_num(2)
    options.set_stats_dump_period_sec(0)
    return options
