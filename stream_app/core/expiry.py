"""Expires a feature at the time that its `expires_field` names, or once it has been silent for `expire_after`.

An event whose own end has already passed is published, and then followed by the tombstone. An expired feature stays
hidden until its next event, even if expiry is turned off.

A feature has one active timer, and a new event does not postpone it. When the timer fires, the feature either expires
or gets a later timer. So a feature that keeps reporting costs two changelog records for each `expire_after`, rather
than for each event.
"""

from typing import Final

from .event import DELETE, Event
from .faults import InvalidEvent
from .formats.codecs import from_json
from .formats.times import EARLIEST_NS, LATEST_NS, NS_PER_MS, parse_time
from .rules import Rules
from .state.features import Feature, FeatureCache
from .state.stored import END_TIMER, SILENCE_TIMER, Change, Checkpoint, ExpiryRules, Table
from .state.timers import Timers

# What `end_of` returns for a feature that names no end, and for one whose end is not a valid time.
NO_END: Final = -1
BAD_END: Final = -2


def is_on(rules: Rules) -> bool:
    return rules.expire_after_ms is not None or rules.expires_field is not None


def end_at(value: object, rules: Rules) -> int:
    """The time in a value of `expires_field`, in milliseconds since 1970; or NO_END, or BAD_END."""
    if value is None or value == "":
        return NO_END
    try:
        end_ns = min(max(parse_time(value, rules.zone), EARLIEST_NS), LATEST_NS)
    except InvalidEvent:
        return BAD_END
    return max(0, -(-end_ns // NS_PER_MS))


def needs_sweep(rules: Rules, checkpoint: Checkpoint) -> bool:
    """Whether expiry is on, and the stored timers are missing or were set under other settings."""
    stored = checkpoint.expiry
    return is_on(rules) and (stored is None or (stored.after_ms, stored.field) != _settings(rules))


class Expiry:
    """A partition's timers. The object outlives a change of rules, since some timers may not be stored yet."""

    def __init__(self, table: Table, features: FeatureCache, checkpoint: Checkpoint) -> None:
        self._features, self._checkpoint = features, checkpoint
        self._silences, self._ends = Timers(table, SILENCE_TIMER), Timers(table, END_TIMER)
        self._clock_ms, self._append_ms = checkpoint.clock_ms, checkpoint.append_ms or 0
        self._rules = Rules()
        self._after_ms: int | None = None
        self._field: str | None = None
        self.is_sweeping = False

    def set_rules(self, rules: Rules) -> None:
        self._rules, self._after_ms, self._field = rules, rules.expire_after_ms, rules.expires_field
        self.is_sweeping = self._checkpoint.expiry is not None and self._checkpoint.expiry.swept_to is not None

    def move_clock(self, clock_ms: int, append_ms: int) -> None:
        """Advance both clocks. If the settings have changed, this also starts a `sweep` of all stored features."""
        self._clock_ms, self._append_ms = clock_ms, append_ms
        checkpoint = self._checkpoint
        if needs_sweep(self._rules, checkpoint):
            began_ms = clock_ms if checkpoint.expiry is None else checkpoint.expiry.began_ms
            checkpoint.expiry = ExpiryRules(self._after_ms, self._field, began_ms, swept_to="")
            self.is_sweeping = True

    def end_of(self, state: Event) -> int:
        """When the feature ends by its own `expires_field`, in milliseconds since 1970; or NO_END, or BAD_END."""
        if self._field is None or state.op >= DELETE:
            return NO_END
        return end_at(from_json(state.properties).get(self._field), self._rules)

    def renew(self, feature: Feature, end_ms: int) -> None:
        """Restart the feature's silence, because one of its events has been applied."""
        feature.tracked().applied_ms = self._clock_ms
        self._set_timer(feature, end_ms, self._clock_ms)

    def sweep(self) -> list[Feature]:
        """Set the timers of the next few features, by id, and return those features."""
        stored = self._checkpoint.expiry
        assert stored is not None and stored.swept_to is not None
        features, stored.swept_to = self._features.next_after(stored.swept_to)
        self.is_sweeping = stored.swept_to is not None
        for feature in features:
            if feature.live_state() is not None:
                self._features.mark_changed(feature)
                self._set_next_timer(feature, unless=-1)
        return features

    def is_due(self) -> bool:
        """Whether a timer is due now."""
        return _is_due(self._silences, self._clock_ms) or _is_due(self._ends, self._append_ms)

    def due_in_ms(self) -> int | None:
        """How far the clocks must advance before a timer is due. None if there is no timer."""
        clocks = (self._silences.next_ms, self._clock_ms), (self._ends.next_ms, self._append_ms)
        return min([max(0, next_ms - now_ms) for next_ms, now_ms in clocks if next_ms is not None], default=None)

    def fire(self) -> tuple[Feature, bool]:
        """Remove the timer that is due. Returns its feature, and whether that feature has expired."""
        is_end = not _is_due(self._silences, self._clock_ms)
        timers = self._ends if is_end else self._silences
        timer = _timer(timers.next_ms or 0, is_end)
        feature = self._features.get(timers.pop())
        if feature.tracking is None or feature.tracking.timer != timer:
            return feature, False
        self._features.mark_changed(feature)
        feature.tracking.timer = -1
        return feature, self._set_next_timer(feature, unless=timer)

    def flush(self, changes: list[Change]) -> None:
        self._silences.flush(changes)
        self._ends.flush(changes)

    def _set_next_timer(self, feature: Feature, unless: int) -> bool:
        state, stored = feature.live_state(), self._checkpoint.expiry
        if state is None or stored is None:
            return False
        applied_ms = 0 if feature.tracking is None else feature.tracking.applied_ms
        return self._set_timer(feature, self.end_of(state), max(applied_ms, stored.began_ms), unless)

    def _set_timer(self, feature: Feature, end_ms: int, since_ms: int, unless: int = -1) -> bool:
        """Make sure that a timer fires at or before the feature's deadline.

        Returns True, and sets no timer, if the deadline is `unless`, the timer that just fired: the feature has
        expired.
        """
        is_end = end_ms >= 0
        if is_end:
            due_ms = end_ms
        elif self._after_ms is not None:
            due_ms = since_ms + self._after_ms
        else:
            return False
        timer, tracking = _timer(due_ms, is_end), feature.tracked()
        if timer == unless:
            return True
        has: int = tracking.timer
        if has < 0 or timer < has or has % 2 != timer % 2:
            tracking.timer = timer
            (self._ends if is_end else self._silences).add(due_ms, feature.id)
        return False


def _settings(rules: Rules) -> tuple[int | None, str | None]:
    return rules.expire_after_ms, rules.expires_field


def _timer(due_ms: int, is_end: bool) -> int:
    """Encodes a timer's due time and its kind as the one number that `Tracking.timer` stores."""
    return 2 * due_ms + is_end


def _is_due(timers: Timers, now_ms: int) -> bool:
    return timers.next_ms is not None and timers.next_ms <= now_ms
