"""A worker's Prometheus metrics. Counts come from the committed checkpoint, so they outlive a restart."""

import math
import time
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import Any

from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ... import probes
from ...core.faults import EDGE_REASONS, Reason
from ...core.formats.times import NS_PER_SECOND
from ...core.state.stored import OUTCOMES, Checkpoint
from ..partition.committer import store_path
from ..partition.store import disk_bytes
from .stats import PartitionStats, WorkerStats, why_not_ready, why_unhealthy

PREFIX = "stream_app_"
METRICS = {
    "healthy": ("gauge", "1 while /healthz passes."),
    "ready": ("gauge", "1 while /readyz passes."),
    "recoveries": ("counter", "Faults after which the worker asked for its partitions again."),
    "records": ("counter", "Records by outcome."),
    "rejected": ("counter", "Dead letters by reason."),
    "conflicts": ("counter", "Stale events, ties and merges, by kind."),
    "resolutions": ("counter", "Merges by strategy."),
    "geometry_repairs": ("counter", "Repaired geometries, by kind of repair."),
    "overflow_events": ("counter", "Events that were released early because the buffer was full."),
    "internal_errors": ("counter", "Unexpected failures on one record or feature, after which work continued."),
    "crossings": ("counter", "Crossings of fences, by kind."),
    "expired": ("counter", "Features that expired."),
    "forgotten": ("counter", "Dead features that `forget_after` has removed."),
    "features": ("gauge", "The features in the state, living or dead."),
    "stored_bytes": ("gauge", "The size of those features, before compression."),
    "store_disk_bytes": ("gauge", "The size of the files of the local store."),
    "fences": ("gauge", "The fences that the partition has."),
    "lag_records": ("gauge", "Offsets of the log that are not read yet."),
    "held_events": ("gauge", "Events that are held."),
    "held_bytes": ("gauge", "The size of the records of the held events."),
    "oldest_held_seconds": ("gauge", "How long the oldest held event has waited."),
    "watermark_age_seconds": ("gauge", "Now minus the event time of a source's last punctuation, or +Inf."),
    "source_silent_seconds": ("gauge", "Time since a source's last punctuation arrived, or +Inf."),
    "restore_ratio": ("gauge", "How much of the changelog is restored, from 0 to 1."),
    "held_seconds": ("histogram", "How long events were held."),
    "commit_seconds": ("histogram", "How long commits took."),
}
# For each prefix of a checkpoint's tallies, the metric and the label that report it.
_TALLIES = {
    "merge": ("resolutions", "strategy"),
    "repair": ("geometry_repairs", "repair"),
    "crossing": ("crossings", "kind"),
}
_FAMILIES = {"counter": CounterMetricFamily, "gauge": GaugeMetricFamily, "histogram": HistogramMetricFamily}

Sample = tuple[str, dict[str, str], float]


def routes(stats: WorkerStats) -> dict[str, Handler]:
    """`/metrics`, `/healthz` and `/readyz`."""
    registry = CollectorRegistry()
    registry.register(WorkerMetrics(stats))
    return probes.routes(registry, partial(why_unhealthy, stats), partial(why_not_ready, stats))


class WorkerMetrics(Collector):
    def __init__(self, stats: WorkerStats) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        stats, now = self._stats, time.monotonic()
        families: dict[str, Any] = {}

        def add(name: str, labels: dict[str, str], *values: object) -> None:
            (kind, text), labels = METRICS[name], {"name": stats.settings.name} | labels
            if name not in families:
                families[name] = _FAMILIES[kind](PREFIX + name, text, labels=labels)
            families[name].add_metric(labels.values(), *values)

        add("healthy", {}, why_unhealthy(stats, now) is None)
        add("ready", {}, why_not_ready(stats, now) is None)
        add("recoveries", {}, stats.recoveries)
        for number, partition in stats.partitions.items():
            where = {"partition": str(number)}
            add("store_disk_bytes", where, disk_bytes(store_path(stats.settings, number)))
            for name, labels, value in _samples(partition):
                add(name, where | labels, value)
            for name in ("held_seconds", "commit_seconds"):
                histogram = getattr(partition, name)
                bounds = map(floatToGoString, [*histogram.bounds, math.inf])
                add(name, where, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.sum)
        return iter(families.values())


def _samples(partition: PartitionStats) -> Iterator[Sample]:
    checkpoint = partition.checkpoint
    if checkpoint is None:
        yield "restore_ratio", {}, min(1, partition.restored / max(1, partition.to_restore))
        return
    yield "restore_ratio", {}, 1
    lag = max(0, (partition.end_offset or 0) - (checkpoint.position or 0))
    yield "lag_records", {}, lag
    yield from _counts(checkpoint)
    yield from _waits(checkpoint, caught_up=not lag)


def _counts(checkpoint: Checkpoint) -> Iterator[Sample]:
    counts, tallies = checkpoint.counts, checkpoint.tallies
    for outcome in OUTCOMES:
        yield "records", {"outcome": outcome}, getattr(counts, outcome)
    # Each reason is listed even at zero, or Prometheus would miss its first increase.
    for reason in Reason:
        if reason not in EDGE_REASONS:
            yield "rejected", {"reason": str(reason)}, tallies.get(f"rejected.{reason}", 0)
    merges = sum(count for name, count in tallies.items() if name.startswith("merge."))
    for kind, count in (("stale", counts.stale), ("tie", tallies.get("tie", 0)), ("merge", merges)):
        yield "conflicts", {"kind": kind}, count
    yield "overflow_events", {}, tallies.get("overflow", 0)
    yield "internal_errors", {}, tallies.get("internal_error", 0) + tallies.get(f"rejected.{Reason.INTERNAL_ERROR}", 0)
    yield from ((name, {}, tallies[name]) for name in ("expired", "forgotten") if name in tallies)
    if (census := checkpoint.census) is not None:
        yield "features", {"kind": "living"}, census.living
        yield "features", {"kind": "dead"}, census.dead
        yield "stored_bytes", {}, census.size
    if checkpoint.fences:
        yield "fences", {}, checkpoint.fences
    for tally, count in tallies.items():
        family, _, detail = tally.partition(".")
        if family in _TALLIES:
            name, label = _TALLIES[family]
            yield name, {label: detail}, count


def _waits(checkpoint: Checkpoint, *, caught_up: bool) -> Iterator[Sample]:
    now_s, clock_ms, since_ms = time.time(), float(checkpoint.clock_ms), checkpoint.oldest_held_since_ms
    if caught_up and checkpoint.append_ms is not None:
        # On a quiet log the log clock stops, so add the time since the last record.
        clock_ms += max(0, now_s * 1000 - checkpoint.append_ms)
    yield "held_events", {}, checkpoint.counts.held
    yield "held_bytes", {}, checkpoint.held_bytes
    yield "oldest_held_seconds", {}, 0 if since_ms is None else (clock_ms - since_ms) / 1000
    for source in checkpoint.expected_sources():
        time_ns, came_ms = checkpoint.punctuations.get(source, (-math.inf, -math.inf))
        yield "watermark_age_seconds", {"source": source}, now_s - time_ns / NS_PER_SECOND
        yield "source_silent_seconds", {"source": source}, (clock_ms - came_ms) / 1000
