"""The conditions of `only_when` and `delete_when`: `a=b`, `a!=b`, or a field alone, which must be true."""

import re
from decimal import Decimal

from ...core.faults import InvalidEvent, Reason
from .fields import Finder, as_text, is_blank
from .notices import Notices

_PARTS = re.compile(r"(.*?)(?:(!=|==?)(.*))?", re.DOTALL)
# With a leading zero it is a code: 007 is not 7.
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,3})?", re.ASCII)
_ZERO_FRACTION = re.compile(r"-?(?:0|[1-9]\d*)(?:\.0+)?", re.ASCII)
_FALSE = ("", "false", "f", "no", "n", "null")
# A stream has no end at which to say that no record had a condition's field, so it is said after this many.
_ABSENT_MAX = 1000


class Condition:
    def __init__(self, setting: str, text: str, notices: Notices) -> None:
        name, operator, wanted = _PARTS.fullmatch(text).groups("")  # type: ignore[union-attr]
        self.field, self._operator, self._wanted = name.strip(), operator, wanted.strip().casefold()
        self.flag = f"--{setting.replace('_', '-')} {text}"
        self._notices = notices
        self._is_known = False  # Whether any record has had the field.
        self._absent, self._listing = 0, ""

    def holds(self, finder: Finder) -> bool:
        """A field that the record lacks counts as null."""
        found = finder.named(self.field)
        if found is not None:
            self._is_known = True
        elif not self._is_known:
            self._absent += 1
            self._listing = self._listing or finder.listing()
            if self._absent == _ABSENT_MAX:
                self.warn_if_unknown()
        return self.holds_for(found and found.value)

    def holds_for(self, value: object) -> bool:
        if not self._operator:
            return as_text(value).strip().casefold() not in _FALSE and not _equals(value, "0")
        return _equals(value, self._wanted) != (self._operator == "!=")

    def deletes(self, finder: Finder) -> bool:
        """As `holds`, but a field that no record has had may be misspelt, and so it deletes nothing."""
        holds = self.holds(finder)
        if holds and not self._is_known:
            raise InvalidEvent(
                Reason.BAD_FIELD,
                f"{self.flag} would delete this feature, but no record so far has the field `{self.field}`: "
                f"name one of {finder.listing()}.",
            )
        return holds

    def warn_if_unknown(self) -> None:
        if self._absent and not self._is_known:
            self._notices.warn(
                self.flag,
                f"No record so far has the field `{self.field}` of {self.flag}: "
                f"if it is misspelt, name one of {self._listing}.",
            )


def _equals(value: object, wanted: str) -> bool:
    """Text in any letter case, and numbers by their value. True is also 1, and false 0."""
    if is_blank(value):
        return wanted in ("", "null")
    text = as_text(value).strip().casefold()
    if text == wanted:
        return True
    if isinstance(value, bool):
        text = str(int(value))
    elif not isinstance(value, int | float) and not _ZERO_FRACTION.fullmatch(text):  # The text 1.10 is not 1.1.
        return False
    wanted = {"true": "1", "false": "0"}.get(wanted, wanted)
    return bool(_NUMBER.fullmatch(text) and _NUMBER.fullmatch(wanted)) and Decimal(text) == Decimal(wanted)
