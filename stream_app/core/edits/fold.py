"""Folds a feature's edits into its content: an optional base, and then patches and merges in the total order."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, Final

from ..event import DELETE, PATCH, UPSERT, Event
from ..formats.codecs import canonical_json, from_json
from .content import Content, content_of, patched, step
from .vectors import Vector, common_to, covers, join

# A common ancestor may itself be a merge, so many concurrent editors could need exponentially many of them. An ancestor
# counts as unknown beyond this many in one fold, or beyond this many generations.
_ANCESTORS_MAX: Final = 500
_GENERATIONS_MAX: Final = 100


class _Node:
    def __init__(self, edit: Event, vector: Vector, content: Content | None) -> None:
        self.edit, self.vector = edit, vector
        self.content = content  # None for a subtraction, which is applied after the other nodes are merged.


def fold(edits: list[Event], ancestors: list[Event], shape_known_from: Event | None) -> Content:
    """The content after all the edits. The arguments are the parts of a `kept.KeptEdits`."""
    if any(edit.vector for edit in edits):
        return _EditGraph(edits, ancestors, shape_known_from).content()
    content = content_of(None)
    for group in _groups(edits):
        content = patched(content, group) if group[-1].op == PATCH else step(content, group[-1], shape_known_from)
    return content


def _groups(edits: list[Event]) -> Iterator[list[Event]]:
    """Each edit alone, except that adjacent patches form one group, since a feature may keep thousands of them."""
    for are_patches, group in groupby(edits, key=lambda edit: edit.op == PATCH):
        members = list(group)
        yield from [members] if are_patches else ([edit] for edit in members)


def count_concurrent(edits: list[Event], common: Vector) -> int:
    """How many of the newest edits are whole shapes that branch from one ancestor, whose vector is `common`.

    Any two of them must share exactly `common`. Returns 0 if `common` does not cover all the earlier edits.
    """
    unseen: list[tuple[str, int]] = []
    count = 0
    for edit in reversed(edits):
        if edit.op != UPSERT or edit.resolution == "subtract" or not edit.vector or edit.vector == common:
            break
        if not covers(edit.vector, common):
            break
        unseen += edit.vector.items() - common.items()
        count += 1
    is_seen = all(covers(common, edit.vector) for edit in edits[: len(edits) - count] if edit.vector)
    return count if is_seen and len(dict(unseen)) == len(unseen) else 0


def ancestor_of(
    edits: list[Event], ancestors: list[Event], shape_known_from: Event | None, common: Vector
) -> tuple[Content | None, bool]:
    """The content at the vector `common`, or None if it is unknown; and whether it lies among combined edits."""
    graph = _EditGraph(edits, ancestors, shape_known_from)
    return graph.ancestor(common, tuple(range(len(graph.nodes)))), graph.needs_combined_edits


def without_patched(ancestor: Event, edits: list[Event]) -> Event:
    """An ancestor that is made of combined edits, without the properties that the patches among `edits` set.

    The ancestor has an older patch's value for such a property only if it was combined before the newer patch arrived
    and removed that value. A merge against those values would therefore depend on the order of arrival.
    """
    patches = [edit for edit in edits if edit.op == PATCH]
    if not patches or ancestor.op == DELETE or ancestor.with_rule("lww").is_as_sent():
        return ancestor
    if ancestor.vector and ancestor.with_rule("merge").is_as_sent():
        return ancestor
    named = {name for patch in patches for name in from_json(patch.properties)}
    properties = {name: value for name, value in from_json(ancestor.properties).items() if name not in named}
    return ancestor.with_content(ancestor.geometry, canonical_json(properties))


class _EditGraph:
    """Edits as a graph of ancestry. Of two edits with equal vectors, the later in the total order is the descendant."""

    def __init__(self, edits: list[Event], ancestors: list[Event], shape_known_from: Event | None) -> None:
        self.nodes = [_Node(one, one.vector or {}, content_of(without_patched(one, edits))) for one in ancestors]
        self._merged: dict[tuple[int, ...], Content] = {}
        self._ancestors = self._generation = 0
        self._shape_known_from = shape_known_from
        self._combined: Vector | None = None  # The base's vector, if the base is made of combined edits.
        self.needs_combined_edits = False
        if edits[0].replaces() and not edits[0].is_as_sent():
            self._combined = edits[0].vector or {}
            edits = [without_patched(edits[0], edits), *edits[1:]]
        for group in _groups(edits):
            self.nodes.append(self._node(group))

    def content(self) -> Content:
        content = self._merge(tuple(range(len(self.nodes))))
        content.needs_combined_edits = self.needs_combined_edits
        return content

    def _node(self, group: list[Event]) -> _Node:
        edit = group[-1]
        if edit.vector:
            return _Node(edit, edit.vector, None if edit.resolution == "subtract" else content_of(edit))
        # An edit with no vector descends from all older edits.
        vector = join(node.vector for node in self.nodes)
        if edit.op == PATCH:
            return _Node(edit, vector, patched(self.content(), group))
        replaces = bool(vector) and edit.resolution == "merge"
        return _Node(edit, vector, content_of(edit) if replaces else step(self.content(), edit, self._shape_known_from))

    def _merge(self, members: tuple[int, ...]) -> Content:
        if members in self._merged:
            return self._merged[members]
        heads: list[_Node] = []
        nodes = [self.nodes[index] for index in members]
        for node in nodes:
            if node.content is not None and not any(_descends(head, node) for head in heads):
                heads = [*(head for head in heads if not _descends(node, head)), node]
        content = content_of(None)
        vector: Vector | None = None
        for head in heads:
            assert head.content is not None
            content = (
                head.content if vector is None else self._join(content, vector, head.content, head.vector, members)
            )
            vector = join((vector, head.vector))
        for node in nodes:
            if node.content is None and not any(_descends(head, node) for head in heads):
                content = _cut(content, node, heads)
        self._merged[members] = content
        return content

    def _join(self, older: Content, a: Vector, newer: Content, b: Vector, members: tuple[int, ...]) -> Content:
        return merge_concurrent(self.ancestor(common_to(a, b), members), older, newer) if older.alive else newer

    def ancestor(self, common: Vector, members: tuple[int, ...]) -> Content | None:
        """The content that both sides had seen, or None unless all the edits that made it are among `members`."""
        if self._combined is not None and covers(self._combined, common):
            self.needs_combined_edits = True
        seen = tuple(index for index in members if covers(common, self.nodes[index].vector))
        if not 0 < len(seen) < len(members) or join(self.nodes[index].vector for index in seen) != common:
            return None
        if seen not in self._merged:
            if self._ancestors == _ANCESTORS_MAX or self._generation == _GENERATIONS_MAX:
                return None
            self._ancestors += 1
            self._generation += 1
            self._merge(seen)
            self._generation -= 1
        return self._merged[seen]


def merge_concurrent(ancestor: Content | None, older: Content, newer: Content) -> Content:
    """A three-way merge against the ancestor, or a union if the ancestor is unknown."""
    from ..geometry import shapes

    if ancestor is None:
        strategy, geometry = "union", shapes.unite(older.geometry, newer.geometry)
        properties = older.properties | newer.properties
    else:
        strategy, geometry = "three_way", shapes.merge_three_ways(ancestor.geometry, older.geometry, newer.geometry)
        properties = _merge_properties(ancestor.properties, older.properties, newer.properties)
    return Content(geometry, properties, dict.fromkeys(older.strategies | newer.strategies, strategy))


def _cut(content: Content, cut: _Node, heads: list[_Node]) -> Content:
    clipped = step(content, cut.edit)
    if all(head.edit < cut.edit or _descends(cut, head) for head in heads):
        return clipped
    return Content(clipped.geometry, clipped.properties | content.properties, clipped.strategies)


def _descends(a: _Node, b: _Node) -> bool:
    return b.edit < a.edit if a.vector == b.vector else covers(a.vector, b.vector)


def _merge_properties(ancestor: dict[str, Any], older: dict[str, Any], newer: dict[str, Any]) -> dict[str, Any]:
    merged = {}
    for name in older | newer:
        side = older if _encoded(newer, name) == _encoded(ancestor, name) else newer
        if name in side:
            merged[name] = side[name]
    return merged


def _encoded(properties: dict[str, Any], name: str) -> bytes | None:
    # Values are compared as JSON, since Python takes 1 and true to be equal.
    return canonical_json(properties[name]) if name in properties else None
