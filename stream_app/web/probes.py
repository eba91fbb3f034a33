"""The probes and metrics of `serve`. It is healthy while it responds, and ready while its instance can take events."""

import math
from collections.abc import AsyncIterator, Mapping

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Counter, generate_latest

from ..probes import Probes
from ..settings import Settings
from .mounting import INSTANCES, app_of, route_of
from .process_metrics import joined_metrics

PROBES = web.AppKey("probes", Probes)
PROCESS_PORTS = web.AppKey("process_ports", Mapping[str, int])


def setup(app: web.Application, settings: Settings) -> None:
    probes = app[PROBES] = Probes(settings, "serve", [settings.topic("events")])
    # No deadline, because responding to the probe proves that the event loop runs. `ending.py` sets readiness.
    probes.allow(math.inf)
    text, labels = "Answers by route and status.", ["name", "route", "status"]
    responses = Counter("stream_app_http_responses", text, labels, registry=probes.registry)

    async def count(request: web.Request, response: web.StreamResponse) -> None:
        if app_of(request) is app:  # The label is the route, because paths are unbounded.
            responses.labels(settings.name, route_of(request) or "", response.status).inc()

    async def metrics(request: web.Request) -> web.Response:
        body = generate_latest(probes.registry)
        if ports := app.get(PROCESS_PORTS):
            others = [generate_latest(one[PROBES].registry) for one in app[INSTANCES].values() if one is not app]
            body = await joined_metrics([body, *others], ports)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def watching(app: web.Application) -> AsyncIterator[None]:
        probes.watch_kafka()
        yield
        probes.stop.set()

    app.on_response_prepare.append(count)
    app.cleanup_ctx.append(watching)
    app.add_routes(web.get(path, handler) for path, handler in (probes.routes() | {"/metrics": metrics}).items())
