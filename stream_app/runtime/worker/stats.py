"""A worker's statistics. Its threads write them, and the metrics and the probes below read them.

`now`, and times that end in `_at`, are readings of `time.monotonic()`.
"""

import time
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...core.state.stored import Checkpoint
from ...settings import Settings
from ...text import partitions_text, span


class Histogram:
    """Takes many equal values in one call, which the histogram of prometheus_client cannot."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)  # At or below each bound and above the one before; then the rest.
        self.sum = 0.0

    def observe(self, value: float, count: int = 1) -> None:
        self.counts[bisect_left(self.bounds, value)] += count
        self.sum += value * count


@dataclass
class PartitionStats:
    checkpoint: Checkpoint | None = None  # The last one committed, never changed in place. None while restoring.
    end_offset: int | None = None  # Of the committed records in `events`, as of the last fetch.
    restored: int = 0  # Changelog offsets read so far, of `to_restore`.
    to_restore: int = 0
    # When it last committed, restored something, or found that it had nothing to do.
    progressed_at: float = field(default_factory=time.monotonic)
    commit_seconds: Histogram = field(
        default_factory=lambda: Histogram((0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10))
    )
    # On the log clock, from an event's arrival to the end of the batch in which it left.
    held_seconds: Histogram = field(default_factory=lambda: Histogram((0, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)))


@dataclass
class WorkerStats:
    settings: Settings
    # The partitions that it has now. The dictionary is replaced whole, so it is safe to iterate.
    partitions: dict[int, PartitionStats] = field(default_factory=dict)
    # False from a start, a fault or a rebalance until the group has given it its share, which may be nothing.
    assigned: bool = False
    # When the group's coordinator last answered a heartbeat, or when the worker started.
    in_touch_at: float = field(default_factory=time.monotonic)
    recoveries: int = 0  # Faults after which it gave up its partitions and asked for them again.
    has_failed: bool = False  # It has met an error that it cannot recover from, and is stopping.


def why_unhealthy(stats: WorkerStats, now: float) -> str | None:
    """A sentence, or None if it is healthy. An idle partition and a restore that moves both count as progress."""
    settings = stats.settings
    if stats.has_failed:
        return "Stopping after an error: its log has the cause and the cure."
    idle_ms = {number: (now - partition.progressed_at) * 1000 for number, partition in stats.partitions.items()}
    if stalled := [number for number, ms in idle_ms.items() if ms > settings.stall_after]:
        return f"No progress on {partitions_text(stalled)} for {span(max(idle_ms.values()))}."
    # A rebalance may wait a whole session for a dead worker, and nobody is answered meanwhile.
    if (silent_ms := (now - stats.in_touch_at) * 1000) > settings.stall_after + settings.session_timeout:
        return f"No answer from Kafka for {span(silent_ms)}."
    return None


def why_not_ready(stats: WorkerStats, now: float) -> str | None:
    if fault := why_unhealthy(stats, now):
        return fault
    if not stats.assigned:
        return "Waiting for its share of the partitions."
    restoring = {number: partition for number, partition in stats.partitions.items() if partition.checkpoint is None}
    if restoring:
        done, whole = sum(p.restored for p in restoring.values()), sum(p.to_restore for p in restoring.values())
        return f"Restoring {partitions_text(restoring)}: {done:,} of {whole:,} changelog offsets."
    return None
