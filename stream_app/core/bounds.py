"""What a feature gives up, oldest first, to keep its edits within bounds. docs/conflicts.md states each bound."""

from typing import Final

from .content import as_event
from .edits import EMPTY, OVERHEAD_BYTES, KeptEdits, size_of
from .event import DELETE, Event
from .fold import fold, without_patched
from .formats.codecs import NULL
from .rules import Rules
from .vectors import common_to, covers, join

# A vehicle that is patched with each position will most likely never be merged, so it keeps few replaced geometries.
_REPLACED_MAX: Final = 8
_REPLACED_BYTES_MAX: Final = 64 * 1024


def stored_size(kept: KeptEdits) -> int:
    return kept.size - OVERHEAD_BYTES + sum([size_of(ancestor) for ancestor in kept.ancestors])


def keep_within_bounds(kept: KeptEdits, rules: Rules) -> int:
    """Returns how many times it has combined edits or dropped an ancestor, which can change how vectors merge."""
    count = 0
    while True:
        is_too_large = stored_size(kept) > 2 * rules.max_record_bytes
        if len(kept.merges) > rules.max_history or kept.merges_size - OVERHEAD_BYTES > rules.max_record_bytes:
            _combine_oldest(kept)
        elif len(kept.shapes) > 1 and (is_too_large or _has_too_many_shapes(kept, rules)):
            if not kept.merges or kept.shapes[1] < kept.merges[0]:
                kept.forget_oldest_shape()
                continue
            _combine_oldest(kept)  # Whether this merge is disjoint must be settled while the shape is known.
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
    """Make the oldest merge and all before it the base. Anything older than that is then stale.

    The base depends on those edits alone, and not on which newer ones have arrived: so it is the same in any order.
    """
    merge = kept.merges[0]
    older = kept.edits[: kept.index_of(merge) + 1]
    content = fold(older, kept.ancestors, kept.shape_known_from())
    base = as_event(content, merge, merge.observed_ns, join([older[0].vector, merge.vector]))
    kept.rebase(len(older), base, [without_patched(one, older) for one in _ancestors_after(older, kept.ancestors)])


def _ancestors_after(older: list[Event], ancestors: list[Event]) -> list[Event]:
    """The states that later editors are most likely to have seen, once these edits are one."""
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
    """A base and its patches as an ancestor. Patched properties are left out, since a newer patch may have cut them."""
    shapes = [edit for edit in edits if edit.replaces() or edit.geometry != NULL]
    if not shapes:
        return []
    first = shapes[0]
    properties = first.properties if first.replaces() and first.op != DELETE else EMPTY
    return [first.with_content(shapes[-1].geometry, properties).with_rule("merge")]
