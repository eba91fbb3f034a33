"""The API's definition, as OpenAPI 3.0 and as a page. It is made for each request, since it lists the columns."""

from collections.abc import Iterable
from html import escape
from importlib.metadata import version

from ..paging import GEOJSON, LIMIT, LIMIT_MAX
from .collection import Collection, Types
from .schemas import Schema, queryables

JSON, HTML = "application/json", "text/html"
OPENAPI, JSON_SCHEMA = "application/vnd.oai.openapi+json;version=3.0", "application/schema+json"
TITLE = "stream-app"
DESCRIPTION = "Map features as they are and as they were, by OGC API Features."

_TEXT = {"type": "string"}
_REFUSALS = {
    "400": "A parameter or a header is wrong, or the archive no longer has that time.",
    "401": "The server has a token, and it was not sent.",
    "404": "There is no such collection or feature.",
    "500": "A fault in the server.",
    "503": "The features are still being read, or their source does not answer. Retry-After says when to try again.",
}


def _object(required: Iterable[str], **properties: Schema) -> Schema:
    return {"type": "object", "required": list(required), "properties": properties}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _list_of(items: Schema) -> Schema:
    return {"type": "array", "items": items}


_LINKS = _list_of(_named("link"))
_COUNT = {"type": "integer", "minimum": 0}
_SCHEMAS = {
    "link": _object(["href", "rel", "type"], href=_TEXT, rel=_TEXT, type=_TEXT, title=_TEXT),
    "landingPage": _object(["links"], title=_TEXT, description=_TEXT, links=_LINKS),
    "confClasses": _object(["conformsTo"], conformsTo=_list_of(_TEXT)),
    "collections": _object(["links", "collections"], links=_LINKS, collections=_list_of(_named("collection"))),
    "collection": _object(
        ["id", "links"],
        **dict.fromkeys(("id", "title", "description", "itemType"), _TEXT),
        links=_LINKS,
        crs=_list_of(_TEXT),
        extent=_object(["spatial"], spatial=_object(["bbox"], bbox=_list_of(_list_of({"type": "number"})), crs=_TEXT)),
    ),
    "featureCollectionGeoJSON": _object(
        ["type", "features", "links"],
        type=_TEXT | {"enum": ["FeatureCollection"]},
        features=_list_of(_named("featureGeoJSON")),
        links=_LINKS,
        numberMatched=_COUNT,
        numberReturned=_COUNT,
        timeStamp=_TEXT | {"format": "date-time"},
        read_until=_TEXT | {"format": "date-time", "nullable": True},
        warnings=_list_of(_TEXT),
    ),
    "featureGeoJSON": _object(
        ["type", "id", "geometry", "properties"],
        type=_TEXT | {"enum": ["Feature"]},
        id=_TEXT,
        geometry=_object(["type"], type=_TEXT) | {"nullable": True},
        properties={"type": "object"},
        links=_LINKS,
    ),
    "document": {"type": "object"},
    "error": _object(["error"], error=_TEXT),
}


def _parameter(name: str, description: str, schema: Schema) -> Schema:
    fixed = {"in": "query", "required": False, "style": "form", "explode": False}
    return {"name": name, "description": description, "schema": schema} | fixed


_ID = {"name": "featureId", "in": "path", "required": True, "description": "Percent-encoded.", "schema": _TEXT}
_OF_ITEMS = [
    _parameter(
        "bbox",
        "West, south, east and north in degrees, or with a height after each corner. West above east crosses the "
        "antimeridian. A feature with no geometry is in every box.",
        _list_of({"type": "number"}) | {"minItems": 4, "maxItems": 6},
    ),
    _parameter(
        "limit",
        "The most features on a page. A higher value means the maximum.",
        {"type": "integer", "minimum": 1, "maximum": LIMIT_MAX, "default": LIMIT},
    ),
    _parameter("after", "The page begins after the item with this id. The `next` link has it.", _TEXT),
]
_DATETIME = _parameter("datetime", "A time, or SINCE/UNTIL with .. for an open end. It selects items only.", _TEXT)


def _operation(name: str, summary: str, content: dict[str, str], parameters: Iterable[Schema] = ()) -> Schema:
    """`content` has the name of the schema for each media type."""
    formats = _parameter("f", "The format.", _TEXT | {"enum": ["json", *(["html"] if HTML in content else [])]})
    bodies = {kind: {"schema": _TEXT if kind == HTML else _named(schema)} for kind, schema in content.items()}
    refusals = {status: {"$ref": f"#/components/responses/{status}"} for status in _REFUSALS}
    responses = {"200": {"description": summary, "content": bodies}} | refusals
    parameters = [*parameters, _DATETIME, formats]
    return {"get": {"operationId": name, "summary": summary, "parameters": parameters, "responses": responses}}


def _paths_of(collection: Collection, columns: Types) -> Schema:
    name, path = collection.id, f"/collections/{collection.id}"
    filters = [
        _parameter(column, "Only features with this value.", schema) for column, schema in queryables(columns).items()
    ]
    items, schema = {GEOJSON: "featureCollectionGeoJSON"}, {JSON_SCHEMA: "document"}
    return {
        path: _operation(f"{name}.describe", f"What `{name}` holds, and its links.", {JSON: "collection"}),
        f"{path}/items": _operation(f"{name}.items", collection.description, items, _OF_ITEMS + filters),
        f"{path}/items/{{featureId}}": _operation(f"{name}.item", "One feature.", {GEOJSON: "featureGeoJSON"}, [_ID]),
        f"{path}/queryables": _operation(f"{name}.queryables", "The columns to filter by.", schema),
        f"{path}/schema": _operation(f"{name}.schema", "The types of a feature's columns.", schema),
    }


def definition(base: str, collections: Iterable[tuple[Collection, Types]], *, has_token: bool) -> Schema:
    paths = {
        "/": _operation("getLandingPage", "The API's links, or the map.", {JSON: "landingPage", HTML: ""}),
        "/api": _operation("getApi", "This definition.", {OPENAPI: "document", HTML: ""}),
        "/conformance": _operation("getConformance", "The classes that the API conforms to.", {JSON: "confClasses"}),
        "/collections": _operation("getCollections", "The collections.", {JSON: "collections"}),
    }
    paths["/"]["get"]["security"] = []
    for collection, columns in collections:
        paths |= _paths_of(collection, columns)
    error = {"content": {JSON: {"schema": _named("error")}}}
    responses = {
        status: {"description": text} | (error if status != "500" else {}) for status, text in _REFUSALS.items()
    }
    logins = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "basic": {"type": "http", "scheme": "basic", "description": "Any user name, and the token as the password."},
    }
    return {
        "openapi": "3.0.3",
        "info": {"title": TITLE, "description": DESCRIPTION, "version": version("stream-app")},
        "servers": [{"url": base}],
        "paths": paths,
        "components": {"schemas": _SCHEMAS, "responses": responses, "securitySchemes": logins},
        "security": [{name: []} for name in logins if has_token],
    }


def as_page(document: Schema) -> str:
    lines = [f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{TITLE}</title><h1>{TITLE}</h1>']
    lines.append(f"<p>{DESCRIPTION} The paths are under {escape(document['servers'][0]['url'])}.</p>")
    for path, item in document["paths"].items():
        lines.append(f"<h2>GET {escape(path)}</h2><p>{escape(item['get']['summary'])}</p><dl>")
        for one in item["get"]["parameters"]:
            lines.append(f"<dt>{escape(one['name'])} ({one['schema']['type']})<dd>{escape(one['description'])}")
        lines.append("</dl>")
    lines += ["<h2>Refusals</h2><dl>", *(f"<dt>{status}<dd>{text}" for status, text in _REFUSALS.items()), "</dl>"]
    return "\n".join(lines)
