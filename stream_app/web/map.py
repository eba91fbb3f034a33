"""The live map, and the GeoJSON behind it. The routes under `/map/` are the page's own, and may change with it."""

import asyncio
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web
from xstatic.pkg import leaflet

from ..core.formats.codecs import to_json
from ..errors import UsageError
from ..operate.explain.report import explain
from ..operate.status.snapshot import FAULTS, fault_text
from ..settings import Settings
from ..ways_out.printing import parse_box
from .map_poller import MapPoller

_STATIC = Path(__file__).parent / "static"
_GEOJSON = "application/geo+json"
_LIMIT, _LIMIT_MAX = 1000, 10_000
_CHANGES_MAX = 25_000
_STORY_EVENTS = 200
# How long a request waits for the first reading of the features.
_PATIENCE_S = 10.0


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
    app.router.add_get("/map/story", routes.story)
    app.on_cleanup.append(routes.close)


class _Routes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lookout = MapPoller(settings)
        self._telling = asyncio.Semaphore(2)  # Each story reads a partition's whole log.

    async def close(self, app: web.Application) -> None:
        self._lookout.close()

    async def page(self, request: web.Request) -> web.StreamResponse:
        tiles = f"{urlsplit(self._settings.tile_url).scheme}:" if self._settings.tile_url else ""
        policy = f"default-src 'self'; img-src 'self' data: {tiles}; base-uri 'none'; form-action 'none'"
        return web.FileResponse(_STATIC / "map.html", headers={"Content-Security-Policy": policy})

    async def feature(self, request: web.Request) -> web.Response:
        await self._caught_up()
        revision = self._lookout.atlas.get(request.match_info["id"])
        if revision is None:
            raise _refusal(web.HTTPNotFound, "No feature has this id now: `stream-app explain ID` tells its story.")
        return web.Response(body=revision.json, content_type=_GEOJSON)

    async def features(self, request: web.Request) -> web.Response:
        query = request.query
        if unknown := sorted(set(query) - {"bbox", "limit", "after"}):
            raise _refusal(web.HTTPBadRequest, f"Unknown parameter {unknown[0]!r}: use bbox, limit and after.")
        limit = query.get("limit", str(_LIMIT))
        if not (limit.isdecimal() and len(limit) < 9 and 1 <= int(limit) <= _LIMIT_MAX):
            raise _refusal(web.HTTPBadRequest, f"`limit` is wrong: give a whole number from 1 to {_LIMIT_MAX}.")
        try:
            box = parse_box(query["bbox"]) if "bbox" in query else None
        except UsageError as error:
            raise _refusal(web.HTTPBadRequest, str(error)) from None
        await self._caught_up()
        page, last = await asyncio.to_thread(self._lookout.atlas.page, box, query.get("after", ""), int(limit))
        links = [] if last is None else [{"rel": "next", "href": str(request.rel_url.update_query(after=last))}]
        body = b'{"type":"FeatureCollection","features":[%b],"links":%b}' % (b",".join(page), to_json(links))
        return web.Response(body=body, content_type=_GEOJSON)

    async def changes(self, request: web.Request) -> web.Response:
        self._lookout.wake()
        body = await asyncio.to_thread(self._lookout.atlas.changes, request.query.get("cursor", ""), _CHANGES_MAX)
        return web.Response(body=body, content_type="application/json")

    async def status(self, request: web.Request) -> web.Response:
        lookout, settings = self._lookout, self._settings
        lookout.wake()
        report = lookout.report() or {}
        findings = [{"level": "down", "message": lookout.fault}] if lookout.fault else report.get("findings", [])
        answer = {"name": settings.name, "tile_url": settings.tile_url, "credit": settings.map_credit}
        return web.json_response(answer | {"findings": findings, "total": report.get("total")})

    async def details(self, request: web.Request) -> web.Response:
        """With each property as text, since a browser would round a long integer."""
        await self._caught_up()
        revision = self._lookout.atlas.get(request.query.get("id", ""))
        if revision is None:
            return web.json_response(None)
        shown = [(name, v if isinstance(v, str) else to_json(v).decode()) for name, v in revision.properties.items()]
        observed_at = revision.__geo_interface__["observed_at"]
        return web.json_response({"revision": revision.revision, "observed_at": observed_at, "properties": shown})

    async def story(self, request: web.Request) -> web.Response:
        await self._caught_up()
        async with self._telling:
            admin = self._lookout.admin
            if admin is None or request.transport is None:  # The page has moved on while this waited.
                raise web.HTTPNoContent
            try:
                feature_id = request.query.get("id", "")
                report = await asyncio.to_thread(explain, self._settings, admin, feature_id, last=_STORY_EVENTS)
            except FAULTS as error:
                raise _refusal(web.HTTPServiceUnavailable, fault_text(error)) from None
        return web.Response(body=to_json(report), content_type="application/json")

    async def _caught_up(self) -> None:
        """A part of the features is never passed off as the whole."""
        lookout, loop = self._lookout, asyncio.get_running_loop()
        lookout.wake()
        deadline = loop.time() + _PATIENCE_S
        while not lookout.caught_up:
            if lookout.fault or loop.time() > deadline:
                why = lookout.fault or "The features are still being read: try again shortly."
                raise _refusal(web.HTTPServiceUnavailable, why, {"Retry-After": "2"})
            await asyncio.sleep(0.05)


def _refusal(kind: type[web.HTTPError], message: str, headers: dict[str, str] | None = None) -> web.HTTPError:
    return kind(text=to_json({"error": message}).decode(), content_type="application/json", headers=headers)
