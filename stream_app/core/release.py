"""When a held event is released: by `max_wait`, by the watermark, by its version, or because the buffer is full.

docs/ordering.md has the rules.
"""

from typing import Final

from .event import Event
from .formats.times import NS_PER_MS
from .outcomes import OutcomeWriter
from .rules import Rules
from .state.features import Feature
from .state.held import Held
from .state.stored import Checkpoint

BUFFER_FULL: Final = (
    "The buffer is full, so events leave early and may make others stale: "
    "raise `max_held` or `max_held_size`, or lower `max_wait`."
)


class Releaser:
    """Advances the log clock and the watermark, which the checkpoint stores. A change of rules makes a new one."""

    def __init__(self, rules: Rules, checkpoint: Checkpoint, held: Held, outcomes: OutcomeWriter) -> None:
        self._checkpoint, self._held, self._outcomes = checkpoint, held, outcomes
        self._punctuations = checkpoint.punctuations
        self._max_wait_ms = rules.max_wait_ms
        self._delay_ns = None if rules.delay_ms is None else rules.delay_ms * NS_PER_MS
        self._sources = list(rules.sources)
        self._by_version = rules.order_by == "version"
        self._max_held, self._max_held_bytes = rules.max_held, rules.max_held_bytes
        self.clock_ms = checkpoint.clock_ms
        self._append_ns = 0

    def move_clock(self, append_ms: int) -> None:
        """Advance the log clock before a record is read. A repeated call with the same append time changes nothing."""
        checkpoint = self._checkpoint
        if checkpoint.append_ms is not None:
            self.clock_ms += max(0, append_ms - checkpoint.append_ms)
        checkpoint.clock_ms, checkpoint.append_ms, self._append_ns = self.clock_ms, append_ms, append_ms * NS_PER_MS
        if self._max_wait_ms is not None:
            self._held.release_held_since(self.clock_ms - self._max_wait_ms, "max_wait")

    def punctuate(self, source: str, time_ns: int) -> None:
        """Record a source's punctuation, and release the events up to the watermark.

        The watermark is the lowest of the sources' latest punctuations. There is none until every source has sent one.
        """
        self._punctuations[source] = (time_ns, self.clock_ms)
        for other in self._sources:
            latest = self._punctuations.get(other)
            if latest is None:
                return
            time_ns = min(time_ns, latest[0])
        self._checkpoint.watermark_ns = time_ns
        self._held.release_up_to(time_ns)

    def on_held(self, event: Event, feature: Feature) -> None:
        """Release an event that has just been held, if it has nothing to wait for."""
        if self._outcomes.observer is not None:
            self._outcomes.observer("held", event, "")
        if self._max_wait_ms == 0:
            self._held.release(event, "max_wait")
        elif self._by_version and self._held.is_next(event, 0 if feature.current is None else feature.current.version):
            self._held.release(event, "version")

    def on_arrival(self, event: Event) -> None:
        """After any event, held or not: apply the punctuation that `delay` derives, and enforce the buffer's limits."""
        if self._delay_ns is not None and not self._held.is_paused:
            self.apply_delay(event)
        if self._is_full():
            self._make_room()

    def apply_delay(self, event: Event) -> None:
        """Apply the punctuation, if any, that `delay` derives from an event."""
        source = event.source if self._sources else ""
        if self._delay_ns is not None and source is not None and (not self._sources or source in self._sources):
            time_ns = event.observed_ns if event.observed_ns < self._append_ns else self._append_ns
            self.punctuate(source, time_ns - self._delay_ns)

    def _is_full(self) -> bool:
        return self._held.count > self._max_held or self._held.size > self._max_held_bytes

    def _make_room(self) -> None:
        before = self._held.count
        while self._is_full() and (oldest := self._held.oldest()) is not None:
            self._held.release(oldest, "max_held")
        self._outcomes.tally("overflow", before - self._held.count)
        self._outcomes.result.warn(BUFFER_FULL)
