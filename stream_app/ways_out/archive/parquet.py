"""One GeoParquet file: its bytes, and reading it with every page checked."""

import io
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO
from zlib import crc32

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from ...core.formats.codecs import to_json
from ...core.rules import MIB
from .arrays import text_array
from .catalog import FORMAT, DataFile, Progress
from .rows import SCHEMA
from .storage import Overtaken, Storage

_KEY = b"stream_app"
_SIDES = [side.name for side in SCHEMA.field("bbox").type]
_GEOMETRY = {"encoding": "WKB", "geometry_types": [], "covering": {"bbox": {side: ["bbox", side] for side in _SIDES}}}
_GEO = to_json({"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": _GEOMETRY}})
_RISING = ("observed_at", "appended_at", "log_offset")
_NUMBERS = ["observed_nanos", "version", "log_partition", *(f"bbox.{side}" for side in _SIDES)]
# One feature's rows are found by reading about this much of a file.
_ROW_GROUP_BYTES = 4 * MIB
_TAIL_BYTES = 64 * 1024


class _Footer(msgspec.Struct):
    format: int
    file: DataFile


@dataclass(frozen=True)
class StoredFile:
    """A file of one partition, as its progress lists it."""

    progress: Progress
    listed: DataFile

    @property
    def name(self) -> str:
        return self.progress.name_of(self.listed.day, self.listed.number)


def encode(table: pa.Table, file: DataFile) -> tuple[bytes, DataFile]:
    """The file, and how to list it. The rows must be in the order of their ids."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata({b"geo": _GEO, _KEY: to_json(_Footer(FORMAT, replace(file, footer_crc=0)))}),
        sink,
        row_group_size=max(1, len(table) * _ROW_GROUP_BYTES // max(1, table.nbytes)),
        compression="zstd",
        use_dictionary=["id", "op", "source", "resolution", *_NUMBERS],
        column_encoding=dict.fromkeys(_RISING, "DELTA_BINARY_PACKED"),
        write_statistics=["id", "op", "replaces", *_RISING, *_NUMBERS],
        write_page_checksum=True,
    )
    content = bytes(sink.getvalue())
    return content, replace(file, footer_crc=crc32(_footer_bytes(io.BytesIO(content))))


def read_whole(
    storage: Storage, progress: Progress, day: str, number: int, columns: Sequence[str] = SCHEMA.names
) -> tuple[pa.Table, DataFile, str] | None:
    """A file's rows, footer and version. None if there is no such file, and `progress` lists none."""
    listed = next((file for file in progress.files if (file.day, file.number) == (day, number)), None)
    try:
        with _opened(storage, progress, progress.name_of(day, number), listed) as (parquet, footer, version):
            return parquet.read(columns, use_threads=False).replace_schema_metadata(), footer, version
    except FileNotFoundError:
        return None


def read_rows(
    storage: Storage, file: StoredFile, columns: Sequence[str], ids: Collection[str] | None = None
) -> pa.Table:
    """These columns of a file's rows, or of the rows of these features."""

    def read(parquet: pq.ParquetFile) -> pa.Table:
        groups = [n for n in range(parquet.num_row_groups) if ids is None or _may_have(parquet, n, ids)]
        return parquet.read_row_groups(groups, columns, use_threads=False).replace_schema_metadata()

    table = _read_listed(storage, file, read)
    return table if ids is None else table.filter(pc.is_in(table["id"], text_array(ids)))


def read_ids(storage: Storage, file: StoredFile) -> pa.ChunkedArray:
    """The ids in a file, each once for each row group that has it."""
    table = _read_listed(storage, file, lambda parquet: parquet.read(["id"], use_threads=False), ["id"])
    return pa.chunked_array([chunk.dictionary for chunk in table["id"].chunks], pa.string())


def _read_listed(
    storage: Storage, file: StoredFile, read: Callable[[pq.ParquetFile], pa.Table], as_dictionary: Sequence[str] = ()
) -> pa.Table:
    while True:
        with suppress(Overtaken), _opened(storage, file.progress, file.name, file.listed, as_dictionary) as opened:
            return read(opened[0])


def _may_have(parquet: pq.ParquetFile, group: int, ids: Collection[str]) -> bool:
    known = parquet.metadata.row_group(group).column(0).statistics
    if known is None or not known.has_min_max:
        return True
    first, last = known.min, known.max
    return any(first <= feature_id <= last for feature_id in ids)


@contextmanager
def _opened(
    storage: Storage, progress: Progress, name: str, listed: DataFile | None, as_dictionary: Sequence[str] = ()
) -> Iterator[tuple[pq.ParquetFile, DataFile, str]]:
    try:
        with storage.open(name) as (source, version), _as_damage(storage, progress, name):
            tail = _footer_bytes(source)
            metadata = pq.read_metadata(pa.BufferReader(tail))
            footer = msgspec.json.decode(metadata.metadata[_KEY], type=_Footer)
            file = replace(footer.file, footer_crc=crc32(tail))
            if footer.format != FORMAT or progress.name_of(file.day, file.number) != name:
                raise progress.damage(storage, name, "is another file than its name says")
            if listed is not None and file.generation < listed.generation:
                raise progress.damage(storage, name, "is an old copy, which lacks events")
            if listed is not None and file.generation == listed.generation and file != listed:
                raise ValueError("its footer is not the one that was written")
            options = {"read_dictionary": as_dictionary, "page_checksum_verification": True, "pre_buffer": True}
            yield pq.ParquetFile(source, metadata=metadata, **options), file, version
    except FileNotFoundError:
        if listed is None:
            raise
        raise progress.damage(storage, name, "is missing") from None


def _footer_bytes(source: BinaryIO) -> bytes:
    """With the 8 bytes that end a file, which hold the footer's length. It mostly takes one request to a server."""
    size = source.seek(0, io.SEEK_END)
    source.seek(max(0, size - _TAIL_BYTES))
    tail = source.read()
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if len(tail) < length <= size:
        source.seek(size - length)
        tail = source.read()
    return tail[-length:]


@contextmanager
def _as_damage(storage: Storage, progress: Progress, name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        # Arrow reports bad bytes as a plain OSError with no number. The storage's own errors are not damage.
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno is not None):
            raise
        raise progress.damage(storage, name, f"is damaged ({str(error).strip().rstrip('.')[:200]})") from None
