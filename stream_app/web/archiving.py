"""`serve --archive`: an archiver inside the server."""

import asyncio
import threading
from collections.abc import AsyncIterator

from aiohttp import web

from ..kafka.clients import DEADLINE_S
from ..settings import Settings
from ..ways_out.archive import require_extra
from .probes import PROBES


def setup(app: web.Application, settings: Settings) -> None:
    async def running(app: web.Application) -> AsyncIterator[None]:
        from ..ways_out.archive.archiver import Archiver
        from ..ways_out.archive.metrics import registry_of

        archiver = await asyncio.to_thread(Archiver, settings)
        app[PROBES].registry.register(registry_of(archiver))
        # The server must go on taking events, so no fault ends this archiver: it says why, and tries again.
        thread = threading.Thread(target=archiver.follow, kwargs={"gives_up": False}, name="archive", daemon=True)
        thread.start()
        yield
        archiver.stop.set()
        await asyncio.to_thread(thread.join, DEADLINE_S)

    if settings.archive:
        require_extra()
        app.cleanup_ctx.append(running)
