"""Runs SQL on the rows of an archive's files.

Arrow reads the files, since it verifies the pages' checksums. DuckDB groups, joins and sorts, spilling to disk if need
be.
"""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from ...batches import by_size
from ...cancellation import raise_if_cancelled
from ...core.event import Event
from ...core.rules import MIB
from ..files.arrivals import ARRIVAL, STORED_ARRIVAL, with_arrivals
from ..files.catalog import Catalog
from ..files.erased import ErasedRows
from ..files.ids import IdFilter
from ..files.parquet import StoredFile, read_ids, read_pieces
from ..files.rows import CONTENT, TIME_COLUMNS, appended_ms, times_ns, to_events
from .large_rows import LargeRows

_READERS = 4
_ENGINE: dict[str, Any] = {
    "memory_limit": "512MB",
    "threads": _READERS,  # Each thread needs its share of that memory.
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_STEP_BYTES = 32 * MIB
_FETCHED_ROWS, _FETCHED_BYTES = 2048, 8 * MIB
_EVENT_COLUMNS = """
    id TEXT, time BIGINT, op TEXT, geometry BLOB, properties TEXT, version BIGINT, source TEXT, idempotency_key TEXT,
    resolution TEXT, version_vector TEXT, aside_at BIGINT, aside_bytes BIGINT, appended_ms BIGINT, log_rank BIGINT,
    place BIGINT"""


class Scanner:
    """The methods identify a file by its index in `files`. The caller must close the scanner."""

    def __init__(self, catalog: Catalog, files: Sequence[StoredFile], known_ms: int | None) -> None:
        """The scanner skips erased rows, and those that were appended after `known_ms`."""
        self.files, self._storage, self._known_ms, self._ranks = files, catalog.storage, known_ms, catalog.log_ranks()
        self._erased = ErasedRows.pending_in(catalog)
        self._closing = ExitStack()
        folder = self._closing.enter_context(tempfile.TemporaryDirectory(prefix="stream-app-"))
        self.large_rows = self._closing.enter_context(closing(LargeRows()))
        self.sql = self._closing.enter_context(duckdb.connect(config={**_ENGINE, "temp_directory": folder}))
        self.sql.execute("SET enable_progress_bar = false")

    def close(self) -> None:
        self._closing.close()

    def between(self, first_ns: int, last_ns: int) -> list[int]:
        """The files that may have a row in this range, both ends included."""
        first_us, last_us = first_ns // 1000, last_ns // 1000
        listed = enumerate(file.listed for file in self.files)
        return [n for n, one in listed if one.first_us <= last_us and first_us <= one.last_us and one.rows != 0]

    def values(self, select: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self.sql.execute(select, parameters).fetchall()]

    def sorted_rows(self, select: str, count: int) -> Iterator[list[tuple[Any, ...]]]:
        """The result of a statement with ORDER BY, `count` rows at a time.

        It runs on one thread. With four, DuckDB runs out of memory while it merges a gigabyte of 2 KB rows from disk.
        """
        self.sql.execute("SET threads = 1").execute(select)
        while rows := self.sql.fetchmany(count):
            yield rows
        self.sql.execute(f"SET threads = {_READERS}")

    def create_events_table(self, name: str) -> None:
        """Create a table for whole rows, from which `events` can select."""
        self.sql.execute(f"CREATE TABLE {name} ({_EVENT_COLUMNS})")

    def events(self, number: str, rest: str, *, by_version: bool) -> Iterator[tuple[int, Event]]:
        """The events that a sorted statement selects, each after the value of `number`. `rest` begins with FROM."""
        select = f"SELECT id, time, {', '.join(CONTENT)}, {number}, aside_at, aside_bytes {rest}"
        for fetched in self.sorted_rows(select, _FETCHED_ROWS):
            for some in by_size(fetched, lambda row: row[-1], _FETCHED_BYTES):
                raise_if_cancelled()
                events = to_events(map(self._with_content, some), by_version=by_version)
                yield from zip([row[-3] for row in some], events, strict=True)

    def load(self, table: str, rows: pa.Table) -> None:
        self.sql.register("step", _ArrowStream(rows))
        self.sql.execute(f"INSERT INTO {table} SELECT * FROM step")

    def scan(
        self,
        statement: str,
        files: list[int],
        ids: IdFilter,
        columns: Sequence[str] = (),
        span: tuple[int, int] | None = None,
    ) -> list[tuple[Any, ...]]:
        """Run a statement on a few files at a time, and return all the rows that it selects.

        The statement sees the files' rows as the table `step`, with `id`, `time`, `file` and `columns`, which may
        include those of `ARRIVAL`. `span` omits the rows before its first time and after its second.
        """
        has_arrival, own = ARRIVAL[0] in columns, [name for name in columns if name not in ARRIVAL]
        needs_arrival = has_arrival or self._known_ms is not None or self._erased.until_ns
        stored = [*TIME_COLUMNS, *own, *(STORED_ARRIVAL if needs_arrival else ())]

        def read(index: int) -> pa.Table:
            def shrink(rows: pa.Table) -> pa.Table:
                rows = self._erased.dropped_from(rows)
                rows = rows.append_column("time", pa.array(times := times_ns(rows)))
                is_wanted = np.ones(len(rows), bool) if span is None else (span[0] <= times) & (times <= span[1])
                if self._known_ms is not None:
                    is_wanted &= appended_ms(rows) <= self._known_ms
                if not is_wanted.all():
                    rows = rows.filter(is_wanted)
                if has_arrival:
                    rows = with_arrivals(rows, self._ranks[self.files[index].progress.log])
                rows = rows.select(["id", "time", *columns])
                return self.large_rows.set_aside(rows) if "geometry" in columns else rows

            return read_pieces(self._storage, self.files[index], stored, ids, shrink)

        return self._run(statement, files, read)

    def scan_ids(self, statement: str, files: list[int], ids: IdFilter) -> list[tuple[Any, ...]]:
        """Like `scan` with only `id` and `file`, and many times faster. It ignores erasures and `known_ms`."""
        return self._run(statement, files, lambda index: read_ids(self._storage, self.files[index], ids))

    def _with_content(self, row: tuple[Any, ...]) -> tuple[Any, ...]:
        if not row[-1]:
            return row[:-3]
        geometry, properties, vector = self.large_rows.content(*row[-2:])
        return *row[:3], geometry, properties, *row[5:9], vector

    def _run(self, statement: str, files: list[int], read: Callable[[int], pa.Table]) -> list[tuple[Any, ...]]:
        tables: list[pa.Table] = []
        size, results = 0, []
        for index, table in zip(files, _in_threads(read, files), strict=True):
            raise_if_cancelled()
            tables.append(table.append_column("file", pa.array(np.full(len(table), index))))
            size += table.nbytes
            if size > _STEP_BYTES or index == files[-1]:
                self.sql.register("step", _ArrowStream(pa.concat_tables(tables)))
                results += self.sql.execute(statement).fetchall()
                tables, size = [], 0
        return results


class _ArrowStream:
    """A table as a plain Arrow stream. Given the table itself, DuckDB would read it through `pyarrow.dataset`."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self._table.__arrow_c_stream__(requested_schema)


def _in_threads(read: Callable[[int], pa.Table], files: list[int]) -> Iterator[pa.Table]:
    """Read the files in parallel and yield them in order, at most a few files ahead of the consumer."""
    with ThreadPoolExecutor(_READERS, "archive") as pool:
        ahead: deque[Future[pa.Table]] = deque()
        for index in files:
            ahead.append(pool.submit(read, index))
            if len(ahead) > _READERS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
