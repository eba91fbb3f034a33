"""`serve --archive`: an archiver inside the server."""

import asyncio
import threading
from collections.abc import AsyncIterator

from aiohttp import web

from ..archive import require_extra
from ..kafka.clients import DEADLINE_S
from ..settings import Settings
from .probes import PROBES


def setup(app: web.Application, settings: Settings) -> None:
    async def running(app: web.Application) -> AsyncIterator[None]:
        from ..archive.writing.archiver import Archiver
        from ..archive.writing.metrics import ArchiverMetrics

        archiver = await asyncio.to_thread(Archiver, settings)
        app[PROBES].registry.register(ArchiverMetrics(archiver))
        # The server must keep accepting events, so this archiver logs every failure and retries.
        thread = threading.Thread(target=archiver.follow, kwargs={"gives_up": False}, name="archive", daemon=True)
        thread.start()
        yield
        archiver.stop.set()
        await asyncio.to_thread(thread.join, DEADLINE_S)

    if settings.archive:
        require_extra()
        app.cleanup_ctx.append(running)
