"""Compares an event with its feature's state, and combines it with the feature's patches and merges.

Two events share an *instant* if they have the same time and version. `edits/kept.py` explains a feature's edits.
"""

from typing import Final
from zlib import crc32

from .edits.content import Content, as_event
from .edits.kept import KeptEdits, base_of, size_of
from .edits.limits import stored_size
from .edits.refold import content_with
from .edits.vectors import Vector, join
from .event import Event
from .faults import InvalidEvent, Reason, too_large
from .formats.schemas import MAX_VECTOR_LENGTH
from .formats.times import format_time
from .geometry import budget
from .rules import Rules
from .state.features import Feature

# A feature remembers the checksums of its last 16 revisions.
_RECENT_BYTES: Final = 16 * 4
# A feature also remembers its last 64 resets, and a reset does not clear those. A reset that was applied a second time
# would remove the feature again.
_RESETS_BYTES: Final = 64 * 4
# A feature with more edits than this keeps their index in memory. With fewer, it is rebuilt for each event.
_UNINDEXED_MAX: Final = 4

PAST_HISTORY: Final = (
    "A late edit needs older edits than its feature has kept, so the state may differ from what all its events "
    "would give: raise `max_history`, or raise `max_wait` so that edits are put in order first."
)


class Resolved:
    """A feature's edits and state after `resolve` has added an event."""

    def __init__(self, edits: list[Event], current: Event, strategy: str | None, past_history: str = "") -> None:
        self.edits = edits  # Store these even if the event is stale: it may be the ancestor of later edits.
        self.current = current
        self.strategy = strategy  # None if the event is stale, because newer edits replace all that it sets.
        # Why `max_history` may have changed the result: "late" if the event came too late to be applied exactly,
        # "ancestor" if concurrent edits branch from edits that were already combined, and otherwise "".
        self.past_history = past_history


def applied_at_instant_of(event: Event, feature: Feature) -> list[Event]:
    """The applied events that share this event's instant, and which it could therefore repeat or tie with."""
    if feature.edits is None:
        current = feature.current
        return [current] if current is not None and current.shares_instant(event) else []
    kept = _kept_of(feature)
    return [edit for edit in kept.at_instant_of(event) if kept.counts(edit)]


def is_duplicate(event: Event, twin: Event, *, reduced: bool = False) -> bool:
    """Whether `event` repeats `twin`, which shares its instant: by content, or by idempotency key."""
    # With `reduced`, the twin is a kept edit that may have lost content to newer ones. Only its checksum is intact.
    if event.checksum == twin.checksum and (
        reduced or (event.geometry == twin.geometry and event.properties == twin.properties)
    ):
        return not _outranks(event, twin)
    key = event.idempotency_key
    return key is not None and key == twin.idempotency_key


def is_superseded(event: Event, feature: Feature) -> bool:
    """Whether a newer upsert or delete has replaced everything that the event sets."""
    base = base_of(feature.edits) if feature.edits else feature.current
    return base is not None and base.replaces() and event < base


def predates_combined_edits(event: Event, feature: Feature) -> bool:
    """Whether the event is older than edits that are already combined. Had it come sooner, it might have counted."""
    base = base_of(feature.edits) if feature.edits else None
    return base is not None and event < base and event.arrival != base.arrival and not base.is_as_sent()


def supersedes(event: Event, feature: Feature) -> bool:
    """Whether the event replaces everything that the feature has."""
    newest = feature.edits[-1] if feature.edits else feature.current
    return event.replaces() and (newest is None or newest < event)


def is_redelivery(event: Event, feature: Feature) -> bool:
    """Whether the event was already applied, as one of the feature's last 16 revisions."""
    return _contains(feature.recent, event.checksum.to_bytes(4, "big")) or _contains(
        feature.recent_keys, _key_mark(event)
    )


def remember(event: Event, feature: Feature) -> None:
    """Record an applied event for `is_redelivery`."""
    feature.recent = feature.recent[4 - _RECENT_BYTES :] + event.checksum.to_bytes(4, "big")
    if event.idempotency_key is not None:
        feature.recent_keys = feature.recent_keys[4 - _RECENT_BYTES :] + _key_mark(event)


def is_known_reset(event: Event, feature: Feature) -> bool:
    """Whether the event is one of the feature's last 64 resets."""
    return feature.tracking is not None and _contains(feature.tracking.resets, event.checksum.to_bytes(4, "big"))


def remember_reset(event: Event, feature: Feature) -> None:
    tracking = feature.tracked()
    tracking.resets = tracking.resets[4 - _RESETS_BYTES :] + event.checksum.to_bytes(4, "big")


def resolve(event: Event, feature: Feature, rules: Rules) -> Resolved:
    """Add an event that neither supersedes the feature's state nor is superseded by it. May raise InvalidEvent.

    The kept edits depend only on the set of events, and the content only on those edits. So every order of arrival ends
    in the same state.
    """
    kept, before = _kept_of(feature), feature.current
    is_late = _is_shape_forgotten_at(event, kept)
    twin = next((edit for edit in kept.at_instant_of(event) if _is_twin(event, edit)), None)
    if twin is not None and before is not None:
        if not _outranks(event, twin) or (twin.replaces() and not twin.is_as_sent()):
            return Resolved(kept.stored, before, None)
        kept.replace(twin, None)
    try:
        with budget.for_one_record():
            content, strategy = content_with(event, kept, before if twin is None else None, rules)
    except _geos_error() as error:
        raise _merge_failed(event, feature, str(error)) from None
    if before is None or event.replaces():
        vector = join([edit.vector for edit in kept.edits])
    else:
        vector = join([before.vector, event.vector]) if kept.vectors else {}
    current = _state(content, kept, vector, rules)
    _check_limits(event, feature, current, kept, rules)
    if strategy is None and (before is None or _published(current) != _published(before)):
        strategy = "refold"
    if len(kept.edits) > _UNINDEXED_MAX:
        current.kept = kept
    past_history = "late" if is_late else "ancestor" if content.needs_combined_edits else ""
    strategy = "past_history" if is_late and strategy else strategy
    return Resolved(kept.store(), current, strategy, past_history)


def _kept_of(feature: Feature) -> KeptEdits:
    current, edits = feature.current, feature.edits
    if current is None or edits is None:
        return KeptEdits(edits or ([] if current is None else [current]))
    kept = current.kept
    # A rejected event has changed the cached index but not the feature's edits, so the index is then rebuilt.
    if not isinstance(kept, KeptEdits) or kept.stored is not edits:
        kept = KeptEdits(edits)
        # The cycle collector does not track events. A state that is itself one of the edits must not refer to their
        # index, or neither would ever be freed.
        current.kept = kept if len(edits) > _UNINDEXED_MAX and current is not base_of(edits) else None
    return kept


def _is_shape_forgotten_at(event: Event, kept: KeptEdits) -> bool:
    known_from = kept.shape_known_from()
    return known_from is not None and event.resolution != "lww" and event < known_from


def _is_twin(event: Event, edit: Event) -> bool:
    return (event.op, event.precedence, event.checksum) == (edit.op, edit.precedence, edit.checksum)


def _outranks(event: Event, twin: Event) -> bool:
    """Of two events with the same instant and content, the one with the greater labels wins, in any arrival order."""
    return event.precedence == twin.precedence and twin.labels() < event.labels()


def _state(content: Content, kept: KeptEdits, vector: Vector, rules: Rules) -> Event:
    newest = kept.edits[-1]
    observed_ns = newest.observed_ns
    if kept.merges and rules.order_by == "version":
        observed_ns = max([edit.observed_ns for edit in kept.edits if kept.counts(edit)])
    return as_event(content, newest, observed_ns, vector)


def _check_limits(event: Event, feature: Feature, current: Event, kept: KeptEdits, rules: Rules) -> None:
    editors = len(current.vector or ())
    if editors > MAX_VECTOR_LENGTH and editors > len((feature.current or event).vector or ()):
        raise _merge_failed(event, feature, f"its vector would have more than {MAX_VECTOR_LENGTH:,} editors")
    size = max(size_of(current), stored_size(kept) // 2)
    if size > rules.max_record_bytes:
        fault = too_large("With this edit the feature", size, rules.max_record_bytes)
        if size_of(current) <= rules.max_record_bytes:
            fault.message = (
                f"The patches that the feature keeps have {stored_size(kept):,} bytes, past twice `max_record_size`: "
                "send the whole feature as an upsert, which ends them."
            )
        raise fault if event.resolution == "lww" else _merge_failed(event, feature, fault.message)


def _published(event: Event) -> tuple[object, ...]:
    """The fields that a revision shows."""
    return event.geometry, event.properties, event.observed_ns, event.version, event.labels(), event.vector


def _merge_failed(event: Event, feature: Feature, why: str) -> InvalidEvent:
    current = feature.current
    state = "no state" if current is None else f"the state of {format_time(current.observed_ns).decode()}"
    return InvalidEvent(
        Reason.MERGE_FAILED,
        f"The edit of {format_time(event.observed_ns).decode()} could not be joined to {state} by strategy "
        f"`{event.resolution}` ({why.rstrip('.')}): the state is as it was, so send the whole shape as `lww`.",
    )


def _geos_error() -> type[Exception]:
    # This is called only while an exception is being matched, so a stream of patches never loads GEOS.
    from shapely.errors import GEOSException

    return GEOSException  # type: ignore[no-any-return]


def _key_mark(event: Event) -> bytes:
    key = event.idempotency_key
    return b"" if key is None else crc32(f"{event.observed_ns} {event.version} {key}".encode()).to_bytes(4, "big")


def _contains(marks: bytes, mark: bytes) -> bool:
    """Whether a string of 4-byte checksums contains this one."""
    return any(marks[start : start + 4] == mark for start in range(0, len(marks), 4))
