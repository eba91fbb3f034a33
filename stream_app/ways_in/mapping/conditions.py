"""Applies the conditions of `only_when` and `delete_when` to records."""

from datetime import tzinfo

from ...core.conditions import Condition
from ...core.faults import InvalidEvent, Reason, shown
from .readers import ABSENT, FieldReader, SourceRecord
from .spelling import OptionalField


class RecordCondition:
    def __init__(self, setting: str, text: str, zone: tzinfo) -> None:
        self.condition = Condition(text, zone)
        self.field = OptionalField(f"--{setting.replace('_', '-')} {text}", self.condition.field)
        holds_if_absent = self.condition.holds_for(None)
        # What a misspelt field would do to every record.
        self.deletes_all = setting == "delete_when" and holds_if_absent
        self.skips_all = setting == "only_when" and not holds_if_absent

    def holds(self, reader: FieldReader, source: SourceRecord, *, is_partial: bool) -> bool | None:
        """An absent field counts as null. But a partial record says nothing about such a field, and gets None."""
        if (value := reader.read(source)) is ABSENT:
            if is_partial:
                return None
            if not self.field.is_known:
                self.field.note_absence(source.finder(), is_fatal=self.deletes_all)
            return self.condition.holds_for(None)
        self.field.is_known = True
        if self.condition.holds_for(value):
            return True
        if not self.condition.can_judge(value):
            raise InvalidEvent(Reason.BAD_FIELD, f"{shown(value)} cannot be compared by {self.field.flag}: correct it.")
        return False


def stand_in(value: object, conditions: list[Condition]) -> object:
    """A replacement for a redacted value, which reveals nothing except that each condition gives the same result."""

    def verdicts(one: object) -> list[tuple[bool, bool]]:
        return [(condition.holds_for(one), condition.can_judge(one)) for condition in conditions]

    candidates = ("(dropped)", None, "false", *(edge for one in conditions for edge in one.edge_values()))
    return next((other for other in candidates if verdicts(other) == verdicts(value)), value)
