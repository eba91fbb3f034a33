"""The edits that a feature keeps, so that a late edit can be applied in its proper place among them.

They are stored as one list, with these parts in this order. Each part may be absent.

    the mark       an empty patch that stands for the newest patch whose geometry was dropped to save space
    ancestors      at most two states from before the base, which concurrent edits are merged against
    the base       an upsert or a delete that replaces everything older, or the oldest edits combined into one
    the rest       patches and merges, in the total order

A patch keeps only the properties that no newer patch sets. It keeps its geometry even after a newer patch has replaced
it, since that geometry decides whether a late merge between the two is disjoint.
"""

from bisect import bisect_left, insort
from operator import attrgetter
from typing import Final

from ..event import PATCH, Event
from ..formats.codecs import NULL, canonical_json, from_json, to_json
from .vectors import Vector

EMPTY: Final = b"{}"
# The bytes that a stored edit takes on top of its content.
OVERHEAD_BYTES: Final = 100
_BASE_INDEX_MAX: Final = 3
_SORT_KEY: Final = attrgetter("sort_key")


def size_of(edit: Event) -> int:
    return len(edit.geometry) + len(edit.properties) + (len(to_json(edit.vector)) if edit.vector else 0)


def base_of(stored: list[Event]) -> Event | None:
    for edit in stored[: _BASE_INDEX_MAX + 1]:
        if edit.replaces():
            return edit
    return None


class KeptEdits:
    """A feature's stored edits, with indexes that make adding one edit independent of how many there are."""

    def __init__(self, stored: list[Event]) -> None:
        self.stored = stored  # The list that was passed in, or that `store` last returned. It is never mutated.
        has_mark = len(stored) > 1 and _is_empty(stored[0])
        base = base_of(stored)
        start = int(has_mark) if base is None else stored.index(base)
        self.mark = stored[0] if has_mark else None
        self.ancestors = stored[int(has_mark) : start]
        self.edits = stored[start:]  # The base and the rest.
        self.merges: list[Event] = []  # Subtractions count as merges.
        self.shapes: list[Event] = []  # The patches that have a geometry.
        self.owners: dict[str, Event] = {}  # The patch that sets each property.
        # The bytes of `edits` and of `merges`, and how many edits have a vector.
        self.size = self.merges_size = self.vectors = 0
        # The result of `fold.count_concurrent` and its argument `common`, if the last event computed it.
        self.concurrent: tuple[int, Vector] | None = None
        for edit in self.edits:
            self._index(edit)

    def store(self) -> list[Event]:
        self.stored = ([] if self.mark is None else [self.mark]) + self.ancestors + self.edits
        return self.stored

    def counts(self, edit: Event) -> bool:
        """Whether an edit contributes to the content. False for a patch that is kept only for its replaced geometry."""
        is_replaced = edit.op == PATCH and edit.properties == EMPTY and edit.geometry != NULL
        return not is_replaced or edit is self.shapes[-1]

    def shape_known_from(self) -> Event | None:
        """The oldest patch whose geometry is still kept, if older geometries were dropped. None if none was."""
        return None if self.mark is None else self.shapes[0]

    def at_instant_of(self, event: Event) -> list[Event]:
        start = end = bisect_left(self.edits, event.sort_key, key=_SORT_KEY)
        while end < len(self.edits) and self.edits[end].sort_key == event.sort_key:
            end += 1
        return [edit for edit in self.edits[start:end] if edit.shares_instant(event)]

    def add(self, event: Event) -> Event | None:
        """Add an event that is newer than the base. Returns the part of it that is kept, or None if no part is."""
        self.stored, self.concurrent = [], None
        if event.replaces():
            self._drop(bisect_left(self.edits, event))
            self.ancestors = []
            if self.mark is not None and self.mark < event:
                self.mark = None
        kept = self._take_properties(event) if event.op == PATCH else event
        if _is_empty(kept) and self.edits and kept < self.edits[-1]:
            return None
        _insert_in_order(self.edits, kept)
        self._index(kept)
        if len(self.edits) > 1 and _is_empty(self.edits[-2]):
            self.replace(self.edits[-2], None)  # That empty patch was the newest edit, and was kept only for its time.
        return kept

    def replace(self, edit: Event, other: Event | None) -> None:
        """Replace an edit with another event, or remove it if `other` is None."""
        self.stored = []
        index = self.index_of(edit)
        self._unindex(edit)
        if other is None or (_is_empty(other) and index < len(self.edits) - 1):
            del self.edits[index]
        else:
            self.edits[index] = other
            self._index(other)

    def index_of(self, edit: Event) -> int:
        return self.edits.index(edit, bisect_left(self.edits, edit.sort_key, key=_SORT_KEY))

    def rebase(self, count: int, base: Event, ancestors: list[Event]) -> None:
        """Replace the `count` oldest edits with a new base."""
        self._drop(count)
        self.edits.insert(0, base)
        self._index(base)
        self.ancestors = ancestors

    def forget_oldest_shape(self) -> None:
        oldest = self.shapes[0]
        self.mark = oldest.rewritten(oldest.observed_ns, PATCH, NULL, EMPTY, None)
        self.replace(oldest, oldest.with_content(NULL, oldest.properties))

    def _drop(self, count: int) -> None:
        for edit in self.edits[:count]:
            if edit.op == PATCH and edit.geometry != NULL:
                self.mark = None  # Every dropped geometry is older than this one, so the mark is obsolete.
            self._unindex(edit)
        del self.edits[:count]

    def _take_properties(self, patch: Event) -> Event:
        """Remove the patch's properties from older patches. Returns the patch without those that newer patches set."""
        properties = from_json(patch.properties)
        rivals: dict[Event, list[str]] = {}
        for name in properties:
            if name in self.owners:
                rivals.setdefault(self.owners[name], []).append(name)
        for rival, names in rivals.items():
            is_older = rival < patch
            loser = from_json(rival.properties) if is_older else properties
            for name in names:
                del loser[name]
            if is_older:
                self.replace(rival, rival.with_content(rival.geometry, canonical_json(loser)))
        is_forgotten = self.mark is not None and not self.mark < patch
        return patch.with_content(NULL if is_forgotten else patch.geometry, canonical_json(properties))

    def _index(self, edit: Event) -> None:
        self._count(edit, 1)
        if edit.op == PATCH:
            self.owners.update(dict.fromkeys(from_json(edit.properties), edit))
            if edit.geometry != NULL:
                _insert_in_order(self.shapes, edit)
        elif edit.resolution != "lww":
            _insert_in_order(self.merges, edit)

    def _unindex(self, edit: Event) -> None:
        self._count(edit, -1)
        if edit.op == PATCH:
            for name in from_json(edit.properties):
                del self.owners[name]
            if edit.geometry != NULL:
                self.shapes.remove(edit)
        elif edit.resolution != "lww":
            self.merges.remove(edit)

    def _count(self, edit: Event, sign: int) -> None:
        size = sign * (size_of(edit) + OVERHEAD_BYTES)
        self.size += size
        if edit.resolution != "lww":
            self.merges_size += size
        if edit.vector:
            self.vectors += sign


def _insert_in_order(edits: list[Event], edit: Event) -> None:
    if edits and edit < edits[-1]:
        insort(edits, edit)
    else:
        edits.append(edit)


def _is_empty(edit: Event) -> bool:
    return edit.op == PATCH and edit.geometry == NULL and edit.properties == EMPTY
