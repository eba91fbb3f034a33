"""What a partition does to its features as time passes: it expires the living, and forgets the dead."""

from .expiry import Expiry, is_on, needs_sweep
from .forgetting import Forgetting, has_to_sweep
from .outcomes import OutcomeWriter
from .rules import Rules
from .state.stored import Change, Checkpoint, Table


class Deadlines:
    """Runs a partition's timers for expiry and for forgetting.

    `outcomes` has the `Expiry` and the `Forgetting` that are on. This class also keeps those that have been turned off,
    since some of their timers may not be stored yet.

    A method that takes `size_max` returns False if the result passed that size before its work was done.
    """

    def __init__(self, table: Table, checkpoint: Checkpoint, outcomes: OutcomeWriter) -> None:
        self._table, self._checkpoint, self._outcomes = table, checkpoint, outcomes
        self._expiry: Expiry | None = None
        self._forgetting: Forgetting | None = None

    def set_rules(self, rules: Rules) -> None:
        outcomes, checkpoint = self._outcomes, self._checkpoint
        if is_on(rules):
            expiry = self._expiry or Expiry(self._table, outcomes.features, checkpoint)
            expiry.set_rules(rules)
            outcomes.expiry = self._expiry = expiry
        else:
            outcomes.expiry = checkpoint.expiry = None
        if rules.forget_after_ms is not None:
            forgetting = self._forgetting or Forgetting(self._table, outcomes.features, checkpoint)
            forgetting.set_rules(rules.forget_after_ms)
            outcomes.forgetting = self._forgetting = forgetting
        else:
            outcomes.forgetting = checkpoint.forgetting = None

    def move_clock(self, clock_ms: int, append_ms: int) -> None:
        if self._outcomes.expiry is not None:
            self._outcomes.expiry.move_clock(clock_ms, append_ms)
        if self._outcomes.forgetting is not None:
            self._outcomes.forgetting.move_clock(clock_ms, append_ms)

    def is_due(self) -> bool:
        """Whether a sweep is unfinished, or a timer is due now."""
        return any(timers.is_sweeping or timers.is_due() for timers in self._active())

    def due_in_ms(self, coming: Rules) -> int | None:
        """How far the log clock must advance before a timer is due. None if there is no timer.

        The `coming` rules apply from the next record on, so if they change the timers they need a record now.
        """
        is_changed = coming.forget_after_ms != self._outcomes.rules.forget_after_ms
        if is_changed or has_to_sweep(coming, self._checkpoint) or needs_sweep(coming, self._checkpoint):
            return 0
        return min([ms for timers in self._active() if (ms := timers.due_in_ms()) is not None], default=None)

    def sweep(self, size_max: int) -> bool:
        """Set timers for the features that were stored before the present settings applied."""
        expiry, forgetting = self._outcomes.expiry, self._outcomes.forgetting
        has_room = expiry is None or not expiry.is_sweeping or self._sweep(expiry, size_max)
        return has_room and (forgetting is None or not forgetting.is_sweeping or self._sweep(forgetting, size_max))

    def fire(self, size_max: int) -> bool:
        """Expire, and then forget, the features whose timers are due."""
        outcomes = self._outcomes
        expiry, forgetting = outcomes.expiry, outcomes.forgetting
        while expiry is not None and expiry.is_due():
            if outcomes.result.size > size_max:
                return False
            feature, expires = expiry.fire()
            outcomes.visit(feature)
            if expires:
                outcomes.republish(feature, is_expired=True)
                if not outcomes.fan_out(size_max):
                    return False
        while forgetting is not None and forgetting.is_due():
            if outcomes.result.size > size_max:
                return False
            outcomes.forget_next(forgetting)
        return True

    def flush(self, changes: list[Change]) -> None:
        if self._expiry is not None:
            self._expiry.flush(changes)
        if self._forgetting is not None:
            self._forgetting.flush(changes)

    def _active(self) -> list[Expiry | Forgetting]:
        return [timers for timers in (self._outcomes.expiry, self._outcomes.forgetting) if timers is not None]

    def _sweep(self, timers: Expiry | Forgetting, size_max: int) -> bool:
        while timers.is_sweeping:
            if self._outcomes.result.size > size_max:
                return False
            for feature in timers.sweep():
                self._outcomes.visit(feature)
        return True
