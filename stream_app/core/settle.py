"""Decides what an event does to its feature: it is applied, it is a duplicate, it is stale, or it is rejected.

`Settler` makes these decisions and updates the feature, but writes no records. The engine uses its subclass,
`outcomes.OutcomeWriter`, which publishes each outcome. The archive needs only the states, and uses `settle_in_order`.
"""

from collections.abc import Callable, Iterable, Iterator

from . import conflicts
from .conflicts import Resolved
from .event import DELETE, RESET, Event
from .faults import InvalidEvent, as_fault
from .formats.codecs import NULL
from .rules import Rules
from .state.features import Feature

# An event, and the time from which it counts. That is its own time, or that of a later reset which it arrived after.
TimedEvent = tuple[int, Event]


class Settler:
    """A subclass overrides the `on_` methods to report each outcome."""

    def __init__(self, rules: Rules) -> None:
        self._check_speed: Callable[[Event, Feature, float], None] | None = None  # None without `max_speed`.
        self.set_rules(rules)

    def set_rules(self, rules: Rules) -> None:
        self.rules, self._check_speed = rules, None
        if rules.max_speed is not None:
            from .speed import check_speed  # Imported late, since it loads PROJ.

            self._check_speed = check_speed

    def settle_on_arrival(self, event: Event, feature: Feature, held: list[Event] | None) -> bool:
        """Settle an event that would be a duplicate or stale however long it waited. Returns False for any other.

        `held` has the feature's held events with the same time and version. A tie is reported either way.
        """
        if not held and (feature.current is None or feature.current.sort_key < event.sort_key):
            return False
        held = held or []
        applied = conflicts.applied_at_instant_of(event, feature)
        is_superseded = conflicts.is_superseded(event, feature)
        if any(conflicts.is_duplicate(event, other) for other in held):
            self.on_duplicate(event, "held")
        elif any(conflicts.is_duplicate(event, other, reduced=feature.edits is not None) for other in applied):
            self.on_duplicate(event, "state")
        elif is_superseded and conflicts.is_redelivery(event, feature):
            self.on_duplicate(event, "recent")
        else:
            if rivals := [other for other in held + applied if other.op == event.op]:
                rival = max(rivals)
                self.on_tie(event, rival, feature, rival in held)
            if is_superseded:
                self.on_stale(event, feature)
            return is_superseded
        return True

    def settle(self, event: Event, feature: Feature) -> InvalidEvent | None:
        """Give a released event its outcome. If it is rejected, returns why, and the feature keeps its state.

        Any exception rejects the event, so each step does all that can fail before it counts or publishes anything.
        """
        edits, recent, recent_keys = feature.edits, feature.recent, feature.recent_keys
        try:
            if self._check_speed is not None and not conflicts.is_superseded(event, feature):
                self._check_speed(event, feature, self.rules.max_speed or 0.0)
            if event.op == RESET:
                self._reset(event, feature)
            elif conflicts.supersedes(event, feature):
                feature.edits = None
                self._apply(event, feature, event, "replace")
            elif conflicts.is_superseded(event, feature):
                self._too_late(event, feature)
            else:
                self._resolve(event, feature)
        except Exception as error:
            feature.edits, feature.recent, feature.recent_keys = edits, recent, recent_keys
            return as_fault(error)
        return None

    def on_applied(self, event: Event, feature: Feature, state: Event, strategy: str) -> None:
        """Make `state` the feature's current state. If an override raises, the event is rejected."""
        feature.current = state

    def on_resolved(self, event: Event, resolved: Resolved) -> None:
        """The event has been added to its feature's edits. Its outcome is reported next."""

    def on_duplicate(self, event: Event, of_what: str) -> None:
        """`of_what` is "held", "state", "recent" or "erased"."""

    def on_stale(self, event: Event, feature: Feature) -> None:
        """Newer events have already replaced everything that the event sets."""

    def on_tie(self, event: Event, rival: Event, feature: Feature, is_held: bool) -> None:
        """`rival` is a different event with the same time, version and operation. It is held or already applied."""

    def _resolve(self, event: Event, feature: Feature) -> None:
        resolved = conflicts.resolve(event, feature, self.rules)
        feature.edits = resolved.edits
        self.on_resolved(event, resolved)
        if resolved.strategy is None:
            self._too_late(event, feature)
        else:
            self._apply(event, feature, resolved.current, resolved.strategy)

    def _too_late(self, event: Event, feature: Feature) -> None:
        if conflicts.is_redelivery(event, feature):
            self.on_duplicate(event, "recent")
        else:
            self.on_stale(event, feature)

    def _reset(self, event: Event, feature: Feature) -> None:
        if conflicts.is_redelivery(event, feature) or conflicts.is_known_reset(event, feature):
            self.on_duplicate(event, "recent")
            return
        observed_ns = max(event.observed_ns, (feature.current or event).observed_ns)
        feature.edits, feature.recent, feature.recent_keys = None, b"", b""
        self._apply(event, feature, event.rewritten(observed_ns, RESET, NULL, NULL, None), "reset")
        feature.current, feature.tracked().reset_ns = None, observed_ns
        conflicts.remember_reset(event, feature)

    def _apply(self, event: Event, feature: Feature, state: Event, strategy: str) -> None:
        conflicts.remember(event, feature)
        self.on_applied(event, feature, state, strategy)
        if state.op >= DELETE and feature.tracking is not None:
            # `max_speed` must not compare the next fix with those before the delete.
            feature.tracking.fixes = feature.tracking.doubted = None


def settle_in_order(
    events: Iterable[TimedEvent], rules: Rules
) -> Iterator[tuple[int, Event, Feature, InvalidEvent | None]]:
    """Settle events that are already parsed, one by one, as a worker with a `max_wait` of 0 would.

    Yields each event with its time, its feature, and the reason if it was rejected. The next event changes that feature
    in place. All events of one feature must be adjacent, since only one feature is kept in memory.
    """
    settler, feature, tie_sign = Settler(rules), Feature("", []), rules.tie_sign
    for arrival, (time_ns, event) in enumerate(events):
        if event.feature_id != feature.id:
            feature = Feature(event.feature_id, [])
        event.set_arrival(arrival, tie_sign)
        is_settled = event.op != RESET and settler.settle_on_arrival(event, feature, None)
        yield time_ns, event, feature, None if is_settled else settler.settle(event, feature)
