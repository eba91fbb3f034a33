"""The header of a table, in a CSV file or a sheet: which row it is, and what it says of the columns."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...core.faults import InvalidEvent, shown
from ..mapping.fields import Finder
from ..mapping.mapper import Mapper
from .sources import Reading
from .streams import Unreadable

HEADER_WITHIN = 50  # Lines.


class Row(NamedTuple):
    line: int
    text: str
    cells: list[str]
    fault: InvalidEvent | None = None


class Columns(NamedTuple):
    names: list[str]
    ids: set[str]
    text: set[str]  # Those that stay text: the ids, the times and `text_fields`.


def best_header(rows: Sequence[Row], mapper: Mapper) -> tuple[tuple[int, ...], Row] | None:
    """The first row that names the id and the time, or one of them, among those about as wide as the table."""
    widths = Counter(len(row.cells) for row in rows)
    fullest = max((sum(map(bool, row.cells)) for row in rows), default=0)

    def score(row: Row) -> tuple[int, ...]:
        named = sum(map(bool, mapper.key_columns(row.cells)))
        is_wide = len(row.cells) > 1 and 2 * sum(map(bool, row.cells)) > fullest
        return named == 2, is_wide and widths[len(row.cells)] > 1, is_wide, named, -row.line, len(row.cells)

    return max(((score(row), row) for row in rows), key=lambda scored: scored[0], default=None)


def read_header(header: Row, reading: Reading, *, has_rows: bool) -> Columns:
    names = [cell or f"column_{number}" for number, cell in enumerate(header.cells, 1)]
    names[0] = names[0].removeprefix("# ")  # As NumPy writes a header.
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise Unreadable(f"has {count} columns called {shown(name)} on line {header.line}: give each its own name.")
    finder = Finder(dict.fromkeys(names))
    ids, times = reading.mapper.key_columns(names)
    if not (has_rows or (ids and times)):
        raise Unreadable("has no row under its header: put the columns' names in a first row.")
    if lacking := reading.mapper.lacking_column(names):
        raise Unreadable(f"has no column `{lacking.field}` for {lacking.flag}: name one of {finder.listing()}.")
    text = ids | times
    for name in reading.settings.text_fields:
        if (column := finder.named(name)) is None:
            raise Unreadable(f"has no column {shown(name)}: set --text-fields to some of {finder.listing()}.")
        text.update(column.path)
    return Columns(names, ids, text)


def is_data(row: Row, header: Row) -> bool:
    """Not blank, not a comment, and not the header again, as in files that were joined."""
    is_comment = row.text.startswith("# ") or (row.text.startswith("#") and not any(row.cells[1:]))
    return (
        any(row.cells)
        and row.cells != header.cells
        and row.cells != ["\x1a"]
        and not (is_comment and sum(map(bool, row.cells)) < len(header.cells) - 1)
    )
