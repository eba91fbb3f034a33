"""Turns the records of one file into fences, under each of the ways in which a fence can get its id."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ...core.faults import InvalidEvent, Reason
from ...core.fences.fence import Fence
from ...core.formats.codecs import from_json
from ...settings import Settings
from ..files import AmbiguousInput, InputFile
from ..ingester import Ingester, InputRecord, MappedRecord, record_fault
from ..mapping.notices import Warn
from .radii import Radii
from .template import FenceTemplate
from .wide import FenceChecker


class IdSource(Enum):
    FIELD = auto()  # The field that the mapping names, or else an obvious one.
    NAME = auto()
    NONE = auto()  # The fence gets a stand-in, and keeps all its fields as properties.


_SETTINGS: dict[IdSource, dict[str, Any]] = {
    IdSource.FIELD: {},
    IdSource.NAME: {"id_field": "name"},
    IdSource.NONE: {"fixed_id": "fence"},
}


@dataclass
class Draft:
    """One record as a fence, whose id may still change."""

    file: "FenceFile"
    index: int
    source: IdSource
    outcome: Fence | InvalidEvent

    @property
    def record(self) -> MappedRecord:
        return self.file.mapped(self.source)[self.index]


class FenceFile:
    """Raises InvalidEvent if the file's radii can be read in two ways."""

    def __init__(
        self, file: InputFile, items: Sequence[InputRecord], settings: Settings, template: FenceTemplate, warn: Warn
    ) -> None:
        self._template = template
        self.input, self._items, self._settings, self._warn = file, items, settings, warn
        self._mapped: dict[IdSource, list[MappedRecord]] = {}
        self._checker = FenceChecker(settings)
        self.finds_ids = not (settings.id_field or settings.fixed_id or settings.id_from_key)
        sources = [self.source(index) for index in range(len(self.mapped(IdSource.FIELD)))]
        values = (self.mapped(source)[index].value for index, source in enumerate(sources))
        self._radii = Radii((from_json(value) for value in values if value), settings)
        self.drafts = [self.draft(index, source) for index, source in enumerate(sources)]

    def mapped(self, source: IdSource) -> list[MappedRecord]:
        """Every record, at the same index for each source."""
        if source not in self._mapped:
            ingester = Ingester(self._settings.model_copy(update=_SETTINGS[source]), warn=self._warn)
            ingester.mapper.expects_survey, ingester.mapper.doubts_ids = True, False
            self._mapped[source] = ingester.admit(self._items)
            if doubt := ingester.mapper.misspelt_field():
                raise AmbiguousInput(f"{self.input.name}: {doubt}")
        return self._mapped[source]

    def source(self, index: int, first: IdSource = IdSource.FIELD) -> IdSource:
        """The best source of the record's id, from `first` on."""
        for source in (IdSource.FIELD, IdSource.NAME)[first is IdSource.NAME :]:
            fault = self.mapped(source)[index].fault
            if not self.finds_ids or fault is None or fault.reason != Reason.MISSING_ID:
                return source
        # A delete with no id cannot say what it removes.
        value = self.mapped(IdSource.NONE)[index].value
        return IdSource.FIELD if value and from_json(value).get("op") == "delete" else IdSource.NONE

    def draft(self, index: int, source: IdSource) -> Draft:
        record = self.mapped(source)[index]
        return Draft(self, index, source, record.fault or self._fence(record))

    def _fence(self, record: MappedRecord) -> Fence | InvalidEvent:
        try:
            event = from_json(record.value or b"")
            return self._checker.fence(
                event.get("feature_id"), self._template.applied(event, self._radii), self.input.name
            )
        except Exception as error:
            return record_fault(error)
