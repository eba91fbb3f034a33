"""Writing revisions and their position to the database in one transaction.

Each transaction first increments `turn` in the table of positions, as an optimistic lock. If another sink has written
since this one loaded its position, the transaction writes nothing, so no old revision can bring back a deleted row.
"""

import re
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any, NamedTuple

import msgspec
import psycopg
from psycopg.sql import SQL, Composable, Literal

from ...errors import StreamAppError
from ...text import counted
from ..following import StatePosition, log
from .columns import PropertyColumns
from .schema import lock_schema, prepare

# The revisions that the database refused: the index of each in its batch, and the reason.
RefusedRows = list[tuple[int, str]]

# The staging table holds text, so that no value can fail the COPY.
_STAGE = """
    CREATE TEMPORARY TABLE stream_app_batch (
        n bigint, feature_id text, observed_at text, geometry text, properties text, revision bigint, deleted boolean
    ) ON COMMIT DELETE ROWS
"""
# The table's oid and relfilenode. The oid changes when the table is dropped or restored. The relfilenode changes after
# TRUNCATE, but also when CLUSTER, VACUUM FULL or ALTER TABLE rewrite the same rows.
_STORAGE = "(SELECT oid || ':' || relfilenode FROM pg_class WHERE oid = {text}::regclass)"
_TAKE_TURN = f"""
    UPDATE {{positions}} SET turn = turn + 1, topic = {{topic}}, position = {{position}}, storage = {_STORAGE}
    WHERE table_name = {{name}} AND turn = {{turn}} AND {{storage}} = {_STORAGE}
"""
_KEEP_POSITION = f"UPDATE {{positions}} SET storage = {_STORAGE} WHERE table_name = {{name}} AND storage = {{before}}"
_UPSERT = """
    INSERT INTO {table} AS stored (feature_id, observed_at, geom, properties, updated_at, revision)
    SELECT feature_id, observed_at::timestamptz, {geometry}, properties::jsonb, now(), revision
    FROM pg_temp.stream_app_batch WHERE NOT deleted AND {rows}
    ON CONFLICT (feature_id) DO UPDATE SET observed_at = excluded.observed_at, geom = excluded.geom,
        properties = excluded.properties, updated_at = excluded.updated_at, revision = excluded.revision
    WHERE {replace} OR coalesce(stored.revision, 0) < excluded.revision
"""
# The planner has no statistics for the batch. The array makes it use the table's primary key anyway.
_DELETE = """
    DELETE FROM {table} AS stored USING pg_temp.stream_app_batch AS batch
    WHERE stored.feature_id = ANY (ARRAY(SELECT feature_id FROM pg_temp.stream_app_batch WHERE deleted AND {rows}))
        AND batch.feature_id = stored.feature_id AND ({replace} OR coalesce(stored.revision, 0) < batch.revision)
"""
_SWEEP = """
    DELETE FROM {table} AS stored
    WHERE NOT EXISTS (SELECT FROM pg_temp.stream_app_batch AS batch WHERE batch.feature_id = stored.feature_id)
        AND {rows}
"""
# SQLSTATE classes that one row can cause: data, constraint, trigger, check option, size, RAISE, and PostGIS's errors.
_ROW_FAULTS = ("22", "23", "27", "44", "54", "P0", "XX000")
_ESCAPE = re.compile(r"\\(?:u0000|\\)")


class TableChanged(Exception):
    """Another sink has written, or the table was replaced. The caller must load the position again."""


class Sweep(Enum):
    """Which rows a write deletes among those that it has no revision for. The value is the SQL condition."""

    NONE = "false"
    REVISED = "stored.revision > 0"  # Every row that a sink may have written.
    ALL = "true"


class Rebuild(NamedTuple):
    """The table's storage was replaced after the position was stored."""

    reason: str
    is_same_table: bool  # The oid is unchanged, so the remaining rows are as the sink wrote them.


class _StagedRevision(msgspec.Struct, gc=False):
    id: str
    observed_at: str | None
    geometry: msgspec.Raw
    properties: msgspec.Raw
    revision: int
    op: str | None = None


_decode = msgspec.json.Decoder(_StagedRevision).decode


class FeatureTable:
    def __init__(self, connection: psycopg.Connection[Any], schema: str | None, name: str, topic: str) -> None:
        self._connection, self._topic = connection, topic
        table, positions, geometry = prepare(connection, schema, name)
        self.name = table.as_string(connection)
        # Values are inlined as literals, because with parameters psycopg would take a % in the table's name for one.
        self._parts: dict[str, Composable] = {"table": table, "positions": positions, "geometry": geometry}
        self._parts |= {"name": Literal(name), "text": Literal(self.name), "topic": Literal(topic)}
        self._turn, self._storage = 0, ""
        connection.execute(_STAGE)

    def add_columns(self, columns: PropertyColumns, on_start: Callable[[int], None]) -> None:
        """Add the missing property columns. `on_start` is called first, with the number of rows.

        Adding a column rewrites the table, so the stored position is updated, or the rewrite would look like a rebuild.
        """
        with self._connection.transaction():
            lock_schema(self._connection)
            if not (additions := columns.additions(self._connection, self.name)):
                return
            log.info("Adding %s to %s, which is locked meanwhile.", counted(len(additions), "column"), self.name)
            on_start(self._run("SELECT count(*) FROM {table}").fetchall()[0][0])
            # Lock in the same order as a running sink does, to avoid a deadlock.
            self._run("SELECT FROM {positions} WHERE table_name = {name} FOR UPDATE")
            self._run("LOCK TABLE {table}")
            ((before,),) = self._run(f"SELECT {_STORAGE}")
            self._run("ALTER TABLE {table} {additions}", additions=SQL(",").join(additions))
            self._run(_KEEP_POSITION, before=Literal(before))

    def load_position(
        self, *, take_over: bool, continues: Callable[[StatePosition], bool] = lambda position: False
    ) -> tuple[StatePosition | None, Rebuild | None]:
        """The stored position and any rebuild since. The position is None if there is none, or with `take_over`.

        A position in another instance's topic is refused, unless `continues` says that this instance carries it on.
        """
        self._run("INSERT INTO {positions} (table_name, topic) VALUES ({name}, {topic}) ON CONFLICT DO NOTHING")
        query = f"SELECT topic, position, storage, turn, {_STORAGE} FROM {{positions}} WHERE table_name = {{name}}"
        ((topic, position, storage, self._turn, self._storage),) = self._run(query)
        if take_over or position is None:
            return None, None
        position = msgspec.convert(position, StatePosition, str_keys=True)
        if topic != self._topic and not continues(position):
            raise StreamAppError(
                f"The table {self.name} follows {topic}: "
                "choose another `--table`, or replace its rows with `--start-over`."
            )
        if storage != self._storage:
            is_same_table = (storage or "").split(":")[0] == self._storage.split(":")[0]
            return position, Rebuild(f"{self.name} was emptied or rebuilt", is_same_table)
        return position, None

    def is_empty(self) -> bool:
        return self._run("SELECT FROM {table} LIMIT 1").rowcount == 0

    def write(
        self,
        lines: Iterable[bytes],
        position: StatePosition,
        on_refused: Callable[[RefusedRows], None],
        *,
        replace: bool,
        sweep: Sweep = Sweep.NONE,
    ) -> None:
        """Apply at most one revision for each feature. With `replace`, a revision replaces even a newer row.

        `on_refused` is called before the commit, so that a crash loses no dead letter.
        """
        with self._connection.transaction():
            # Stage before taking any lock, because the server cannot time out a client that freezes during a COPY.
            count, deletes, refusals = self._stage(lines)
            turn = {"turn": Literal(self._turn), "storage": Literal(self._storage)}
            if not self._run(_TAKE_TURN, position=Literal(msgspec.json.encode(position).decode()), **turn).rowcount:
                raise TableChanged
            if count:
                self._run("SET CONSTRAINTS ALL IMMEDIATE")
                statements = [_DELETE, _UPSERT] if deletes else [_UPSERT]
                refusals += self._apply(statements, 0, count, replace, whole=True)
            if sweep is not Sweep.NONE:
                self._run(_SWEEP, rows=SQL(sweep.value))
            if refusals:
                on_refused(refusals)
        self._turn += 1

    def _stage(self, lines: Iterable[bytes]) -> tuple[int, bool, RefusedRows]:
        count, deletes, refusals = 0, False, []
        with self._connection.cursor().copy("COPY pg_temp.stream_app_batch FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["int8", "text", "text", "text", "text", "int8", "bool"])
            for count, line in enumerate(map(_decode, lines), 1):
                if "\0" in line.id:
                    refusals.append((count - 1, "text cannot hold the NUL in its id"))
                    continue
                deleted = line.op is not None
                deletes |= deleted
                geometry, properties = _text(line.geometry), _text(line.properties)
                copy.write_row((count - 1, line.id, line.observed_at, geometry, properties, line.revision, deleted))
        return count, deletes, refusals

    def _apply(self, statements: list[str], start: int, end: int, replace: bool, *, whole: bool = False) -> RefusedRows:
        """Apply this range of the batch. If the database refuses it, bisect the range to isolate each refused row."""
        rows = SQL("n >= {} AND n < {}").format(start, end)
        try:
            with self._connection.transaction():
                for statement in statements:
                    self._run(statement, rows=rows, replace=Literal(replace))
            return []
        except psycopg.Error as error:
            if not (error.sqlstate or "").startswith(_ROW_FAULTS):
                raise
            if end - start == 1:
                return [(start, error.diag.message_primary or str(error))]
        if whole:
            self._run("CREATE INDEX IF NOT EXISTS stream_app_batch_n ON pg_temp.stream_app_batch (n)")
        middle = (start + end) // 2
        return self._apply(statements, start, middle, replace) + self._apply(statements, middle, end, replace)

    def _run(self, statement: str, **parts: Composable) -> psycopg.Cursor[Any]:
        return self._connection.execute(SQL(statement).format(**self._parts, **parts), prepare=False)


def _text(raw: msgspec.Raw) -> str | None:
    """JSON for PostgreSQL, with U+FFFD for each NUL, which jsonb cannot hold."""
    text = str(raw, "utf-8")
    if "\\u0000" in text:
        return _ESCAPE.sub(lambda found: found[0].replace("0000", "fffd"), text)
    return None if text == "null" else text
