"""Typed columns for the properties that `postgis_columns` lists.

They are generated columns, so PostgreSQL fills them for existing rows, and keeps them correct whoever writes the table,
including a sink whose settings do not list them.
"""

from collections.abc import Mapping
from typing import Any

from psycopg import Connection
from psycopg.sql import SQL, Composable, Identifier, Literal

from ...errors import StreamAppError, UsageError
from ...settings.outputs import PostgisType
from ..files.columns import column_names
from .schema import COLUMNS, NAME_BYTES_MAX

_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
# For each setting: the column's SQL type, the JSON type that fills it, and the condition for a cast that cannot fail.
_TYPES: dict[PostgisType, tuple[str, str, str]] = {
    "text": ("text", "string", "true"),
    "boolean": ("boolean", "boolean", "true"),
    "number": ("double precision", "number", "abs({value}) <= 1.7976931348623157e308"),
    "integer": ("bigint", "number", "{value} % 1 = 0 AND {value} BETWEEN -9223372036854775808 AND 9223372036854775807"),
}
# The conditions are nested CASEs, because PostgreSQL may evaluate the operands of AND in any order.
_ADD = """
    ADD COLUMN {name} {type} GENERATED ALWAYS AS (
        CASE WHEN jsonb_typeof(properties::jsonb -> {key}) = {json_type}
        THEN CASE WHEN {fits} THEN {value}::{type} END END
    ) STORED
"""


class PropertyColumns:
    def __init__(self, types: Mapping[str, PostgisType]) -> None:
        self._types = types
        self._names = column_names((*COLUMNS, *_SYSTEM_COLUMNS), list(types))
        for key, name in self._names.items():
            if len(name.encode(errors="replace")) > NAME_BYTES_MAX or not name.isprintable():
                raise UsageError(
                    f"{key!r} in `postgis_columns` cannot name a column: it takes 1 to 63 printable bytes."
                )

    def additions(self, connection: Connection[Any], table: str) -> list[Composable]:
        """The clauses of ALTER TABLE that add the columns that the table lacks."""
        rows = connection.execute(
            "SELECT attname, format_type(atttypid, NULL), attgenerated <> '' FROM pg_attribute"
            " WHERE attrelid = %s::regclass AND NOT attisdropped",
            [table],
        )
        found = {name: (kind, is_generated) for name, kind, is_generated in rows}
        for key, kind in self._types.items():
            wanted = _TYPES[kind][0], True
            if found.get(self._names[key], wanted) != wanted:
                raise StreamAppError(
                    f"The table {table} has a column {self._names[key]} that is not the generated {wanted[0]} that "
                    "`postgis_columns` asks for: drop or rename it, or change the setting."
                )
        return [self._addition(key) for key in self._types if self._names[key] not in found]

    def _addition(self, key: str) -> Composable:
        column_type, json_type, fits = _TYPES[self._types[key]]
        text = SQL("(properties ->> {})").format(Literal(key))
        value = SQL("{}::numeric").format(text) if json_type == "number" else text
        return SQL(_ADD).format(
            name=Identifier(self._names[key]), type=SQL(column_type), key=Literal(key), json_type=Literal(json_type),
            fits=SQL(fits).format(value=value), value=value,
        )  # fmt: skip
