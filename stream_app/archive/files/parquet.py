"""Encodes and reads one of the archive's GeoParquet files. Every read verifies the checksums."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import BinaryIO, TypeVar
from zlib import crc32

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from ...batches import by_size
from ...core.formats.codecs import to_json
from ...core.rules import MIB
from ...ways_out.files.geoparquet import BBOX_SIDES, geo_metadata
from .catalog import FORMAT
from .errors import WriteConflict
from .ids import EVERY_ID, IdFilter
from .progress import RECENT, ArchiveProgress, DataFile
from .rows import SCHEMA, appended_ms, times_us
from .storage import Storage

_KEY = b"stream_app"
_RISING = ("observed_at", "appended_at", "log_offset")
_NUMBERS = ["observed_nanos", "version", "log_partition", *(f"bbox.{side}" for side in BBOX_SIDES)]
# Finding one feature's rows takes reading about this much of a file.
_ROW_GROUP_BYTES = 4 * MIB
_TAIL_BYTES = 64 * 1024
# `read_pieces` keeps about this much of a file in memory at a time.
_PIECE_BYTES = 6 * MIB

T = TypeVar("T")


class _Footer(msgspec.Struct):
    format: int
    file: DataFile


@dataclass(frozen=True)
class StoredFile:
    """A Parquet file, with the progress that lists it."""

    progress: ArchiveProgress
    listed: DataFile
    content: bytes | None = None  # Set for a file that was read ahead, because it may soon be removed.

    @property
    def name(self) -> str:
        return self.progress.name_of(self.listed.day, self.listed.number)


def stored_files(partitions: Iterable[ArchiveProgress]) -> list[StoredFile]:
    return [StoredFile(one, file) for one in partitions for file in one.files]


def held_in_memory(storage: Storage, file: StoredFile) -> StoredFile:
    try:
        with storage.open(file.name) as (source, _):
            return StoredFile(file.progress, file.listed, source.read())
    except FileNotFoundError:
        raise file.progress.damage(storage, file.name, "is missing") from None


def described(file: DataFile, rows: pa.Table) -> DataFile:
    """The file's entry with a summary of these rows, by which a query decides whether to read it."""
    resets = pc.equal(rows["op"], "reset")
    file = replace(file, rows=len(rows), size=rows.nbytes, resets=pc.sum(resets).as_py() or 0)
    if not len(rows):
        return file
    times = times_us(rows)
    return replace(file, first_us=int(times.min()), last_us=int(times.max()), appended_ms=int(appended_ms(rows).max()))


def encode(table: pa.Table, file: DataFile) -> tuple[bytes, DataFile]:
    """The file's bytes, and its entry for the progress. The rows must be sorted by id."""
    sink, file = pa.BufferOutputStream(), replace(described(file, table), footer_crc=0)
    # A recent file is small, and only this program reads it. It omits the metadata, which would double its size.
    is_public = file.day != RECENT
    options = {
        "compression": "zstd",
        "use_dictionary": ["id", "op", "source", "resolution", *_NUMBERS] if is_public else ["id"],
        "column_encoding": dict.fromkeys(_RISING, "DELTA_BINARY_PACKED"),
        "write_statistics": ["id", "op", "replaces", *_RISING, *_NUMBERS] if is_public else False,
        "write_page_checksum": True,
        "store_schema": is_public,
    }
    with pq.ParquetWriter(sink, SCHEMA.with_metadata(geo_metadata([])), **options) as writer:
        writer.write_table(table, row_group_size=max(1, len(table) * _ROW_GROUP_BYTES // max(1, table.nbytes)))
        writer.add_key_value_metadata({_KEY: to_json(_Footer(FORMAT, file))})
    content = bytes(sink.getvalue())
    return content, replace(file, footer_crc=crc32(_footer_bytes(io.BytesIO(content))))


def read_whole(
    storage: Storage, progress: ArchiveProgress, day: str, number: int, columns: Sequence[str] = SCHEMA.names
) -> tuple[pa.Table, DataFile, str] | None:
    """A file's rows, its footer's entry and its version. None if it neither exists nor is listed in `progress`."""
    listed = next((file for file in progress.files if file.number == number and file.day == day), None)
    try:
        with _opened(storage, progress, progress.name_of(day, number), listed) as (parquet, footer, version):
            return parquet.read(columns, use_threads=False).replace_schema_metadata(), footer, version
    except FileNotFoundError:
        return None


def read_rows(storage: Storage, file: StoredFile, columns: Sequence[str], ids: IdFilter = EVERY_ID) -> pa.Table:
    """These columns of the rows of these features."""
    return read_pieces(storage, file, columns, ids, lambda piece: piece)


def read_pieces(
    storage: Storage, file: StoredFile, columns: Sequence[str], ids: IdFilter, shrink: Callable[[pa.Table], pa.Table]
) -> pa.Table:
    """Like `read_rows`, but each piece of the file goes through `shrink` before the next is read."""

    def read(parquet: pq.ParquetFile) -> pa.Table:
        group = parquet.metadata.row_group
        wanted = (number for number in range(parquet.num_row_groups) if _may_have(group(number), ids))
        pieces = list(by_size(wanted, lambda number: group(number).total_byte_size, _PIECE_BYTES)) or [[]]
        tables = (parquet.read_row_groups(groups, columns, use_threads=False) for groups in pieces)
        return pa.concat_tables([shrink(ids.apply(table.replace_schema_metadata())) for table in tables])

    return _read_listed(storage, file, read)


def read_ids(storage: Storage, file: StoredFile, ids: IdFilter = EVERY_ID) -> pa.Table:
    """The column `id`, with each of these ids once for each row group that has it."""
    table = _read_listed(storage, file, lambda parquet: parquet.read(["id"], use_threads=False), ["id"])
    return ids.apply(pa.table({"id": pa.chunked_array([one.dictionary for one in table["id"].chunks], pa.string())}))


def _read_listed(
    storage: Storage, file: StoredFile, read: Callable[[pq.ParquetFile], T], as_dictionary: Sequence[str] = ()
) -> T:
    while True:
        opening = _opened(storage, file.progress, file.name, file.listed, as_dictionary, file.content)
        with suppress(WriteConflict), opening as (parquet, _, _):
            return read(parquet)


def _may_have(group: pq.RowGroupMetaData, ids: IdFilter) -> bool:
    known = group.column(0).statistics
    return known is None or not known.has_min_max or ids.may_have_any(known.min, known.max)


@contextmanager
def _opened(
    storage: Storage,
    progress: ArchiveProgress,
    name: str,
    listed: DataFile | None,
    as_dictionary: Sequence[str] = (),
    content: bytes | None = None,
) -> Iterator[tuple[pq.ParquetFile, DataFile, str]]:
    opening = storage.open(name) if content is None else nullcontext((io.BytesIO(content), ""))
    try:
        with opening as (source, version), _as_damage(storage, progress, name):
            tail = _footer_bytes(source)
            metadata = pq.read_metadata(pa.BufferReader(tail))
            footer = msgspec.json.decode(metadata.metadata[_KEY], type=_Footer)
            file = replace(footer.file, footer_crc=crc32(tail))
            if footer.format > FORMAT or progress.name_of(file.day, file.number) != name:
                raise progress.damage(storage, name, "is another file than its name says")
            if listed is not None and file.generation < listed.generation:
                raise progress.damage(storage, name, "is an old copy, which lacks events")
            if listed is not None and file.generation == listed.generation and file.footer_crc != listed.footer_crc:
                raise ValueError("its footer is not the one that was written")
            options = {"read_dictionary": as_dictionary, "page_checksum_verification": True, "pre_buffer": True}
            yield pq.ParquetFile(source, metadata=metadata, **options), file, version
    except FileNotFoundError:
        if listed is None:
            raise
        raise progress.damage(storage, name, "is missing") from None


def _footer_bytes(source: BinaryIO) -> bytes:
    """The footer, and the 8 bytes after it that give its length. This usually takes one request to a server."""
    size = source.seek(0, io.SEEK_END)
    source.seek(max(0, size - _TAIL_BYTES))
    tail = source.read()
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if len(tail) < length <= size:
        source.seek(size - length)
        tail = source.read()
    return tail[-length:]


@contextmanager
def _as_damage(storage: Storage, progress: ArchiveProgress, name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        # Arrow reports bad bytes as a plain OSError with no number. The storage's own errors are not damage.
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno is not None):
            raise
        raise progress.damage(storage, name, f"is damaged ({str(error).strip().rstrip('.')[:200]})") from None
