"""A feature's content from its edits: an optional whole event, then patches and merges, in the total order."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, Final

from .event import DELETE, PATCH, Event
from .formats.codecs import NULL, canonical_json, from_json

Vector = dict[str, int]

# Common ancestors are themselves merges, and a tangle of editors could need exponentially many.
# Past this number in one fold, or this many generations back, an ancestor counts as unknown.
_ANCESTORS_MAX: Final = 500
_GENERATIONS_MAX: Final = 100


class Content:
    """What a feature holds after some of its edits. It is never changed in place."""

    def __init__(
        self, geometry: bytes, properties: dict[str, Any], strategies: dict[int, str], alive: bool = True
    ) -> None:
        self.geometry, self.properties, self.alive = geometry, properties, alive
        self.strategies = strategies  # The edits that count in it, by arrival, and the strategy that took each in.


class _Node:
    def __init__(self, edit: Event, vector: Vector, content: Content | None) -> None:
        self.edit, self.vector = edit, vector
        self.content = content  # None for a subtraction, which is applied to the merge of the other nodes.


def content_of(event: Event | None) -> Content:
    if event is None:
        return Content(NULL, {}, {}, alive=False)
    if event.op == DELETE:
        return Content(NULL, {}, {event.arrival: "replace"}, alive=False)
    return Content(event.geometry, from_json(event.properties), {event.arrival: "replace"})


def fold(edits: list[Event]) -> Content:
    if any(edit.vector for edit in edits):
        return _History(edits).content()
    # Only the newest patch of the geometry is kept. Whether a merge before it met the feature's shape at the time is
    # then unknown, so such a merge counts as having met it.
    newest_shape = max((edit for edit in edits if edit.op == PATCH and edit.geometry != NULL), default=None)
    content = content_of(None)
    for group in _groups(edits):
        edit = group[-1]
        if edit.op == PATCH:
            content = _patched(content, group)
        else:
            content = step(content, edit, assume_they_meet=newest_shape is not None and edit < newest_shape)
    return content


def _groups(edits: list[Event]) -> Iterator[list[Event]]:
    """Each edit alone, but neighbouring patches together: there may be one for each of thousands of properties."""
    for are_patches, group in groupby(edits, key=lambda edit: edit.op == PATCH):
        members = list(group)
        yield from [members] if are_patches else ([edit] for edit in members)


def _patched(content: Content, patches: list[Event]) -> Content:
    geometry, properties, strategies = content.geometry, dict(content.properties), dict(content.strategies)
    for patch in patches:
        strategies[patch.arrival] = "patch"
        if patch.geometry != NULL:
            geometry = patch.geometry
        for name, value in from_json(patch.properties).items():
            if value is None:
                properties.pop(name, None)
            else:
                properties[name] = value
    return Content(geometry, properties, strategies)


def step(content: Content, edit: Event, *, assume_they_meet: bool = False) -> Content:
    """Apply one upsert or delete to everything older."""
    if edit.replaces():
        return content_of(edit)
    merged = content.properties | from_json(edit.properties)

    from .geometry import shapes

    if edit.resolution == "subtract":
        strategy, geometry = "subtract", shapes.subtract(content.geometry, edit.geometry)
    elif assume_they_meet or NULL in (content.geometry, edit.geometry) or shapes.meet(content.geometry, edit.geometry):
        strategy, geometry = "union", shapes.unite(content.geometry, edit.geometry)
    else:
        return content_of(edit)
    return Content(geometry, merged, content.strategies | {edit.arrival: strategy})


def join(vectors: Iterable[Vector | None]) -> Vector:
    """The lowest vector that descends from them all."""
    joined: Vector = {}
    for vector in vectors:
        for name, count in (vector or {}).items():
            joined[name] = max(count, joined.get(name, 0))
    return dict(sorted(joined.items()))


class _History:
    """Edits as a graph of descent. Of two edits with one vector, the later in the total order descends."""

    def __init__(self, edits: list[Event]) -> None:
        self._nodes: list[_Node] = []
        self._merged: dict[tuple[int, ...], Content] = {}
        self._ancestors = self._generation = 0
        for group in _groups(edits):
            self._nodes.append(self._node(group))

    def content(self) -> Content:
        return self._merge(tuple(range(len(self._nodes))))

    def _node(self, group: list[Event]) -> _Node:
        edit = group[-1]
        if edit.vector:
            return _Node(edit, edit.vector, None if edit.resolution == "subtract" else content_of(edit))
        # An edit with no vector descends from all older edits.
        vector = join(node.vector for node in self._nodes)
        if edit.op == PATCH:
            return _Node(edit, vector, _patched(self.content(), group))
        replaces = bool(vector) and edit.resolution == "merge"
        return _Node(edit, vector, content_of(edit) if replaces else step(self.content(), edit))

    def _merge(self, members: tuple[int, ...]) -> Content:
        if members in self._merged:
            return self._merged[members]
        heads: list[_Node] = []
        nodes = [self._nodes[index] for index in members]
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
        from .geometry import shapes

        if not older.alive:
            return newer
        ancestor = self._ancestor({name: min(count, b[name]) for name, count in a.items() if name in b}, members)
        if ancestor is None:
            strategy, geometry = "union", shapes.unite(older.geometry, newer.geometry)
            properties = older.properties | newer.properties
        else:
            strategy, geometry = "three_way", shapes.merge_three_ways(ancestor.geometry, older.geometry, newer.geometry)
            properties = _merge_properties(ancestor.properties, older.properties, newer.properties)
        return Content(geometry, properties, dict.fromkeys(older.strategies | newer.strategies, strategy))

    def _ancestor(self, common: Vector, members: tuple[int, ...]) -> Content | None:
        """The content that both sides saw, if the edits that made it are all here."""
        seen = tuple(index for index in members if _covers(common, self._nodes[index].vector))
        if not 0 < len(seen) < len(members) or join(self._nodes[index].vector for index in seen) != common:
            return None
        if seen not in self._merged:
            if self._ancestors == _ANCESTORS_MAX or self._generation == _GENERATIONS_MAX:
                return None
            self._ancestors += 1
            self._generation += 1
            self._merge(seen)
            self._generation -= 1
        return self._merged[seen]


def _cut(content: Content, cut: _Node, heads: list[_Node]) -> Content:
    clipped = step(content, cut.edit)
    if all(head.edit < cut.edit or _descends(cut, head) for head in heads):
        return clipped
    return Content(clipped.geometry, clipped.properties | content.properties, clipped.strategies)


def _covers(a: Vector, b: Vector) -> bool:
    return all(a.get(name, 0) >= count for name, count in b.items())


def _descends(a: _Node, b: _Node) -> bool:
    return b.edit < a.edit if a.vector == b.vector else _covers(a.vector, b.vector)


def _merge_properties(ancestor: dict[str, Any], older: dict[str, Any], newer: dict[str, Any]) -> dict[str, Any]:
    merged = {}
    for name in older | newer:
        side = older if _spelling(newer, name) == _spelling(ancestor, name) else newer
        if name in side:
            merged[name] = side[name]
    return merged


def _spelling(properties: dict[str, Any], name: str) -> bytes | None:
    # Values are compared as JSON, since Python takes 1 and true to be equal.
    return canonical_json(properties[name]) if name in properties else None
