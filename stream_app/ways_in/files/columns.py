"""Infers each CSV column's type (text, number or boolean) from the first rows, and converts the cells."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

from ...core.faults import InvalidEvent, Reason, shown
from ...core.formats.codecs import from_json
from ..mapping.faults import Ambiguous


class ColumnValues(NamedTuple):
    values: Sequence[Any]
    faults: dict[int, InvalidEvent]  # By the index of the cell.


# A converter takes the cells that one column has in a batch of rows.
Convert = Callable[[Sequence[str]], ColumnValues]
_ConvertCell = Callable[[str], Any]

_MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"))
_BOOLEANS = {"true": True, "false": False}
# A spreadsheet keeps 15 digits, so a longer run of digits is taken as text.
_DIGITS_MAX = 15
_CODE = re.compile(r'(?=\D*\d)[\w+/-]+|=".*"', re.ASCII)
_INTEGER_AS_FLOAT = re.compile(r"(0|-?[1-9]\d*)[.,]0", re.ASCII)
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d", re.ASCII)
_ONLY_PLAIN = str.maketrans("", "", "0123456789.-\n")
_GROUPING = str.maketrans("", "", " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'\N{RIGHT SINGLE QUOTATION MARK}")


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    """A pattern for numbers with this decimal mark.

    It excludes codes such as 007 and 12E3: a number has no leading zero, and its exponent needs a sign or a fraction.
    """
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}\u00a0\u202f '\u2019]\d{{3}})+"
    fraction = rf"[{mark}]\d+(?:[eE][+-]?\d+)?"
    return re.compile(rf"[-+\u2212]?(?:(?:0|[1-9]\d*|{grouped})(?:{fraction}|[eE][+-]\d+)?|{fraction})", re.ASCII)


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def number(text: str, mark: str) -> int | float | None:
    if not _NUMBER[mark].fullmatch(text):
        return None
    plain = text.translate(_GROUPING).replace("," if mark == "." else ".", "").replace(",", ".")
    plain = plain.replace("\N{MINUS SIGN}", "-")
    digits = plain.lstrip("+-")
    if digits.isdigit():
        is_phone = plain[0] == "+" and len(digits) > 6
        return None if is_phone or len(digits) > _DIGITS_MAX else int(plain)
    return value if math.isfinite(value := float(plain)) else None


def converters(
    names: Sequence[str],
    sample: Sequence[Sequence[str]],
    *,
    ids: Collection[str],
    text: Collection[str],
    delimiter: str,
    mark: str | None,
) -> list[Convert]:
    """A converter for each column. A blank cell becomes null."""
    columns = [{row[index] for row in sample if index < len(row)} for index in range(len(names))]
    filled = [{cell for cell in cells if cell.lower() not in _MISSING} for cells in columns]
    possible = [
        set() if name in text else _decimal_marks(cells, mark or ".,")
        for name, cells in zip(names, filled, strict=True)
    ]
    # A column that fits only one decimal mark decides the mark for ambiguous columns, with cells such as 1,234.
    certain_marks = {one for marks in possible if len(marks) == 1 for one in marks}
    file_mark = "." if "." in certain_marks else "," if certain_marks else None
    found: list[Convert] = []
    for name, cells, marks in zip(names, filled, possible, strict=True):
        if name in ids:
            are_floats = cells and all(map(_INTEGER_AS_FLOAT.fullmatch, cells))
            found.append(partial(_each, _id_from_float) if are_floats else partial(_texts, _id))
        elif name not in text and cells and all(cell.lower() in _BOOLEANS for cell in cells):
            found.append(partial(_each, _boolean))
        elif not marks or (marks == {","} and delimiter == "," and file_mark == "."):
            found.append(partial(_texts, _text))
        else:
            own_mark = next(iter(marks)) if len(marks) == 1 else file_mark
            convert = _number_or(name, own_mark, delimiter, _boolean if cells else _text)
            found.append(partial(_numbers, convert, own_mark or ("" if delimiter == ";" else ".")))
    return found


def _each(convert: _ConvertCell, cells: Sequence[str]) -> ColumnValues:
    """Convert each distinct cell once."""
    values: dict[str, Any] = dict.fromkeys(cells)
    faults: dict[str, InvalidEvent] = {}
    for cell in values:
        try:
            values[cell] = convert(cell)
        except InvalidEvent as fault:
            faults[cell] = fault.with_traceback(None)
    places = {at: faults[cell] for at, cell in enumerate(cells) if cell in faults} if faults else {}
    return ColumnValues(list(map(values.__getitem__, cells)), places)


def _texts(convert: _ConvertCell, cells: Sequence[str]) -> ColumnValues:
    """Only a cell that is blank, a formula or a rounded number needs converting."""
    joined = "\n".join(cells)
    return _each(convert, cells) if not all(cells) or '"' in joined or "E+" in joined else ColumnValues(cells, {})


def _numbers(convert: _ConvertCell, mark: str, cells: Sequence[str]) -> ColumnValues:
    plain = _plain_numbers(cells, mark)
    return _each(convert, cells) if plain is None else ColumnValues(plain, {})


def _plain_numbers(cells: Sequence[str], mark: str) -> list[Any] | None:
    """The values of cells that are all blank or plain decimals, which JSON reads as `number` does, in one call.

    With no `mark`, only integers are plain.
    """
    text = "\n".join(cells)
    if mark != "." and "." in text:
        return None
    text = text.replace(",", ".") if mark == "," else text
    if text.translate(_ONLY_PLAIN):
        return None
    if max(map(len, cells), default=0) > _DIGITS_MAX and any(
        len(one) > _DIGITS_MAX and (mark or ".") not in one for one in cells
    ):
        return None
    numbers = text.replace("\n", ",") if all(cells) else ",".join([one or "null" for one in text.split("\n")])
    try:
        values: list[Any] = from_json(f"[{numbers}]")
    except ValueError:
        return None
    return values if len(values) == len(cells) else None


def _decimal_marks(cells: set[str], allowed: str) -> set[str]:
    """The decimal marks under which a column holds numbers. A few words are allowed, but no code such as 12A."""
    if plain := {mark for mark in allowed if _plain_numbers(list(cells), mark) is not None}:
        return plain | {mark for mark in set(allowed) - plain if all(number(cell, mark) is not None for cell in cells)}
    unparsed = {mark: {cell for cell in cells if number(cell, mark) is None} for mark in allowed}
    fewest = min(unparsed.values(), key=len)
    if 2 * len(fewest) > len(cells) or any(map(_CODE.fullmatch, fewest)):
        return set()
    return {mark for mark in allowed if len(unparsed[mark]) == len(fewest)}


def _text(cell: str) -> str | None:
    """Unwraps ="007", the formula that makes a spreadsheet keep leading zeros."""
    return (cell[2:-1] if cell.startswith('="') and cell.endswith('"') and cell.count('"') == 2 else cell) or None


def _id(cell: str) -> str | None:
    if _ROUNDED.fullmatch(cell):  # Rounding would merge different features.
        raise InvalidEvent(
            Reason.BAD_ID, f"The id {shown(cell)} has been rounded by a spreadsheet: save the column as text."
        )
    return _text(cell)


def _id_from_float(cell: str) -> str | None:
    """Turn 7.0 into 7. pandas writes a whole column of integers as floats if one value is missing."""
    return cell[:-2] if _INTEGER_AS_FLOAT.fullmatch(cell) else _id(cell)


def _boolean(cell: str) -> Any:
    return None if cell.lower() in _MISSING else _BOOLEANS.get(cell.lower(), cell)


def _number_or(name: str, mark: str | None, delimiter: str, otherwise: _ConvertCell) -> _ConvertCell:
    def convert(cell: str) -> Any:
        value = number(cell, mark or ".")
        if mark is None and value != (other := number(cell, ",")):
            if value is None:
                return other
            if other is not None and ("," in cell or delimiter == ";"):
                raise Ambiguous(
                    Reason.BAD_FIELD,
                    f"{shown(cell)} in {shown(name)} could be {value} or {other}: set --decimal-mark to '.' or ','.",
                )
        return otherwise(cell) if value is None else value

    return convert
