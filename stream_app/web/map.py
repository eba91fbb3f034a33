"""The map's page, and its routes under `/map/`. Those routes are private to the page, and may change with it."""

from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from xstatic.pkg import leaflet

from ..core.fences.area import shared_area
from ..core.fences.fence import Fence
from ..core.formats.codecs import from_json, to_json
from ..operate import Report
from ..operate.explain.recent import recent_story
from ..operate.status.inspection import FAULTS
from ..settings import Settings
from ..ways_in.mapping.fields import as_text
from ..ways_out.revision import JsonLine
from ..ways_out.view.box import bounds_of, geometry_of
from ..ways_out.view.queries import Queries
from .fences import FENCES, is_near
from .map_features import DRAWN_MAX, alive_then, features_now, features_then
from .mounting import INSTANCES, PREFIX
from .parameters import box_of, limit_of
from .pool import Pool
from .question import Question, is_inside
from .responses import Refusal, json_response
from .source import SOURCE, FeatureSource

_STATIC = Path(__file__).parent / "static"
_EXPLAINED_EVENTS = 200
_INSIDE_MAX = 200
_PROPERTY_NAMES = 200


def setup(app: web.Application, settings: Settings) -> None:
    routes = _MapRoutes(settings, app[SOURCE], Pool(app, "stories", threads=2, requests_max=16))
    app.router.add_static("/static/leaflet", leaflet.BASE_DIR)
    app.router.add_static("/static", _STATIC)
    app.router.add_get("/map/features", routes.features)
    app.router.add_get("/map/extent", routes.extent)
    app.router.add_get("/map/status", routes.status)
    app.router.add_get("/map/feature", routes.details)
    app.router.add_get("/map/past/feature", routes.past_details)
    app.router.add_get("/map/fence", routes.fence)
    app.router.add_get("/map/past/features", routes.past_features)
    app.router.add_get("/map/story", routes.story)
    app.on_response_prepare.append(_revalidate_the_page)


def page(settings: Settings) -> web.FileResponse:
    tiles = f"{urlsplit(settings.tile_url).scheme}:" if settings.tile_url else ""
    policy = f"default-src 'self'; img-src 'self' data: {tiles}; base-uri 'none'; form-action 'none'"
    return web.FileResponse(_STATIC / "map.html", headers={"Content-Security-Policy": policy, "Vary": "Accept"})


async def _revalidate_the_page(request: web.Request, response: web.StreamResponse) -> None:
    """Make browsers revalidate static files, or after an upgrade they would mix cached scripts with new ones."""
    if isinstance(response, web.FileResponse):
        response.headers["Cache-Control"] = "no-cache"


class _MapRoutes:
    def __init__(self, settings: Settings, source: FeatureSource, stories: Pool) -> None:
        self._settings, self._source, self._stories = settings, source, stories
        self._present, self._poller = source.present, source.present.poller

    async def features(self, request: web.Request) -> web.Response:
        query = request.query
        box, limit = box_of(query.get("bbox")) or (-180, -90, 180, 90), limit_of(request, DRAWN_MAX, DRAWN_MAX)
        name, is_whole = query.get("property"), self._poller.caught_up
        found = await self._present.read(lambda queries: features_now(queries, box, limit, name), complete=False)
        if is_whole and not found.thinned:
            self._present.broadcast.want()  # The page now opens its stream, which then need not read Kafka itself.
        else:
            found.position = None
        return json_response(found)

    async def past_features(self, request: web.Request) -> web.Response:
        question = Question(time=request.query.get("time", ""), box=box_of(request.query.get("bbox")))
        limit, name = limit_of(request, most=DRAWN_MAX), request.query.get("property")
        return json_response(await self._source.past.read(lambda past: features_then(past, question, limit, name)))

    async def extent(self, request: web.Request) -> web.Response:
        def read(queries: Queries) -> object:
            return {"bbox": queries.extent(), "properties": sorted(list(queries.property_types())[:_PROPERTY_NAMES])}

        return json_response(await self._present.read(read, complete=False))

    async def status(self, request: web.Request) -> web.Response:
        poller, settings = self._poller, self._settings
        poller.ensure_started()
        report = poller.report() or {}
        findings = [{"level": "down", "message": poller.fault}] if poller.fault else report.get("findings", [])
        answer: Report = {"name": settings.name, "tile_url": settings.tile_url, "credit": settings.map_credit}
        answer |= {"timezone": settings.timezone, "max_gap_ms": settings.max_gap, "others": _other_maps(request.app)}
        count = None if (view := poller.view) is None else view.store.count
        return json_response(
            answer | {"findings": findings, "total": report.get("total"), "caught_up": poller.caught_up, "count": count}
        )

    async def details(self, request: web.Request) -> web.Response:
        """One feature for the side panel, with the fences that it is in."""
        page = await self._source.page(Question(id=request.query.get("id", "")))
        if not page.items:
            return json_response(None)
        reader, around = request.app[FENCES], None
        with suppress(Refusal):  # The map says elsewhere that the fences cannot be read.
            fences = (await reader.current()).fences
            around = await reader.pool.run(lambda: _fences_around(page.items[0], fences))
        return json_response(_details(page.items[0].json) | {"fences": around})

    async def past_details(self, request: web.Request) -> web.Response:
        question = Question(id=request.query.get("id", ""), time=request.query.get("time", ""))
        found = await self._source.past.read(lambda past: list(alive_then(past, question)))
        return json_response(_details(found[0].json) if found else None)

    async def fence(self, request: web.Request) -> web.Response:
        """One fence for the side panel, with the features that are inside it now."""
        fence = (await request.app[FENCES].current()).with_id(request.query.get("id", ""))
        if fence is None:
            return json_response(None)
        page = await self._source.page(Question().inside(shared_area(fence)), _INSIDE_MAX)
        inside = {"inside": [one.id for one in page.items], "more": page.following is not None}
        scope = {} if fence.scope is None else fence.scope.members()
        shown = {"name": fence_name(fence.id, from_json(fence.properties)), "radius": fence.radius_m}
        return json_response(_details(to_json(fence.members())) | shown | inside | scope)

    async def story(self, request: web.Request) -> web.Response:
        def read() -> Report:
            try:
                cluster = self._poller.connected()
                erasures = self._present.erasures.current(cluster)
                return recent_story(cluster, request.query.get("id", ""), erasures, last=_EXPLAINED_EVENTS)
            except FAULTS as error:
                raise Refusal(503, self._poller.explain(error)) from None

        return json_response(await self._stories.run(read))


def fence_name(fence_id: str, properties: dict[str, Any] | None) -> str:
    name = (properties or {}).get("name")
    return name if name and isinstance(name, str) else fence_id


def _details(line: bytes) -> dict[str, object]:
    """Property values are sent as text, because JavaScript rounds long integers."""
    feature = from_json(line)
    properties = [(name, as_text(value)) for name, value in (feature["properties"] or {}).items()]
    shown = {name: feature[name] for name in ("revision", "observed_at", "geometry") if name in feature}
    return shown | {"properties": properties}


def _fences_around(revision: JsonLine, fences: list[Fence]) -> list[dict[str, str]]:
    if not (bounds := bounds_of(geometry_of(revision.json))):
        return []
    box = bounds[0], bounds[1], bounds[2], bounds[3]
    around = (fence for fence in fences if is_near(fence, box) and is_inside(revision, shared_area(fence)))
    return [
        {"id": one.id, "name": fence_name(one.id, from_json(one.properties))} for one in islice(around, _INSIDE_MAX)
    ]


def _other_maps(app: web.Application) -> dict[str, str]:
    """The relative URL of the map of each other instance that this server has, by name."""
    root = "../" * app[PREFIX].count("/") or "./"
    return {name: root + f"{one[PREFIX]}/".lstrip("/") for name, one in app[INSTANCES].items() if one is not app}
