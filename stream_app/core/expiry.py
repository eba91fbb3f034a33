"""When a living feature expires: at its own end, or once it has been silent for `expire_after`.

A feature has one timer, which an event does not move. When it fires, the feature either expires or is given a later
one. So a feature that keeps reporting costs two changelog records for each `expire_after`, and not for each event.
"""

from typing import Final

from .event import DELETE, Event
from .faults import InvalidEvent
from .formats.codecs import from_json
from .formats.times import EARLIEST_NS, LATEST_NS, NS_PER_MS, parse_time
from .rules import Rules
from .state.features import Feature, Features
from .state.stored import END_TIMER, SILENCE_TIMER, Change, Checkpoint, ExpiryRules, Table
from .state.timers import Timers

# What `end_of` gives for a feature that names no end, and for one whose end cannot be read.
NO_END: Final = -1
BAD_END: Final = -2
_SWEEP_STEP: Final = 512


def is_on(rules: Rules) -> bool:
    return rules.expire_after_ms is not None or rules.expires_field is not None


def needs_sweep(rules: Rules, checkpoint: Checkpoint) -> bool:
    """Whether the stored timers were set under other settings than these."""
    stored = checkpoint.expiry
    return is_on(rules) and (stored is None or (stored.after_ms, stored.field) != _settings(rules))


class Expiry:
    """It outlives a change of rules, since its timers may not have been stored yet."""

    def __init__(self, table: Table, features: Features, checkpoint: Checkpoint) -> None:
        self._features, self._checkpoint = features, checkpoint
        self._silences, self._ends = Timers(table, SILENCE_TIMER), Timers(table, END_TIMER)
        self._clock_ms, self._append_ms = checkpoint.clock_ms, checkpoint.append_ms or 0
        self._rules = Rules()
        self._after_ms: int | None = None
        self._field: str | None = None
        self.is_sweeping = False

    def take_up(self, rules: Rules) -> None:
        self._rules, self._after_ms, self._field = rules, rules.expire_after_ms, rules.expires_field
        self.is_sweeping = self._checkpoint.expiry is not None and self._checkpoint.expiry.swept_to is not None

    def move_clock(self, clock_ms: int, append_ms: int) -> None:
        """New settings begin here: each stored feature is then to be given its timer by `sweep`."""
        self._clock_ms, self._append_ms = clock_ms, append_ms
        checkpoint = self._checkpoint
        if needs_sweep(self._rules, checkpoint):
            began_ms = clock_ms if checkpoint.expiry is None else checkpoint.expiry.began_ms
            checkpoint.expiry = ExpiryRules(self._after_ms, self._field, began_ms, swept_to="")
            self.is_sweeping = True

    def end_of(self, state: Event) -> int:
        """The append time, in milliseconds, at which a feature says that it ends."""
        if self._field is None or state.op >= DELETE:
            return NO_END
        value = from_json(state.properties).get(self._field)
        if value is None or value == "":
            return NO_END
        try:
            end_ns = min(max(parse_time(value, self._rules.zone), EARLIEST_NS), LATEST_NS)
        except InvalidEvent:
            return BAD_END
        return max(0, -(-end_ns // NS_PER_MS))

    def renew(self, feature: Feature, end_ms: int) -> None:
        """An event has been applied."""
        feature.tracked().applied_ms = self._clock_ms
        self._set_timer(feature, end_ms, self._clock_ms)

    def sweep(self) -> list[Feature]:
        """Set the timers of the next few features, by id, and return those features."""
        stored = self._checkpoint.expiry
        assert stored is not None and stored.swept_to is not None
        feature_ids = self._features.ids_after(stored.swept_to, _SWEEP_STEP)
        self.is_sweeping = len(feature_ids) == _SWEEP_STEP
        stored.swept_to = feature_ids[-1] if self.is_sweeping else None
        self._features.load(feature_ids)
        features = [self._features.get(feature_id) for feature_id in feature_ids]
        for feature in features:
            if feature.shown() is not None:
                self._features.mark_changed(feature)
                self._set_next_timer(feature, unless=-1)
        return features

    def is_due(self) -> bool:
        """Whether a timer fires now."""
        return _is_due(self._silences, self._clock_ms) or _is_due(self._ends, self._append_ms)

    def due_in_ms(self) -> int | None:
        """How far the clocks must move before one does."""
        clocks = (self._silences.next_ms, self._clock_ms), (self._ends.next_ms, self._append_ms)
        return min([max(0, next_ms - now_ms) for next_ms, now_ms in clocks if next_ms is not None], default=None)

    def fire(self) -> tuple[Feature, bool]:
        """Take the timer that is due. Returns its feature, and whether that expires."""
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
        state, stored = feature.shown(), self._checkpoint.expiry
        if state is None or stored is None:
            return False
        applied_ms = 0 if feature.tracking is None else feature.tracking.applied_ms
        return self._set_timer(feature, self.end_of(state), max(applied_ms, stored.began_ms), unless)

    def _set_timer(self, feature: Feature, end_ms: int, since_ms: int, unless: int = -1) -> bool:
        """Have a timer fire at the feature's deadline or before. Returns True instead if that timer is `unless`."""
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
    """A timer's time and clock as the one number that its feature stores."""
    return 2 * due_ms + is_end


def _is_due(timers: Timers, now_ms: int) -> bool:
    return timers.next_ms is not None and timers.next_ms <= now_ms
