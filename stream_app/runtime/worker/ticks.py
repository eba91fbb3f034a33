"""When to append a tick. A spare tick is harmless, so this may use the machine's clocks."""

# The least time between two ticks of a partition, and so the most that an event waits past `max_wait`.
TICK_S = 0.1
# How long a tick may be on its way before another is sent.
_RESEND_S = 1.0


class TickTimer:
    """Its times are readings of a monotonic clock, in seconds."""

    def __init__(self) -> None:
        self._appended_at: float | None = None  # When the last record that was read reached the log, or later.
        self._not_before = 0.0

    def note_record(self, *, now: float, age_s: float, is_tick: bool) -> None:
        """`age_s` is this machine's time less the append time. A tick's is ignored, so a skew costs one spare tick."""
        self._appended_at = now if is_tick else now - max(0.0, age_s)
        self._not_before = now + TICK_S if is_tick else min(self._not_before, now + TICK_S)

    def note_sent(self, now: float) -> None:
        self._not_before = now + _RESEND_S

    def wait_s(self, now: float, due_in_ms: int | None) -> float | None:
        """Seconds until a tick is wanted, or None if none will be. A task that has read no record wants one now."""
        if due_in_ms is None:
            return None
        due_at = now if self._appended_at is None else self._appended_at + due_in_ms / 1000
        return max(0.0, due_at - now, self._not_before - now)
