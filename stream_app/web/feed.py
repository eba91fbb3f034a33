"""The routes of the feed and the snapshot."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from aiohttp import web
from confluent_kafka import KafkaException

from ..errors import StreamAppError
from ..kafka.clients import explain
from ..settings import Settings
from ..ways_out.elected_writer import ElectedWriter
from ..ways_out.feed.pages import Gone, Page, Pages, Unknown, http_date
from ..ways_out.feed.snapshots import KEPT_MS, Snapshots
from ..ways_out.feed.writer import PageWriter
from .access import Refusal
from .links import base_url

T = TypeVar("T")

_NAME = "{chain:[0-9a-f]{12}}-{number:0|[1-9][0-9]{0,17}}"
_RANGE = "{first:[0-9a-f]{14}}-{last:[0-9a-f]{14}}"
_SEALED_S = 86_400
_WAITING_MAX = 64
_NO_STORE = {"Cache-Control": "no-store"}
_TRY_AGAIN = _NO_STORE | {"Retry-After": "1"}


def setup(app: web.Application, settings: Settings) -> None:
    if settings.feed:
        routes = _Routes(settings)
        app.cleanup_ctx.append(routes.running)
        app.router.add_get("/feed", routes.feed)
        app.router.add_get(f"/feed/{_NAME}", routes.feed)
        app.router.add_get("/snapshot", routes.snapshot)
        app.router.add_get(f"/snapshot/{_NAME}/{_RANGE}", routes.snapshot_page)


class _Pool:
    """Threads of its own, so that a slow snapshot or an absent Kafka holds up no other route."""

    def __init__(self, threads: int) -> None:
        self.threads = ThreadPoolExecutor(threads, "feed")
        self._waiting = 0

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        if self._waiting >= _WAITING_MAX:
            raise Refusal(503, "Too many requests are waiting: try again shortly.", _TRY_AGAIN)
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self.threads, work, *arguments)
        except Gone:
            raise Refusal(410, "This page is no longer kept: start over from /snapshot.", _NO_STORE) from None
        except Unknown:
            raise Refusal(404, "There is no such page: follow the links of /feed or /snapshot.", _NO_STORE) from None
        except (StreamAppError, KafkaException) as error:
            raise Refusal(503, explain(error), _TRY_AGAIN) from None
        finally:
            self._waiting -= 1


class _Routes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pages = Pages(settings)
        self._snapshots = Snapshots(settings, self._pages)
        self._feed_pool, self._snapshot_pool = _Pool(4), _Pool(1)

    async def running(self, app: web.Application) -> AsyncIterator[None]:
        writer = ElectedWriter(self._settings, self._pages.topic, partial(PageWriter, self._settings.feed_page_size))
        writer.start()
        yield
        for pool in (self._feed_pool, self._snapshot_pool):
            pool.threads.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(writer.close)

    async def feed(self, request: web.Request) -> web.Response:
        base, path = base_url(request, self._settings, forwarded=False), request.match_info
        wanted = (path["chain"], int(path["number"])) if "chain" in path else None
        chain, number, page = await self._feed_pool.run(self._pages.page, wanted)
        response = _page_response(request, page, None if page.next is None else _SEALED_S)
        for relation, target in (("self", number), ("prev", page.previous), ("next", page.next)):
            if target is not None:  # A line each, with `rel` unquoted: the Java consumer reads no other form.
                response.headers.add("Link", f"<{base}/feed/{chain}-{target}>; rel={relation}")
        return response

    async def snapshot(self, request: web.Request) -> web.Response:
        base = base_url(request, self._settings, forwarded=False)
        index = await self._snapshot_pool.run(self._snapshots.newest)
        name = f"{index.chain}-{index.number}"
        body = {
            "id": name,
            "createdAt": datetime.fromtimestamp(index.time_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "pages": [f"{base}/snapshot/{name}/{first:014x}-{last:014x}" for first, last in index.pages],
        }
        return web.json_response(body, headers={"Cache-Control": "no-cache"})

    async def snapshot_page(self, request: web.Request) -> web.Response:
        path = request.match_info
        wanted = path["chain"], int(path["number"]), int(path["first"], 16), int(path["last"], 16)
        return _page_response(request, await self._snapshot_pool.run(self._snapshots.page, *wanted), KEPT_MS // 1000)


def _page_response(request: web.Request, page: Page, fresh_s: int | None) -> web.Response:
    # The links are part of the tag, since a page is sealed with no change to its body or date.
    tag = f"{page.boundary}-{page.previous is not None:d}{page.next is not None:d}"
    # Not `public`, which would let a shared cache pass on what it fetched with a token.
    caching = "no-cache" if fresh_s is None else f"max-age={fresh_s}, immutable"
    headers = {"ETag": f'"{tag}"', "Cache-Control": caching, "Last-Modified": http_date(page.time_s)}
    if any(known.value in (tag, "*") for known in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    headers["Content-Type"] = f'multipart/mixed; boundary="{page.boundary}"'
    return web.Response(body=page.body, headers=headers)
