"""Forgets a feature once it has been dead, which is deleted or expired, for `forget_after` on the log clock.

All that remains of forgotten features is two numbers in the checkpoint. They apply even after forgetting is turned off:

- `forgotten_ns` is their latest event time. An event for an unknown id that is dated up to then is stale. A new
  feature keeps that time as it was at its birth, since the id may have had an earlier life.
- `revision_floor` is their highest revision number. An unknown id begins above it.

An erasure is never forgotten. A timer has the time of its feature's death, so a new `forget_after` moves no timer.
"""

from .event import RESET, Event
from .formats.times import EARLIEST_NS, NS_PER_MS
from .rules import Rules
from .state.features import Feature, FeatureCache
from .state.stored import DEATH_TIMER, Change, Checkpoint, ForgettingSweep, Table
from .state.timers import Timers


def has_to_sweep(rules: Rules, checkpoint: Checkpoint) -> bool:
    """Whether forgetting has been turned on, and the features that were dead by then have no timers."""
    return rules.forget_after_ms is not None and checkpoint.forgetting is None


def is_forgotten_past(event: Event, feature: Feature, forgotten_ns: int) -> bool:
    """Whether the event may belong to a forgotten life of its feature. `forgotten_ns` itself is in the past."""
    if event.observed_ns > forgotten_ns:
        return False
    if feature.last_state() is None:
        return True
    tracking = feature.tracking
    if tracking is None or tracking.forgotten_ns is None or event.observed_ns > tracking.forgotten_ns:
        return False
    return event.op == RESET or tracking.reset_ns is None  # A reset in this life lets older events count.


def lacks_timer(feature: Feature) -> bool:
    """Whether the feature is dead, has more to forget than an erasure, and has no timer yet."""
    if feature.live_state() is not None or feature.revision == 0:
        return False
    tracking = feature.tracking
    return tracking is None or (tracking.died_ms < 0 and (tracking.erased is None or feature.last_state() is not None))


class Forgetting:
    """A partition's timers of death. The object outlives a change of rules, since some may not be stored yet."""

    def __init__(self, table: Table, features: FeatureCache, checkpoint: Checkpoint) -> None:
        self._features, self._checkpoint, self._timers = features, checkpoint, Timers(table, DEATH_TIMER)
        self._clock_ms, self._append_ms = checkpoint.clock_ms, checkpoint.append_ms or 0
        self._after_ms = 0
        self.is_sweeping = False

    def set_rules(self, after_ms: int) -> None:
        self._after_ms, sweep = after_ms, self._checkpoint.forgetting
        self.is_sweeping = sweep is not None and sweep.swept_to is not None

    def move_clock(self, clock_ms: int, append_ms: int) -> None:
        """Advance both clocks. If forgetting has just been turned on, this also starts a `sweep`."""
        self._clock_ms, self._append_ms = clock_ms, append_ms
        if self._checkpoint.forgetting is None:
            self._checkpoint.forgetting, self.is_sweeping = ForgettingSweep(swept_to=""), True

    def note_death(self, feature: Feature) -> None:
        """Start the feature's timer.

        A feature that is dated ahead of the append time waits that much longer. So `forgotten_ns` is always at least
        `forget_after` in the past, and a wrong clock cannot make the events of new ids stale.
        """
        ahead_ms: int = max(0, -(-_latest_ns(feature) // NS_PER_MS) - self._append_ms)
        died_ms = feature.tracked().died_ms = self._clock_ms + ahead_ms
        self._timers.add(died_ms, feature.id)

    def sweep(self) -> list[Feature]:
        """Start the timers of the dead among the next few features, by id. Returns all of those features."""
        sweep = self._checkpoint.forgetting
        assert sweep is not None and sweep.swept_to is not None
        features, sweep.swept_to = self._features.next_after(sweep.swept_to)
        self.is_sweeping = sweep.swept_to is not None
        for feature in features:
            if lacks_timer(feature):
                self._features.mark_changed(feature)
                self.note_death(feature)
        return features

    def is_due(self) -> bool:
        died_ms = self._timers.next_ms
        return died_ms is not None and died_ms + self._after_ms <= self._clock_ms

    def due_in_ms(self) -> int | None:
        """How far the log clock must advance before a timer is due. None if there is no timer."""
        died_ms = self._timers.next_ms
        return None if died_ms is None else max(0, died_ms + self._after_ms - self._clock_ms)

    def fire(self) -> tuple[Feature, bool]:
        """Remove the timer that is due. Returns its feature, and whether that feature is now forgotten."""
        died_ms, checkpoint = self._timers.next_ms, self._checkpoint
        feature = self._features.get(self._timers.pop())
        if feature.tracking is None or feature.tracking.died_ms != died_ms:
            return feature, False
        self._features.mark_changed(feature)
        if feature.held:  # The held events must meet the state that they arrived to.
            self.note_death(feature)
            return feature, False
        checkpoint.forgotten_ns = max(_latest_ns(feature), checkpoint.forgotten_ns or EARLIEST_NS)
        checkpoint.revision_floor = max(feature.revision, checkpoint.revision_floor)
        feature.clear(feature.erased())
        return feature, True

    def flush(self, changes: list[Change]) -> None:
        self._timers.flush(changes)


def _latest_ns(feature: Feature) -> int:
    state = feature.last_state()
    return EARLIEST_NS if state is None else state.observed_ns
