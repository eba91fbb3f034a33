"""Basic CQL2 in its text form: comparisons and IS NULL, joined by AND, OR and NOT.

Without it QGIS turns a filter on any time column into `datetime`, which means something else, and shows wrong rows.
"""

import operator
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from ..core.faults import InvalidEvent, shown
from ..core.formats.codecs import from_json
from ..core.formats.times import EARLIEST_NS, LATEST_NS, parse_time
from ..ways_in.mapping.fields import as_text
from .parameters import time_ns
from .responses import Refusal

_TOKEN = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[\w:.]+|<>|[<>]=?|\S""")
_NUMBER, _NAME = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?", re.ASCII), re.compile(r"[^\W\d][\w:.]*")
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq, "<>": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


@dataclass(frozen=True)
class Instant:
    ns: int


@dataclass(frozen=True)
class _ColumnName:
    name: str


@dataclass(frozen=True)
class Predicate:
    """`operator` is a comparison of a column with a literal, or one of IS NULL, AND, OR, NOT, TRUE and FALSE."""

    operator: str
    operands: tuple[Any, ...] = ()

    def holds(self, row: dict[str, Any]) -> bool | None:
        """As in SQL, a comparison with null or with a value of another type is neither true nor false, but None."""
        if self.operator in _COMPARISONS:
            left, right = (row.get(one.name) if isinstance(one, _ColumnName) else one for one in self.operands)
            return _compared(_COMPARISONS[self.operator], left, right)
        if self.operator == "IS NULL":
            return row.get(self.operands[0].name) is None
        verdicts = [one.holds(row) for one in self.operands]
        if self.operator == "NOT":
            return None if verdicts[0] is None else not verdicts[0]
        deciding = self.operator in ("OR", "FALSE")  # TRUE is an AND of nothing, and FALSE is an OR of nothing.
        return deciding if deciding in verdicts else None if None in verdicts else not deciding

    def limits(self, first: str, last: str) -> tuple[int, int]:
        """For rows that last from the column `first` to `last`: the earliest end and latest start that can match."""
        if self.operator in ("AND", "OR"):
            ends, starts = zip(*(one.limits(first, last) for one in self.operands), strict=True)
            return (max(ends), min(starts)) if self.operator == "AND" else (min(ends), max(starts))
        match self.operands:
            case (_ColumnName(name),) if name == last:
                return LATEST_NS, LATEST_NS
            case (_ColumnName(name), Instant(ns)) if name in (first, last) and self.operator != "<>":
                return (EARLIEST_NS if "<" in self.operator else ns), (LATEST_NS if ">" in self.operator else ns)
        return EARLIEST_NS, LATEST_NS

    def required_text(self, column: str) -> str | None:
        """The text that this column must have in every row that matches, if there is one."""
        if self.operator == "AND":
            return next(filter(None, (one.required_text(column) for one in self.operands)), None)
        is_required = self.operator == "=" and self.operands[0] == _ColumnName(column)
        return self.operands[1] if is_required and isinstance(self.operands[1], str) else None


def parse_filter(text: str, columns: Collection[str], time_columns: Collection[str]) -> Predicate:
    parser = _FilterParser(text, columns, time_columns)
    try:
        predicate = parser.disjunction()
    except RecursionError:
        raise Refusal(400, "`filter` is nested too deeply: simplify it.") from None
    parser.expect("")
    return predicate


class _FilterParser:
    def __init__(self, text: str, columns: Collection[str], time_columns: Collection[str]) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(text))]  # The next token is the last.
        self._columns, self._time_columns = columns, time_columns

    def disjunction(self) -> Predicate:
        return self._joined("OR", lambda: self._joined("AND", self._factor))

    def expect(self, word: str) -> None:
        if self._tokens[-1].upper() != word:
            raise self._unexpected()
        self._tokens.pop()

    def _takes(self, word: str) -> bool:
        if is_next := self._tokens[-1].upper() == word:
            self._tokens.pop()
        return is_next

    def _joined(self, word: str, part: Callable[[], Predicate]) -> Predicate:
        parts = [part()]
        while self._takes(word):
            parts.append(part())
        return parts[0] if len(parts) == 1 else Predicate(word, tuple(parts))

    def _factor(self) -> Predicate:
        if self._takes("NOT"):
            return Predicate("NOT", (self._factor(),))
        if self._takes("("):
            inner = self.disjunction()
            self.expect(")")
            return inner
        left = self._operand()
        if isinstance(left, _ColumnName) and self._takes("IS"):
            is_negated, is_null = self._takes("NOT"), Predicate("IS NULL", (left,))
            self.expect("NULL")
            return Predicate("NOT", (is_null,)) if is_negated else is_null
        if self._tokens[-1] in _COMPARISONS:
            return self._comparison(left, self._tokens.pop(), self._operand())
        if isinstance(left, bool):
            return Predicate("TRUE" if left else "FALSE")
        raise self._unexpected()

    def _comparison(self, left: object, sign: str, right: object) -> Predicate:
        if not isinstance(left, _ColumnName):
            left, sign, right = right, _MIRRORED.get(sign, sign), left
        if isinstance(left, _ColumnName) and left.name in self._time_columns and isinstance(right, str):
            right = Instant(time_ns(right, UTC))
        return Predicate(sign, (left, right))

    def _operand(self) -> object:
        token = self._tokens[-1]
        if token.upper() in ("TIMESTAMP", "DATE") and self._tokens[-2] == "(":
            del self._tokens[-2:]
            time = Instant(time_ns(str(self._operand()), UTC))
            self.expect(")")
            return time
        is_quoted = len(token) > 1 and token[0] in "'\""
        if not (
            is_quoted or _NAME.fullmatch(token) or (_NUMBER.fullmatch(token) and token.count(".") < 2 and token != ".")
        ):
            raise self._unexpected()
        self._tokens.pop()
        text = token[1:-1].replace(token[0] * 2, token[0]) if is_quoted else token
        if token[0] == "'":
            return text
        if token.upper() in ("TRUE", "FALSE"):
            return from_json(token.lower())
        if _NUMBER.fullmatch(token):
            return int(token) if token.lstrip("+-").isdecimal() and len(token) < 100 else float(token)
        if text not in self._columns:
            raise Refusal(400, f"`filter` names {shown(text)}, which is not among the collection's queryables.")
        return _ColumnName(text)

    def _unexpected(self) -> Refusal:
        place = f"at {shown(self._tokens[-1])}" if self._tokens[-1] else "at its end"
        return Refusal(400, f"`filter` is wrong {place}: write comparisons and IS NULL, with AND, OR and NOT.")


def _compared(compare: Callable[[Any, Any], bool], left: object, right: object) -> bool | None:
    if left is None or right is None:
        return None
    if isinstance(right, Instant):
        try:
            return compare(left.ns if isinstance(left, Instant) else parse_time(left), right.ns)
        except InvalidEvent:
            return None
    if isinstance(right, str) and not isinstance(left, Instant):  # A column of mixed types is one of text.
        return compare(as_text(left), right)
    return compare(left, right) if isinstance(left, int | float) and isinstance(right, int | float) else None
