"""Gives an id to each fence that has no id or name of its own.

Such an id ends in a digest of the fence's shape and properties. It is therefore the same in every load, whatever the
order of the records, and no different fence in any file has it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256

from msgspec import structs

from ...core.fences.fence import ID_BYTES_MAX, Fence
from ...core.formats.codecs import NULL, from_json
from ...text import counted
from ..files import AmbiguousInput
from ..mapping.fields import is_blank
from .drafts import Draft, FenceFile, IdSource

_DIGEST_LENGTH = 12
_UNSET_IDS = ("0", "-1")  # ArcGIS, for one, gives every shape that is drawn the `Id` 0.
# A name such as `site_code` or `DepotName`. A drawing tool's own members, such as `_leaflet_id`, do not match.
_KEY = re.compile(r"(?!_)(.*(id|code|name|key|ref|number|title|label)|(.*[\W_])?(no|nr|num))", re.IGNORECASE)
_PLACES = ("site", "zone", "depot", "place", "location", "fence", "geofence", "stop", "station", "store")


def name_fences(files: Sequence[FenceFile], say: Callable[[str], object]) -> None:
    """Settle the ids of the files' drafts. Fences that the user gave the same id still share it."""
    files = [file for file in files if file.finds_ids]
    shared = _shared_ids(files)
    for file in files:
        _drop_unset_ids(file, shared)
    shared = _shared_ids(files)
    for file in files:
        _refuse_if_keyed(file)
        nameless = [
            (draft, fence.id)
            for draft, fence in _fences([file])
            if draft.source is IdSource.NONE or (draft.source is IdSource.NAME and fence.id in shared)
        ]
        for draft, label in nameless:
            if draft.source is IdSource.NAME:
                draft = file.drafts[draft.index] = file.draft(draft.index, IdSource.NONE)
            if isinstance(draft.outcome, Fence):
                draft.outcome = _with_made_id(draft.outcome, label)
        if nameless:
            say(
                f"{file.input.name} has {counted(len(nameless), 'fence')} with no id or name of its own. Such a fence "
                "gets an id that changes whenever the fence is edited: name it, or set --id-field, for a lasting one."
            )


def _fences(files: Iterable[FenceFile]) -> Iterator[tuple[Draft, Fence]]:
    """The valid fences, without the removals."""
    for file in files:
        for draft in file.drafts:
            if isinstance(draft.outcome, Fence) and draft.outcome.geometry != NULL:
                yield draft, draft.outcome


def _shared_ids(files: Iterable[FenceFile]) -> set[str]:
    """The ids that different fences have."""
    forms = defaultdict(set)
    for draft, fence in _fences(files):
        if draft.source is not IdSource.NONE:
            forms[fence.id].add(fence.content)
    return {fence_id for fence_id, of_id in forms.items() if len(of_id) > 1}


def _drop_unset_ids(file: FenceFile, shared: set[str]) -> None:
    """Go by name where a shared id is a placeholder, or is the same throughout a file whose names differ."""
    by_field = [(draft.index, fence.id) for draft, fence in _fences([file]) if draft.source is IdSource.FIELD]
    unset, ids = shared.intersection(_UNSET_IDS), {fence_id for _, fence_id in by_field}
    if len(ids) == 1 and ids <= shared and len({file.mapped(IdSource.NAME)[at].key for at, _ in by_field}) > 1:
        unset |= ids
    for index, fence_id in by_field:
        if fence_id in unset:
            file.drafts[index] = file.draft(index, file.source(index, IdSource.NAME))


def _refuse_if_keyed(file: FenceFile) -> None:
    """A field that tells all the fences apart may be their id, and a made id would not outlast an edit as that does."""
    fences = list(_fences([file]))
    if not fences or any(draft.source is not IdSource.NONE for draft, _ in fences):
        return
    rows = [from_json(fence.properties) for _, fence in fences]
    for name in rows[0]:
        if _KEY.fullmatch(name) or name.lower() in _PLACES:
            values = {str(value) for row in rows if type(value := row.get(name)) in (str, int) and not is_blank(value)}
            if len(values) == len(rows):
                raise AmbiguousInput(
                    f"{file.input.name} has no obvious id or name for its fences: set --id-field, as to `{name[:60]}`."
                )


def _with_made_id(fence: Fence, label: str) -> Fence:
    digest = sha256(fence.geometry + fence.properties).hexdigest()[:_DIGEST_LENGTH]
    start = label.encode()[: ID_BYTES_MAX - _DIGEST_LENGTH - 1].decode(errors="ignore")
    return structs.replace(fence, id=f"{start}-{digest}")
