"""Gives a record's properties: its `properties`, or else the fields that nothing else used."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

from ...core.formats.parse import decode_object
from ...settings.mapping import RecordMapping
from .fields import Fields, Finder, Path, follow, without
from .readers import ABSENT, SourceRecord, reader_of
from .spelling import OptionalField


class Used(Protocol):
    """A part of a plan whose field is no property. The field may differ from one record to the next."""

    path: Path


class PropertiesPlan:
    def __init__(
        self,
        mapping: RecordMapping,
        dropped: Sequence[OptionalField],
        source: SourceRecord,
        used_columns: Sequence[str],
        used: Sequence[Used],
    ) -> None:
        self._dropped, self._used_columns, self._used = dropped, used_columns, used
        self._is_member = "properties" in source.fields and not source.envelope.is_row
        # A kept nested property is named by the last part of its path, unless another kept path ends the same way.
        last_names = Counter(path.rpartition(".")[2] for path in mapping.keep_properties)
        self._kept = [
            (path, last_names[path.rpartition(".")[2]] == 1, reader_of(path, source.finder()))
            for path in mapping.keep_properties
        ]

    def read(self, source: SourceRecord) -> Any:
        if self._is_member:
            properties = source.fields["properties"]
            # A table's cell holds the properties as JSON text.
            if isinstance(properties, str) and properties.startswith("{"):
                properties = decode_object(properties.encode())
            if not isinstance(properties, dict):
                return properties or {}
        else:
            properties = source.fields.copy()
            for name in self._used_columns:
                del properties[name]
            for part in self._used:
                if len(path := part.path) == 1:
                    properties.pop(path[0], None)
                elif path:
                    properties = without(properties, [path])
        if self._kept:
            properties = self._only_kept(properties, source)
        return self._without_dropped(properties, source) if self._dropped else properties

    def _only_kept(self, properties: Fields, source: SourceRecord) -> Fields:
        kept = {}
        for spec, is_short, reader in self._kept:
            # A property wins over a top-level member of the same name.
            if self._is_member and (found := follow(properties, spec)):
                value, path = found
            else:
                value, path = reader.read(source), reader.path
            if value is not ABSENT:
                kept[path[-1] if path and is_short else spec] = value
        return kept

    def _without_dropped(self, properties: Fields, source: SourceRecord) -> Fields:
        paths = []
        for field in self._dropped:
            if found := follow(properties, field.spec) or follow(properties, field.spec.removeprefix("properties.")):
                paths.append(found.path)
            if not field.is_known:
                field.is_known = bool(found or source.finder().named(field.spec))
                field.note_absence(Finder(properties))
        return without(properties, paths)
