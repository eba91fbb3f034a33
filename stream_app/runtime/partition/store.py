"""A partition's table in RocksDB. The store is a cache of the changelog, so it may lag behind or be lost."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol, cast
from weakref import WeakSet

import rocksdict
from rocksdict import Cache, DBCompressionType, Options, Rdict, WriteBatch

from ...core.faults import CorruptState
from ...core.rules import MIB
from ...core.state.stored import Change, Table
from ...errors import Interrupted, StreamAppError

_ROW_OVERHEAD_BYTES = 250  # What a row in a dictionary counts for, on top of its value.
# Deleted rows leave the disk only when their deletes are flushed and compacted. So the store is flushed once the
# deletes are this share of its rows, and RocksDB compacts, in the background, each file that has this share of deletes.
_DELETED_SHARE, _DELETES_MIN = 0.1, 2000
_DISK_FULL = ("No space left", "Disk quota exceeded", "File too large")
_REFUSED = ("Permission denied", "Read-only file system", "Too many open files", "Cannot allocate memory")


class StoreMemory(NamedTuple):
    """Limits that all the stores of a process share."""

    cache_bytes: int = 64 * MIB
    # The newest changes wait in dictionaries until this much has been written. After a kill, they are read again from
    # the changelog.
    unsaved_bytes: int = 64 * MIB


WORKER_MEMORY = StoreMemory()
BULK_MEMORY = StoreMemory(4 * MIB, 16 * MIB)  # For a table that is written once and read in order.


class Store(Table, Protocol):
    def write(self, changes: Iterable[Change]) -> None:
        """Apply all the changes or none, even across a crash. A crash may lose the latest writes."""

    def set_aside(self) -> str:
        """Move the data to another folder, return that folder's path, and continue with an empty store."""

    def drop_overwritten(self) -> None:
        """Remove replaced and deleted values from every file, and delete the copy that `replace_store` has kept."""

    def clear(self) -> None: ...
    def close(self) -> None: ...


class StoreBusy(Interrupted):
    """Another process has the store open, and may close it soon."""


class StoreUnusable(StreamAppError, OSError):
    """A fault of the disk or the machine. It is an `OSError`, so the core does not blame a record for it."""


class RocksStore:
    """Changes are gathered in a dictionary and given to RocksDB in key order.

    That writes a row once however often it changed, and RocksDB takes sorted keys several times as fast as others.
    """

    _open_stores: ClassVar[WeakSet["RocksStore"]] = WeakSet()

    def __init__(self, path: Path, memory: StoreMemory = WORKER_MEMORY) -> None:
        """Open the store. If it is damaged, raise `CorruptState` and leave the folder, which may be the only copy."""
        self._path, self._memory = path, memory
        self._gathered: dict[bytes, bytes | None] = {}
        self._unsaved_bytes = 0  # The size of the changes that are in no file yet, including the overwritten ones.
        self._deletes_left = _DELETES_MIN  # Until the next flush.
        self._db = self._open()

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        gathered = self._gathered
        others = [key for key in keys if key not in gathered]
        try:  # `_faults` would double the cost of reading one row.
            stored = iter(cast(list[bytes | None], self._db.get(others) if others else []))  # type: ignore[arg-type]
        except Exception as error:
            raise self._classified(error) from None
        return [gathered[key] if key in gathered else next(stored) for key in keys]

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        self._write_gathered()
        with self._faults():
            rows = self._db.iter()
            rows.seek(max(prefix, start))
            while rows.valid() and (key := rows.key()).startswith(prefix):
                yield key, rows.value()
                rows.next()
            rows.status()  # Without this check, a damaged block would look like the end of the scan.

    def write(self, changes: Iterable[Change]) -> None:
        rows = list(changes)
        self._gathered.update(rows)
        sizes = [len(value) for _, value in rows if value is not None]
        self._unsaved_bytes += sum(sizes)
        self._deletes_left -= len(rows) - len(sizes)
        held_bytes = self._unsaved_bytes + _ROW_OVERHEAD_BYTES * len(self._gathered)
        if held_bytes * len(self._open_stores) > self._memory.unsaved_bytes or self._deletes_left < 0:
            self._save(wait=False)

    def set_aside(self) -> str:
        self.close()
        kept = self._path.rename(tempfile.mkdtemp(prefix=f"{self._path.name}.earlier-", dir=self._path.parent))
        self._db = self._open()
        return str(kept)

    def drop_overwritten(self) -> None:
        _remove(replaced_path(self._path))
        self._save(wait=True)
        with self._faults():
            self._db.compact_range(None, None)  # This releases the GIL, so other partitions keep working.

    def clear(self) -> None:
        self._gathered = {}
        self.close()
        shutil.rmtree(self._path)
        self._db = self._open()

    def close(self) -> None:
        # Whatever a failed flush loses is restored from the changelog.
        with suppress(Exception):
            self._write_gathered()
        with suppress(Exception):
            self._db.close()
        self._gathered, self._unsaved_bytes = {}, 0
        self._open_stores.discard(self)

    def _save(self, *, wait: bool) -> None:
        self._write_gathered()
        with self._faults():
            self._db.flush(wait)
            rows = self._db.property_int_value("rocksdb.estimate-num-keys") or 0
        self._unsaved_bytes, self._deletes_left = 0, max(_DELETES_MIN, int(rows * _DELETED_SHARE))

    def _write_gathered(self) -> None:
        if not (gathered := self._gathered):
            return
        batch = WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        for key in sorted(gathered):
            if (value := gathered[key]) is None:
                delete(key)
            else:
                put(key, value)
        with self._faults():
            self._db.write(batch)
        self._gathered = {}

    def _open(self) -> Rdict:
        # RocksDB would take such a folder for a new database, and delete the tables in it.
        if _has_tables(self._path) and not (self._path / "CURRENT").exists():
            raise CorruptState("the file CURRENT is missing")
        self._path.mkdir(parents=True, exist_ok=True)
        options = _options(self._memory)
        with self._faults():
            # Without `column_families`, a reopened database loses its cache and its filter.
            db = Rdict(str(self._path), options, column_families={"default": options})
        # The changelog is the write-ahead log.
        writing = rocksdict.WriteOptions()
        writing.disable_wal = True  # type: ignore[assignment, method-assign]
        db.set_write_options(writing)
        self._open_stores.add(self)
        return db

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._classified(error) from None

    def _classified(self, error: Exception) -> Exception:
        """Classify RocksDB's errors by their text, since rocksdict raises a bare `Exception` for every cause."""
        text = str(error)
        if isinstance(error, MemoryError):
            return error
        if any(sign in text for sign in _DISK_FULL):
            return StoreUnusable(
                f"The disk of {self._path} is full ({text}): free some space or move `data_dir`; nothing is lost."
            )
        if "LOCK" in text and ("temporarily unavailable" in text or "lock hold" in text):
            return StoreBusy(f"another process has {self._path} open; give each worker a `data_dir` of its own")
        if any(sign in text for sign in _REFUSED):
            return StoreUnusable(f"Cannot use {self._path} ({text}): check `data_dir` and its limits.")
        return CorruptState(text)


def replace_store(path: Path) -> Path | None:
    """Move a closed store out of the way of a new one. Returns where it is kept, or None if it had no data.

    Each partition keeps only one such copy, so that a failing disk does not fill up with them. Deleting the older copy
    is safe, since a store has data only after it was restored from a complete changelog.
    """
    if not _has_tables(path):
        _remove(path)
        return None
    _remove(kept := replaced_path(path))
    return path.rename(kept)


def replaced_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.replaced")


def disk_bytes(path: Path) -> int:
    """The size of a store's data. RocksDB may remove a file while this adds them up."""
    size = 0
    for file in path.glob("*.sst"):
        with suppress(FileNotFoundError):
            size += file.stat().st_size
    return size


def _has_tables(path: Path) -> bool:
    """The write-ahead log is off, so all of a store's data is in its SST files."""
    return any(path.glob("*.sst"))


def _remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


@cache
def _block_cache(size: int) -> Cache:
    return Cache(size)


def _options(memory: StoreMemory) -> Options:
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_block_cache(_block_cache(memory.cache_bytes))
    blocks.set_bloom_filter(10, False)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(blocks)
    options.set_compression_per_level([DBCompressionType.none(), DBCompressionType.lz4()])  # Level 0 is short-lived.
    options.set_write_buffer_size(memory.unsaved_bytes)
    options.add_compact_on_deletion_collector_factory(0, 0, _DELETED_SHARE)
    options.set_max_open_files(256)
    options.set_keep_log_file_num(2)
    options.set_stats_dump_period_sec(0)
    return options
