"""Inserts many rows into a layer's database, which is much quicker than a statement for each."""

from collections.abc import Iterable, Sequence
from itertools import chain

from ..scratch import ScratchDatabase

_ROWS_AT_ONCE = 100


def insert(database: ScratchDatabase, statement: str, rows: Sequence[Sequence[object]]) -> None:
    """`statement` has `{}` in the place of its VALUES clause. The rows are inserted in order."""
    marks: list[str] = []
    columns: list[Iterable[object]] = []
    # sqlite3 looks for an adapter for each None and each `bytes`, which takes longer than storing it.
    for column in zip(*rows, strict=True):
        if columns and column[0] is None and column.count(None) == len(column):
            marks.append("NULL")
        else:
            marks.append("?")
            columns.append(map(bytearray, column) if set(map(type, column)) == {bytes} else column)
    values = tuple(chain.from_iterable(zip(*columns, strict=True)))
    size, whole = _ROWS_AT_ONCE * len(columns), len(rows) // _ROWS_AT_ONCE
    row = f"({', '.join(marks)})"
    if whole:
        chunks = (values[number * size : (number + 1) * size] for number in range(whole))
        database.write(statement.format(f"VALUES {', '.join([row] * _ROWS_AT_ONCE)}"), chunks)
    if len(rows) % _ROWS_AT_ONCE:
        rest = (values[at : at + len(columns)] for at in range(whole * size, len(values), len(columns)))
        database.write(statement.format(f"VALUES {row}"), rest)
