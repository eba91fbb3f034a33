"""`--when`: the conditions that choose which revisions, crossings or results a way out passes on."""

from collections.abc import Sequence
from datetime import UTC, tzinfo
from typing import Any

from ..core.conditions import Condition, FieldValues
from ..core.formats.codecs import from_json, to_json
from ..errors import UsageError
from .revision import JsonLine

_IDS = ("id", "feature_id")


class LineFilter:
    """A field is looked up in the line's own members, then in its properties, and then in its fence's properties."""

    def __init__(self, texts: Sequence[str], zone: tzinfo) -> None:
        self.text = " and ".join(sorted(texts))
        try:
            self._conditions = [Condition(text, zone) for text in texts]
        except ValueError as error:
            raise UsageError(f"--when is wrong: {error}.") from None
        self._of_ids = [one for one in self._conditions if one.field in _IDS]

    def passed(self, line: bytes, *, keeps_a_copy: bool = False) -> bytes | None:
        """The line to deliver, or None. A delete has no properties, so only conditions on the id apply to it.

        A line that fails becomes a delete if the receiver may have an earlier one that passed: for one that
        `keeps_a_copy`, and for a result that late data has corrected.
        """
        if not self._conditions:
            return line
        members: dict[str, Any] = from_json(line)
        values = values_of(members)
        if values.meet(self._of_ids if members.get("op") == "delete" else self._conditions):
            return line
        if keeps_a_copy or (members.get("cause") == "late" and values.meet(self._of_ids)):
            return as_delete(members)
        return None

    def holds(self, values: FieldValues) -> bool:
        return values.meet(self._conditions)

    def admits_id(self, line: JsonLine) -> bool:
        """Whether the line meets the conditions on its id, as every revision of its feature then does."""
        return not self._of_ids or values_of(from_json(line.json)).meet(self._of_ids)


def values_of(members: dict[str, Any]) -> FieldValues:
    own, fence = {"feature_id": members.get("id")} | members, members.get("fence")
    objects = [own, members.get("properties") or {}]
    if isinstance(fence, dict):
        objects = [{"fence": fence["id"]}, *objects, fence["properties"] or {}]
    return FieldValues(objects)


def as_delete(members: dict[str, Any]) -> bytes:
    return to_json(members | {"geometry": None, "properties": None, "op": "delete"})


EVERY_LINE = LineFilter((), UTC)
