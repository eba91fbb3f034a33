"""How a route reads the current features: off the event loop, and never from a view that lacks some."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aiohttp import web
from prometheus_client import Gauge

from ..errors import StreamAppError
from ..settings import Settings
from ..ways_out.view.queries import Queries
from ..ways_out.view.stored import StoredView, was_stored
from .access import Refusal
from .map_poller import MapPoller
from .probes import PROBES

T = TypeVar("T")

# How long a request waits for the first reading of the features.
_CATCH_UP_S = 10.0
_THREADS = 4
_TRY_AGAIN = {"Retry-After": "2"}


class Present:
    def __init__(self, settings: Settings) -> None:
        self.poller = MapPoller(settings)
        self._threads = ThreadPoolExecutor(_THREADS, "view")

    async def close(self, app: web.Application) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(self.poller.close)

    async def view(self, *, whole: bool = True) -> StoredView:
        """Wait until every feature is read, or refuse with 503, so that no answer is silently incomplete."""
        poller, loop = self.poller, asyncio.get_running_loop()
        poller.ensure_started()
        deadline = loop.time() + _CATCH_UP_S
        while (view := poller.view) is None or (whole and not (poller.caught_up and view is poller.view)):
            if poller.fault or loop.time() > deadline:
                raise Refusal(503, poller.fault or "The features are still being read: try again shortly.", _TRY_AGAIN)
            await asyncio.sleep(0.05)
        return view

    async def run(self, work: Callable[[StoredView], T], *, whole: bool = True) -> T:
        view = await self.view(whole=whole)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, view)
        except StreamAppError as error:
            raise Refusal(503, str(error), _TRY_AGAIN) from None

    async def read(self, work: Callable[[Queries], T], *, whole: bool = True) -> T:
        def read(view: StoredView) -> T:
            with view.reading() as queries:
                return work(queries)

        return await self.run(read, whole=whole)


PRESENT = web.AppKey("present", Present)


def setup(app: web.Application, settings: Settings) -> None:
    present = app[PRESENT] = Present(settings)
    poller = present.poller

    async def resume(app: web.Application) -> None:
        """A stored copy does not wait for a request, since it may have a feature that has been erased meanwhile."""
        if was_stored(poller.folder):
            poller.ensure_started()

    def read_until_s() -> float:
        position = view.position if (view := poller.view) else None
        return position.as_of_ms / 1000 if position and poller.caught_up else math.nan

    text = "The features that are served have every revision from before this Unix time. NaN until all are read."
    gauge = Gauge("stream_app_view_read_until_seconds", text, ["name"], registry=app[PROBES].registry)
    gauge.labels(settings.name).set_function(read_until_s)
    app.on_startup.append(resume)
    app.on_cleanup.append(present.close)
