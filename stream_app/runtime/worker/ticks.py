"""Decides when to append a tick to the log. An extra tick is harmless, so this may use the machine's clocks."""

# The shortest time between two ticks of a partition, and so the longest that an event waits past `max_wait`.
TICK_S = 0.1
# A tick that has not been read back after this long is sent again.
_RESEND_S = 1.0


class TickTimer:
    """All times are readings of a monotonic clock, in seconds."""

    def __init__(self) -> None:
        self._appended_at: float | None = None  # The latest time at which the last record read can have been appended.
        self._not_before = 0.0

    def note_record(self, *, now: float, age_s: float, is_tick: bool) -> None:
        """Note a record that was read. `age_s` is this machine's time minus the record's append time.

        A tick's age is ignored, so that clock skew costs only one extra tick.
        """
        self._appended_at = now if is_tick else now - max(0.0, age_s)
        self._not_before = now + TICK_S if is_tick else min(self._not_before, now + TICK_S)

    def note_sent(self, now: float) -> None:
        self._not_before = now + _RESEND_S

    def wait_s(self, now: float, due_in_ms: int | None) -> float | None:
        """Seconds until a tick is needed, or None if nothing is due. Before any record is read, the wait is 0."""
        if due_in_ms is None:
            return None
        due_at = now if self._appended_at is None else self._appended_at + due_in_ms / 1000
        return max(0.0, due_at - now, self._not_before - now)
