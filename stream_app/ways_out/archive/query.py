"""Narrows the archive to the rows that the core must fold for an answer.

The state at a time follows from a feature's newest event that replaces all before it, its anchor, and from those after
the anchor. A first pass over a few small columns finds the anchors, and a second reads the files that they need.
Arrow reads the files, since it checks their pages' checksums. DuckDB groups, joins and sorts, on disk if it must.
"""

import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from ...core.event import Event
from ...core.formats.times import EARLIEST_NS, LATEST_NS
from ...core.rules import MIB, Rules
from .arrays import number_array, numbers_of
from .catalog import Catalog, Progress
from .folding import short_of_fixes
from .parquet import StoredFile, read_ids, read_rows
from .rows import CONTENT, times_ns, to_events

_ENGINE: dict[str, Any] = {
    "memory_limit": "1GB",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_READERS = 4
_STEP_BYTES = 32 * MIB
_FETCHED_ROWS = 2048
# With `max_speed` the newest replacing event may be refused, so the anchor is this many back. Where that proves too
# few, all of the feature's earlier rows are read.
_DEPTH_FOR_SPEED = 6
_TIME = ("id", "observed_at", "observed_nanos")

_TABLES = """
    CREATE TABLE seen (id TEXT, file INT, last BIGINT, top BIGINT, anchor BIGINT, needs_all BOOL);
    CREATE TABLE anchors (id TEXT, last BIGINT, anchor BIGINT);
    CREATE TABLE done (id TEXT);
    CREATE TABLE later (id TEXT, file INT, time BIGINT);
    CREATE TABLE chosen (
        id TEXT, time BIGINT, op TEXT, geometry BLOB, properties TEXT, version BIGINT, source TEXT,
        idempotency_key TEXT, resolution TEXT, version_vector TEXT, file INT, log_offset BIGINT
    );
"""


class Query:
    """One question's rows. Close it."""

    def __init__(
        self,
        catalog: Catalog,
        partitions: Sequence[Progress],
        ids: Collection[str] | None = None,
        known_ms: int | None = None,
    ) -> None:
        """It looks at these `partitions`, and of their rows at those of `ids` that were appended by `known_ms`."""
        self.rules = catalog.rules() or Rules()
        self._storage, self._ids, self._known_ms = catalog.storage, ids, known_ms
        self._by_version = self.rules.order_by == "version"
        self._lead = "coalesce(version, 0)" if self._by_version else "time"
        self._depth = 1 if self.rules.max_speed is None or self._by_version else _DEPTH_FOR_SPEED
        # An event's place in this list and then its offset give its arrival among those of its feature and instant.
        self._files = [
            StoredFile(one, file) for one in partitions for file in sorted(one.files, key=lambda file: file.number)
        ]
        self._closing = ExitStack()
        folder = self._closing.enter_context(tempfile.TemporaryDirectory(prefix="stream-app-"))
        self._sql = self._closing.enter_context(duckdb.connect(config={**_ENGINE, "temp_directory": folder}))
        self._sql.execute("SET enable_progress_bar = false;" + _TABLES)

    def close(self) -> None:
        self._closing.close()

    def choose(self, since_ns: int | None, until_ns: int) -> None:
        """Gather the rows that give the state at `since_ns`, and all the later ones up to and including `until_ns`."""
        needed = set() if since_ns is None else self._find_anchors(since_ns)
        if since_ns is None or since_ns < until_ns:
            needed.update(self._between(EARLIEST_NS if since_ns is None else since_ns, until_ns))
        is_needed = f"time > {since_ns or 0} OR time = last OR anchor IS NULL OR {self._lead} >= anchor"
        self._gather(sorted(needed), f"time <= {until_ns} AND ({is_needed})", self._ids)
        if since_ns is not None and self._depth > 1:
            anchored = f"time <= {since_ns} AND id IN (SELECT id FROM anchors WHERE anchor IS NOT NULL)"
            if ids := short_of_fixes(self._events(anchored), self.rules):
                self._gather(self._between(EARLIEST_NS, since_ns), "time < anchor", ids)

    def events(self, after: str = "") -> Iterator[list[Event]]:
        """The chosen rows of the features whose ids sort after `after`: by id, then time, then arrival."""
        # As a parameter, the id would make DuckDB load pandas.
        return self._events(f"id > decode(unhex('{after.encode(errors='replace').hex()}'))")

    def _events(self, condition: str) -> Iterator[list[Event]]:
        order = "id, time, file, log_offset NULLS FIRST"
        self._sql.execute(f"SELECT * EXCLUDE (file, log_offset) FROM chosen WHERE {condition} ORDER BY {order}")
        while rows := self._sql.fetchmany(_FETCHED_ROWS):
            yield to_events(rows, by_version=self._by_version)

    def _gather(self, files: list[int], condition: str, ids: Collection[str] | None) -> None:
        insert = f"""
            INSERT INTO chosen SELECT id, time, {", ".join(CONTENT)}, file, log_offset
            FROM step LEFT JOIN anchors USING (id) WHERE {condition}"""
        self._run(insert, files, lambda index: self._read(index, [*CONTENT, "log_offset"], ids))

    def first_times(self) -> dict[str, int]:
        """The time of each feature's first chosen row."""
        return dict(self._sql.sql("SELECT id, min(time) FROM chosen GROUP BY id").fetchall())

    def choose_next(self, after_ns: int) -> set[str]:
        """Also gather each feature's rows of its first time after this one. Returns the features that have any."""
        insert = f"INSERT INTO later SELECT id, file, min(time) FROM step WHERE time > {after_ns} GROUP BY id, file"
        for files in self._stages(self._between(after_ns, LATEST_NS), "later", backwards=False):
            self._scan(files, [], insert)
        is_next = "(id, time) IN (SELECT (id, min(time)) FROM later GROUP BY id)"
        self._gather(self._values(f"SELECT DISTINCT file FROM later WHERE {is_next}"), is_next, self._ids)
        return set(self._values("SELECT DISTINCT id FROM later"))

    def _values(self, select: str) -> list[Any]:
        return [value for (value,) in self._sql.sql(select).fetchall()]

    def _find_anchors(self, at_ns: int) -> set[int]:
        """Fill `anchors`, and return the files that have rows from an anchor on."""
        lead, depth, needs_all = self._lead, self._depth, "false"
        if self._by_version:
            # A reset makes room for lower versions than those before it, and a fix of any version may refuse a later.
            needs_all = "bool_or(op = 'reset')" if self.rules.max_speed is None else "true"
        anchors, anchor = f"max({lead}) FILTER (replaces)", "max(anchor)"
        if depth > 1:
            anchors = f"unnest(coalesce(max({lead}, {depth}) FILTER (replaces), [NULL]))"
            anchor = f"max(anchor, {depth})[{depth}]"
        insert = f"""
            INSERT INTO seen SELECT id, file, max(time), max({lead}), {anchors}, {needs_all}
            FROM step ANTI JOIN done USING (id) WHERE time <= {at_ns} GROUP BY id, file"""
        earlier = self._between(EARLIEST_NS, at_ns)
        if self._by_version:  # The highest version may be of any day.
            self._scan(earlier, ["replaces", "version", "op"], insert)
        else:
            for files in self._stages(earlier, f"seen GROUP BY id HAVING count(anchor) >= {depth}", backwards=True):
                self._scan(files, ["replaces"], insert)
        self._sql.execute(
            f"INSERT INTO anchors SELECT id, max(last), if(bool_or(needs_all), NULL, {anchor}) FROM seen GROUP BY id"
        )
        found = self._values("""
            SELECT DISTINCT file FROM seen JOIN anchors USING (id)
            WHERE anchors.anchor IS NULL OR top >= anchors.anchor OR seen.last = anchors.last""")
        return set(found)

    def _between(self, first_ns: int, last_ns: int) -> list[int]:
        """The files that may have a row in this range, both ends included."""
        listed = (file.listed for file in self._files)
        return [
            n for n, one in enumerate(listed) if one.first_us <= last_ns // 1000 and first_ns // 1000 <= one.last_us
        ]

    def _stages(self, files: list[int], found: str, *, backwards: bool) -> Iterator[list[int]]:
        """The nearest day's files, then those of twice as many days each time, until nothing more can be found.

        The caller adds to the rows that `found` selects. Their features are then `done`, and a file that has no
        others is passed over.
        """

        def day_of(index: int) -> str:
            return self._files[index].listed.day

        def ids_in(index: int) -> pa.Table:
            ids = read_ids(self._storage, self._files[index])
            return pa.table({"id": ids, "file": number_array(np.full(len(ids), index))})

        days, count = [list(day) for _, day in groupby(sorted(files, key=day_of, reverse=backwards), day_of)], 1
        while days:
            stage, days, count = [index for day in days[:count] for index in day], days[count:], 2 * count
            self._sql.execute(f"CREATE OR REPLACE TABLE done AS SELECT DISTINCT id FROM {found}")
            [done] = self._values("SELECT count(*) FROM done")
            if self._ids is not None and done == len(self._ids):
                return
            if self._ids is None and done:
                rows = self._run("SELECT DISTINCT file FROM step ANTI JOIN done USING (id)", stage, ids_in)
                stage = [index for (index,) in rows]
            yield stage

    def _scan(self, files: list[int], columns: list[str], statement: str) -> None:
        """Run a statement on the files' rows, which have these columns, `id`, `time` and `file`."""
        self._run(statement, files, lambda index: self._read(index, columns, self._ids))

    def _run(self, statement: str, files: list[int], read: Callable[[int], pa.Table]) -> list[tuple[Any, ...]]:
        """The statement sees what is read of a few whole files at a time, as `step`."""
        tables: list[pa.Table] = []
        size, results = 0, []
        for count, table in enumerate(_in_threads(read, files), 1):
            tables.append(table)
            size += table.nbytes
            if size > _STEP_BYTES or count == len(files):
                self._sql.register("step", _Stream(pa.concat_tables(tables)))
                results += self._sql.execute(statement).fetchall()
                tables, size = [], 0
        return results

    def _read(self, index: int, columns: list[str], ids: Collection[str] | None) -> pa.Table:
        known = [] if self._known_ms is None else ["appended_at"]
        rows = read_rows(self._storage, self._files[index], [*_TIME, *columns, *known], ids)
        if self._known_ms is not None:
            rows = rows.filter(numbers_of(rows["appended_at"].cast(pa.int64())) <= self._known_ms)
        time, file = number_array(times_ns(rows)), number_array(np.full(len(rows), index))
        return rows.select(["id", *columns]).append_column("time", time).append_column("file", file)


class _Stream:
    """A table as a bare Arrow stream. Given the table itself, DuckDB would read it through `pyarrow.dataset`."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self._table.__arrow_c_stream__(requested_schema)


def _in_threads(read: Callable[[int], pa.Table], files: list[int]) -> Iterator[pa.Table]:
    """In order, and only a few files ahead."""
    with ThreadPoolExecutor(_READERS, "archive") as pool:
        ahead: deque[Future[pa.Table]] = deque()
        for index in files:
            ahead.append(pool.submit(read, index))
            if len(ahead) > _READERS:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
