"""How records of one shape become events. The fields are chosen once, from the first such record."""

from datetime import tzinfo
from typing import Any

from ...core.event import OP_NAMES
from ...core.faults import InvalidEvent, Reason
from ...core.formats.messages import op_of_tombstone
from ...core.formats.parse import decode_object
from ...core.rules import Rules
from ...settings.mapping import RecordMapping, each
from .conditions import RecordCondition
from .envelopes.envelope import NO_ENVELOPE
from .faults import RefusedRecord
from .fields import EVENT_MEMBERS, OPTIONAL_MEMBERS, ORDINARY_MEMBERS, Fields, Path, as_integer, is_blank
from .ids import IdPlan, IdVerdicts
from .locations import LocationPlan
from .notices import Notices
from .properties import PropertiesPlan, Used
from .readers import ABSENT, ColumnReader, SourceRecord, reader_of
from .spelling import OptionalField
from .times import TimePlan, TimeSettings

_OPERATIONS = [*OP_NAMES, None]


class PlanContext:
    """What all plans of one mapping share: its settings, parsed, and what the records so far have shown."""

    def __init__(self, mapping: RecordMapping, rules: Rules, zone: tzinfo, notices: Notices) -> None:
        self.mapping, self.notices = mapping, notices
        self.times = TimeSettings(mapping, zone)
        self.only_when = [RecordCondition("only_when", text, zone) for text in each(mapping.only_when)]
        self.delete_when = [RecordCondition("delete_when", text, zone) for text in each(mapping.delete_when)]
        self.dropped = [OptionalField("--drop-properties", spec) for spec in mapping.drop_properties]
        self.id_verdicts: IdVerdicts = {}
        # The members that count in any record, even one of another format.
        wanted = {"version": rules.order_by == "version", "source": bool(rules.sources)}
        self.members = [name for name in OPTIONAL_MEMBERS if name not in ORDINARY_MEMBERS or wanted.get(name)]


class Plan:
    def __init__(self, context: PlanContext, source: SourceRecord) -> None:
        mapping, record, finder = context.mapping, source.fields, source.finder()
        self.id = IdPlan(mapping, source, context.id_verdicts)
        self.time = TimePlan(mapping, context.times, source)
        self.location = LocationPlan(mapping, source, context.notices)
        self.is_described = False  # Set by the mapper, once it has said this plan.
        self._version = reader_of(mapping.version_field, finder) if mapping.version_field else None
        self._only_when = [(one, reader_of(one.field.spec, finder)) for one in context.only_when]
        self._delete_when = [(one, reader_of(one.field.spec, finder)) for one in context.delete_when]
        self._members = [] if source.envelope.is_row else _member_names(record, context.members)
        self._has_members = bool(self._members or self._version or self._delete_when)
        used: list[Used] = [self.id.reader, self.time, *self.location.readers, *filter(None, [self._version])]
        columns = {*self._members, *(one.name for one in used if isinstance(one, ColumnReader))}
        if record.get("type") == "Feature":
            columns.add("type")
        # A table that mixes events and punctuations has this column.
        if not source.envelope.is_row and record.get("punctuation", "") is None:
            columns.add("punctuation")
        others = [one for one in used if not isinstance(one, ColumnReader)]
        self._properties = PropertiesPlan(mapping, context.dropped, source, list(columns), others)

    def __str__(self) -> str:
        return f"id = {self.id.reader.name}, time = {self.time}, position = {self.location}"

    def event(self, source: SourceRecord) -> Fields | None:
        """The record as an event, or None if it is skipped."""
        if self._only_when and not self._is_wanted(source):
            return None
        feature_id = self.id.read(source)
        try:
            event = {"feature_id": feature_id, "observed_at": self.time.read(source)}
            if self._has_members or source.envelope is not NO_ENVELOPE:
                self._add_members(event, source)
                if event.get("op") in ("delete", "reset"):
                    return event
            self.location.add_to(event, source)
            event["properties"] = self._properties.read(source)
        except InvalidEvent as fault:
            refusal = fault if isinstance(fault, RefusedRecord) else RefusedRecord(fault.reason, fault.message)
            refusal.feature_id = feature_id
            raise refusal from None
        if source.envelope.may_omit_geometry and event["geometry"] is None and self.location.may_be_omitted(source):
            event["op"] = "patch"
        return event

    def paths_in_use(self, source: SourceRecord) -> set[Path]:
        """The paths of the fields that give a record's id, time, position and other members, valid or not."""
        members = [*self._members, *(("type", "crs") if source.fields.get("type") == "Feature" else ())]
        parts: list[Any] = [self.id.reader, self.time, self.location, *filter(None, [self._version])]
        return {*(path for part in parts for path in part.paths(source)), *((name,) for name in members)}

    def _is_wanted(self, source: SourceRecord) -> bool:
        is_partial = source.envelope.op == "delete"  # A delete in an envelope may hold only its key.
        # Every condition is judged, so that each notes whether the record has its field.
        return False not in [one.holds(reader, source, is_partial=is_partial) for one, reader in self._only_when]

    def _add_members(self, event: Fields, source: SourceRecord) -> None:
        record, envelope = source.fields, source.envelope
        for name in self._members:
            if not is_blank(value := record[name]):
                event.setdefault("version" if name == "revision" else name, value)
        if self._version is not None:
            if (version := self._version.read(source)) is ABSENT:
                raise self._version.lack(source, Reason.MISSING_VERSION, "version")
            event["version"] = version
        elif envelope.version is not None:
            event["version"] = envelope.version
        if "version" in event:
            event["version"] = as_integer(event["version"])
        if isinstance(event.get("version_vector"), str):
            event["version_vector"] = decode_object(event["version_vector"].encode())
        if event.get("op") == "delete":
            event["op"] = op_of_tombstone(record.get("cause"))
        if envelope.op:
            event["op"] = envelope.op
        is_partial = event.get("op") in ("patch", "delete")
        if True in [one.holds(reader, source, is_partial=is_partial) for one, reader in self._delete_when]:
            event["op"] = "delete"


def has_operation(record: Fields) -> bool:
    """Whether the record's `op` is one of ours, and not a field that has the name by coincidence."""
    return record.get("op", 0) in _OPERATIONS


def _member_names(record: Fields, expected: list[str]) -> list[str]:
    """The record's fields that are read as an event's optional members, rather than as properties."""
    if record.keys() & {"properties", "feature_id", "observed_at"} or record.keys() <= EVENT_MEMBERS:
        expected = OPTIONAL_MEMBERS
    elif has_operation(record):
        expected = [*expected, "op"]
    return [name for name in expected if name in record]
