"""The probes and metrics of `serve`. It is healthy while it answers, and ready while Kafka can take its events."""

import math
from collections.abc import AsyncIterator

from aiohttp import web
from prometheus_client import Counter

from ..probes import Probes
from ..settings import Settings

PROBES = web.AppKey("probes", Probes)


def setup(app: web.Application, settings: Settings) -> None:
    probes = app[PROBES] = Probes(settings, "serve", [settings.topic("events")])
    probes.note()
    probes.allow(math.inf)  # Its loop is the one that answers the probe.
    text, labels = "Answers by route and status.", ["name", "route", "status"]
    responses = Counter("stream_app_http_responses", text, labels, registry=probes.registry)

    async def count(request: web.Request, response: web.StreamResponse) -> None:
        resource = request.match_info.route.resource  # Never the path itself, of which there is no end.
        responses.labels(settings.name, "" if resource is None else resource.canonical, response.status).inc()

    async def watching(app: web.Application) -> AsyncIterator[None]:
        probes.watch_kafka()
        yield
        probes.stop.set()

    app.on_response_prepare.append(count)
    app.cleanup_ctx.append(watching)
    app.add_routes(web.get(path, handler) for path, handler in probes.routes().items())
