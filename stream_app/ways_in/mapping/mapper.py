"""One record to one event, by the settings or else by obvious names."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, date, timedelta, tzinfo
from typing import Any

from ...core.event import OP_NAMES
from ...core.faults import InvalidEvent, Reason
from ...core.formats.parse import decode_object
from ...core.formats.schemas import OPTIONAL_MEMBERS
from ...core.rules import Rules
from ...errors import UsageError
from ...settings.mapping import RecordMapping, each
from . import esri, fields
from .conditions import Condition
from .dates import Dates
from .envelopes import Envelope, key_id
from .fields import Fields, Finder, Found, Path, follow, is_blank, required, whole, without
from .locations import locate, point_of, within_180
from .notices import Notices
from .notices import Warn as Warn

# Other data may use these names of an event's members by chance. It would not use the rest.
_ORDINARY = ("op", "source", "version")
_UNMISTAKABLE = tuple(name for name in OPTIONAL_MEMBERS if name not in ("properties", *_ORDINARY))
_OPTIONAL_MEMBERS = (*_UNMISTAKABLE, *_ORDINARY, "revision")  # `revision` stands in for an absent `version`.
_EVENT_FORMAT = {"feature_id", "id", "observed_at", "updated_at", "geometry", "type", *_OPTIONAL_MEMBERS}
_STANDARD_TIMES = Dates(UTC)
_OWN_TIMES = (("observed_at",), ("updated_at",))
# In a field whose name matches _CALENDAR, a number below this (1973 as epoch seconds) is more likely a year,
# a date such as 20240713 or a spreadsheet's day number.
_EPOCH_SECONDS_MIN = 10**8
_CALENDAR = re.compile(r"(?<!up)dat[eu]|year|day")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d.*|\d{1,6}(\.\d+)?", re.ASCII)
_ENDS_IN_ID = re.compile(r"(?:[\W_](?i:id)|[a-z]I[dD])$")
_ESRI_PATH = re.compile(r"\b(attributes|geometry)\.|^attributes$")


class RefusedRecord(InvalidEvent):
    """A record was refused after its id was found."""

    def __init__(self, fault: InvalidEvent, feature_id: Any) -> None:
        super().__init__(fault.reason, fault.message)
        self.feature_id = feature_id


class Mapper:
    def __init__(self, mapping: RecordMapping, rules: Rules, zone: tzinfo, warn: Warn) -> None:
        self._mapping = mapping
        self.notices = Notices(warn)
        self._only_when = [Condition("only_when", text, self.notices) for text in each(mapping.only_when)]
        self._delete_when = [Condition("delete_when", text, self.notices) for text in each(mapping.delete_when)]
        # A mapping that names the members of an Esri feature gets the feature as it is written.
        texts = (text for name in RecordMapping.model_fields for text in each(getattr(mapping, name)))
        self.opens_esri = not any(isinstance(text, str) and _ESRI_PATH.search(text) for text in texts)
        try:
            self._fixed_time = mapping.fixed_time and Dates(zone, order=mapping.date_order).read(mapping.fixed_time)
        except InvalidEvent:
            raise UsageError("The setting `fixed_time` is wrong: write ISO 8601, such as 2026-07-13.") from None
        self._dates = Dates(zone, mapping.time_format, mapping.date_order, self.notices)
        self._envelope_times = Dates(zone)
        self._expected = (
            _UNMISTAKABLE + ("version",) * (rules.order_by == "version") + ("source",) * bool(rules.sources)
        )
        # A nested property that is kept goes by its last name, unless another has the same.
        last_names = Counter(path.rpartition(".")[2] for path in mapping.keep_properties)
        self._short = {path for path in mapping.keep_properties if last_names[path.rpartition(".")[2]] == 1}

    def event(self, record: Fields, envelope: Envelope, key: Any, message: Any, epsg: int | None) -> Fields | None:
        """An event or a punctuation in the product's format, or None for a record to skip."""
        has_no_id = is_blank(record.get("feature_id", record.get("id")))
        if has_no_id and not envelope.is_row and not is_blank(record.get("punctuation")):
            return self.punctuation(record["punctuation"], record.get("source"))
        if self.opens_esri and "attributes" in record and not envelope.is_row and esri.is_feature(record):
            record = esri.as_feature(record)
        finder = Finder(record, message)
        if self._only_when and not self._is_wanted(finder, envelope):
            return None
        feature_id = self._id(finder, envelope, key)
        try:
            return self._event(feature_id, finder, envelope, epsg)
        except InvalidEvent as fault:
            raise RefusedRecord(fault, whole(feature_id.value)) from None

    def warn_of_unknown_fields(self) -> None:
        """For the end of a file: names each condition whose field no record has had."""
        for condition in (*self._only_when, *self._delete_when):
            condition.warn_if_unknown()

    def lacking_column(self, names: Iterable[str]) -> Condition | None:
        """A condition that would skip or delete every row of a table, since the table lacks its field."""
        finder = Finder(dict.fromkeys(names))
        fatal = [one for one in self._only_when if not one.holds_for(None)]
        fatal += [one for one in self._delete_when if one.holds_for(None)]
        if self._mapping.transform:
            return None
        return next((one for one in fatal if finder.named(one.field) is None), None)

    def punctuation(self, time: object, source: object) -> Fields:
        if not isinstance(source, str | None):
            raise InvalidEvent(Reason.BAD_FIELD, "A punctuation's `source` must be text: correct it.")
        # A number is an epoch time here, whatever `time_format` says of the events' field.
        dates = self._dates if isinstance(time, str) else _STANDARD_TIMES
        return {"punctuation": dates.read(time)} | ({"source": source} if source else {})

    def tombstone(self, key: Any, headers: dict[str, str]) -> Fields:
        """The delete for a null value. The key gives the id, through `id_field` if that uses `id` or `feature_id`."""
        feature_id = key_id(key)
        if is_blank(feature_id):
            raise InvalidEvent(Reason.MISSING_ID, "A null value deletes its key, but this record has none: add one.")
        found = Finder({"id": feature_id, "feature_id": feature_id}).filled(self._mapping.id_field or "id")
        return {
            "feature_id": found.value if found else feature_id,
            "observed_at": _STANDARD_TIMES.read(headers["observed_at"]),
            "op": "delete",
            "version": _integer(headers.get("version", headers.get("revision"))),
        }

    def key_columns(self, names: Iterable[str]) -> tuple[set[str], set[str]]:
        """Of a table's columns, those that give the id and those that give the time."""
        finder = Finder(dict.fromkeys(names))

        def columns(spec: str | None, obvious: tuple[str, ...]) -> set[str]:
            found = map(finder.named, fields.placeholders(spec)) if spec else [finder.obvious(obvious)]
            return {one.path[0] for one in found if one and one.path}

        ids = columns(self._mapping.id_field, fields.IDS)
        return ids, ids if self._fixed_time else columns(self._mapping.time_field, fields.TIMES)

    def _is_wanted(self, finder: Finder, envelope: Envelope) -> bool:
        # A wrapped delete may hold nothing but its key, so it need not have a condition's field.
        is_delete = envelope.op == "delete"
        verdicts = [one.holds(finder) for one in self._only_when if not is_delete or finder.named(one.field)]
        return all(verdicts)

    def _event(self, feature_id: Found, finder: Finder, envelope: Envelope, epsg: int | None) -> Fields:
        time = Found(self._fixed_time) if self._fixed_time else self._time(finder, envelope)
        event = {"feature_id": whole(feature_id.value), "observed_at": time.value}
        used = [feature_id.path, time.path]
        if not envelope.is_row and finder.record.get("punctuation", "") is None:  # A table with punctuations in it.
            used.append(("punctuation",))
        self._add_members(event, finder, envelope, used)
        if event.get("op") not in ("delete", "reset"):
            self._add_geometry(event, finder, epsg, used, envelope.is_row)
            event["properties"] = self._properties(finder, envelope, used)
            if envelope.may_omit_geometry and event["geometry"] is None and self._may_be_omitted(finder):
                event["op"] = "patch"
        return event

    def _id(self, finder: Finder, envelope: Envelope, key: Any) -> Found:
        if self._mapping.id_from_key:
            if is_blank(feature_id := key_id(key)):
                raise InvalidEvent(Reason.MISSING_ID, "The record has no Kafka key: name a field with --id-field.")
            return Found(feature_id)
        template = self._mapping.id_field or envelope.id_template
        if template:
            found = finder.filled(template)
        else:
            found = _default_field(finder, "feature_id", envelope.feature_id, "id", fields.IDS)
            if found and found.path and found.path[-1].lower() in fields.ROW_NUMBERS:
                self._warn_of_row_number(found.path[-1], finder)
        return _filled(found, finder, Reason.MISSING_ID, "id", template)

    def _warn_of_row_number(self, name: str, finder: Finder) -> None:
        if self.notices.is_new("row number"):
            properties = finder.record.get("properties")
            names = properties if isinstance(properties, dict) else finder.record
            if other := next((one for one in names if one != name and _ENDS_IN_ID.search(one)), None):
                self.notices.row_number(name, other[:60])

    def _time(self, finder: Finder, envelope: Envelope) -> Found:
        """The event's time in UTC, as ISO 8601."""
        template = self._mapping.time_field
        # A change's own time beats the row's columns. A setting beats both, but a deleted row's time is of its
        # last update.
        if envelope.observed_at is not None and (envelope.op == "delete" or (envelope.is_row and not template)):
            return Found(_STANDARD_TIMES.read(envelope.observed_at))
        if template:
            found = finder.filled(template)
        else:
            found = _default_field(finder, "observed_at", envelope.observed_at, "updated_at", fields.TIMES)
        value, path = _filled(found, finder, Reason.MISSING_TIME, "time", template)
        if not template and not path:  # The envelope's time, which `time_format` does not describe.
            return Found(self._envelope_times.read(value))
        if envelope.is_row and type(value) is int and abs(value) < 100_000 and not self._mapping.time_format:
            value = str(date(1970, 1, 1) + timedelta(days=value))  # Debezium writes a `date` column as days.
        if path in _OWN_TIMES and type(value) in (int, float) and not self._mapping.time_format:
            return Found(_STANDARD_TIMES.read(value), path)  # The event format's own number needs no warning.
        name = path[-1].lower() if path else ""
        if name == "time" and not template and _TIME_OF_DAY.fullmatch(str(value)):
            day = finder.obvious(("date",))
            if day and ":" not in str(day.value):
                return Found(self._dates.read_parts(whole(day.value), value))
        if type(value) in (int, float) and 0 < value < _EPOCH_SECONDS_MIN and _CALENDAR.search(name):
            value = str(whole(value))
        return Found(self._dates.read(value), path)

    def _add_members(self, event: Fields, finder: Finder, envelope: Envelope, used: list[Path]) -> None:
        record, mapping = finder.record, self._mapping
        names: Iterable[str] = self._expected
        if envelope.is_row:
            names = ()
        elif record.keys() & {"properties", "feature_id", "observed_at"} or record.keys() <= _EVENT_FORMAT:
            names = _OPTIONAL_MEMBERS
        elif record.get("op", 0) in (*OP_NAMES, None):
            names = (*names, "op")
        for name in names:
            if name in record:
                used.append((name,))
                if not is_blank(value := record[name]):
                    event.setdefault("version" if name == "revision" else name, value)
        if spec := mapping.version_field:
            found = required(finder.named(spec), finder, Reason.MISSING_VERSION, "version", spec)
            event["version"] = found.value
            used.append(found.path)
        elif envelope.version is not None:
            event["version"] = envelope.version
        if "version" in event:
            event["version"] = _integer(event["version"])
        if isinstance(event.get("version_vector"), str):
            event["version_vector"] = decode_object(event["version_vector"].encode())
        if envelope.op:
            event["op"] = envelope.op
        if self._delete_when and self._is_deleted(finder, event.get("op")):
            event["op"] = "delete"

    def _is_deleted(self, finder: Finder, op: Any) -> bool:
        # A patch says nothing of a field that it lacks.
        judged = (one for one in self._delete_when if op not in ("patch", "delete") or finder.named(one.field))
        return any(one.deletes(finder) for one in judged)

    def _add_geometry(
        self, event: Fields, finder: Finder, file_epsg: int | None, used: list[Path], is_row: bool
    ) -> None:
        mapping, is_patch = self._mapping, event.get("op") == "patch"
        geometry, epsg, paths = locate(finder, mapping, file_epsg, may_lack=is_patch)
        if not (paths or is_patch or is_row):
            self._warn_of_no_geometry(finder)
        used += paths
        epsg = _integer(event.pop("crs_epsg", epsg))
        if mapping.no_position and point_of(geometry) in mapping.no_position and event.get("op", "patch") in OP_NAMES:
            event |= {"op": "patch", "geometry": None}
            return
        event["geometry"] = within_180(geometry, epsg, wrap=mapping.wrap_longitudes)
        if epsg not in (None, 4326):
            event["crs_epsg"] = epsg

    def _may_be_omitted(self, finder: Finder) -> bool:
        """Whether a null in the row could be an omitted geometry. Debezium never omits lon and lat."""
        by_numbers = self._mapping.lon_field or (not self._mapping.geometry_field and finder.obvious(fields.LONS))
        return None in finder.record.values() and (not by_numbers or bool(finder.obvious(fields.GEOMETRIES)))

    def _warn_of_no_geometry(self, finder: Finder) -> None:
        """Warns once. An event needs no geometry, but a record without one often means a missing setting."""
        record = finder.record
        if self.notices.is_new("geometry") and "properties" not in record and not record.keys() <= _EVENT_FORMAT:
            self.notices.warn(
                "geometry",
                "A record has no obvious geometry field, so its geometry is null: "
                f"if it has one, set --geometry-field, or --lon-field and --lat-field, to one of {finder.listing()}.",
            )

    def _properties(self, finder: Finder, envelope: Envelope, used: list[Path]) -> Any:
        record, mapping = finder.record, self._mapping
        if "properties" in record and not envelope.is_row:
            properties = record["properties"]
            if isinstance(properties, str) and properties.startswith("{"):  # A cell of a table.
                properties = decode_object(properties.encode())
            if not isinstance(properties, dict):
                return properties or {}
        else:
            properties = without(record, used + [("type",)] * (record.get("type") == "Feature"))
        if mapping.keep_properties:
            found = {path: follow(properties, path) or finder.named(path) for path in mapping.keep_properties}
            properties = {
                one.path[-1] if one.path and path in self._short else path: one.value
                for path, one in found.items()
                if one
            }
        if mapping.drop_properties:
            dropped = (follow(properties, path) for path in mapping.drop_properties)
            properties = without(properties, [one.path for one in dropped if one])
        return properties


def _default_field(finder: Finder, member: str, enveloped: Any, alias: str, obvious: tuple[str, ...]) -> Found | None:
    """The field to use when no setting names one: the member itself, the envelope's, its alias, or an obvious name."""
    record = finder.record
    if record.get(member) is not None:
        return Found(record[member], (member,))
    if enveloped is not None:
        return Found(enveloped)
    if record.get(alias) is not None:
        return Found(record[alias], (alias,))
    return finder.obvious(obvious)


def _filled(found: Found | None, finder: Finder, reason: Reason, role: str, spec: str | None) -> Found:
    found = required(found, finder, reason, role, spec)
    if is_blank(found.value):
        raise InvalidEvent(reason, f"The record's {role}, `{'.'.join(found.path) or spec}`, is empty: fill it in.")
    return found


def _integer(value: Any) -> Any:
    """A whole number, also from its text. Anything else is left for the event's check to refuse."""
    if isinstance(value, str) and len(value) < 20 and value.strip().isdecimal():
        return int(value)
    return None if is_blank(value) else whole(value)
