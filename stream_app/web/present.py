"""Reading the current features for a route: off the event loop, and by default only once the view has caught up."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TypeVar

from aiohttp import web
from prometheus_client import Gauge

from ..errors import StreamAppError
from ..instance.known_erasures import KnownErasures
from ..settings import Settings
from ..ways_out.view.queries import Queries
from ..ways_out.view.stored import StoredView, was_stored
from .map_poller import MapPoller
from .pool import Pool
from .probes import PROBES
from .responses import Refusal
from .stream.broadcast import Broadcast
from .stream.readers import BroadcastView

T = TypeVar("T")

# How long a request waits for the view to catch up.
_CATCH_UP_S = 10.0
_TRY_AGAIN = {"Retry-After": "2"}


class CurrentFeatureReader:
    def __init__(self, app: web.Application, settings: Settings, role: str = "state") -> None:
        """With another `role`, the features are a reducer's results."""
        self.broadcast = Broadcast()
        self.poller = MapPoller(settings, partial(BroadcastView, broadcast=self.broadcast), role)
        self.erasures = KnownErasures()
        self._pool = Pool(app, "requests for features", threads=4, requests_max=1024)
        if role == "state":
            text = (
                "The features that are served have every revision from before this Unix time. NaN until all are read."
            )
            gauge = Gauge("stream_app_view_read_until_seconds", text, ["name"], registry=app[PROBES].registry)
            gauge.labels(settings.name).set_function(self._read_until_s)
        app.cleanup_ctx.append(self._running)

    async def _running(self, app: web.Application) -> AsyncIterator[None]:
        # A stored view is updated without waiting for a request, because it may hold a feature that is now erased.
        if was_stored(self.poller.folder):
            self.poller.ensure_started()
        yield
        await asyncio.to_thread(self.poller.close)

    def _read_until_s(self) -> float:
        position = view.position if (view := self.poller.view) else None
        return position.as_of_ms / 1000 if position and self.poller.caught_up else math.nan

    async def view(self, *, complete: bool = True) -> StoredView:
        """The view. With `complete`, wait until it has caught up or answer 503, so that no answer lacks features."""
        poller, loop = self.poller, asyncio.get_running_loop()
        poller.ensure_started()
        deadline = loop.time() + _CATCH_UP_S
        while (view := poller.view) is None or (complete and not (poller.caught_up and view is poller.view)):
            if poller.fault or loop.time() > deadline:
                raise Refusal(503, poller.fault or "The features are still being read: try again shortly.", _TRY_AGAIN)
            await asyncio.sleep(0.05)
        return view

    async def read(self, work: Callable[[Queries], T], *, complete: bool = True) -> T:
        view = await self.view(complete=complete)

        def read() -> T:
            with view.reading() as queries:
                return work(queries)

        try:
            return await self._pool.run(read)
        except StreamAppError as error:
            raise Refusal(503, str(error), _TRY_AGAIN) from None
