"""Once a resize has ended the instance, the server's data is out of date, so every read gets 503 and the new name."""

import asyncio
import logging
import math
import threading

from aiohttp import web
from aiohttp.typedefs import Handler

from ..instance.resizes import ResizeWatch
from ..kafka.clients import explain
from ..kafka.cluster import Cluster
from ..kafka.retry import keep_trying
from ..settings import Settings
from .access import holds_no_data, is_read
from .mounting import route_of
from .probes import PROBES
from .responses import NO_STORE, Refusal

log = logging.getLogger(__name__)

_CHECK_EVERY_S = 5.0


def setup(app: web.Application, settings: Settings) -> None:
    ending = _ResizeGuard(app, settings)
    app.on_startup.append(ending.start)
    app.middlewares.append(ending.guard)


class _ResizeGuard:
    def __init__(self, app: web.Application, settings: Settings) -> None:
        self._settings, self._probes = settings, app[PROBES]
        self._why: str | None = None
        self._has_checked = False

    async def start(self, app: web.Application) -> None:
        arguments = self._watch, self._note_failure, self._probes.stop
        threading.Thread(target=keep_trying, args=arguments, name="resize-watch", daemon=True).start()

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Posts are still accepted, because `resize` forwards them to the new instance."""
        if is_read(request) and not holds_no_data(request) and route_of(request) != "/metrics":
            while not self._has_checked:
                await asyncio.sleep(0.02)
            if self._why is not None:
                raise Refusal(503, self._why, NO_STORE)
        return await handler(request)

    def _watch(self) -> None:
        """The checks continue after the instance has ended, because a resize can be undone."""
        watch = ResizeWatch(Cluster(self._settings))
        while not self._probes.stop.is_set():
            ended = watch.ending()
            self._note(None if ended is None else str(ended))
            self._probes.stop.wait(_CHECK_EVERY_S)

    def _note_failure(self, error: Exception) -> None:
        """Keep the last result. /readyz and the routes report an unreachable Kafka themselves."""
        self._note(self._why)
        log.debug("Cannot tell whether the instance was resized. %s", explain(error))

    def _note(self, why: str | None) -> None:
        self._why, self._has_checked = why, True
        self._probes.note(why)
        self._probes.allow(math.inf)  # The server's health does not depend on this thread.
