"""Computes a feature's content after one more edit: incrementally if that gives the same bytes, or by a full fold.

An edit that arrives in order costs one step, or two if the oldest edit must be combined to make room. Any other costs
up to one step for each kept edit.
"""

from ..event import PATCH, Event
from ..formats.codecs import NULL, canonical_json, from_json
from ..rules import Rules
from .content import Content, content_of, patched, step
from .fold import ancestor_of, count_concurrent, fold, merge_concurrent
from .kept import KeptEdits
from .limits import keep_within_bounds
from .vectors import Vector, common_to, covers


def content_with(event: Event, kept: KeptEdits, state: Event | None, rules: Rules) -> tuple[Content, str | None]:
    """Add the event to the edits. Returns the new content, and the strategy that applied the event or None.

    `state` is the feature's state before the event. Pass None to force a full fold.
    """
    is_last_patch = state is not None and event.op == PATCH and _touches_only_last_patches(event, kept)
    concurrent = kept.concurrent
    part = kept.add(event)
    counts = part is not None and kept.counts(part)
    edits, ancestors, known_from = kept.edits[:], kept.ancestors, kept.shape_known_from()
    combined = keep_within_bounds(kept, rules)
    content: Content | None = None
    if state is not None and is_last_patch and not (combined and kept.vectors):
        is_shape_replaced = part is not None and part.geometry != NULL and part.arrival != kept.shapes[-1].arrival
        parts = [] if part is None else [part.with_content(NULL, part.properties) if is_shape_replaced else part]
        content = patched(content_of(state), parts)
    elif state is not None and edits[-1] is event and event.op != PATCH:
        if not kept.vectors:
            content = step(content_of(state), event)
        elif event.resolution == "merge" and (not event.vector or covers(event.vector, state.vector or {})):
            content = content_of(event)
        elif combined <= 1:
            content = _with_concurrent(state, edits, ancestors, known_from, kept, concurrent)
    strategies = None if content is None else content.strategies
    if content is None:
        content = fold(kept.edits, kept.ancestors, kept.shape_known_from())
        base = kept.edits[0]
        is_combined = combined and (base.arrival == event.arrival or event < base)
        strategies = (fold(edits, ancestors, known_from) if is_combined else content).strategies
    return content, strategies.get(event.arrival) if strategies and counts else None


def _with_concurrent(
    state: Event, edits: list[Event], ancestors: list[Event], known_from: Event | None, kept: KeptEdits,
    concurrent: tuple[int, Vector] | None,
) -> Content | None:  # fmt: skip
    """Merge the last edit into `state`, if it is one of several concurrent edits of one ancestor. Otherwise None.

    `edits`, `ancestors` and `known_from` are from before the limits were enforced, and `kept` is from after. The
    shortcut holds only if enforcing them left the ancestor unchanged.
    """
    event = edits[-1]
    common = common_to(state.vector or {}, event.vector or {})
    if concurrent is not None and concurrent[1] == common and event.resolution == "merge" and event.vector != common:
        count = concurrent[0] + 1
    else:
        count = count_concurrent(edits, common)
    if count < 2 or kept.edits[-1] is not event:
        return None
    ancestor, needs_combined_edits = ancestor_of(edits[: len(edits) - count + 1], ancestors, known_from, common)
    if kept.edits[0] is not edits[0] or kept.ancestors is not ancestors:
        earlier = kept.edits[: max(0, len(kept.edits) - count) + 1]
        after, needs_combined_edits = ancestor_of(earlier, kept.ancestors, kept.shape_known_from(), common)
        if _written(after) != _written(ancestor):
            return None
    kept.concurrent = min(count, len(kept.edits)), common
    content = merge_concurrent(ancestor, content_of(state), content_of(event))
    content.needs_combined_edits = needs_combined_edits
    return content


def _written(content: Content | None) -> tuple[bytes, bytes] | None:
    return None if content is None else (content.geometry, canonical_json(content.properties))


def _touches_only_last_patches(patch: Event, kept: KeptEdits) -> bool:
    """Whether the patch can be applied to the current state without redoing any merge.

    No merge may be newer than the patch. With vectors, none may be newer than a patch that this one takes properties
    from either, since that patch may become empty and be removed.
    """
    if not kept.merges:
        return True
    rivals = [kept.owners.get(name, patch) for name in from_json(patch.properties)] if kept.vectors else []
    return kept.merges[-1] < min([patch, *rivals])
