"""An archiver's Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.registry import Collector

from .archiver import Archiver

PREFIX = "stream_app_archive_"
METRICS = {
    "read_until_seconds": "Every record that was appended before this Unix time is archived.",
    "log_retention_seconds": "How long `events` keeps a record. +Inf for ever.",
    "lost_records": "Offsets that retention deleted before they were archived.",
}


class ArchiverMetrics(Collector):
    def __init__(self, archiver: Archiver) -> None:
        self._archiver = archiver

    def collect(self) -> Iterator[Metric]:
        archiver = self._archiver
        kept_ms = int(archiver.topic.config.get("retention.ms", -1))
        families = [Metric(PREFIX + name, text, "gauge") for name, text in METRICS.items()]
        for number, progress in archiver.progress.items():
            lost = sum(gap.end - gap.start for gap in progress.gaps if gap.since_ms is not None)
            values = (
                (progress.read_until_ms or progress.began_ms) / 1000,
                kept_ms / 1000 if kept_ms > 0 else "inf",
                lost,
            )
            for family, value in zip(families, values, strict=True):
                family.add_sample(family.name, {"name": archiver.settings.name, "partition": str(number)}, float(value))
        yield from families
