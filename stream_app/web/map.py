"""The live map, and the GeoJSON behind it. The routes under `/map/` are the page's own, and may change with it."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web
from xstatic.pkg import leaflet

from ..core.formats.codecs import to_json
from ..errors import UsageError
from ..kafka import clients
from ..operate.explain.report import explain
from ..operate.status.snapshot import FAULTS
from ..settings import Settings
from ..ways_in.mapping.fields import as_text
from ..ways_out.revision import Revision
from ..ways_out.view.box import parse_box
from .access import Refusal
from .changes import ANSWER_BYTES
from .map_poller import MapPoller

_STATIC = Path(__file__).parent / "static"
_GEOJSON = "application/geo+json"
_LIMIT, _LIMIT_MAX = 1000, 10_000
_CHANGES_MAX = 25_000
_EXPLAINED_EVENTS = 200
# How long a request waits for the first reading of the features.
_CATCH_UP_S = 10.0


def setup(app: web.Application, settings: Settings) -> None:
    routes = _Routes(settings)
    app.router.add_get("/", routes.page)
    app.router.add_static("/static/leaflet", leaflet.BASE_DIR)
    app.router.add_static("/static", _STATIC)
    app.router.add_get("/features", routes.features)
    app.router.add_get(r"/features/{id:[\s\S]+}", routes.feature)
    app.router.add_get("/map/changes", routes.changes)
    app.router.add_get("/map/status", routes.status)
    app.router.add_get("/map/feature", routes.details)
    app.router.add_get("/map/story", routes.explanation)
    app.on_cleanup.append(routes.close)


class _Routes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._poller = MapPoller(settings)
        self._explaining = asyncio.Semaphore(2)  # Each explanation reads a partition's whole log.

    async def close(self, app: web.Application) -> None:
        self._poller.close()

    async def page(self, request: web.Request) -> web.StreamResponse:
        tiles = f"{urlsplit(self._settings.tile_url).scheme}:" if self._settings.tile_url else ""
        policy = f"default-src 'self'; img-src 'self' data: {tiles}; base-uri 'none'; form-action 'none'"
        return web.FileResponse(_STATIC / "map.html", headers={"Content-Security-Policy": policy})

    async def feature(self, request: web.Request) -> web.Response:
        await self._caught_up()
        revision = self._poller.changes.features.store.get(request.match_info["id"])
        if revision is None:
            raise Refusal(404, "No feature has this id now: `stream-app explain ID` says why.")
        return web.Response(body=revision.json, content_type=_GEOJSON)

    async def features(self, request: web.Request) -> web.Response:
        query = request.query
        if unknown := sorted(set(query) - {"bbox", "limit", "after"}):
            raise Refusal(400, f"Unknown parameter {unknown[0]!r}: use bbox, limit and after.")
        limit = query.get("limit", str(_LIMIT))
        if not (limit.isdecimal() and len(limit) < 9 and 1 <= int(limit) <= _LIMIT_MAX):
            raise Refusal(400, f"`limit` is wrong: give a whole number from 1 to {_LIMIT_MAX}.")
        try:
            box = parse_box(query["bbox"]) if "bbox" in query else None
        except UsageError as error:
            raise Refusal(400, str(error)) from None
        await self._caught_up()
        features = self._poller.changes.features.select(box, query.get("after", ""))
        page, last = await asyncio.to_thread(_first_page, features, int(limit))
        links = [] if last is None else [{"rel": "next", "href": str(request.rel_url.update_query(after=last))}]
        body = b'{"type":"FeatureCollection","features":[%b],"links":%b}' % (b",".join(page), to_json(links))
        return web.Response(body=body, content_type=_GEOJSON)

    async def changes(self, request: web.Request) -> web.Response:
        self._poller.ensure_started()
        body = await asyncio.to_thread(self._poller.changes.since, request.query.get("cursor", ""), _CHANGES_MAX)
        return web.Response(body=body, content_type="application/json")

    async def status(self, request: web.Request) -> web.Response:
        poller, settings = self._poller, self._settings
        poller.ensure_started()
        report = poller.report() or {}
        findings = [{"level": "down", "message": poller.fault}] if poller.fault else report.get("findings", [])
        answer = {"name": settings.name, "tile_url": settings.tile_url, "credit": settings.map_credit}
        return web.json_response(answer | {"findings": findings, "total": report.get("total")})

    async def details(self, request: web.Request) -> web.Response:
        """One feature for the side panel. Each property is text, since a browser would round a long integer."""
        await self._caught_up()
        revision = self._poller.changes.features.store.get(request.query.get("id", ""))
        if revision is None:
            return web.json_response(None)
        shown = [(name, as_text(value)) for name, value in revision.properties.items()]
        observed_at = revision.__geo_interface__["observed_at"]
        return web.json_response({"revision": revision.revision, "observed_at": observed_at, "properties": shown})

    async def explanation(self, request: web.Request) -> web.Response:
        await self._caught_up()
        async with self._explaining:
            cluster = self._poller.cluster
            if cluster is None or request.transport is None:  # The browser gave up while this request waited.
                raise web.HTTPNoContent
            try:
                feature_id = request.query.get("id", "")
                report = await asyncio.to_thread(explain, cluster, feature_id, last=_EXPLAINED_EVENTS)
            except FAULTS as error:
                raise Refusal(503, clients.explain(error)) from None
        return web.Response(body=to_json(report), content_type="application/json")

    async def _caught_up(self) -> None:
        """Wait until every feature is read, or refuse with 503, so that no answer is silently incomplete."""
        poller, loop = self._poller, asyncio.get_running_loop()
        poller.ensure_started()
        deadline = loop.time() + _CATCH_UP_S
        while not poller.caught_up:
            if poller.fault or loop.time() > deadline:
                why = poller.fault or "The features are still being read: try again shortly."
                raise Refusal(503, why, {"Retry-After": "2"})
            await asyncio.sleep(0.05)


def _first_page(features: Iterator[Revision], limit: int) -> tuple[list[bytes], str | None]:
    """The features that fit on one page and, if more follow, the id of its last."""
    page: list[bytes] = []
    size, last = 0, None
    for feature in features:
        if len(page) == limit or size > ANSWER_BYTES:
            return page, last
        page.append(feature.json)
        size, last = size + len(feature.json), feature.id
    return page, None
