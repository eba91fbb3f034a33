"""Spills the content of large rows to a file. DuckDB works on thousands of rows at once, so it must not see them."""

import os
import tempfile
import threading
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LARGE_COLUMNS = ("geometry", "properties", "version_vector")
ROW_BYTES_MAX = 2048


class LargeRows:
    """An unnamed temporary file. The caller must close it."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def set_aside(self, rows: pa.Table) -> pa.Table:
        """Spill the large rows' content, and return all the rows with nulls in its place.

        The new columns `aside_at` and `aside_bytes` say where the content is. Both are 0 for a small row.
        """
        sizes = sum(np.asarray(pc.fill_null(pc.binary_length(rows[name]), 0)) for name in LARGE_COLUMNS)
        is_large, places = np.asarray(sizes) > ROW_BYTES_MAX, np.zeros((2, len(rows)), np.int64)
        if is_large.any():
            contents = zip(*rows.select(LARGE_COLUMNS).filter(is_large).to_pydict().values(), strict=True)
            for index, content in zip(np.flatnonzero(is_large), map(msgspec.msgpack.encode, contents), strict=True):
                with self._lock:
                    places[:, index] = self._file.tell(), len(content)
                    self._file.write(content)
                    self._file.flush()
            small = pa.array(np.arange(len(rows)), mask=is_large)
            for name in LARGE_COLUMNS:
                rows = rows.set_column(rows.column_names.index(name), name, rows[name].take(small))
            # The small tables that remain are scattered among the freed large ones, so the allocator would not return
            # that memory unless it is told to.
            pa.default_memory_pool().release_unused()
        return rows.append_column("aside_at", [places[0]]).append_column("aside_bytes", [places[1]])

    def content(self, at: int, size: int) -> list[Any]:
        """A spilled row's values for the `LARGE_COLUMNS`."""
        values: list[Any] = msgspec.msgpack.decode(os.pread(self._file.fileno(), size, at))
        return values
