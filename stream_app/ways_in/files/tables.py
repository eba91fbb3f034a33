"""CSV and TSV as people save them: any of four delimiters, a title above the header, and blank rows."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from ...core.faults import InvalidEvent, Reason, shown, too_large
from ...settings import Settings
from ..ingester import InputRecord
from ..mapping.fields import Finder
from ..mapping.mapper import Mapper
from .columns import Convert, converters
from .streams import CHUNK, Stream, Unreadable

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # Lines.
# The rows that decide each column's type.
_SAMPLE_ROWS, _SAMPLE_BYTES = 10_000, 8 * 1024 * 1024
_NO_TABLE = "is neither JSON nor a table: give it a header, and commas, semicolons, tabs or bars between its cells."
_UNDECODED = re.compile("[\udc80-\udcff]")


class _Row(NamedTuple):
    line: int
    text: str
    cells: list[str]
    fault: InvalidEvent | None = None


def read_table(stream: Stream, settings: Settings, mapper: Mapper) -> Iterator[list[InputRecord]]:
    size_max = int(settings.max_record_size)
    csv.field_size_limit(max(csv.field_size_limit(), size_max + 1))
    lines = _lines(io.TextIOWrapper(io.BufferedReader(stream), "utf-8", "surrogateescape", newline=""), size_max)
    head = list(islice(lines, _HEADER_WITHIN))
    if (found := _find_header(head, mapper, size_max)) is None:
        return
    delimiter, header = found
    names = _names(header)
    if len(names) == 1 and not all(mapper.key_columns(names)):
        raise Unreadable(_NO_TABLE)
    rows = (
        row
        for row in _rows(chain(head, lines), delimiter, size_max)
        if row.line > header.line and (row.fault or _is_data(row, header))
    )
    sample = _take(rows, _SAMPLE_ROWS, _SAMPLE_BYTES)
    if not sample and not all(mapper.key_columns(names)):
        raise Unreadable("has no row under its header: put the columns' names in a first row.")
    finder = Finder(dict.fromkeys(names))
    if lacking := mapper.lacking_column(names):
        raise Unreadable(f"has no column `{lacking.field}` for {lacking.flag}: name one of {finder.listing()}.")
    ids, times = mapper.key_columns(names)
    text = ids | times
    for name in settings.text_fields:
        if (column := finder.named(name)) is None:
            raise Unreadable(f"has no column {shown(name)}: set --text-fields to some of {finder.listing()}.")
        text.update(column.path)
    regular = [row.cells for row in sample if not any(row.cells[len(names) :])]
    columns = converters(names, regular, ids=ids, text=text, delimiter=delimiter, mark=settings.decimal_mark)
    unnamed = [name for name, cell in zip(names, header.cells, strict=True) if not cell]
    while sample:
        yield [_input_record(row, names, columns, unnamed) for row in sample]
        sample = _take(rows, 1000, 8 * CHUNK)


def _lines(file: io.TextIOWrapper, size_max: int) -> Iterator[str]:
    """A line that is too long is cut to one character more than the limit."""
    while line := file.readline(size_max + 1):
        rest = line
        while len(rest) > size_max and not rest.endswith(("\n", "\r")):
            rest = file.readline(size_max + 1)
        yield line.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")


def _rows(lines: Iterable[str], delimiter: str, size_max: int) -> Iterator[_Row]:
    """A quote that never closes spoils its own line only: the lines after it are read again."""
    source, again, taken = iter(lines), deque[str](), list[str]()

    def feed() -> Iterator[str]:
        size = 0
        while (line := again.popleft() if again else next(source, None)) is not None:
            size = len(line) + (size if taken else 0)
            taken.append(line)
            if size > size_max:
                return
            yield line

    number = 1
    while True:
        why = "it is too long"
        try:
            for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True):
                yield _Row(number, "".join(taken), [cell.strip() for cell in cells])
                number += len(taken)
                taken.clear()
        except csv.Error as error:
            why = str(error)
        if not taken:
            return
        yield _malformed_row(number, taken[0], delimiter, why, size_max)
        number += 1
        again.extendleft(reversed(taken[1:]))
        taken.clear()


def _malformed_row(number: int, line: str, delimiter: str, why: str, size_max: int) -> _Row:
    if len(line) > size_max:
        return _Row(number, line, [], too_large("The row", len(line), size_max))
    if not line.count('"') % 2:  # Such as a space after a closing quote.
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        return _Row(number, line, [cell.strip() for cell in cells])
    return _Row(number, line, [], _bad_row(f"The row has a quote that is not closed ({why}): close it."))


def _find_header(head: list[str], mapper: Mapper, size_max: int) -> tuple[str, _Row] | None:
    """The first row that names the id and the time, or one of them, among those about as wide as the table."""
    best, best_score = None, None
    for delimiter in _DELIMITERS:
        rows = [row for row in _rows(head, delimiter, size_max) if any(row.cells)]
        widths = Counter(len(row.cells) for row in rows)
        fullest = max((sum(map(bool, row.cells)) for row in rows), default=0)
        for row in rows:
            named = sum(map(bool, mapper.key_columns(row.cells)))
            is_wide = len(row.cells) > 1 and 2 * sum(map(bool, row.cells)) > fullest
            score = (named == 2, is_wide and widths[len(row.cells)] > 1, is_wide, named, -row.line, len(row.cells))
            if best_score is None or score > best_score:
                best, best_score = (delimiter, row), score
    if best is None and "".join(head).strip(_DELIMITERS + "\r\n "):
        raise Unreadable(_NO_TABLE)
    return best


def _names(header: _Row) -> list[str]:
    if _UNDECODED.search(header.text):
        raise UnicodeError
    names = [cell or f"column_{number}" for number, cell in enumerate(header.cells, 1)]
    names[0] = names[0].removeprefix("# ")  # As NumPy writes a header.
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise Unreadable(f"has {count} columns called {shown(name)} on line {header.line}: give each its own name.")
    return names


def _is_data(row: _Row, header: _Row) -> bool:
    """Not blank, not a comment, and not the header again, as in files that were joined."""
    is_comment = row.text.startswith("# ") or (row.text.startswith("#") and not any(row.cells[1:]))
    return (
        any(row.cells)
        and row.cells != header.cells
        and row.cells != ["\x1a"]
        and not (is_comment and sum(map(bool, row.cells)) < len(header.cells) - 1)
    )


def _take(rows: Iterator[_Row], count_max: int, size_max: int) -> list[_Row]:
    taken, size = [], 0
    for row in islice(rows, count_max):
        taken.append(row)
        if (size := size + len(row.text)) > size_max:
            break
    return taken


def _input_record(row: _Row, names: list[str], columns: list[Convert], unnamed: list[str]) -> InputRecord:
    record = InputRecord(row.line, row.text.rstrip("\r\n").encode(errors="surrogateescape"))
    try:
        record.decoded = row.fault or _fields(row, names, columns, unnamed)
    except InvalidEvent as fault:
        record.decoded = fault.with_traceback(None)
    return record


def _fields(row: _Row, names: list[str], columns: list[Convert], unnamed: list[str]) -> dict[str, object]:
    if not row.text.isascii() and _UNDECODED.search(row.text):
        raise _bad_row("The row is not UTF-8: save the file so, or set --encoding, perhaps to cp1252.")
    if any(row.cells[len(names) :]):
        raise _bad_row(
            f"The row has {len(row.cells)} cells and the header {len(names)}: quote a cell that holds the delimiter."
        )
    if len(row.cells) < len(names) and not row.text.endswith(("\n", "\r")):
        raise _bad_row("The last row is short and has no line end: check that the file is whole.")
    cells = row.cells + [""] * (len(names) - len(row.cells))
    record = {name: convert(cell) for name, convert, cell in zip(names, columns, cells, strict=False)}
    for name in unnamed:
        if record[name] is None:
            del record[name]
    return record


def _bad_row(message: str) -> InvalidEvent:
    return InvalidEvent(Reason.BAD_ROW, message)
