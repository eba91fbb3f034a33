"""What an event does to its feature: it is a duplicate, it is stale, or it gives a new state."""

from typing import Final
from zlib import crc32

from .event import DELETE, NO_EXTRAS, PATCH, UPSERT, Event, Extras
from .faults import InvalidEvent, Reason, too_large
from .fold import Content, content_of, fold, join, step
from .formats.codecs import NULL, canonical_json, from_json
from .formats.times import format_time
from .rules import Rules
from .state.features import Feature

# A feature remembers the checksums of its last 16 revisions.
_RECENT_BYTES: Final = 16 * 4


class Resolved:
    def __init__(self, edits: list[Event], current: Event, strategy: str | None) -> None:
        self.edits = edits  # Kept even when the event is stale, since it may be the ancestor of later edits.
        self.current = current
        self.strategy = strategy  # None when the event is stale: newer edits cover all that it sets.


def edits_of(feature: Feature) -> list[Event]:
    return feature.edits or ([] if feature.current is None else [feature.current])


def is_duplicate(event: Event, twin: Event, *, reduced: bool = False) -> bool:
    """Whether it repeats another event of its instant."""
    # A kept edit may have been `reduced` to the part that still counts, so only its checksum can be compared.
    if event.checksum == twin.checksum and (
        reduced or (event.geometry == twin.geometry and event.properties == twin.properties)
    ):
        return True
    key = event.idempotency_key
    return key is not None and key == twin.idempotency_key


def is_superseded(event: Event, feature: Feature) -> bool:
    """Whether a newer upsert or delete has replaced everything that the event sets."""
    oldest = feature.edits[0] if feature.edits else feature.current
    return oldest is not None and oldest.replaces() and event < oldest


def supersedes(event: Event, feature: Feature) -> bool:
    """Whether the event replaces everything that the feature has."""
    newest = feature.edits[-1] if feature.edits else feature.current
    return event.replaces() and (newest is None or newest < event)


def is_redelivery(event: Event, feature: Feature) -> bool:
    """Whether it gave one of the feature's last 16 revisions."""
    return _lists(feature.recent, event.checksum.to_bytes(4, "big")) or _lists(feature.recent_keys, _key_mark(event))


def remember(event: Event, feature: Feature) -> None:
    feature.recent = feature.recent[4 - _RECENT_BYTES :] + event.checksum.to_bytes(4, "big")
    if event.idempotency_key is not None:
        feature.recent_keys = feature.recent_keys[4 - _RECENT_BYTES :] + _key_mark(event)


def resolve(event: Event, feature: Feature, rules: Rules) -> Resolved:
    """The feature with one more event, which neither supersedes it nor is superseded. May raise InvalidEvent.

    Which edits are kept depends only on the set of events, and the content only on those edits: so it converges.
    """
    before = edits_of(feature)
    edits = _without_overridden([*(edit for edit in before if not (event.replaces() and edit < event)), event])
    try:
        # Where the edits are a plain sequence, one more step gives the same bytes as folding them all again.
        in_sequence = edits[-1] is event and event.op == UPSERT and not any(edit.vector for edit in edits)
        content = step(content_of(feature.current), event) if in_sequence else fold(edits)
        current = _as_event(content, edits)
        edits = _within_bounds(edits, rules)
    except _geos_error() as error:
        raise _merge_failed(event, feature, str(error)) from None
    size = max(_size([current]), _size(edits) // 2)
    if size > rules.max_record_bytes:
        fault = too_large("With this edit the feature", size, rules.max_record_bytes)
        raise fault if event.resolution == "lww" else _merge_failed(event, feature, fault.message)
    strategy = content.strategies.get(event.arrival)
    if strategy is None and (feature.current is None or _published(current) != _published(feature.current)):
        strategy = "refold"
    return Resolved(edits, current, strategy)


def _without_overridden(edits: list[Event]) -> list[Event]:
    """In order, with each patch cut down to what no newer patch sets."""
    kept: list[Event] = []
    named: set[str] = set()
    has_geometry = False
    for edit in sorted(edits, reverse=True):
        if edit.op == PATCH:
            properties = from_json(edit.properties)
            own = {name: value for name, value in properties.items() if name not in named}
            geometry = NULL if has_geometry else edit.geometry
            if kept and not own and geometry == NULL:
                continue
            if len(own) < len(properties) or geometry != edit.geometry:
                edit = edit.rewritten(edit.observed_ns, PATCH, geometry, canonical_json(own), edit.extras())
            named.update(own)
            has_geometry = has_geometry or geometry != NULL
        kept.append(edit)
    return kept[::-1]


def _within_bounds(edits: list[Event], rules: Rules) -> list[Event]:
    """Fold the oldest merges into one whole event until the rest fit. Anything older than that is then stale."""
    while True:
        merges = [index for index, edit in enumerate(edits) if edit.resolution != "lww"]
        if len(merges) <= rules.max_history and _size([edits[index] for index in merges]) <= rules.max_record_bytes:
            return edits
        older, newer = edits[: merges[0] + 1], edits[merges[0] + 1 :]
        folded = _as_event(fold(older), older)
        folded.observed_ns = older[-1].observed_ns
        edits = [folded, *newer]


def _as_event(content: Content, edits: list[Event]) -> Event:
    """The content as a whole event, in the place of the newest edit."""
    newest = edits[-1]
    merged = any(edit.resolution != "lww" for edit in edits)
    vector = join(edit.vector for edit in edits) or None
    extras: Extras = newest.versioned, newest.source, newest.idempotency_key, "lww", vector
    return newest.rewritten(
        max(edit.observed_ns for edit in edits) if merged else newest.observed_ns,
        UPSERT if content.alive else DELETE,
        content.geometry,
        canonical_json(content.properties) if content.alive else NULL,
        None if extras == NO_EXTRAS else extras,
    )


def _published(event: Event) -> tuple[object, ...]:
    return event.geometry, event.properties, event.observed_ns, event.version, event.source, event.vector


def _size(edits: list[Event]) -> int:
    names = sum(len(name) + 10 for edit in edits for name in edit.vector or ())
    return names + sum(len(edit.geometry) + len(edit.properties) for edit in edits) + 100 * (len(edits) - 1)


def _merge_failed(event: Event, feature: Feature, why: str) -> InvalidEvent:
    current = feature.current
    state = "no state" if current is None else f"the state of {format_time(current.observed_ns).decode()}"
    return InvalidEvent(
        Reason.MERGE_FAILED,
        f"The edit of {format_time(event.observed_ns).decode()} could not be joined to {state} by strategy "
        f"`{event.resolution}` ({why.rstrip('.')}): the state is as it was, so send the whole shape as `lww`.",
    )


def _geos_error() -> type[Exception]:
    # Called only while an exception is being matched, so a stream of patches never loads GEOS.
    from shapely.errors import GEOSException

    return GEOSException  # type: ignore[no-any-return]


def _key_mark(event: Event) -> bytes:
    key = event.idempotency_key
    return b"" if key is None else crc32(f"{event.observed_ns} {event.version} {key}".encode()).to_bytes(4, "big")


def _lists(marks: bytes, mark: bytes) -> bool:
    return any(marks[start : start + 4] == mark for start in range(0, len(marks), 4))
