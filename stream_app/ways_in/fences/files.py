"""Fences from any file that `send` reads."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...core.faults import InvalidEvent, Reason, as_fault, shown
from ...core.fences.fence import Fence, check_room
from ...core.formats.codecs import from_json
from ...core.formats.parse import Parser
from ...errors import UsageError
from ...settings import Settings
from ...settings.mapping import RecordMapping
from ..ingester import Ingester, InputRecord, MappedRecord
from ..sending import FileReader, warn
from .records import checked_fence

_MAPPING = "fences"


class FenceFiles(NamedTuple):
    fences: list[Fence]
    rejected: int  # Each has been named on standard error, with its cause.


def read_fences(names: Sequence[str], settings: Settings, flagged: Collection[str] = ()) -> FenceFiles:
    """The events' mapping does not apply: that of `mappings.fences` does, and the settings that are `flagged`."""
    named = settings.mappings.get(_MAPPING) or RecordMapping()
    own = {name: getattr(named, name) for name in RecordMapping.model_fields} | {"layer": None}
    own = {name: value for name, value in own.items() if name not in flagged}
    # A fence has no time and no version.
    settings = settings.model_copy(update=own | {"fixed_time": "1970-01-01", "time_field": None, "order_by": "time"})
    ingester = _FenceIngester(settings)
    reader = FileReader(names, settings, _MAPPING, ingester=ingester)
    for _ in reader.batches(lambda dead_letter: None):
        pass
    fences = list(ingester.fences.values())
    try:
        check_room(len(fences), sum(fence.size for fence in fences))
    except InvalidEvent as fault:
        raise UsageError(fault.message) from None
    return FenceFiles(fences, reader.rejected)


class _FenceIngester(Ingester):
    """It keeps each record that is a fence, and gives the others their fault."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, warn=warn)
        self.fences: dict[str, Fence] = {}
        self._fence_parser = Parser(settings.rules)
        # Zones that were drawn by hand often have a name and no id.
        by_name = settings.model_copy(update={"id_field": "name"})
        self._by_name = None if settings.id_field else Ingester(by_name, warn=warn)

    def admit(self, items: Sequence[InputRecord], *_: object, **__: object) -> list[MappedRecord]:
        records = []
        for item in items:
            mapped = super().admit([item])
            if self._by_name is not None and any(map(_lacks_id, mapped)):
                pairs = zip(mapped, self._by_name.admit([item]), strict=True)
                mapped = [named if _lacks_id(one) and not _lacks_id(named) else one for one, named in pairs]
            records += mapped
        for record in records:
            if record.fault is None:
                try:
                    self._keep(record)
                except Exception as error:
                    record.fault = as_fault(error)
        return records

    def _keep(self, record: MappedRecord) -> None:
        event = from_json(record.value or b"")
        fence = checked_fence(self._fence_parser, event.get("feature_id"), event)
        if self.fences.setdefault(fence.id, fence) != fence:
            raise InvalidEvent(
                Reason.BAD_ID, f"An earlier fence has the id {shown(fence.id)}: give each its own, or set --id-field."
            )


def _lacks_id(record: MappedRecord) -> bool:
    return record.fault is not None and record.fault.reason == Reason.MISSING_ID
