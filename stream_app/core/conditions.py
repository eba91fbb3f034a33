"""A condition on one field, such as `status=moving`, `speed>50`, `status=` (blank) or `visible` (true)."""

import operator
import re
from collections.abc import Callable
from datetime import UTC, tzinfo
from decimal import Decimal
from typing import Any

from .faults import InvalidEvent
from .formats.codecs import to_json
from .formats.times import format_time, parse_time

_PARTS = re.compile(r"(.*?)(?:(!=|==?|<=?|>=?)(.*))?", re.DOTALL)
_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_QUANTITY = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,3})?", re.ASCII | re.IGNORECASE)
# For equality, a value with a leading zero is a code and not a number, so 007 does not equal 7.
_CODE = re.compile(r"[-+]?0\d", re.ASCII)
_ZERO_FRACTION = re.compile(r"-?(?:0|[1-9]\d*)(?:\.0+)?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_FALSE = ("", "false", "f", "no", "n", "null")


class _Operand:
    """A field's value in the forms in which it is compared. Each is worked out once, for any number of conditions."""

    def __init__(self, value: object) -> None:
        self.value = value
        self._text: str | None = None
        self._number: Decimal | None = None
        self._has_read_number = False

    def text(self) -> str:
        if self._text is None:
            value = self.value
            self._text = (value if isinstance(value, str) else to_json(value).decode()).strip().casefold()
        return self._text

    def number(self) -> Decimal | None:
        """The number that it equals, if any. True is 1 and false is 0. As text, 1.10 does not equal 1.1."""
        if not self._has_read_number:
            value, self._has_read_number = self.value, True
            text = str(int(value)) if isinstance(value, bool) else self.text()
            if (isinstance(value, int | float) or _ZERO_FRACTION.fullmatch(text)) and _QUANTITY.fullmatch(text):
                self._number = Decimal(text)
        return self._number


class Condition:
    """The caller finds the value of `field`, and passes None if there is none.

    >>> Condition("accuracy <= 100").holds_for(100), Condition("accuracy <= 100").holds_for(None)
    (True, False)
    >>> Condition("status=Moving").holds_for("moving"), Condition("seen>2026-07-13").holds_for("2026-07-13T06:00Z")
    (True, True)
    """

    def __init__(self, text: str, zone: tzinfo = UTC) -> None:
        """Raises ValueError for text that is no condition. A time with no offset is in `zone`."""
        name, sign, wanted = _PARTS.fullmatch(text).groups("")  # type: ignore[union-attr]
        self.field, self._sign, self._wanted, self._zone = name.strip(), sign, wanted.strip().casefold(), zone
        self._order = _ORDERS.get(sign)
        self._is_time = self._order is not None and bool(_DATE.match(self._wanted))
        self._bound = self._quantity(self._wanted) if self._order else None
        digits = {"true": "1", "false": "0"}.get(self._wanted, self._wanted)
        self._number = Decimal(digits) if _QUANTITY.fullmatch(digits) and not _CODE.match(digits) else None
        self._wants_blank, self._is_negated = self._wanted in ("", "null"), sign == "!="
        is_reversed = self._wanted.startswith(("<", ">")) and _QUANTITY.match(self._wanted[1:].lstrip())
        if not self.field or is_reversed or (self._order and self._bound is None):
            raise ValueError(
                "write FIELD=VALUE, FIELD!=VALUE, FIELD alone, or <, <=, > or >= with a number or an ISO time"
            )

    def holds_for(self, value: object) -> bool:
        """A comparison does not hold for a value that is blank, or that is not of its bound's kind."""
        return self.holds(_Operand(value))

    def holds(self, operand: _Operand) -> bool:
        if self._order is not None:
            return (quantity := self._quantity(operand.value)) is not None and self._order(quantity, self._bound)
        if not self._sign:
            return operand.text() not in _FALSE and operand.number() != 0
        return self._equals(operand) != self._is_negated

    def can_judge(self, value: object) -> bool:
        """False if this is a comparison, and the value is neither blank nor of its bound's kind."""
        return self._order is None or value is None or value == "" or self._quantity(value) is not None

    def edge_values(self) -> list[object]:
        """The value that the condition names and, for a comparison, one just below it and one just above."""
        if self._bound is None:
            return [self._wanted]
        if self._is_time:
            return [format_time(int(self._bound) + step).decode() for step in (0, -1, 1)]
        return [str(self._bound + step * Decimal("1e-9")) for step in (0, -1, 1)]

    def _equals(self, operand: _Operand) -> bool:
        """Compare text without regard to case, and numbers by their value."""
        if self._wants_blank and (operand.value is None or operand.value == ""):
            return True
        return operand.text() == self._wanted or (self._number is not None and operand.number() == self._number)

    def _quantity(self, value: object) -> Decimal | int | None:
        """The value as a number, or as nanoseconds if the bound is a time. None if it is not of that kind."""
        if self._is_time:
            try:
                return parse_time(value, self._zone)
            except InvalidEvent:
                return None
        if type(value) is int:
            return value
        text = repr(value) if type(value) is float else value.strip() if type(value) is str else ""
        return Decimal(text) if _QUANTITY.fullmatch(text) else None


class FieldValues:
    """A field's value is taken from the first of the objects that has it. Dots in a field lead into nested objects.

    >>> FieldValues([{"id": "7"}, {"id": 8, "rpm": {"max": 950}}]).meet([Condition("id=7"), Condition("rpm.max>900")])
    True
    """

    def __init__(self, objects: list[dict[str, Any]]) -> None:
        self._objects = objects
        self._operands: dict[str, _Operand] = {}

    def meet(self, conditions: list[Condition]) -> bool:
        for condition in conditions:  # noqa: SIM110 (Compiled, the loop is faster.)
            if not condition.holds(self._operand(condition.field)):
                return False
        return True

    def _operand(self, field: str) -> _Operand:
        operand = self._operands.get(field)
        if operand is None:
            value: object = None
            for members in self._objects:
                if (value := _value_at(members, field)) is not None:
                    break
            operand = self._operands[field] = _Operand(value)
        return operand


def _value_at(members: dict[str, Any], path: str) -> object:
    value = members.get(path)
    if value is None and "." in path:
        name, _, rest = path.partition(".")
        return _value_at(inner, rest) if isinstance(inner := members.get(name), dict) else None
    return value
