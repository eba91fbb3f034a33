"""What becomes of an event as it arrives: it is forwarded, counted as a duplicate or as stale, or held."""

from typing import Final

from . import conflicts
from .event import RESET, Event, Repaired
from .faults import as_fault
from .outcomes import OutcomeWriter
from .records import Record
from .release import Releaser
from .rules import Rules
from .state.features import Feature
from .state.held import Held

_TIE_SIGNS: Final = {"content": 0, "first": -1, "last": 1}


class Admission:
    """Under one set of rules."""

    def __init__(self, rules: Rules, held: Held, releaser: Releaser, outcomes: OutcomeWriter) -> None:
        self._place, self._features = outcomes.place, outcomes.features
        self._held, self._releaser, self._outcomes = held, releaser, outcomes
        self._tie_sign = _TIE_SIGNS[rules.ties]

    def admit(self, event: Event, record: Record, arrival: int, repaired: Repaired | None = None) -> None:
        feature = self._features.get(event.feature_id)
        event.feature_id = feature.id  # All of a feature's events share one string.
        event.arrival, event.held_since_ms = arrival, self._releaser.clock_ms
        if self._tie_sign and event.op != RESET:
            event.precedence = self._tie_sign * arrival
        try:
            # Only a feature that is new to the partition needs its id hashed.
            if feature.current is None and not feature.held and not self._owns(feature.id):
                self._outcomes.forward(record, feature.id)
                return
            if feature.tracking is not None and _is_erased(event, feature):
                self._outcomes.duplicate(event, "erased")
                return
            if repaired is not None:
                self._outcomes.repaired(repaired)
            is_settled = event.op != RESET and self._settles_at_once(event, feature)
        except Exception as error:
            self._outcomes.reject(as_fault(error), (record.key, record.value, record.headers), record.offset)
            return
        if event.op == RESET:
            if feature.held:
                self._held.release(max(feature.held), "reset")
            self._held.add_leaving(event)
            return
        if not is_settled:
            self._held.add(event, feature.held)
            self._releaser.on_held(event, feature)
        self._releaser.on_arrival(event)

    def _owns(self, feature_id: str) -> bool:
        return self._place.partition_of(feature_id) == self._place.partition

    def _settles_at_once(self, event: Event, feature: Feature) -> bool:
        """Settle an event now if no wait could keep it from being a duplicate or stale. Audit a tie either way."""
        held = self._held.at_instant_of(event, feature.held) if feature.held else None
        if not held and (feature.current is None or feature.current.lead < event.lead):
            return False
        held = held or []
        applied = conflicts.applied_at_instant_of(event, feature)
        is_superseded = conflicts.is_superseded(event, feature)
        if any(conflicts.is_duplicate(event, other) for other in held):
            self._outcomes.duplicate(event, "held")
        elif any(conflicts.is_duplicate(event, other, reduced=feature.edits is not None) for other in applied):
            self._outcomes.duplicate(event, "state")
        elif is_superseded and conflicts.is_redelivery(event, feature):
            self._outcomes.duplicate(event, "recent")
        else:
            if rivals := [other for other in held + applied if other.op == event.op]:
                rival = max(rivals)
                self._outcomes.tie(event, rival, feature, is_held=rival in held)
            if is_superseded:
                self._outcomes.stale(event, feature)
            return is_superseded
        return True


def _is_erased(event: Event, feature: Feature) -> bool:
    erased = feature.erased()
    return erased is not None and event.observed_ns <= erased.until_ns
