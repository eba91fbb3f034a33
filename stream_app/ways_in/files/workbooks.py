"""Reads a sheet of an .xlsx workbook, with the same rules for titles, headers and blank rows as CSV.

GDAL's driver is not used: it drops the time of a cell in the format `h:mm`, and is four years off in a 1904 workbook.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from itertools import chain, islice
from typing import Any

from ..ingester import InputRecord
from .headers import HEADER_WITHIN, TableRow, best_header, is_data, read_header
from .sources import ReadContext, choose_layer
from .streams import Unreadable, needs_gis

_BATCH_ROWS = 1000
_ZERO_FILLED = re.compile("00+")


def read_workbook(context: ReadContext) -> Iterator[list[InputRecord]]:
    with needs_gis():
        import openpyxl
    with _as_unreadable():
        book = openpyxl.load_workbook(context.source.as_file(".xlsx"), read_only=True, data_only=True, keep_links=False)
    with closing(book):
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        filled = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible" and any(_rows(sheet))]
        if filled or context.layer:
            yield from _read_sheet(sheets[choose_layer(list(sheets), context.layer, filled)], context)


def _read_sheet(sheet: Any, context: ReadContext) -> Iterator[list[InputRecord]]:
    rows = _rows(sheet)
    head = list(islice(rows, HEADER_WITHIN))
    if (found := best_header([row for row, _ in head], context.mapper)) is None:
        return
    header = found[1]
    data = ((row, values) for row, values in chain(head, rows) if row.line > header.line and is_data(row, header))
    batch = list(islice(data, _BATCH_ROWS))
    columns = read_header(header, context, has_rows=bool(batch))
    if not batch:
        yield []  # A header alone is an empty table, which must not count as a blank file.

    def record(row: TableRow, values: list[Any]) -> InputRecord:
        fields = dict.fromkeys(name for name, cell in zip(columns.names, header.cells, strict=True) if cell)
        for at, (cell, value) in enumerate(zip(row.cells, values, strict=True)):
            name = columns.names[at] if at < len(columns.names) else f"column_{at + 1}"
            if value is not None:
                fields[name] = cell if name in columns.text else value
        return InputRecord(row.line, None, decoded=fields)

    while batch:
        yield [record(*one) for one in batch]
        batch = list(islice(data, _BATCH_ROWS))


def _rows(sheet: Any) -> Iterator[tuple[TableRow, list[Any]]]:
    """Each row that is not blank, as text and as values."""
    sheet.reset_dimensions()  # Some programs declare too small a size, and openpyxl would skip the rows beyond it.
    rows, width = enumerate(sheet.iter_rows(), 1), 0
    while True:
        with _as_unreadable():
            batch = [(number, list(map(_value, cells))) for number, cells in islice(rows, HEADER_WITHIN)]
        if not batch:
            return
        width = max(width, *(len(values) for _, values in batch))
        for number, values in batch:
            values += [None] * (width - len(values))
            cells = ["" if value is None else str(value) for value in values]
            if any(cells):
                yield TableRow(number, cells[0], cells), values


def _value(cell: Any) -> Any:
    value = cell.value
    if value in (None, "#N/A"):
        return None
    if isinstance(value, str):
        return value.strip() or None
    if type(value) is int and _ZERO_FILLED.fullmatch(cell.number_format):  # A code that is shown as 01234.
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, int | float):
        return value
    if isinstance(value, datetime):
        is_day = value.time() == time() and "h" not in cell.number_format.lower()
        return (value.date() if is_day else value).isoformat()
    return str(value)


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise Unreadable(f"cannot be read as a workbook ({str(error)[:200]}): save it again as .xlsx.") from None
