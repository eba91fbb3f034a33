"""Running a route's blocking work on a few threads, with a bounded queue. Work is cancelled when its caller leaves."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from ..cancellation import Cancellation
from .access import is_read
from .responses import NO_STORE, Refusal

T = TypeVar("T")

# The checks of one request become rarer, since a thousand streams may be open for hours.
_FIRST_CHECK_S, _CHECK_GROWTH, _CHECK_EVERY_S_MAX = 0.05, 1.2, 2.0


class Pool:
    """Each kind of work has its own pool, so that a slow archive or an unreachable Kafka delays no other route."""

    def __init__(self, app: web.Application, work: str, *, threads: int, requests_max: int = 64) -> None:
        """`work` is a plural noun for messages. While `requests_max` are running or queued, more requests get 503."""
        self._work, self._requests_max = work, requests_max
        self._threads = ThreadPoolExecutor(threads, work)
        self._pending: set[Cancellation] = set()
        app.on_cleanup.append(self._close)

    async def run(self, work: Callable[[], T]) -> T:
        """If the caller is cancelled, queued work never starts, and running work is asked to stop."""
        if len(self._pending) >= self._requests_max:
            headers = NO_STORE | {"Retry-After": "1"}
            raise Refusal(503, f"Too many {self._work} are waiting: try again shortly.", headers)
        cancellation = Cancellation()
        self._pending.add(cancellation)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, cancellation.run, work)
        finally:
            cancellation.cancel()
            self._pending.remove(cancellation)

    async def _close(self, app: web.Application) -> None:
        for cancellation in self._pending:
            cancellation.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)


@web.middleware
async def cancel_abandoned_reads(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Cancel the handler of a GET once its connection is closed.

    aiohttp's own `handler_cancellation` applies to all routes, so it would also interrupt a post halfway.
    """
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    if not is_read(request) or task is None:
        return await handler(request)

    timer: asyncio.TimerHandle

    def check(pause_s: float) -> None:
        nonlocal timer
        if request.transport is None:
            task.cancel()
        else:
            timer = loop.call_later(pause_s, check, min(pause_s * _CHECK_GROWTH, _CHECK_EVERY_S_MAX))

    timer = loop.call_later(_FIRST_CHECK_S, check, _FIRST_CHECK_S)
    try:
        return await handler(request)
    finally:
        timer.cancel()
