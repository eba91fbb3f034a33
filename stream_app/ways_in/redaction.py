"""Removes the fields of `drop_properties` from a refused message, before the message is dead-lettered.

Since the mapping has failed, it is not known where the records in the message are, so every kind of envelope is
searched. If the redacted message is sent again, it must give the same event as the original would have.
"""

from base64 import b64decode, b64encode
from typing import Any

from ..core.formats.codecs import from_json, to_json
from ..settings.mapping import RecordMapping
from .mapping.envelopes import debezium
from .mapping.envelopes.connect import has_schema, key_fields
from .mapping.fields import Fields, Finder, Path, follow
from .mapping.mapper import Mapper
from .records import is_row

_CHANGED_ROWS = ("before", "after", "updateDescription")


class Redaction:
    """Redacts one message. The methods raise ValueError for a part that may hold records but cannot be parsed."""

    def __init__(self, mapping: RecordMapping, mapper: Mapper, key: Any) -> None:
        self._mapping, self._mapper = mapping, mapper
        self._primary_key = key_fields(key) or {}

    def of_message(self, value: Any, *, is_change: bool = False) -> Any:
        """Returns a redacted copy. `is_change` is true inside the rows of a Debezium change event."""
        if isinstance(value, list) and is_row(value, self._mapping):
            row = self._of_record({str(index): cell for index, cell in enumerate(value)}, is_change)
            return [row.get(str(index)) for index in range(len(value))]
        if isinstance(value, list):
            return [self.of_message(item, is_change=is_change) for item in value]
        if not isinstance(value, dict):
            return value
        if has_schema(value):
            return value | {"payload": self.of_message(value["payload"])}
        if "specversion" in value and value.keys() & {"data", "data_base64"}:
            return self._of_cloud_event(value)
        if debezium.is_whole(value) or (value and value.keys() <= set(_CHANGED_ROWS)):
            return value | {name: self._of_text(value[name], True) for name in _CHANGED_ROWS if name in value}
        if is_change and "updatedFields" in value:
            return value | {"updatedFields": self._of_text(value["updatedFields"], True)}
        if value.get("type") == "FeatureCollection" and "features" in value:
            return value | {"features": self.of_message(value["features"])}
        if isinstance(properties := value.get("properties"), str | list) and not is_change:
            is_opened = isinstance(properties, list) or properties.startswith("{")
            value = value | {"properties": self._of_properties(properties)} if is_opened else value
        kept = self._of_record(value, is_change)
        if self._is_surely_a_record(value, is_change):
            return kept
        return {name: self.of_message(inner, is_change=is_change) for name, inner in kept.items()}

    def _of_cloud_event(self, event: Fields) -> Fields:
        if event.get("data_base64") is not None:
            data = self.of_message(from_json(b64decode(event["data_base64"])))
            event = event | {"data_base64": b64encode(to_json(data)).decode()}
        return event | {"data": self._of_text(event["data"], False)} if "data" in event else event

    def _of_text(self, value: Any, is_change: bool) -> Any:
        """Redact a member that may be either JSON or a string that holds JSON."""
        if isinstance(value, str):
            return to_json(self.of_message(from_json(value), is_change=is_change)).decode()
        return self.of_message(value, is_change=is_change)

    def _of_properties(self, properties: str | list[Any]) -> Any:
        return from_json(properties) if isinstance(properties, str) else self.of_message(properties)

    def _is_surely_a_record(self, value: Fields, is_change: bool) -> bool:
        """Whether the object is a record and not a wrapper. If so, nested fields that share a dropped name are kept."""
        if self._mapping.transform:
            return False
        if self._mapping.records_field and follow(value, self._mapping.records_field):
            return False
        has_dropped = any(follow(value, path) for path in self._mapping.drop_properties)
        return is_change or has_dropped or "properties" in value or self._mapper.has_id(value)

    def _of_record(self, record: Fields, is_change: bool) -> Fields:
        if "coordinates" in record and record.keys() <= {"type", "coordinates", "bbox", "crs"}:
            return record
        holder = "attributes" if self._mapper.is_esri_feature(record) else "properties"
        finder = Finder({"properties" if name == holder else name: value for name, value in record.items()})
        dropped: set[Path] = set()
        for path in self._mapper.private_fields(finder.record):
            for prefix, fields in ((), finder.record), (("properties",), finder.record.get("properties")):
                if found := follow(fields, path):
                    dropped.add(prefix + found.path)
            if is_change:  # MongoDB names a nested field that has changed by its dotted path.
                dropped |= {(name,) for name in record if name.startswith(f"{path}.")}
        is_change = is_change or bool(self._primary_key)
        needed = {(name,) for name in self._primary_key} | self._mapper.paths_in_use(finder.record, is_change)
        pruned = _pruned(finder.record, (), dropped, needed, self._mapper.stand_ins(finder))
        return {holder if name == "properties" else name: value for name, value in pruned.items()}


def _pruned(fields: Fields, at: Path, dropped: set[Path], needed: set[Path], stand_ins: dict[Path, Any]) -> Fields:
    """Copy the fields without the `dropped` paths, and without any object that is left empty, as the mapping does.

    A `needed` path stays even if it is dropped, and a path in `stand_ins` gets that value in place of its own.
    """
    kept = {}
    for name, value in fields.items():
        path = (*at, name)
        is_dropped = any(path[: len(one)] == one for one in dropped)
        inner = [one for one in (*dropped, *needed, *stand_ins) if len(one) > len(path) and one[: len(path)] == path]
        if path in needed:
            kept[name] = value
        elif isinstance(value, dict) and value and inner:
            if (rest := _pruned(value, path, dropped, needed, stand_ins)) or path == ("properties",):
                kept[name] = rest
        elif not is_dropped or any(one in needed for one in inner):
            kept[name] = value
        elif path in stand_ins:
            kept[name] = stand_ins[path]
    return kept
