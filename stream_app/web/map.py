"""The live map, and the routes under `/map/`, which are the page's own and may change with it."""

import asyncio
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web
from xstatic.pkg import leaflet

from ..core.formats.codecs import to_json
from ..operate.explain.report import explain
from ..operate.status.snapshot import FAULTS
from ..settings import Settings
from ..ways_in.mapping.fields import as_text
from ..ways_out.revision import Revision, geometry_json
from ..ways_out.view.queries import Queries
from .access import Refusal
from .changes import changes_since
from .paging import box_of, limit_of
from .present import PRESENT, Present

_STATIC = Path(__file__).parent / "static"
_CHANGES_MAX = 25_000
_EXPLAINED_EVENTS = 200
_MATCHES, _MATCH_CHARACTERS = 20, 200
_PROPERTY_NAMES = 200


def setup(app: web.Application, settings: Settings) -> None:
    routes = _Routes(settings, app[PRESENT])
    app.router.add_static("/static/leaflet", leaflet.BASE_DIR)
    app.router.add_static("/static", _STATIC)
    app.router.add_get("/map/changes", routes.changes)
    app.router.add_get("/map/extent", routes.extent)
    app.router.add_get("/map/search", routes.search)
    app.router.add_get("/map/status", routes.status)
    app.router.add_get("/map/feature", routes.details)
    app.router.add_get("/map/story", routes.explanation)
    app.on_response_prepare.append(_revalidate_the_page)


def page(settings: Settings) -> web.FileResponse:
    tiles = f"{urlsplit(settings.tile_url).scheme}:" if settings.tile_url else ""
    policy = f"default-src 'self'; img-src 'self' data: {tiles}; base-uri 'none'; form-action 'none'"
    return web.FileResponse(_STATIC / "map.html", headers={"Content-Security-Policy": policy, "Vary": "Accept"})


async def _revalidate_the_page(request: web.Request, response: web.StreamResponse) -> None:
    """After an upgrade, a browser would otherwise mix the scripts that it has kept with new ones."""
    if isinstance(response, web.FileResponse):
        response.headers["Cache-Control"] = "no-cache"


class _Routes:
    def __init__(self, settings: Settings, present: Present) -> None:
        self._settings, self._present, self._poller = settings, present, present.poller
        self._explaining = asyncio.Semaphore(2)  # Each explanation reads a partition's whole log.
        self._searching = asyncio.Semaphore(1)  # Each search may read every feature.

    async def changes(self, request: web.Request) -> web.Response:
        query = request.query
        box, limit = box_of(request) or (-180, -90, 180, 90), limit_of(request, _CHANGES_MAX, _CHANGES_MAX)
        cursor, name = query.get("cursor", ""), query.get("property")
        return _json(await self._present.run(lambda view: changes_since(view, cursor, box, limit, name), whole=False))

    async def extent(self, request: web.Request) -> web.Response:
        def read(queries: Queries) -> object:
            return {"bbox": queries.extent(), "properties": sorted(list(queries.property_types())[:_PROPERTY_NAMES])}

        return _json(await self._present.read(read, whole=False))

    async def search(self, request: web.Request) -> web.Response:
        text = request.query.get("text", "")
        async with self._searching:
            if request.transport is None:  # The user has typed on.
                raise web.HTTPNoContent
            found = await self._present.read(lambda queries: _search(queries, text)) if text else []
        return _json({"matches": found[:_MATCHES], "more": len(found) > _MATCHES})

    async def status(self, request: web.Request) -> web.Response:
        poller, settings = self._poller, self._settings
        poller.ensure_started()
        report = poller.report() or {}
        findings = [{"level": "down", "message": poller.fault}] if poller.fault else report.get("findings", [])
        answer = {"name": settings.name, "tile_url": settings.tile_url, "credit": settings.map_credit}
        count = None if (view := poller.view) is None else view.database.count
        return _json(
            answer | {"findings": findings, "total": report.get("total"), "caught_up": poller.caught_up, "count": count}
        )

    async def details(self, request: web.Request) -> web.Response:
        """One feature for the side panel. Each property is text, since a browser would round a long integer."""
        revision = await self._present.read(lambda queries: queries.get(request.query.get("id", "")))
        if revision is None:
            return _json(None)
        shown = [(name, as_text(value)) for name, value in revision.properties.items()]
        answer = {"revision": revision.revision, "observed_at": revision.__geo_interface__["observed_at"]}
        return _json(answer | {"properties": shown, "geometry": geometry_json(revision)})

    async def explanation(self, request: web.Request) -> web.Response:
        await self._present.view()
        async with self._explaining:
            cluster = self._poller.cluster
            if cluster is None or request.transport is None:  # The browser gave up while this request waited.
                raise web.HTTPNoContent
            try:
                feature_id = request.query.get("id", "")
                report = await asyncio.to_thread(explain, cluster, feature_id, last=_EXPLAINED_EVENTS)
            except FAULTS as error:
                raise Refusal(503, await asyncio.to_thread(self._poller.explain, error)) from None
        return _json(report)


def _json(answer: object) -> web.Response:
    return web.Response(body=to_json(answer), content_type="application/json")


def _search(queries: Queries, text: str) -> list[dict[str, str | None]]:
    """The feature with this id, those with the text in their ids, and then those with it in a value."""
    by_id = chain(queries.with_ids([text]), queries.search(text, _MATCHES + 1, in_ids=True))
    found: dict[str, dict[str, str | None]] = {one.id: {"id": one.id, "property": None, "value": None} for one in by_id}
    if len(found) <= _MATCHES:
        for feature in queries.search(text, _MATCHES + 1, in_ids=False):
            if match := _matching_value(feature, text.casefold()):
                found.setdefault(feature.id, match)
    return list(found.values())


def _matching_value(feature: Revision, folded: str) -> dict[str, str | None] | None:
    for name, value in feature.properties.items():
        if value is not None and (at := as_text(value).casefold().find(folded)) >= 0:
            start = 0 if at + len(folded) <= _MATCH_CHARACTERS else max(0, at - 20)
            return {"id": feature.id, "property": name, "value": as_text(value)[start : start + _MATCH_CHARACTERS]}
    return None
