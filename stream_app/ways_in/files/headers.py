"""Finds the header row of a CSV file or a sheet, and works out which columns hold the id and the time."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from ...core.faults import InvalidEvent, shown
from ..mapping.fields import Finder
from ..mapping.mapper import Mapper
from .sources import ReadContext
from .streams import AmbiguousInput, Unreadable

HEADER_WITHIN = 50  # The header must be among this many first lines.


class TableRow(Struct, gc=False):
    line: int
    text: str
    cells: list[str]
    fault: InvalidEvent | None = None


class Columns(NamedTuple):
    names: list[str]
    ids: set[str]
    text: set[str]  # The columns that stay text: the ids, the times and `text_fields`.


def best_header(rows: Sequence[TableRow], mapper: Mapper) -> tuple[tuple[int, ...], TableRow] | None:
    """The row that looks most like a header, with its score.

    A row that names both the id and the time wins. Next come the rows about as wide as the table, then those that name
    the id or the time, and then the earliest row.
    """
    widths = Counter(len(row.cells) for row in rows)
    fullest = max((sum(map(bool, row.cells)) for row in rows), default=0)

    def score(row: TableRow) -> tuple[int, ...]:
        named = sum(map(bool, mapper.key_columns(row.cells)))
        is_wide = len(row.cells) > 1 and 2 * sum(map(bool, row.cells)) > fullest
        return named == 2, is_wide and widths[len(row.cells)] > 1, is_wide, named, -row.line, len(row.cells)

    return max(((score(row), row) for row in rows), key=lambda scored: scored[0], default=None)


def read_header(header: TableRow, context: ReadContext, *, has_rows: bool) -> Columns:
    names = [cell or f"column_{number}" for number, cell in enumerate(header.cells, 1)]
    names[0] = names[0].removeprefix("# ")  # NumPy writes its header as a comment.
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise Unreadable(f"has {count} columns called {shown(name)} on line {header.line}: give each its own name.")
    finder = Finder(dict.fromkeys(names))
    ids, times = context.mapper.key_columns(names)
    if not (has_rows or (ids and times)):
        raise Unreadable("has no row under its header: put the columns' names in a first row.")
    if has_rows and (doubt := context.mapper.misspelt_field(names)):
        raise AmbiguousInput(f"{context.name}: {doubt}")
    text = ids | times
    for name in context.settings.text_fields:
        if (column := finder.named(name)) is None:
            raise Unreadable(f"has no column {shown(name)}: set --text-fields to some of {finder.listing()}.")
        text.update(column.path)
    return Columns(names, ids, text)


def is_data(row: TableRow, header: TableRow) -> bool:
    """False for a blank row, a comment, an end-of-file mark, or a repeat of the header (as in concatenated files)."""
    if row.cells and row.cells[0] not in ("", "\x1a", header.cells[0]) and row.text[0] != "#":
        return True
    is_comment = row.text.startswith("# ") or (row.text.startswith("#") and not any(row.cells[1:]))
    return (
        any(row.cells)
        and row.cells != header.cells
        and row.cells != ["\x1a"]
        and not (is_comment and sum(map(bool, row.cells)) < len(header.cells) - 1)
    )
