"""`serve --archive`: an archiver inside the server."""

import asyncio
import threading
from collections.abc import AsyncIterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ..kafka.clients import DEADLINE_S
from ..settings import Settings
from ..ways_out.archive import require_extra


def setup(app: web.Application, settings: Settings) -> None:
    if settings.archive:
        require_extra()
        archiving = _Archiving(settings)
        app.cleanup_ctx.append(archiving.running)
        app.router.add_get("/metrics", archiving.metrics)


class _Archiving:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def running(self, app: web.Application) -> AsyncIterator[None]:
        from ..ways_out.archive.archiver import Archiver

        self._archiver = await asyncio.to_thread(Archiver, self._settings)
        # The server must go on taking events, so no fault ends this archiver: it says why, and tries again.
        thread = threading.Thread(target=self._archiver.follow, kwargs={"gives_up": False}, name="archive", daemon=True)
        thread.start()
        yield
        self._archiver.stop.set()
        await asyncio.to_thread(thread.join, DEADLINE_S)

    async def metrics(self, request: web.Request) -> web.Response:
        from ..ways_out.archive.metrics import registry_of

        return web.Response(
            body=generate_latest(registry_of(self._archiver)), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )
