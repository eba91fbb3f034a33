"""The Prometheus metrics of `reduce`."""

from collections.abc import Callable, Iterator

from prometheus_client import Metric
from prometheus_client.registry import Collector

from ...kafka.clients import now_ms
from .task import ReduceTask

PREFIX = "stream_app_reducer_"
METRICS = {
    "lag_seconds": "Every revision that was published this long ago has been read.",
    "waiting_features": "Features whose results wait for a correction from the archive.",
    "published_total": "Revisions of results.",
    "corrections_total": "Revisions of results that late data has caused.",
    "errors_total": "Calls that failed, and were skipped.",
}


class ReducerMetrics(Collector):
    def __init__(self, name: str, tasks: Callable[[], list[ReduceTask]]) -> None:
        self._name, self._tasks = name, tasks

    def collect(self) -> Iterator[Metric]:
        families = {
            name: Metric(PREFIX + name.removesuffix("_total"), text, "counter" if name.endswith("_total") else "gauge")
            for name, text in METRICS.items()
        }
        for task in self._tasks():
            checkpoint, lag_s = task.reduction.checkpoint, max(0, now_ms() - task.read_until_ms) / 1000
            for reducer, record in checkpoint.reducers.items():
                labels = {"name": self._name, "reducer": reducer, "partition": str(task.number)}
                values = lag_s, checkpoint.waiting, record.published, record.corrections, record.errors
                for (name, family), value in zip(families.items(), values, strict=True):
                    family.add_sample(PREFIX + name, labels, value)
        yield from families.values()
