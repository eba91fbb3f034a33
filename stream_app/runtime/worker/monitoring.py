"""A worker's `/metrics`, `/healthz` and `/readyz`. Health goes by progress, not by the process being up."""

import time
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from .metrics import WorkerMetrics
from .stats import WorkerStats, why_not_ready, why_unhealthy


def routes(stats: WorkerStats) -> dict[str, Handler]:
    registry = CollectorRegistry()
    registry.register(WorkerMetrics(stats))
    ProcessCollector(registry=registry)

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    def probe(why_not: Callable[[WorkerStats, float], str | None]) -> Handler:
        async def answer(request: web.Request) -> web.Response:
            fault = why_not(stats, time.monotonic())
            return web.Response(text=f"{fault or 'ok'}\n", status=503 if fault else 200)

        return answer

    return {"/metrics": metrics, "/healthz": probe(why_unhealthy), "/readyz": probe(why_not_ready)}
