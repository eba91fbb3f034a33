"""A worker's `/metrics`, `/healthz` and `/readyz`. Health goes by each partition's progress."""

from functools import partial

from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry

from ... import probes
from .metrics import WorkerMetrics
from .stats import WorkerStats, why_not_ready, why_unhealthy


def routes(stats: WorkerStats) -> dict[str, Handler]:
    registry = CollectorRegistry()
    registry.register(WorkerMetrics(stats))
    return probes.routes(registry, partial(why_unhealthy, stats), partial(why_not_ready, stats))
