"""Reads CSV and TSV as people save them: with any of four delimiters, a title above the header, and blank rows."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count

from ...core.faults import InvalidEvent, Reason, too_large
from ..ingester import InputRecord
from ..mapping.mapper import Mapper
from .columns import Convert, converters
from .headers import HEADER_WITHIN, TableRow, best_header, is_data, read_header
from .sources import ReadContext
from .streams import CHUNK, SAMPLE_BYTES, SAMPLE_RECORDS, ByteStream, Unreadable

_DELIMITERS = ",;\t|"
_NO_TABLE = "is neither JSON nor a table: give it a header, and commas, semicolons, tabs or bars between its cells."
_BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"  # Concatenated files have one at the start of each part.
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_table(stream: ByteStream, context: ReadContext) -> Iterator[list[InputRecord]]:
    settings, mapper = context.settings, context.mapper
    size_max = int(settings.max_record_size)
    csv.field_size_limit(max(csv.field_size_limit(), size_max + 1))
    blocks = _blocks(io.TextIOWrapper(io.BufferedReader(stream), "utf-8", "surrogateescape", newline=""), size_max)
    head: list[str] = []
    while len(head) < HEADER_WITHIN and (block := next(blocks, None)):
        head += block
    if (found := _find_header(head[:HEADER_WITHIN], mapper, size_max)) is None:
        return
    delimiter, header = found
    if _UNDECODED.search(header.text):
        raise UnicodeError
    if len(header.cells) == 1 and not all(mapper.key_columns(header.cells)):
        raise Unreadable(_NO_TABLE)
    batches = (
        [row for row in rows if row.line > header.line and (row.fault or is_data(row, header))]
        for rows in _rows(chain([head], blocks), delimiter, size_max)
    )
    sample = _sample(batches)
    names, ids, text = read_header(header, context, has_rows=bool(sample))
    regular = [row.cells for row in sample[:SAMPLE_RECORDS] if not any(row.cells[len(names) :])]
    columns = converters(names, regular, ids=ids, text=text, delimiter=delimiter, mark=settings.decimal_mark)
    unnamed = [name for name, cell in zip(names, header.cells, strict=True) if not cell]
    # A header alone gives an empty batch, so that an empty table does not count as a blank file.
    for rows in chain([sample], filter(None, batches)):
        yield _input_records(rows, names, columns, unnamed)


def _blocks(file: io.TextIOWrapper, size_max: int) -> Iterator[list[str]]:
    """Yield the lines, many at a time. A line that is too long is truncated somewhere past the limit."""
    while text := file.read(CHUNK):
        rest = file.readline(size_max + 1)
        text += rest
        while len(rest) > size_max and not rest.endswith(("\n", "\r")):
            rest = file.readline(size_max + 1)
        lines = io.StringIO(text, newline="").readlines()
        yield [line.removeprefix(_BOM) for line in lines] if _BOM in text else lines


def _rows(blocks: Iterator[list[str]], delimiter: str, size_max: int) -> Iterator[list[TableRow]]:
    """Parse each block of lines. A row that begins in a block may take the next blocks along."""
    number, parse = 1, partial(csv.reader, delimiter=delimiter, skipinitialspace=True, strict=True)
    for lines in blocks:
        rows: list[TableRow] = []
        with suppress(csv.Error, ValueError):  # The second is raised if a row has more than one line.
            if max(map(len, lines), default=0) <= size_max:
                parsed = zip(count(number), zip(lines, parse(lines), strict=True))
                rows = [TableRow(at, line, list(map(str.strip, cells))) for at, (line, cells) in parsed]
        number += len(rows)
        waiting = deque(() if rows else lines)
        while waiting:
            taken: list[str] = []
            try:
                cells = next(parse(_lines_of_row(waiting, blocks, taken, size_max)))
                rows.append(TableRow(number, "".join(taken), list(map(str.strip, cells))))
                number += len(taken)
            except (csv.Error, StopIteration) as error:
                # An unclosed quote spoils only its own line, since the lines after it are parsed again.
                rows.append(_malformed_row(number, taken[0], delimiter, str(error) or "it is too long", size_max))
                number += 1
                waiting.extendleft(reversed(taken[1:]))
        yield rows


def _lines_of_row(waiting: deque[str], blocks: Iterator[list[str]], taken: list[str], size_max: int) -> Iterator[str]:
    """Yield lines for as long as one row may last, and move each to `taken`."""
    size = 0
    while True:
        if not waiting:
            waiting += next(blocks, ())
        if not waiting:
            return
        taken.append(waiting.popleft())
        if (size := size + len(taken[-1])) > size_max:
            return
        yield taken[-1]


def _malformed_row(number: int, line: str, delimiter: str, why: str, size_max: int) -> TableRow:
    if len(line) > size_max:
        return TableRow(number, line, [], too_large("The row", len(line), size_max))
    # The quotes are balanced, so the fault is minor, such as a space after a closing quote.
    if not line.count('"') % 2:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        return TableRow(number, line, [cell.strip() for cell in cells])
    return TableRow(number, line, [], _bad_row(f"The row has a quote that is not closed ({why}): close it."))


def _find_header(head: list[str], mapper: Mapper, size_max: int) -> tuple[str, TableRow] | None:
    """The delimiter under which a row looks most like a header, and that row."""
    found = [
        (*scored, delimiter)
        for delimiter in _DELIMITERS
        if (
            scored := best_header(
                [row for row in next(_rows(iter([head]), delimiter, size_max)) if any(row.cells)], mapper
            )
        )
    ]
    if not found:
        if "".join(head).strip(_DELIMITERS + "\r\n "):
            raise Unreadable(_NO_TABLE)
        return None
    _, header, delimiter = max(found, key=lambda one: one[0])
    return delimiter, header


def _sample(batches: Iterator[list[TableRow]]) -> list[TableRow]:
    sample: list[TableRow] = []
    size = 0
    while len(sample) < SAMPLE_RECORDS and size < SAMPLE_BYTES and (rows := next(batches, None)) is not None:
        sample += rows
        size += sum(len(row.text) for row in rows)
    return sample


def _input_records(
    rows: list[TableRow], names: list[str], columns: list[Convert], unnamed: list[str]
) -> list[InputRecord]:
    records = [InputRecord(row.line, row.text.rstrip("\r\n").encode("utf-8", "surrogateescape")) for row in rows]
    for row in rows:
        if len(row.cells) != len(names) or not row.text.isascii():
            row.fault = row.fault or _fault_of(row, len(names))
            row.cells = [""] * len(names) if row.fault else (row.cells + [""] * len(names))[: len(names)]
    values = [convert(cells) for convert, cells in zip(columns, zip(*[row.cells for row in rows]))]  # noqa: B905
    for column in values:
        for at, fault in column.faults.items():
            rows[at].fault = rows[at].fault or fault
    for record, row, cells in zip(records, rows, zip(*[column.values for column in values])):  # noqa: B905
        record.decoded = row.fault or dict(zip(names, cells))  # noqa: B905
    for name in unnamed:
        for record in records:
            if type(record.decoded) is dict and record.decoded[name] is None:
                del record.decoded[name]
    return records


def _fault_of(row: TableRow, width: int) -> InvalidEvent | None:
    if _UNDECODED.search(row.text):
        return _bad_row("The row is not UTF-8: save the file so, or set --encoding, perhaps to cp1252.")
    if any(row.cells[width:]):
        return _bad_row(
            f"The row has {len(row.cells)} cells and the header {width}: quote a cell that holds the delimiter."
        )
    if len(row.cells) < width and not row.text.endswith(("\n", "\r")):
        return _bad_row("The last row is short and has no line end: check that the file is whole.")
    return None


def _bad_row(message: str) -> InvalidEvent:
    return InvalidEvent(Reason.BAD_ROW, message)
