"""Creating the sink's tables, and checking the columns of an existing table."""

from typing import Any

from psycopg import Connection
from psycopg.sql import SQL, Composable, Identifier, Literal

from ...errors import StreamAppError, UsageError

POSITIONS = "stream_app_positions"

NAME_BYTES_MAX = 63  # PostgreSQL would silently truncate a longer name.
COLUMNS = {
    "feature_id": ("text", "varchar"),
    "observed_at": ("timestamptz",),
    "geom": ("geometry", "geography"),
    "properties": ("jsonb", "json"),
    "updated_at": ("timestamptz",),
    "revision": ("int8", "int4", "numeric"),
}
# The SRID is a constraint, because the type geometry(Geometry, 4326) refuses Z. `geometry_columns` understands both.
_FEATURES = """
    CREATE TABLE {table} (
        feature_id text PRIMARY KEY,
        observed_at timestamptz NOT NULL,
        geom geometry CONSTRAINT enforce_srid_geom CHECK (ST_SRID(geom) = 4326),
        properties jsonb,
        updated_at timestamptz NOT NULL DEFAULT now(),
        revision bigint NOT NULL
    );
    CREATE INDEX ON {table} USING gist (geom)
"""
_POSITIONS = """
    CREATE TABLE {} (
        table_name text PRIMARY KEY, topic text NOT NULL, position jsonb, storage text, turn bigint NOT NULL DEFAULT 0
    )
"""
POSTGIS_SCHEMA = "SELECT (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'postgis')"


def check_name(name: str) -> None:
    if not 0 < len(name.encode(errors="replace")) <= NAME_BYTES_MAX or name == POSITIONS:
        raise UsageError(f"{name!r} cannot name the table or its schema: choose another, of 1 to 63 bytes.")


def lock_schema(connection: Connection[Any]) -> None:
    """Lock until the transaction ends, so that two sinks that start together do not both create a table or column."""
    connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [POSITIONS])


def prepare(connection: Connection[Any], schema: str | None, name: str) -> tuple[Identifier, Identifier, Composable]:
    """Create what is missing. Returns the table, the positions' table, and the SQL that converts a GeoJSON geometry."""

    def value(query: str, *parameters: object) -> Any:
        return connection.execute(query, parameters).fetchall()[0][0]

    if value("SELECT current_setting('server_encoding')") not in ("UTF8", "SQL_ASCII"):
        raise StreamAppError("The database cannot hold all text: use one made with ENCODING 'UTF8'.")
    with connection.transaction():
        lock_schema(connection)
        if value(POSTGIS_SCHEMA) is None:
            connection.execute("CREATE EXTENSION postgis")
        schema = schema or value("SELECT current_schema()") or "public"
        _add_to_search_path(connection, value(POSTGIS_SCHEMA))
        if value("SELECT to_regnamespace(quote_ident(%s))", schema) is None:
            connection.execute(SQL("CREATE SCHEMA {}").format(Identifier(schema)))
        table, positions = Identifier(schema, name), Identifier(schema, POSITIONS)
        if value("SELECT to_regclass(%s)", positions.as_string(connection)) is None:
            connection.execute(SQL(_POSITIONS).format(positions))
        if value("SELECT to_regclass(%s)", table.as_string(connection)) is None:
            connection.execute(SQL(_FEATURES).format(table=table))
    return table, positions, _check_columns(connection, table.as_string(connection))


def _add_to_search_path(connection: Connection[Any], quoted_schema: str) -> None:
    """Append the schema for this session. It goes last, so that names in the user's triggers resolve as before."""
    query = "SELECT has_schema_privilege(%s::regnamespace::oid, 'USAGE'), current_setting('search_path')"
    ((may_use, path),) = connection.execute(query, [quoted_schema])
    if not may_use:
        raise StreamAppError(f"PostGIS is in the schema {quoted_schema}: grant this login USAGE on it.")
    path = f"{path}, {quoted_schema}" if path.strip() else quoted_schema
    connection.execute("SELECT set_config('search_path', %s, false)", [path])


def _check_columns(connection: Connection[Any], table: str) -> Composable:
    rows = connection.execute(
        "SELECT attname, typname, atttypmod FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid"
        " WHERE attrelid = %s::regclass AND NOT attisdropped",
        [table],
    )
    found = {column: (kind, modifier) for column, kind, modifier in rows}
    for column, kinds in COLUMNS.items():
        if column not in found or found[column][0] not in kinds:
            raise StreamAppError(
                f"The table {table} needs a column {column} of type {kinds[0]}: alter it, or choose another `--table`."
            )
    geometry: Composable = SQL("ST_SetSRID(ST_GeomFromGeoJSON(geometry), 4326)")
    if (modifier := found["geom"][1]) >= 0:
        query = "SELECT postgis_typmod_dims(%(of)s::int), postgis_typmod_srid(%(of)s::int)"
        ((dimensions, srid),) = connection.execute(query, {"of": modifier})
        geometry = SQL("ST_Force2D({})" if dimensions == 2 else "ST_Force3D({})").format(geometry)
        if srid not in (0, 4326):
            geometry = SQL("ST_Transform({}, {})").format(geometry, Literal(srid))
    return geometry
