"""The routes of OGC API Features. A browser that asks for the root gets the map."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import quote

from aiohttp import web

from ...core.formats.codecs import to_json
from ...settings import Settings
from .. import map as live_map
from ..access import Refusal
from ..links import base_url
from ..paging import GEOJSON, check_names, collection
from ..past import PAST, headers_of, members_of
from ..present import PRESENT
from . import openapi, schemas
from .archive import ArchivePages, Timelines
from .collection import Collection, Page
from .features import Features
from .fences import Fences
from .openapi import HTML, JSON, JSON_SCHEMA, OPENAPI
from .question import EVERYWHERE, OF_ITEMS, limit_of, question_of

CLASSES = [f"http://www.opengis.net/spec/ogcapi-features-1/1.0/conf/{name}" for name in ("core", "geojson", "oas30")]
_CRS84 = "http://www.opengis.net/def/crs/OGC/1.3/CRS84"
_QUERYABLES = "http://www.opengis.net/def/rel/ogc/1.0/queryables"
# The features change, and the links depend on a proxy's headers.
_NO_STORE = {"Cache-Control": "no-store"}
_PAGE_HEADERS = _NO_STORE | {"Content-Security-Policy": "default-src 'none'"}


def setup(app: web.Application, settings: Settings) -> None:
    present, past = app[PRESENT], app[PAST]
    archive = ArchivePages(past)
    routes = _Routes(
        settings, Features(present, archive), Fences(settings), Timelines(settings, present, past, archive)
    )
    app.router.add_get("/", routes.landing_page)
    app.router.add_get("/api", routes.definition)
    app.router.add_get("/conformance", routes.conformance)
    app.router.add_get("/collections", routes.collections)
    app.router.add_get("/collections/{collection}", routes.collection)
    app.router.add_get("/collections/{collection}/queryables", routes.queryables)
    app.router.add_get("/collections/{collection}/schema", routes.schema)
    app.router.add_get("/collections/{collection}/items", routes.items)
    app.router.add_get(r"/collections/{collection}/items/{id:[\s\S]+}", routes.item)


class _Routes:
    def __init__(self, settings: Settings, *collections: Collection) -> None:
        self._settings, self._zone = settings, settings.rules.zone
        self._collections = {one.id: one for one in collections}

    async def landing_page(self, request: web.Request) -> web.StreamResponse:
        if _wants_html(request):
            return live_map.page(self._settings)
        base = self._begin(request)
        links = [
            _link("self", JSON, f"{base}/"),
            _link("alternate", HTML, f"{base}/?f=html"),
            _link("service-desc", OPENAPI, f"{base}/api"),
            _link("service-doc", HTML, f"{base}/api?f=html"),
            _link("conformance", JSON, f"{base}/conformance"),
            _link("data", JSON, f"{base}/collections"),
        ]
        return _document({"title": openapi.TITLE, "description": openapi.DESCRIPTION, "links": links})

    async def definition(self, request: web.Request) -> web.Response:
        base, listed = self._begin(request, has_html=True), []
        for one in await self._existing():
            columns = one.own_columns
            with suppress(Refusal):  # One collection that cannot be read must not hide the others.
                columns = await one.columns()
            listed.append((one, columns))
        document = openapi.definition(base, listed, has_token=self._settings.token is not None)
        if _wants_html(request):
            return web.Response(text=openapi.as_page(document), content_type=HTML, headers=_PAGE_HEADERS)
        return _document(document, OPENAPI)

    async def conformance(self, request: web.Request) -> web.Response:
        self._begin(request)
        return _document({"conformsTo": CLASSES})

    async def collections(self, request: web.Request) -> web.Response:
        base = self._begin(request)
        described = [await _described(request, base, one) for one in await self._existing()]
        return _document({"links": [_link("self", JSON, f"{base}/collections")], "collections": described})

    async def collection(self, request: web.Request) -> web.Response:
        return _document(await _described(request, self._begin(request), await self._chosen(request)))

    async def queryables(self, request: web.Request) -> web.Response:
        url, chosen = self._begin(request) + request.rel_url.raw_path, await self._chosen(request)
        return _document(schemas.queryables_schema(url, chosen.title, await chosen.columns()), JSON_SCHEMA)

    async def schema(self, request: web.Request) -> web.Response:
        url, chosen = self._begin(request) + request.rel_url.raw_path, await self._chosen(request)
        return _document(schemas.feature_schema(url, chosen.title, await chosen.columns()), JSON_SCHEMA)

    async def items(self, request: web.Request) -> web.Response:
        base = self._begin(request, *request.query)
        chosen, question, after = self._named(request), question_of(request, self._zone), request.query.get("after", "")
        if question.equal and (unknown := dict(question.equal).keys() - schemas.queryables(await chosen.columns())):
            cure = f"use {', '.join(OF_ITEMS)}, or a column of /collections/{chosen.id}/queryables"
            raise Refusal(400, f"Unknown parameter {min(unknown)!r}: {cure}.")
        page = await chosen.page(question, after, limit_of(request))
        links = [_link("self", GEOJSON, base + request.raw_path)]
        if page.has_more:
            # The other parameters keep their spelling, since GDAL adds those of its address again if they differ.
            kept = [part for part in request.rel_url.raw_query_string.split("&") if part and part[:6] != "after="]
            query = "&".join([*kept, f"after={quote(page.items[-1].id, safe='')}"])
            links.append(_link("next", GEOJSON, f"{base}{request.rel_url.raw_path}?{query}"))
        matched = page.matched if after or page.has_more else len(page.items)
        members: dict[str, object] = {} if matched is None else {"numberMatched": matched}
        members |= {"numberReturned": len(page.items), "timeStamp": datetime.now(UTC).replace(microsecond=0)}
        members |= members_of(page.source) if page.source else {"warnings": page.warnings} if page.warnings else {}
        return collection((item.json for item in page.items), members | {"links": links}, _headers(page))

    async def item(self, request: web.Request) -> web.Response:
        base, chosen = self._begin(request), self._named(request)
        page = await chosen.one(question_of(request, self._zone), request.match_info["id"])
        if not page.items:
            when = " at that time" if "datetime" in request.query else ""
            raise Refusal(
                404, " ".join([f"`{chosen.id}` has nothing with this id{when}.", *page.warnings]), _headers(page)
            )
        links = [
            _link("self", GEOJSON, base + request.raw_path),
            _link("collection", JSON, f"{base}/collections/{chosen.id}"),
        ]
        body = b'%b,"links":%b}' % (page.items[0].json[:-1], to_json(links))
        return web.Response(body=body, content_type=GEOJSON, headers=_headers(page))

    def _begin(self, request: web.Request, *known: str, has_html: bool = False) -> str:
        """Checks the parameters that every route has. Returns what its links begin with."""
        check_names(request, *EVERYWHERE, *known)
        if request.query.get("f", "json") not in ("json", "html" if has_html else "json"):
            raise Refusal(400, "`f` is wrong: give json.")
        return base_url(request, self._settings, forwarded=True)

    def _named(self, request: web.Request) -> Collection:
        if (found := self._collections.get(request.match_info["collection"])) is None:
            raise Refusal(404, "There is no such collection: /collections lists them.")
        return found

    async def _chosen(self, request: web.Request) -> Collection:
        if not await (found := self._named(request)).exists():
            raise Refusal(404, f"`{found.id}` needs an archive: start the server with --archive or --archive-path.")
        return found

    async def _existing(self) -> list[Collection]:
        return [one for one in self._collections.values() if await one.exists()]


async def _described(request: web.Request, base: str, one: Collection) -> dict[str, object]:
    url = f"{base}/collections/{one.id}"
    links = [
        _link("self", JSON, url),
        _link("items", GEOJSON, f"{url}/items"),
        _link("describedBy", JSON_SCHEMA, f"{url}/schema"),  # GDAL 3.6 knows only this spelling.
        _link(_QUERYABLES, JSON_SCHEMA, f"{url}/queryables"),
    ]
    names = {"id": one.id, "title": one.title, "description": one.description, "itemType": "feature"}
    box = None if "datetime" in request.query else await one.extent()  # At another time they were elsewhere.
    extent = {"extent": {"spatial": {"bbox": [box], "crs": _CRS84}}} if box else {}
    return {**names, **extent, "crs": [_CRS84], "links": links}


def _wants_html(request: web.Request) -> bool:
    """A browser names HTML before any JSON. OWSLib and curl name nothing."""
    if "f" in request.query:
        return request.query["f"] == "html"
    return HTML in request.headers.get("Accept", "").partition("json")[0]


def _link(relation: str, kind: str, url: str) -> dict[str, str]:
    return {"rel": relation, "type": kind, "href": url}


def _document(members: Mapping[str, object], kind: str = JSON) -> web.Response:
    return web.Response(body=to_json(members), headers=_NO_STORE | {"Content-Type": kind})


def _headers(page: Page) -> dict[str, str]:
    warning = {"Archive-Warning": " ".join(page.warnings)} if page.warnings else {}
    return _NO_STORE | (headers_of(page.source) if page.source else warning)
