"""Reads fences from any kind of file that `send` reads. Each file is read whole before its fences are settled."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ...core.faults import InvalidEvent, Reason, shown
from ...core.fences.fence import FENCES_MAX, Fence
from ...errors import StreamAppError, UsageError
from ...settings import Settings
from ..files import AmbiguousInput, InputFile
from ..ingester import Ingester, InputRecord
from ..mapping.faults import Ambiguous
from ..sending import FileReader, print_to_stderr, warn
from .drafts import FenceFile
from .mapping import MAPPING, FenceFlags, fence_mapping, with_mapping
from .naming import name_fences
from .records import check_fence_limits
from .template import FenceTemplate
from .traccar import read_areas

_NO_FLAGS, _NO_TEMPLATE = FenceFlags(), FenceTemplate()
_RECORDS_MAX = 2 * FENCES_MAX  # A file may also have removals and repeats.


class FenceFiles(NamedTuple):
    fences: list[Fence]
    rejected: int  # Each rejected record has been printed on standard error, with its reason.


def read_fences(
    names: Sequence[str], settings: Settings, flags: FenceFlags = _NO_FLAGS, template: FenceTemplate = _NO_TEMPLATE
) -> FenceFiles:
    """Read the files with the mapping `mappings.fences` and the flags, and not with the events' mapping."""
    try:
        return _read(names, settings, flags, template)
    except StreamAppError as error:
        raise type(error)(flags.reworded(str(error))) from None


def _read(names: Sequence[str], settings: Settings, flags: FenceFlags, template: FenceTemplate) -> FenceFiles:
    def say(text: str) -> None:
        print_to_stderr(flags.reworded(text))

    @cache  # A file may be mapped more than once.
    def warn_once(text: str) -> None:
        warn(flags.reworded(text))

    mapping, files = fence_mapping(settings, flags), []
    own = with_mapping(settings, mapping)
    reader = FileReader(names, own, MAPPING, ingester=Ingester(own, warn=warn_once), report=say)
    for file in reader.files():
        items = _items(file, reader.ingester if mapping.only_when or mapping.delete_when else None)
        try:
            files.append(
                FenceFile(file, items, with_mapping(settings, read_areas(items, mapping)), template, warn_once)
            )
        except InvalidEvent as fault:
            raise AmbiguousInput(f"{file.name}: {fault.message}") from None
        doubts = (draft.outcome for draft in files[-1].drafts if isinstance(draft.outcome, Ambiguous))
        if own.on_ambiguity == "stop" and (doubt := next(doubts, None)):
            raise AmbiguousInput(f"{file.name}: {doubt.message}")
    name_fences(files, say)
    fences: dict[str, Fence] = {}
    for draft in (draft for one in files for draft in one.drafts):
        outcome = draft.outcome
        if isinstance(outcome, Fence) and fences.setdefault(outcome.id, outcome) != outcome:
            outcome = InvalidEvent(
                Reason.BAD_ID, f"An earlier fence has the id {shown(outcome.id)}: give each its own, or set --id-field."
            )
        if isinstance(outcome, InvalidEvent):
            reader.report_rejected(outcome, draft.file.input.place(draft.record.item.offset), draft.record.index)
    check_fence_limits(fences.values())
    return FenceFiles(list(fences.values()), reader.rejected)


def _items(file: InputFile, conditions: Ingester | None) -> list[InputRecord]:
    """All of the file's items, but for those that the `conditions` skip."""
    items: list[InputRecord] = []
    for batch in file.batches():
        items += {id(one.item): one.item for one in conditions.admit(batch)}.values() if conditions else batch
        if len(items) > _RECORDS_MAX:
            raise UsageError(
                f"{file.name} is far past the limit of {FENCES_MAX:,} fences: choose some with --only-when."
            )
    file.refuse_if_blank("it is not taken for a set of fences")
    return items
