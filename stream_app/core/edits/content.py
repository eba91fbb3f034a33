"""A feature's geometry and properties, and how one patch, upsert or merge changes them."""

from typing import Any

from ..event import DELETE, NO_EXTRAS, UPSERT, Event, Extras
from ..formats.codecs import NULL, canonical_json, from_json
from .vectors import Vector


class Content:
    """A feature's geometry and properties after some of its edits. Each edit makes a new object."""

    def __init__(
        self, geometry: bytes, properties: dict[str, Any], strategies: dict[int, str], alive: bool = True
    ) -> None:
        self.geometry, self.properties, self.alive = geometry, properties, alive
        self.strategies = strategies  # The strategy that applied each contributing edit, by arrival number.
        # Whether a merge needed an ancestor from among edits that were already combined.
        self.needs_combined_edits = False


def content_of(event: Event | None) -> Content:
    if event is None:
        return Content(NULL, {}, {}, alive=False)
    if event.op == DELETE:
        return Content(NULL, {}, {event.arrival: "replace"}, alive=False)
    return Content(event.geometry, from_json(event.properties), {event.arrival: "replace"})


def patched(content: Content, patches: list[Event]) -> Content:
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


def step(content: Content, edit: Event, shape_known_from: Event | None = None) -> Content:
    """Apply one upsert or delete to the content of all older edits.

    A merge unites shapes that meet, and replaces a disjoint one. It is never disjoint if either geometry is null, nor
    before `shape_known_from`, where the feature's shape is no longer known.
    """
    if edit.replaces():
        return content_of(edit)
    assume_they_meet = shape_known_from is not None and edit < shape_known_from
    merged = content.properties | from_json(edit.properties)

    from ..geometry import shapes

    if edit.resolution == "subtract":
        strategy, geometry = "subtract", shapes.subtract(content.geometry, edit.geometry)
    elif assume_they_meet or NULL in (content.geometry, edit.geometry) or shapes.meet(content.geometry, edit.geometry):
        strategy, geometry = "union", shapes.unite(content.geometry, edit.geometry)
    else:
        return content_of(edit)
    return Content(geometry, merged, content.strategies | {edit.arrival: strategy})


def as_event(content: Content, newest: Event, observed_ns: int, vector: Vector) -> Event:
    """The content as an upsert or a delete, which takes the place of its `newest` edit in the order."""
    extras: Extras = newest.versioned, newest.source, newest.idempotency_key, "lww", vector or None
    return newest.rewritten(
        observed_ns,
        UPSERT if content.alive else DELETE,
        content.geometry,
        canonical_json(content.properties) if content.alive else NULL,
        None if extras == NO_EXTRAS else extras,
    )
