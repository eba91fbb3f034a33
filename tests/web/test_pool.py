"""Blocking work behind a route is bounded, and ends when its caller goes. A post is always finished."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager

from aiohttp import ClientSession, web

from stream_app.cancellation import raise_if_cancelled
from stream_app.web.pool import Pool, cancel_abandoned_reads


async def until_in(names, name):
    while name not in names:
        await asyncio.sleep(0.01)


class Slow:
    """One route, whose work has one thread and lasts until it is let go."""

    def __init__(self):
        self.app = web.Application(middlewares=[cancel_abandoned_reads])
        self.app.router.add_route("*", "/{name}", self.answer)
        self.pool = Pool(self.app, "questions", threads=1, requests_max=2)
        self.asked, self.begun, self.finished, self.ended = [], [], [], []
        self.may_finish = threading.Event()

    async def answer(self, request):
        name = request.match_info["name"]
        self.asked.append(name)
        try:
            await self.pool.run(lambda: self.work(name))
        finally:
            self.ended.append(name)
        self.finished.append(name)
        return web.Response(text=name)

    def work(self, name):
        self.begun.append(name)
        while name != "quick" and not self.may_finish.is_set():
            raise_if_cancelled()
            time.sleep(0.005)

    @asynccontextmanager
    async def running(self):
        runner = web.AppRunner(self.app)  # As `serve` has it: aiohttp's test server cancels every handler itself.
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.port = runner.addresses[0][1]
        try:
            async with asyncio.timeout(20), ClientSession(f"http://127.0.0.1:{self.port}") as client:
                yield client
        finally:
            self.may_finish.set()
            await runner.cleanup()

    async def ask(self, method, name):
        """The caller's connection, once the route has the request."""
        _, caller = await asyncio.open_connection("127.0.0.1", self.port)
        caller.write(f"{method} /{name} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        await until_in(self.asked, name)
        return caller


def test_work_whose_caller_has_gone_stops_or_never_begins_and_too_many_callers_are_refused():
    async def run(slow):
        async with slow.running() as client:
            running, waiting = await slow.ask("GET", "running"), await slow.ask("GET", "waiting")
            refused = await client.get("/quick")
            assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
            assert (await refused.json())["error"] == "Too many questions are waiting: try again shortly."
            await until_in(slow.begun, "running")
            waiting.close()
            await until_in(slow.ended, "waiting")  # The thread must not be free while this work is still queued.
            running.close()
            while (await client.get("/quick")).status == 503:
                await asyncio.sleep(0.01)

    asyncio.run(run(slow := Slow()))
    assert (slow.begun, slow.finished) == (["running", "quick"], ["quick"])


def test_a_post_is_finished_although_its_caller_has_gone():
    async def run(slow):
        async with slow.running():
            (await slow.ask("POST", "post")).close()
            await asyncio.sleep(0.3)

    asyncio.run(run(slow := Slow()))
    assert slow.finished == ["post"]
