"""The routes of OGC API Features and of the OpenAPI definition. A browser that asks for the root gets the map."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import quote

from aiohttp import web

from ...core.formats.codecs import to_json
from ...settings import Settings
from ...ways_out.view.box import Box
from .. import map as live_map
from .. import openapi
from ..cql2 import parse_filter
from ..fences import FENCES
from ..links import base_url
from ..mounting import own_path
from ..parameters import check_names, limit_of
from ..responses import GEOJSON, HTML, JSON, JSON_SCHEMA, NO_STORE, OPENAPI, Refusal, json_response
from ..source import RESULTS, SOURCE
from . import schemas
from .collection import TIME, Collection, FeaturesCollection, KindCollection, ResultsCollection, TimelinesCollection
from .fences import FencesCollection
from .parameters import EVERYWHERE, OF_ITEMS, question_of

_PARTS = {
    "ogcapi-features-1": ("core", "geojson", "oas30"),
    "ogcapi-features-3": ("queryables", "queryables-query-parameters", "filter", "features-filter"),
    "ogcapi-features-5": ("schemas",),
    "cql2": ("basic-cql2", "cql2-text"),
}
CLASSES = [f"http://www.opengis.net/spec/{part}/1.0/conf/{name}" for part, names in _PARTS.items() for name in names]
_CRS84 = "http://www.opengis.net/def/crs/OGC/1.3/CRS84"
_RELATIONS = "http://www.opengis.net/def/rel/ogc/1.0"
_PAGE_HEADERS = NO_STORE | {"Content-Security-Policy": "default-src 'none'"}


def setup(app: web.Application, settings: Settings) -> None:
    source = app[SOURCE]
    wholes = [FeaturesCollection(source), FencesCollection(source, app[FENCES]), TimelinesCollection(source)]
    wholes += [ResultsCollection(results, name) for name, results in app[RESULTS].items()]
    routes = _OgcRoutes(settings, *wholes, *(KindCollection(one, kind) for one in wholes for kind in one.kinds))
    app.router.add_get("/", routes.landing_page)
    app.router.add_get("/api", routes.definition)
    app.router.add_get("/openapi.json", routes.bare_definition)
    app.router.add_get("/conformance", routes.conformance)
    app.router.add_get("/collections", routes.collections)
    app.router.add_get("/collections/{collection}", routes.collection)
    app.router.add_get("/collections/{collection}/queryables", routes.queryables)
    app.router.add_get("/collections/{collection}/schema", routes.schema)
    app.router.add_get("/collections/{collection}/geojson-schema", routes.geojson_schema)
    app.router.add_get("/collections/{collection}/items", routes.items)
    app.router.add_get(r"/collections/{collection}/items/{id:[\s\S]+}", routes.item)


class _OgcRoutes:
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

    async def bare_definition(self, request: web.Request) -> web.Response:
        """The definition without the properties' filters. Listing those would make the server read every feature."""
        listed = [(one, one.own_columns) for one in self._collections.values()]
        return _document(openapi.definition(".", listed, has_token=self._settings.token is not None))

    async def conformance(self, request: web.Request) -> web.Response:
        self._begin(request)
        return _document({"conformsTo": CLASSES})

    async def collections(self, request: web.Request) -> web.Response:
        base = self._begin(request)
        described, extents = [], dict[str, Box | None]()
        for one in await self._existing():
            # Finding an extent may read every feature, so a kind's collection takes that of the whole one.
            extents[one.id] = (
                extents.get(one.whole.id) if isinstance(one, KindCollection) else await _extent(request, one)
            )
            described.append(_described(base, one, extents[one.id]))
        return _document({"links": [_link("self", JSON, f"{base}/collections")], "collections": described})

    async def collection(self, request: web.Request) -> web.Response:
        base, chosen = self._begin(request), await self._chosen(request)
        return _document(_described(base, chosen, await _extent(request, chosen)))

    async def queryables(self, request: web.Request) -> web.Response:
        url, chosen = self._begin(request) + own_path(request), await self._chosen(request)
        return _document(schemas.queryables_schema(url, chosen.title, await chosen.columns()), JSON_SCHEMA)

    async def schema(self, request: web.Request) -> web.Response:
        url, chosen = self._begin(request) + own_path(request), await self._chosen(request)
        return _document(schemas.collection_schema(url, chosen.title, await chosen.columns(), chosen.kind), JSON_SCHEMA)

    async def geojson_schema(self, request: web.Request) -> web.Response:
        url, chosen = self._begin(request) + own_path(request), await self._chosen(request)
        return _document(schemas.feature_schema(url, chosen.title, await chosen.columns()), JSON_SCHEMA)

    async def items(self, request: web.Request) -> web.Response:
        base = self._begin(request, *request.query)
        chosen, question = self._named(request), question_of(request, self._zone)
        if question.equal and (unknown := dict(question.equal).keys() - schemas.queryables(await chosen.columns())):
            remedy = f"use {', '.join(OF_ITEMS)}, or a column of /collections/{chosen.id}/queryables"
            raise Refusal(400, f"Unknown parameter {min(unknown)!r}: {remedy}.")
        if text := request.query.get("filter"):
            columns = await chosen.columns()
            times = [name for name, kinds in columns.items() if kinds == [TIME]]
            question = replace(question, predicate=parse_filter(text, columns, times))
        page = await chosen.page(question, limit_of(request, clamps=True))
        links = [_link("self", GEOJSON, _own_url(base, request))]
        if page.following is not None:
            # The other parameters keep their exact encoding, because GDAL appends its URL's parameters if they differ.
            kept = [part for part in request.rel_url.raw_query_string.split("&") if part and part[:6] != "after="]
            query = "&".join([*kept, f"after={quote(page.items[-1].id, safe='')}"])
            links.append(_link("next", GEOJSON, f"{base}{own_path(request)}?{query}"))
        matched = page.total if question.after or page.following is not None else len(page.items)
        members: dict[str, object] = {} if matched is None else {"numberMatched": matched}
        members |= {"numberReturned": len(page.items), "timeStamp": datetime.now(UTC).replace(microsecond=0)}
        return page.response(members | page.members() | {"links": links}, NO_STORE | page.headers())

    async def item(self, request: web.Request) -> web.Response:
        base, chosen = self._begin(request), self._named(request)
        page = await chosen.one(question_of(request, self._zone), request.match_info["id"])
        headers = NO_STORE | page.headers()
        if not page.items:
            when = " at that time" if "datetime" in request.query else ""
            raise Refusal(404, " ".join([f"`{chosen.id}` has nothing with this id{when}.", *page.warnings]), headers)
        links = [
            _link("self", GEOJSON, _own_url(base, request)),
            _link("collection", JSON, f"{base}/collections/{chosen.id}"),
        ]
        body = b'%b,"links":%b}' % (page.items[0].json[:-1], to_json(links))
        return web.Response(body=body, content_type=GEOJSON, headers=headers)

    def _begin(self, request: web.Request, *known: str, has_html: bool = False) -> str:
        """Refuse unknown parameters and a wrong `f`. Returns the base URL for the response's links."""
        check_names(request, *EVERYWHERE, *known)
        if request.query.get("f", "json") not in ("json", "html" if has_html else "json"):
            raise Refusal(400, "`f` is wrong: give json.")
        return base_url(request, self._settings, forwarded=True)

    def _named(self, request: web.Request) -> Collection:
        if (found := self._collections.get(request.match_info["collection"])) is None:
            raise Refusal(404, "There is no such collection: /collections lists them.")
        return found

    async def _chosen(self, request: web.Request) -> Collection:
        found = self._named(request)
        if why := await found.why_absent():
            raise Refusal(404, why)
        return found

    async def _existing(self) -> list[Collection]:
        return [one for one in self._collections.values() if await one.why_absent() is None]


def _own_url(base: str, request: web.Request) -> str:
    return f"{base}{own_path(request)}?{request.rel_url.raw_query_string}".removesuffix("?")


async def _extent(request: web.Request, one: Collection) -> Box | None:
    return None if "datetime" in request.query else await one.extent()  # Only the current features' extent is known.


def _described(base: str, one: Collection, box: Box | None) -> dict[str, object]:
    url = f"{base}/collections/{one.id}"
    links = [
        _link("self", JSON, url),
        _link("items", GEOJSON, f"{url}/items"),
        _link("describedBy", JSON_SCHEMA, f"{url}/geojson-schema"),  # GDAL 3.6 knows only this spelling.
        _link(f"{_RELATIONS}/schema", JSON_SCHEMA, f"{url}/schema"),
        _link(f"{_RELATIONS}/queryables", JSON_SCHEMA, f"{url}/queryables"),
    ]
    names = {"id": one.id, "title": one.title, "description": one.description, "itemType": "feature"}
    extent = {"extent": {"spatial": {"bbox": [box], "crs": _CRS84}}} if box else {}
    return {**names, **extent, "crs": [_CRS84], "links": links}


def _wants_html(request: web.Request) -> bool:
    """A browser's Accept header lists HTML before any JSON. OWSLib and curl list neither."""
    if "f" in request.query:
        return request.query["f"] == "html"
    return HTML in request.headers.get("Accept", "").partition("json")[0]


def _link(relation: str, kind: str, url: str) -> dict[str, str]:
    return {"rel": relation, "type": kind, "href": url}


def _document(members: Mapping[str, object], media_type: str = JSON) -> web.Response:
    """No cache may store a document, because the features change and the links depend on a proxy's headers."""
    return json_response(members, headers=NO_STORE, media_type=media_type)
