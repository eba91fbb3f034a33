"""CSV and TSV as people save them: any of four delimiters, a title above the header, and blank rows."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from ...core.faults import InvalidEvent, Reason, too_large
from ..ingester import InputRecord
from ..mapping.mapper import Mapper
from .columns import Convert, converters
from .headers import HEADER_WITHIN, Row, best_header, is_data, read_header
from .sources import Reading
from .streams import CHUNK, Stream, Unreadable

_DELIMITERS = ",;\t|"
# The rows that decide each column's type.
_SAMPLE_ROWS, _SAMPLE_BYTES = 10_000, 8 * 1024 * 1024
_NO_TABLE = "is neither JSON nor a table: give it a header, and commas, semicolons, tabs or bars between its cells."
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_table(stream: Stream, reading: Reading) -> Iterator[list[InputRecord]]:
    settings, mapper = reading.settings, reading.mapper
    size_max = int(settings.max_record_size)
    csv.field_size_limit(max(csv.field_size_limit(), size_max + 1))
    lines = _lines(io.TextIOWrapper(io.BufferedReader(stream), "utf-8", "surrogateescape", newline=""), size_max)
    head = list(islice(lines, HEADER_WITHIN))
    if (found := _find_header(head, mapper, size_max)) is None:
        return
    delimiter, header = found
    if _UNDECODED.search(header.text):
        raise UnicodeError
    if len(header.cells) == 1 and not all(mapper.key_columns(header.cells)):
        raise Unreadable(_NO_TABLE)
    rows = (
        row
        for row in _rows(chain(head, lines), delimiter, size_max)
        if row.line > header.line and (row.fault or is_data(row, header))
    )
    sample = _take(rows, _SAMPLE_ROWS, _SAMPLE_BYTES)
    names, ids, text = read_header(header, reading, has_rows=bool(sample))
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


def _rows(lines: Iterable[str], delimiter: str, size_max: int) -> Iterator[Row]:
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
                yield Row(number, "".join(taken), [cell.strip() for cell in cells])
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


def _malformed_row(number: int, line: str, delimiter: str, why: str, size_max: int) -> Row:
    if len(line) > size_max:
        return Row(number, line, [], too_large("The row", len(line), size_max))
    if not line.count('"') % 2:  # Such as a space after a closing quote.
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        return Row(number, line, [cell.strip() for cell in cells])
    return Row(number, line, [], _bad_row(f"The row has a quote that is not closed ({why}): close it."))


def _find_header(head: list[str], mapper: Mapper, size_max: int) -> tuple[str, Row] | None:
    """The delimiter under which a row looks most like a header, and that row."""
    found = [
        (*scored, delimiter)
        for delimiter in _DELIMITERS
        if (scored := best_header([row for row in _rows(head, delimiter, size_max) if any(row.cells)], mapper))
    ]
    if not found:
        if "".join(head).strip(_DELIMITERS + "\r\n "):
            raise Unreadable(_NO_TABLE)
        return None
    _, header, delimiter = max(found, key=lambda one: one[0])
    return delimiter, header


def _take(rows: Iterator[Row], count_max: int, size_max: int) -> list[Row]:
    taken, size = [], 0
    for row in islice(rows, count_max):
        taken.append(row)
        if (size := size + len(row.text)) > size_max:
            break
    return taken


def _input_record(row: Row, names: list[str], columns: list[Convert], unnamed: list[str]) -> InputRecord:
    record = InputRecord(row.line, row.text.rstrip("\r\n").encode(errors="surrogateescape"))
    try:
        record.decoded = row.fault or _fields(row, names, columns, unnamed)
    except InvalidEvent as fault:
        record.decoded = fault.with_traceback(None)
    return record


def _fields(row: Row, names: list[str], columns: list[Convert], unnamed: list[str]) -> dict[str, object]:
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
