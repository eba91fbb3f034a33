"""What an event does to its feature: it is a duplicate, it is stale, or it gives a new state."""

from typing import Final
from zlib import crc32

from .bounds import stored_size
from .content import Content, as_event
from .edits import KeptEdits, base_of, size_of
from .event import Event
from .faults import InvalidEvent, Reason, too_large
from .formats.schemas import MAX_VECTOR_LENGTH
from .formats.times import format_time
from .geometry import budget
from .refold import content_with
from .rules import Rules
from .state.features import Feature
from .vectors import Vector, join

# A feature remembers the checksums of its last 16 revisions.
_RECENT_BYTES: Final = 16 * 4
# The index of a feature's edits stays in memory once it has more than this many. Fewer are indexed again each time.
_UNINDEXED_MAX: Final = 4

PAST_HISTORY: Final = (
    "An edit needs more of its feature's history than is kept, so the feature may not be as all its events would "
    "make it: raise `max_history`, or raise `max_wait` so that edits are put in order first."
)


class Resolved:
    def __init__(self, edits: list[Event], current: Event, strategy: str | None, past_history: str = "") -> None:
        self.edits = edits  # Kept even when the event is stale, since it may be the ancestor of later edits.
        self.current = current
        self.strategy = strategy  # None when the event is stale: newer edits cover all that it sets.
        # "late" if the event came too late to be applied exactly; "ancestor" if edits branch from combined ones.
        self.past_history = past_history


def applied_at_instant_of(event: Event, feature: Feature) -> list[Event]:
    """The events in the feature's state that this one could repeat, or tie with."""
    if feature.edits is None:
        current = feature.current
        return [current] if current is not None and current.shares_instant(event) else []
    kept = _kept_of(feature)
    return [edit for edit in kept.at_instant_of(event) if kept.counts(edit)]


def is_duplicate(event: Event, twin: Event, *, reduced: bool = False) -> bool:
    """Whether it repeats another event of its instant."""
    # A kept edit may have been `reduced` to the part that still counts, so only its checksum can be compared.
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


def is_past_history(event: Event, feature: Feature) -> bool:
    """Whether it is older than edits that have been combined, so that it might have counted if it had come sooner."""
    base = base_of(feature.edits) if feature.edits else None
    return base is not None and event < base and event.arrival != base.arrival and not base.is_as_sent()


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
    past_history = "late" if is_late else "ancestor" if content.is_past_history else ""
    strategy = "past_history" if is_late and strategy else strategy
    return Resolved(kept.store(), current, strategy, past_history)


def _kept_of(feature: Feature) -> KeptEdits:
    current, edits = feature.current, feature.edits
    if current is None or edits is None:
        return KeptEdits(edits or ([] if current is None else [current]))
    kept = current.kept
    # An event that was refused has left the index changed, and the feature's edits as they were.
    if not isinstance(kept, KeptEdits) or kept.stored is not edits:
        kept = KeptEdits(edits)
        # Events are not garbage-collected, so one that is itself among the edits must not refer to them.
        current.kept = kept if len(edits) > _UNINDEXED_MAX and current is not base_of(edits) else None
    return kept


def _is_shape_forgotten_at(event: Event, kept: KeptEdits) -> bool:
    known_from = kept.shape_known_from()
    return known_from is not None and event.resolution != "lww" and event < known_from


def _is_twin(event: Event, edit: Event) -> bool:
    return (event.op, event.precedence, event.checksum) == (edit.op, edit.precedence, edit.checksum)


def _outranks(event: Event, twin: Event) -> bool:
    """Of two events with one instant and content, the one with the greater labels is published, in any order."""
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
    # Called only while an exception is being matched, so a stream of patches never loads GEOS.
    from shapely.errors import GEOSException

    return GEOSException  # type: ignore[no-any-return]


def _key_mark(event: Event) -> bytes:
    key = event.idempotency_key
    return b"" if key is None else crc32(f"{event.observed_ns} {event.version} {key}".encode()).to_bytes(4, "big")


def _lists(marks: bytes, mark: bytes) -> bool:
    return any(marks[start : start + 4] == mark for start in range(0, len(marks), 4))
