"""Maps records to events. It keeps a plan for each shape of record, and surveys the first records of a file."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import tzinfo
from functools import lru_cache
from typing import Any

from ...core.faults import InvalidEvent, Reason
from ...core.formats.messages import op_of_tombstone
from ...core.rules import Rules
from ...settings.mapping import RecordMapping, each
from . import esri, fields, ids, times
from .conditions import stand_in
from .envelopes import Envelope, key_id
from .envelopes.envelope import NO_ENVELOPE
from .fields import Fields, Finder, Path, as_integer, is_blank
from .locations import point_of
from .notices import Notices, Warn
from .plan import Plan, PlanContext, has_operation
from .readers import ABSENT, SourceRecord, reader_of
from .times import STANDARD_DATES

_ESRI_PATH = re.compile(r"\b(attributes|geometry)\.|^attributes$")
# In a record with one of these fields, values decide the shape too, and not only the top-level names.
_SHAPING = frozenset(("punctuation", "attributes", "properties", "type", "op"))
_PLANS_MAX = 4096
_DESCRIPTIONS_MAX = 5
# A stream has no end at which to refuse a condition that skips every record, so it is warned of after this many.
_ABSENCES_MAX = 1000


class Mapper:
    def __init__(self, mapping: RecordMapping, rules: Rules, zone: tzinfo, warn: Warn) -> None:
        self.notices = Notices(warn)
        self.on_plan: Callable[[str], object] = lambda description: None  # Called once for each distinct plan.
        # If the mapping names the members of an Esri feature, such features are not converted to GeoJSON first.
        texts = (text for name in RecordMapping.model_fields for text in each(getattr(mapping, name)))
        self.opens_esri = not any(isinstance(text, str) and _ESRI_PATH.search(text) for text in texts)
        self._mapping, self._context = mapping, PlanContext(mapping, rules, zone, self.notices)
        self._conditions = [*self._context.only_when, *self._context.delete_when]
        self._plans: dict[object, Plan] = {}
        self.expects_survey = False  # Set at the start of a file.
        self.doubts_ids = True  # Whether a survey may doubt an obvious id. Fences have their own rule for that.
        self._described: set[str] = set()

    def event(self, source: SourceRecord) -> Fields | None:
        """Return the record as an event or a punctuation in the native format, or None if the record is skipped."""
        plan = self._plans.get(tuple(source.fields)) if source.envelope is NO_ENVELOPE else None
        if plan is None:
            if self._is_punctuation(source):
                return self.punctuation(source.fields["punctuation"], source.fields.get("source"))
            plan, source = self._plan(source)
        if (event := plan.event(source)) is None:
            self._warn_if_all_are_skipped()
        elif not plan.is_described and "properties" in event:
            plan.is_described = True
            if (text := str(plan)) not in self._described and len(self._described) < _DESCRIPTIONS_MAX:
                self._described.add(text)
                self.on_plan(text)
        return event

    def survey(self, sources: Sequence[SourceRecord]) -> None:
        """Learn from a file's first records what no single record shows. The findings hold until the next survey."""
        context, by_id = self._context, defaultdict(list)
        planned = [self._plan(source) for source in sources if not self._is_punctuation(source)]
        for field in context.dropped + [one.field for one in self._conditions]:
            field.is_known = field.is_known or any(source.finder().named(field.spec) for _, source in planned)
        dated = [plan.time.as_written(source) for plan, source in planned]
        context.times.dates.learn_order(dated)
        for (plan, source), time in zip(planned, dated, strict=True):
            if plan.id.is_guess and not is_blank(value := plan.id.reader.read(source)):
                by_id[plan.id.reader.path].append((source, fields.whole(value), time))
        context.id_verdicts = {
            path: self._doubt_about_id(path, rows) if self.doubts_ids else None for path, rows in by_id.items()
        }
        self._plans.clear()
        self.expects_survey = False

    def misspelt_field(self, columns: Iterable[str] | None = None) -> str | None:
        """The refusal of a setting whose field no record has had, if that loses or leaks data.

        Call this at the end of a file, or with the `columns` of a table before its first row.
        """
        context = self._context
        watched = [one.field for one in self._conditions if one.skips_all or one.deletes_all]
        if not self._mapping.transform:  # A field that a transform removes may be named for the dead letters' sake.
            watched += context.dropped
        if columns is None:
            return next((field.doubt() for field in watched if field.absences and not field.is_known), None)
        finder = Finder(dict.fromkeys(columns))
        if self._mapping.transform or "properties" in finder.record:
            return None
        lacking = (field for field in watched if not (field.is_known or finder.named(field.spec)))
        return next((field.doubt(f"one of {finder.listing()}") for field in lacking), None)

    def expect_redacted_records(self) -> None:
        """Dead letters lack the fields of `drop_properties`, so their absence says nothing about the spelling."""
        for field in self._context.dropped:
            field.is_known = True

    def punctuation(self, time: object, source: object) -> Fields:
        if not isinstance(source, str | None):
            raise InvalidEvent(Reason.BAD_FIELD, "A punctuation's `source` must be text: correct it.")
        # A number is always an epoch time here, since `time_format` describes only the events' time field.
        dates = self._context.times.dates if isinstance(time, str) else STANDARD_DATES
        return {"punctuation": dates.read(time)} | ({"source": source} if source else {})

    def tombstone(self, key: Any, headers: dict[str, str]) -> Fields:
        """The delete for a null value. The key is the id, mapped by `id_field` if that needs no other field."""
        feature_id = key_id(key)
        if is_blank(feature_id):
            raise InvalidEvent(Reason.MISSING_ID, "A null value deletes its key, but this record has none: add one.")
        return {
            "feature_id": self._from_id_alone(feature_id) or feature_id,
            "observed_at": STANDARD_DATES.read(headers["observed_at"]),
            "op": op_of_tombstone(headers.get("cause")),
            "version": as_integer(headers.get("version", headers.get("revision"))),
        }

    def id_here(self, feature_id: str) -> str | None:
        """The id that this mapping gives another instance's feature, or None if that needs more than the old id."""
        return None if self._mapping.transform else self._from_id_alone(feature_id)

    def key_columns(self, names: Iterable[str]) -> tuple[set[str], set[str]]:
        """Returns the columns of a table that give the id, and the columns that give the time."""
        mapping, finder = self._mapping, Finder(dict.fromkeys(names))

        def columns(spec: str | None, obvious: tuple[str, ...]) -> set[str]:
            found = map(finder.named, fields.placeholders(spec)) if spec else [finder.obvious(obvious)]
            return {one.path[0] for one in found if one and one.path}

        id_columns = columns(mapping.id_field, fields.IDS)
        time_columns = id_columns if mapping.fixed_time else columns(mapping.time_field, fields.TIMES)
        return (id_columns or time_columns) if mapping.fixed_id else id_columns, time_columns

    def is_esri_feature(self, record: Fields) -> bool:
        return self.opens_esri and esri.is_feature(record)

    def has_id(self, record: Fields) -> bool:
        finder, template = Finder(record), self._mapping.id_field
        if not template:
            return bool(finder.obvious(fields.IDS))
        return reader_of(template, finder).read(SourceRecord(record, NO_ENVELOPE)) is not ABSENT

    def private_fields(self, record: Fields) -> list[str]:
        """The paths to keep out of the record's dead letter: `drop_properties`, and what a misspelt one may mean."""
        finder = Finder(record)
        doubtful = (field for field in self._context.dropped if not finder.named(field.spec))
        similar = [name for field in doubtful for name in field.similar_in(finder)]
        return [*(field.spec for field in self._context.dropped), *similar]

    def paths_in_use(self, record: Fields, is_change: bool) -> set[Path]:
        """The fields that the record's event needs. A Debezium change (`is_change`) has its id and time outside."""
        source = SourceRecord(record, Envelope(feature_id=0, observed_at=0, is_row=True) if is_change else NO_ENVELOPE)
        return Plan(self._context, source).paths_in_use(source)

    def stand_ins(self, finder: Finder) -> dict[Path, object]:
        """For each field that a condition tests, a redacted value that gives the same results."""
        judged = [(one.condition, found) for one in self._conditions if (found := finder.named(one.field.spec))]
        return {
            found.path: stand_in(found.value, [one for one, other in judged if other.path == found.path])
            for _, found in judged
        }

    def _plan(self, source: SourceRecord) -> tuple[Plan, SourceRecord]:
        """The plan for the record's shape, and the record as that plan reads it."""
        record, envelope = source.fields, source.envelope
        if "attributes" in record and not envelope.is_row and self.is_esri_feature(record):
            record = esri.as_feature(record)
            source = SourceRecord(record, envelope, source.key, source.message, source.epsg)
        shape: object = tuple(record)
        if not _SHAPING.isdisjoint(record):
            inner = record.get("properties")
            names = tuple(filter(_shapes_a_plan, inner)) if isinstance(inner, dict) else None
            is_unpunctuated = record.get("punctuation", "") is None
            shape = shape, names, record.get("type") == "Feature", has_operation(record), is_unpunctuated
        if envelope is not NO_ENVELOPE:
            shape = (
                shape,
                envelope.is_row,
                envelope.id_template,
                envelope.feature_id is None,
                envelope.observed_at is None,
            )
        if (plan := self._plans.get(shape)) is None:
            if len(self._plans) >= _PLANS_MAX:
                self._plans.clear()
            plan = self._plans[shape] = Plan(self._context, source)
        return plan, source

    def _is_punctuation(self, source: SourceRecord) -> bool:
        record = source.fields
        if "punctuation" not in record or source.envelope.is_row or is_blank(record["punctuation"]):
            return False
        return is_blank(record.get("feature_id", record.get("id")))

    def _doubt_about_id(self, path: Path, rows: list[tuple[SourceRecord, Any, Any]]) -> str | None:
        sources, values, dated = map(list, zip(*rows, strict=True))

        def are_points() -> bool:
            for source in sources[:100]:
                with suppress(InvalidEvent):
                    if geometry := self._plan(source)[0].location.read(source)[0]:
                        return point_of(geometry) is not None
            return False

        return ids.doubt_about(path, sources, values, dated, are_points)

    def _from_id_alone(self, feature_id: Any) -> Any:
        source = SourceRecord({"id": feature_id, "feature_id": feature_id}, NO_ENVELOPE)
        value = self._mapping.fixed_id or reader_of(self._mapping.id_field or "id", source.finder()).read(source)
        return None if value is ABSENT else value

    def _warn_if_all_are_skipped(self) -> None:
        for one in self._context.only_when:
            if one.field.absences == _ABSENCES_MAX and not one.field.is_known:
                self.notices.warn(one.field.flag, one.field.doubt())


@lru_cache(maxsize=4096)
def _shapes_a_plan(name: str) -> bool:
    """Whether a plan can choose a property of this name. The others, which vary most, are no part of a shape."""
    return fields.fold(name) in fields.OBVIOUS or ids.is_rival(name) or times.is_rival(name)
