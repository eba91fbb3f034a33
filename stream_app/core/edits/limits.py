"""Keeps a feature's edits within their limits, by combining or dropping the oldest.

A feature keeps up to `max_history` merges, and all that it keeps must fit in twice `max_record_size`. Patches alone are
never combined, so a feature with no merge accepts a patch however late it is.

Combining loses detail. Only two ancestors remain: the last state that an editor built on, and the last edit that was
concurrent with the others. These may lack properties that patches set. And a combined subtraction no longer clips what
a later concurrent edit adds.
"""

from typing import Final

from ..event import DELETE, Event
from ..formats.codecs import NULL
from ..rules import Rules
from .content import as_event
from .fold import fold, without_patched
from .kept import EMPTY, OVERHEAD_BYTES, KeptEdits, size_of
from .vectors import common_to, covers, join

# The limits on replaced geometries for a feature with no merges. A vehicle that is patched with each position will
# probably never be merged, so it need not keep many.
_REPLACED_MAX: Final = 8
_REPLACED_BYTES_MAX: Final = 64 * 1024


def stored_size(kept: KeptEdits) -> int:
    return kept.size - OVERHEAD_BYTES + sum([size_of(ancestor) for ancestor in kept.ancestors])


def keep_within_bounds(kept: KeptEdits, rules: Rules) -> int:
    """Returns how often edits were combined or an ancestor was dropped. Either can change how vectors merge."""
    count = 0
    while True:
        is_too_large = stored_size(kept) > 2 * rules.max_record_bytes
        if len(kept.merges) > rules.max_history or kept.merges_size - OVERHEAD_BYTES > rules.max_record_bytes:
            _combine_oldest(kept)
        elif len(kept.shapes) > 1 and (is_too_large or _has_too_many_shapes(kept, rules)):
            if not kept.merges or kept.shapes[1] < kept.merges[0]:
                kept.forget_oldest_shape()
                continue
            _combine_oldest(kept)  # Whether the oldest merge is disjoint must be decided while the shape is known.
        elif is_too_large and kept.ancestors:
            kept.ancestors = kept.ancestors[:-1]
        elif is_too_large and kept.merges:
            _combine_oldest(kept)
        else:
            return count
        count += 1


def _has_too_many_shapes(kept: KeptEdits, rules: Rules) -> bool:
    replaced = len(kept.shapes) - 1
    if kept.merges or rules.resolution != "lww":
        return replaced > max(_REPLACED_MAX, rules.max_history)
    return replaced > _REPLACED_MAX or sum([len(one.geometry) for one in kept.shapes[:-1]]) > _REPLACED_BYTES_MAX


def _combine_oldest(kept: KeptEdits) -> None:
    """Combine the oldest merge and all older edits into a new base. An event that is older still is then stale.

    The base depends only on those edits, and not on which newer ones have arrived. So it is the same in every order of
    arrival.
    """
    merge = kept.merges[0]
    older = kept.edits[: kept.index_of(merge) + 1]
    content = fold(older, kept.ancestors, kept.shape_known_from())
    base = as_event(content, merge, merge.observed_ns, join([older[0].vector, merge.vector]))
    kept.rebase(len(older), base, [without_patched(one, older) for one in _ancestors_after(older, kept.ancestors)])


def _ancestors_after(older: list[Event], ancestors: list[Event]) -> list[Event]:
    """The ancestors to keep when the `older` edits are combined: those that later editors have most likely seen."""
    merge = older[-1]
    before, vector = (older[0].vector or {}) if len(older) > 1 else {}, merge.vector or {}
    if covers(before, vector):
        return ancestors
    if covers(vector, before):
        return _edited(older[:-1])
    common = common_to(before, vector)
    shared = [one for one in ancestors if covers(common, one.vector or {})][-1:] or ancestors[:1]
    return [*shared, merge] if merge.resolution == "merge" else shared


def _edited(edits: list[Event]) -> list[Event]:
    """A base and its patches as one ancestor, without the patched properties, which a newer patch may have removed."""
    shapes = [edit for edit in edits if edit.replaces() or edit.geometry != NULL]
    if not shapes:
        return []
    first = shapes[0]
    properties = first.properties if first.replaces() and first.op != DELETE else EMPTY
    return [first.with_content(shapes[-1].geometry, properties).with_rule("merge")]
