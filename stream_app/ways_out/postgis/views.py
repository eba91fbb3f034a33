"""A view of the sink's table for each kind of geometry, since a GIS draws no layer of mixed kinds or collections.

Each view selects from a function of the same name. PostgreSQL does not track what a function's text reads, so the table
and its columns can still be dropped or altered, which a plain view would forbid. The planner inlines the function.
"""

from typing import Any

import psycopg
from psycopg.sql import SQL, Identifier, Literal

from ..following import log
from ..geometry_kinds import KINDS
from .schema import NAME_BYTES_MAX, POSTGIS_SCHEMA, lock_schema

_MARK = "Made by stream-app"
_TABLE = """
    SELECT nspname, relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE pg_class.oid = %s::regclass
"""
_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped AND attname NOT IN ('geom', 'feature_id')
    ORDER BY attnum
"""
# A table of the user's own may have a geography, another SRID, or none.
_SELECT = """
    SELECT feature_id::text, {columns}, {postgis}.ST_Multi({postgis}.ST_Force2D(CASE
        WHEN {postgis}.ST_SRID(kind.part) = 0 THEN {postgis}.ST_SetSRID(kind.part, 4326)
        ELSE {postgis}.ST_Transform(kind.part, 4326)
    END))
    FROM {table}, LATERAL (SELECT {postgis}.ST_CollectionExtract(geom::{postgis}.geometry, {dimension})) AS kind (part)
    WHERE NOT {postgis}.ST_IsEmpty(kind.part)
"""
_CREATE = """
    DROP VIEW IF EXISTS {view};
    DROP FUNCTION IF EXISTS {view}();
    CREATE FUNCTION {view}() RETURNS TABLE (feature_id text, {typed}, geom {postgis}.geometry)
    LANGUAGE sql STABLE AS {select};
    CREATE VIEW {view} AS SELECT feature_id, {columns}, geom::{postgis}.geometry({type}, 4326) FROM {view}();
    COMMENT ON VIEW {view} IS {mark}
"""


def ensure_kind_views(connection: psycopg.Connection[Any], table: str) -> None:
    """Create the views, or make them again if the table's columns have changed. The sink goes on if it cannot."""
    ((schema, name),) = connection.execute(_TABLE, [table])
    for dimension, (kind, part_type) in enumerate(KINDS.items(), 1):
        try:
            with connection.transaction():
                lock_schema(connection)
                fault = _ensure_view(connection, table, schema, f"{name}_{kind}", dimension, f"Multi{part_type}")
        except (psycopg.ProgrammingError, psycopg.InternalError) as error:  # No privilege, or objects depend on it.
            fault = str(error).split("\n")[0]
        if fault:
            log.warning("The view of the %s of %s is not made (%s).", kind, table, fault)


def _ensure_view(
    connection: psycopg.Connection[Any], table: str, schema: str, name: str, dimension: int, geometry_type: str
) -> str | None:
    """Returns the reason if the view cannot be made."""
    if len(name.encode()) > NAME_BYTES_MAX:
        return "its name would be too long"
    view, found = Identifier(schema, name), connection.execute(_COLUMNS, [table]).fetchall()
    mark = f"{_MARK}, with the columns {', '.join(f'{column} {kind}' for column, kind in found)}"
    query = "SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE oid = to_regclass(%s)"
    comments = [comment or "" for (comment,) in connection.execute(query, [view.as_string(connection)])]
    if comments and not comments[0].startswith(_MARK):
        return f"the name {name} is taken"
    if comments != [mark]:
        ((postgis,),) = connection.execute(POSTGIS_SCHEMA)
        names = [Identifier(column) for column, _ in found]
        parts = {"postgis": SQL(postgis), "columns": SQL(", ").join(names)}
        own = SQL(", ").join(SQL("stored.{}").format(one) for one in names)
        stored = {"columns": own, "table": SQL(f"{table} AS stored"), "dimension": Literal(dimension)}
        select = SQL(_SELECT).format(**parts | stored).as_string(connection)
        typed = SQL(", ").join(SQL("{} {}").format(one, SQL(kind)) for one, (_, kind) in zip(names, found, strict=True))
        values = {
            "view": view,
            "typed": typed,
            "type": SQL(geometry_type),
            "select": Literal(select),
            "mark": Literal(mark),
        }
        connection.execute(SQL(_CREATE).format(**parts, **values))
    return None
