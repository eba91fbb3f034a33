"""A worker's statistics, which its threads write, and which the metrics and the health checks read.

`now`, and every time whose name ends in `_at`, is a reading of `time.monotonic()`.
"""

import time
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...core.state.stored import Checkpoint
from ...settings import Settings
from ...text import partitions_text, span


class Histogram:
    """Can observe many equal values in one call, which the histogram of prometheus_client cannot."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)  # One count for each bucket, not cumulative. The last is for +Inf.
        self.sum = 0.0

    def observe(self, value: float, count: int = 1) -> None:
        self.counts[bisect_left(self.bounds, value)] += count
        self.sum += value * count


@dataclass
class PartitionStats:
    # The last committed checkpoint, replaced but never mutated. None while restoring.
    checkpoint: Checkpoint | None = None
    offset_metadata: str = ""  # What the group offset is committed with. See `instance/topic_ids.py`.
    end_offset: int | None = None  # The last stable offset of `events`, as of the last fetch.
    restored: int = 0  # How many of the `to_restore` changelog offsets have been read.
    to_restore: int = 0
    # When the task last committed, made progress in a restore, or found that it had nothing to do.
    progressed_at: float = field(default_factory=time.monotonic)
    commit_seconds: Histogram = field(
        default_factory=lambda: Histogram((0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10))
    )
    # On the log clock, from an event's arrival to the end of the batch that released it.
    held_seconds: Histogram = field(default_factory=lambda: Histogram((0, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)))


@dataclass
class WorkerStats:
    settings: Settings
    # The partitions that the worker has now. The dictionary is replaced and never mutated, so it is safe to iterate.
    partitions: dict[int, PartitionStats] = field(default_factory=dict)
    # False after a start, a fault or a rebalance, until the group has sent an assignment, which may be empty.
    assigned: bool = False
    # When the group's coordinator last answered a heartbeat, or when the worker started.
    in_touch_at: float = field(default_factory=time.monotonic)
    recoveries: int = 0  # Faults after which the worker gave up its partitions and asked for them again.
    has_failed: bool = False  # The worker has met an error that it cannot recover from, and is stopping.


def why_unhealthy(stats: WorkerStats, now: float) -> str | None:
    """Why the worker is unhealthy, or None. An idle partition and an advancing restore both count as progress."""
    settings = stats.settings
    if stats.has_failed:
        return "Stopping after an error: its log has the cause and the remedy."
    idle_ms = {number: (now - partition.progressed_at) * 1000 for number, partition in stats.partitions.items()}
    if stalled := [number for number, ms in idle_ms.items() if ms > settings.stall_after]:
        return f"No progress on {partitions_text(stalled)} for {span(max(idle_ms.values()))}."
    # A rebalance may wait a whole session timeout for a dead worker, and no member is answered during that time.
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
        done, total = sum(p.restored for p in restoring.values()), sum(p.to_restore for p in restoring.values())
        return f"Restoring {partitions_text(restoring)}: {done:,} of {total:,} changelog offsets."
    return None
