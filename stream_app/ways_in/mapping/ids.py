"""Chooses and reads the field that names a record's feature, and notices an obvious id that only numbers the rows."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ...core.faults import InvalidEvent, Reason
from ...settings.mapping import RecordMapping
from .envelopes import key_id
from .faults import Ambiguous
from .fields import IDS, Fields, Path, as_text, fold, is_blank, is_in_event_format, whole
from .readers import ABSENT, FieldReader, SourceRecord, default_reader, reader_of

# These patterns match folded names. A field that names something tracked is a likelier id than a serial number.
_TRACKED = re.compile(
    "(vehicle|veh|device|tracker|truck|van|bus|car|taxi|tram|train|ship|vessel|boat|aircraft|drone|bike|scooter|trailer"
    "|animal|individual|collar|logger)(id|no|nr|number|ref|key|code|uuid|(local)?identifier)"
    "|vehicle|device|tracker|truck|vessel|mmsi|imei|icao24|vin|deveui|callsign|(number|licen[cs]e)?plate"
)
_KEY = re.compile(
    r".*(?:[\W_](?i:id|no|nr|number|key)|[a-z](?:I[dD]|No|Nr))|(?i:unit|asset|tag|van|bus|car|ship|driver|user)(?i:id)?"
)
_ROW_NUMBERS = ("fid", "objectid")  # GIS formats give every row one, so they say even less than `id` does.
_SERIAL = re.compile(r"\d+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24}", re.ASCII | re.IGNORECASE)

# For the id fields in a file's first records: why each may not name the features, or None if it does.
IdVerdicts = dict[Path, str | None]


class KeyReader(FieldReader):
    def read(self, source: SourceRecord) -> Any:
        if is_blank(feature_id := key_id(source.key)):
            raise InvalidEvent(Reason.MISSING_ID, "The record has no Kafka key: name a field with --id-field.")
        return feature_id

    def paths(self, source: SourceRecord) -> list[Path]:
        return []


class IdPlan:
    def __init__(self, mapping: RecordMapping, source: SourceRecord, verdicts: IdVerdicts) -> None:
        template = mapping.id_field or source.envelope.id_template
        if mapping.fixed_id:
            self.reader = FieldReader(f'"{mapping.fixed_id}"', mapping.fixed_id)
        elif mapping.id_from_key:
            self.reader = KeyReader("the key")
        elif template:
            self.reader = reader_of(template, source.finder())
        else:
            self.reader = default_reader(source, "feature_id", "id", IDS)
        path = self.reader.path
        is_stated = template or source.envelope.is_row or is_in_event_format(source.fields)
        self.is_guess = bool(path) and not is_stated and fold(path[-1]) != "featureid"
        self._verdict = verdicts.get(path) if self.is_guess else None
        # With no verdict from other records, each record that has a rival for its id is judged on its own.
        self._is_judged = self.is_guess and path not in verdicts and any(map(is_rival, _other_fields(source, path)))

    def read(self, source: SourceRecord) -> Any:
        value = self.reader.read(source)
        if type(value) is not str or not value:
            if value is ABSENT or is_blank(value):
                raise self.reader.lack(source, Reason.MISSING_ID, "id")
            value = whole(value)
        doubt = self._verdict
        if self._is_judged and _is_serial(value):
            doubt = doubt_about(self.reader.path, [source], [value], [None], lambda: False)
        if doubt:
            raise Ambiguous(Reason.BAD_ID, doubt)
        return value


def is_rival(name: str) -> bool:
    """Whether a field of this name can put an obvious id in doubt, with no evidence from other records."""
    return (folded := fold(name)) in IDS or bool(_TRACKED.fullmatch(folded))


def doubt_about(
    path: Path, sources: Sequence[SourceRecord], ids: list[Any], times: list[Any], are_points: Callable[[], bool]
) -> str | None:
    """Why the obvious id at `path` may not name the features of these records. None if nothing speaks against it."""
    name, others = path[-1], _other_fields(sources[0], path)
    remedy = f"or to {name} if that is right."
    if all(one in (0, "0") for one in ids) and (len(ids) > 1 or any(fold(other) in IDS for other in others)):
        listing = ", ".join(other[:60] for other in sorted(others, key=lambda other: not is_rival(other))[:20])
        return f"`{name}` is 0, so all records would be one feature: set --id-field to one of {listing}, {remedy}"
    # A record that arrived twice counts once.
    fixes = {(as_text(one), as_text(time)): source for one, time, source in zip(ids, times, sources, strict=True)}
    if len({one for one, _ in fixes}) < len(fixes):
        return None
    rows, is_serial = [_other_fields(source, path) for source in fixes.values()], all(map(_is_serial, ids))

    def names_the_features(other: str) -> bool:
        pairs = ((row.get(other), fix) for row, fix in zip(rows, fixes, strict=True))
        filled = [
            (as_text(value), one, time) for value, (one, time) in pairs if value != "" and type(value) in (str, int)
        ]
        if 2 * len(filled) <= len(rows) or all(value == one for value, one, _ in filled):
            return False
        repeats = 2 * len({value for value, _, _ in filled}) <= len(filled)
        if _TRACKED.fullmatch(fold(other)):
            return is_serial or repeats
        # Another key names the features only if its records are like tracks: points, and one at each time.
        is_key = _KEY.fullmatch(other) or (fold(name) in _ROW_NUMBERS and type(others[other]) is str)
        is_track = len({(value, time) for value, _, time in filled}) >= 0.95 * len(filled)
        return bool(is_serial and is_key and repeats and is_track and are_points())

    for other in filter(names_the_features, sorted(others, key=lambda other: not is_rival(other))):
        return (
            f"`{name}` may be a row number, which would make each record a feature of its own: "
            f"set --id-field to {other[:60]} if that names the feature, {remedy}"
        )
    return None


def _is_serial(value: object) -> bool:
    return type(value) is int or (type(value) is str and bool(_SERIAL.fullmatch(value)))


def _other_fields(source: SourceRecord, path: Path) -> Fields:
    """The record's properties, or its fields if it is flat, without the id."""
    properties = source.fields.get("properties")
    fields = properties if isinstance(properties, dict) else source.fields
    is_among_them = len(path) > 1 or fields is source.fields
    return {name: value for name, value in fields.items() if not (is_among_them and name == path[-1])}
