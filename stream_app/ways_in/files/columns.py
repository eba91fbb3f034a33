"""What the cells of a CSV file mean: text, numbers or truth values, decided for each column from its first rows."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ...core.faults import InvalidEvent, Reason, shown

Convert = Callable[[str], Any]

_MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"))
_BOOLEANS = {"true": True, "false": False}
# A spreadsheet keeps 15 digits, so a longer run of digits is taken as text.
_DIGITS_MAX = 15
_CODE = re.compile(r'(?=\D*\d)[\w+/-]+|=".*"', re.ASCII)
_INTEGER_AS_FLOAT = re.compile(r"(0|-?[1-9]\d*)[.,]0", re.ASCII)
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d", re.ASCII)
_GROUPING = str.maketrans("", "", " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'\N{RIGHT SINGLE QUOTATION MARK}")


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    """No leading zero, and no exponent without a sign or a fraction: 007 and 12E3 are codes."""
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
    """A converter for each column. A blank cell is null."""
    columns = [{row[index] for row in sample if index < len(row)} for index in range(len(names))]
    filled = [{cell for cell in cells if cell.lower() not in _MISSING} for cells in columns]
    possible = [
        set() if name in text else _decimal_marks(cells, mark or ".,")
        for name, cells in zip(names, filled, strict=True)
    ]
    # A column that allows only one decimal mark decides it for the ambiguous ones, such as 1,234.
    certain_marks = {one for marks in possible if len(marks) == 1 for one in marks}
    file_mark = "." if "." in certain_marks else "," if certain_marks else None
    found: list[Convert] = []
    for name, cells, marks in zip(names, filled, possible, strict=True):
        if name in ids:
            found.append(_id_from_float if cells and all(map(_INTEGER_AS_FLOAT.fullmatch, cells)) else _id)
        elif name not in text and cells and all(cell.lower() in _BOOLEANS for cell in cells):
            found.append(_boolean)
        elif not marks or (marks == {","} and delimiter == "," and file_mark == "."):
            found.append(_text)
        else:
            own_mark = next(iter(marks)) if len(marks) == 1 else file_mark
            found.append(_numbers(name, own_mark, delimiter, _boolean if cells else _text))
    return found


def _decimal_marks(cells: set[str], allowed: str) -> set[str]:
    """The decimal marks under which a column holds numbers. A few words are allowed, but no code such as 12A."""
    unparsed = {mark: {cell for cell in cells if number(cell, mark) is None} for mark in allowed}
    fewest = min(unparsed.values(), key=len)
    if 2 * len(fewest) > len(cells) or any(map(_CODE.fullmatch, fewest)):
        return set()
    return {mark for mark in allowed if len(unparsed[mark]) == len(fewest)}


def _text(cell: str) -> str | None:
    """Unwraps ="007", the formula that makes a spreadsheet keep leading zeros."""
    return (cell[2:-1] if cell.startswith('="') and cell.endswith('"') and cell.count('"') == 2 else cell) or None


def _id(cell: str) -> str | None:
    if _ROUNDED.fullmatch(cell):  # Different features would become one.
        raise InvalidEvent(
            Reason.BAD_ID, f"The id {shown(cell)} has been rounded by a spreadsheet: save the column as text."
        )
    return _text(cell)


def _id_from_float(cell: str) -> str | None:
    """A data frame writes a whole column of integers as 7.0 once one is missing."""
    return cell[:-2] if _INTEGER_AS_FLOAT.fullmatch(cell) else _id(cell)


def _boolean(cell: str) -> Any:
    return None if cell.lower() in _MISSING else _BOOLEANS.get(cell.lower(), cell)


def _numbers(name: str, mark: str | None, delimiter: str, otherwise: Convert) -> Convert:
    def convert(cell: str) -> Any:
        value = number(cell, mark or ".")
        if mark is None and value != (other := number(cell, ",")):
            if value is None:
                return other
            if other is not None and ("," in cell or delimiter == ";"):
                raise InvalidEvent(
                    Reason.BAD_FIELD,
                    f"{shown(cell)} in {shown(name)} could be {value} or {other}: set --decimal-mark to '.' or ','.",
                )
        return otherwise(cell) if value is None else value

    return convert
