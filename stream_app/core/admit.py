"""The first decision about an arriving event: forward it, drop it as a duplicate or as stale, or hold it."""

from .event import RESET, Event, Repaired
from .faults import as_fault
from .forgetting import is_forgotten_past
from .outcomes import OutcomeWriter
from .records import Record
from .release import Releaser
from .rules import Rules
from .state.features import Feature
from .state.held import Held


class Admission:
    """Decides whether an arriving event is held, forwarded or dropped. A change of rules makes a new one."""

    def __init__(self, rules: Rules, held: Held, releaser: Releaser, outcomes: OutcomeWriter) -> None:
        self._place, self._features = outcomes.place, outcomes.features
        self._held, self._releaser, self._outcomes = held, releaser, outcomes
        self._tie_sign = rules.tie_sign

    def admit(self, event: Event, record: Record, arrival: int, repaired: Repaired | None = None) -> None:
        """`arrival` is the number of records that the partition read before this one."""
        feature, event.feature = self._features.feature_of(event), None
        event.feature_id = feature.id  # All of a feature's events share one string.
        event.held_since_ms = self._releaser.clock_ms
        event.set_arrival(arrival, self._tie_sign)
        try:
            # A feature that has state or held events here is known to belong here, so its id is not hashed again.
            if feature.current is None and not feature.held and not self._place.owns(feature.id):
                self._outcomes.forward(record, feature.id)
                return
            if feature.tracking is not None and _is_erased(event, feature):
                self._outcomes.on_duplicate(event, "erased")
                return
            forgotten_ns = self._outcomes.forgotten_ns
            if forgotten_ns is not None and is_forgotten_past(event, feature, forgotten_ns):
                self._outcomes.on_forgotten_past(event, feature)
                return
            if repaired is not None:
                self._outcomes.repaired(repaired)
            same_instant = self._held.at_instant_of(event, feature.held) if feature.held else None
            is_settled = event.op != RESET and self._outcomes.settle_on_arrival(event, feature, same_instant)
        except Exception as error:
            self._outcomes.reject_record(as_fault(error), record)
            return
        if event.op == RESET:
            if feature.held:
                self._held.release(max(feature.held), "reset")
            self._held.add_leaving(event)
            return
        if not is_settled:
            event.feature = feature
            self._held.add(event)
            self._releaser.on_held(event, feature)
        self._releaser.on_arrival(event)


def _is_erased(event: Event, feature: Feature) -> bool:
    erased = feature.erased()
    return erased is not None and event.observed_ns <= erased.until_ns
