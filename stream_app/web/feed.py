"""The routes of the feed, and of its dumps under `/snapshot`."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from aiohttp import web
from confluent_kafka import KafkaException

from ..errors import StreamAppError
from ..kafka.clients import explain
from ..settings import Settings
from ..ways_out.feed.dumps import KEPT_MS, FeedDumps
from ..ways_out.feed.on_demand import OnDemandWriter
from ..ways_out.feed.pages import FeedPage, FeedPages, FeedStarting, NoSuchPage, PageGone, http_date
from .links import base_url
from .pool import Pool
from .responses import NO_STORE, Refusal

T = TypeVar("T")

_NAME = "{chain:[0-9a-f]{12}}-{number:0|[1-9][0-9]{0,17}}"
_RANGE = "{first:[0-9a-f]{14}}-{last:[0-9a-f]{14}}"
_SEALED_S = 86_400
_BEGINNING_S = 30.0
_TRY_AGAIN = NO_STORE | {"Retry-After": "1"}


def setup(app: web.Application, settings: Settings) -> None:
    if settings.feed:
        routes = _FeedRoutes(app, settings)
        app.cleanup_ctx.append(routes.running)
        app.router.add_get("/feed", routes.feed)
        app.router.add_get(f"/feed/{_NAME}", routes.feed)
        app.router.add_get("/snapshot", routes.dump_index)
        app.router.add_get(f"/snapshot/{_NAME}/{_RANGE}", routes.dump_page)


class _FeedRoutes:
    def __init__(self, app: web.Application, settings: Settings) -> None:
        self._settings = settings
        self._pages = FeedPages(settings)
        self._dumps = FeedDumps(settings, self._pages)
        self._writer = OnDemandWriter(settings, self._pages)
        self._feed_pool = Pool(app, "requests for the feed", threads=4)
        self._dump_pool = Pool(app, "requests for a snapshot", threads=1)
        self._first_asked_at: float | None = None

    async def running(self, app: web.Application) -> AsyncIterator[None]:
        self._writer.start()
        yield
        await asyncio.to_thread(self._writer.close)

    async def _run(self, pool: Pool, work: Callable[..., T], *arguments: Any) -> T:
        """Run blocking work for a request. The first request starts the feed, so early ones wait until it is ready."""
        self._writer.note_request()
        self._first_asked_at = first_asked_at = self._first_asked_at or time.monotonic()
        while True:
            try:
                return await pool.run(partial(work, *arguments))
            except PageGone:
                raise Refusal(410, "This page is no longer kept: start over from /snapshot.", NO_STORE) from None
            except NoSuchPage:
                remedy = "follow the links of /feed or /snapshot"
                raise Refusal(404, f"There is no such page: {remedy}.", NO_STORE) from None
            except (StreamAppError, KafkaException) as error:
                if not isinstance(error, FeedStarting) or time.monotonic() - first_asked_at > _BEGINNING_S:
                    raise Refusal(503, explain(error), _TRY_AGAIN) from None
            await asyncio.sleep(0.2)

    async def feed(self, request: web.Request) -> web.Response:
        base, path = base_url(request, self._settings, forwarded=False), request.match_info
        wanted = (path["chain"], int(path["number"])) if "chain" in path else None
        chain, number, page = await self._run(self._feed_pool, self._pages.page, wanted)
        response = _page_response(request, page, None if page.next is None else _SEALED_S)
        for relation, target in (("self", number), ("prev", page.previous), ("next", page.next)):
            if target is not None:  # The protocol's Java client needs one header for each link, with `rel` unquoted.
                response.headers.add("Link", f"<{base}/feed/{chain}-{target}>; rel={relation}")
        return response

    async def dump_index(self, request: web.Request) -> web.Response:
        base = base_url(request, self._settings, forwarded=False)
        index = await self._run(self._dump_pool, self._dumps.newest)
        name = f"{index.chain}-{index.number}"
        body = {
            "id": name,
            "createdAt": datetime.fromtimestamp(index.time_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "pages": [f"{base}/snapshot/{name}/{first:014x}-{last:014x}" for first, last in index.pages],
        }
        return web.json_response(body, headers={"Cache-Control": "no-cache"})

    async def dump_page(self, request: web.Request) -> web.Response:
        path = request.match_info
        wanted = path["chain"], int(path["number"]), int(path["first"], 16), int(path["last"], 16)
        page = await self._run(self._dump_pool, self._dumps.page, *wanted)
        return _page_response(request, page, KEPT_MS // 1000)


def _page_response(request: web.Request, page: FeedPage, fresh_s: int | None) -> web.Response:
    # The ETag covers the links, because sealing a page adds a link without changing its body or date.
    tag = f"{page.boundary}-{page.previous is not None:d}{page.next is not None:d}"
    # `public` is left out, because it would let a shared cache serve a page that was fetched with a token.
    caching = "no-cache" if fresh_s is None else f"max-age={fresh_s}, immutable"
    headers = {"ETag": f'"{tag}"', "Cache-Control": caching, "Last-Modified": http_date(page.time_s)}
    if any(known.value in (tag, "*") for known in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    headers["Content-Type"] = f'multipart/mixed; boundary="{page.boundary}"'
    return web.Response(body=page.body, headers=headers)
