"""Whether a worker is healthy and ready: a sentence if not, else None. `now` is a reading of `time.monotonic()`."""

from ...text import partitions_text, span
from .stats import WorkerStats


def why_unhealthy(stats: WorkerStats, now: float) -> str | None:
    """An idle partition and a restore that moves both count as progress."""
    settings = stats.settings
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
