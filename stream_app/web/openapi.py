"""The server's one OpenAPI 3.0 definition. It is built for each request, because it lists the collections' columns."""

from collections.abc import Iterable
from html import escape
from typing import Any

import msgspec

from ..core.formats.schemas import EventMembers
from ..core.version import VERSION
from ..ways_in.phones import OSMAND, OWNTRACKS
from .access import KEY, SIGNATURE, WEBHOOK
from .ogc.collection import Collection, Types
from .ogc.schemas import Schema, queryables
from .paging import LIMIT, LIMIT_MAX
from .posts import BODY_TIMEOUT_S, RECORDS_MAX
from .responses import GEOJSON, HTML, JSON, JSON_SCHEMA, OPENAPI
from .snapshot_posts import SNAPSHOT_RECORDS_MAX

TITLE = "stream-app"
DESCRIPTION = "Map features as they are and as they were, by OGC API Features."

_SIGNING = "sha256= and the HMAC-SHA256 of the uncompressed body under hmac_secret, in hex."
_TEXT, _EVENTS = {"type": "string"}, "text/event-stream"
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


def _event() -> Schema:
    """The parser's own schema of an event, in the dialect of OpenAPI 3.0, which has `nullable` and no type "null"."""
    (schema,) = msgspec.json.schema_components([EventMembers[dict[str, Any] | None]])[1].values()
    members, null = {}, {"type": "null"}
    for name, member in schema["properties"].items():
        forms = member.get("anyOf", [member])
        kept = [{key: form[key] for key in form if key != "propertyNames"} for form in forms if form != null]
        members[name] = {"anyOf": [form | {"nullable": null in forms} if "type" in form else form for form in kept]}
    return _object(schema["required"], **members) | {"description": "A time is ISO 8601 or an epoch number."}


_LINKS = _list_of(_named("link"))
_COUNT = {"type": "integer", "minimum": 0}
_RECORDS = _list_of(_named("record")) | {"maxItems": RECORDS_MAX}
_PLACE = {
    "index": _COUNT | {"description": "The record's place in the post, or in its collection, from 0."},
    "part": _COUNT | {"description": "For a record of a collection: the collection's place in the post."},
}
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
    "event": _event(),
    "punctuation": _object(["punctuation"], punctuation={"anyOf": [_TEXT, {"type": "number"}]}, source=_TEXT),
    "record": {
        "anyOf": [_named("event"), _named("punctuation"), _named("document")],
        "description": "An event, a punctuation, or any shape that the server's mapping reads.",
    },
    "records": _object(["type", "features"], type=_TEXT | {"enum": ["FeatureCollection"]}, features=_RECORDS),
    "accepted": _object(
        ["index"],
        **_PLACE,
        feature_id=_TEXT,
        partition=_COUNT,
        offset=_COUNT,
        offsets=_list_of(_COUNT) | {"description": "For a punctuation: its offset in each partition."},
    ),
    "rejected": _object(["index", "reason", "message"], **_PLACE, reason=_TEXT, message=_TEXT),
    "postResult": _object(
        ["accepted", "rejected"],
        accepted=_list_of(_named("accepted")),
        rejected=_list_of(_named("rejected")),
        snapshot=_object(["time"], time=_TEXT)
        | {"additionalProperties": _COUNT, "description": "How many features are new, changed, gone and unchanged."},
        error=_TEXT | {"description": "Why a snapshot deleted nothing."},
        warning=_TEXT | {"description": "Which rows of a snapshot were skipped, and the setting that decides."},
    ),
    "document": {"type": "object"},
    "error": _object(["error"], error=_TEXT),
}


def _parameter(name: str, description: str, schema: Schema) -> Schema:
    fixed = {"in": "query", "required": False, "style": "form", "explode": False}
    return {"name": name, "description": description, "schema": schema} | fixed


_ID = {"name": "featureId", "in": "path", "required": True, "description": "Percent-encoded.", "schema": _TEXT}
_LIMIT = {"type": "integer", "minimum": 1, "maximum": LIMIT_MAX, "default": LIMIT}
_AFTER = _parameter("after", "The page begins after the item with this id. The `next` link has it.", _TEXT)
_ITEMS_LIMIT = _parameter("limit", "The most features on a page. A higher value means the maximum.", _LIMIT)
_OF_ITEMS = [
    _parameter(
        "bbox",
        "West, south, east and north in degrees, or with a height after each corner. West above east crosses the "
        "antimeridian. A feature with no geometry is in every box.",
        _list_of({"type": "number"}) | {"minItems": 4, "maxItems": 6},
    ),
    _ITEMS_LIMIT,
    _AFTER,
    _parameter("filter", "Comparisons and IS NULL, joined by AND, OR and NOT, in the text form of CQL2.", _TEXT),
    _parameter("filter-lang", "The language of `filter`.", _TEXT | {"enum": ["cql2-text"]}),
]
_WHEN = _parameter("when", "A condition, such as speed>50. It may be repeated.", _list_of(_TEXT)) | {"explode": True}
_BOX = _parameter("bbox", "West, south, east and north in degrees.", _TEXT)
_DATETIME = _parameter("datetime", "A time, or SINCE/UNTIL with .. for an open end. It selects items only.", _TEXT)


def _get(name: str, summary: str, content: dict[str, str], parameters: Iterable[Schema]) -> Schema:
    """`content` has the name of the response's schema for each media type."""
    bodies = {kind: {"schema": _named(schema) if schema else _TEXT} for kind, schema in content.items()}
    refusals = {status: {"$ref": f"#/components/responses/{status}"} for status in _REFUSALS}
    responses = {"200": {"description": summary, "content": bodies}} | refusals
    return {"get": {"operationId": name, "summary": summary, "parameters": list(parameters), "responses": responses}}


def _operation(name: str, summary: str, content: dict[str, str], parameters: Iterable[Schema] = ()) -> Schema:
    """An operation of OGC API. Each one also takes `datetime` and `f`."""
    formats = _parameter("f", "The format.", _TEXT | {"enum": ["json", *(["html"] if HTML in content else [])]})
    return _get(name, summary, content, [*parameters, _DATETIME, formats])


def _feature_paths() -> Schema:
    when = [
        _parameter("datetime", "Answer from the archive, as of this event time.", _TEXT),
        _parameter("known_at", "With `datetime`: count only the events that had arrived by this time.", _TEXT),
        _parameter("max_age", "With `datetime`: leave out a feature that had been silent for longer.", _TEXT),
    ]
    near = _parameter("near", "LON,LAT. The nearest features come first, each with its `distance` in metres.", _TEXT)
    places = [_BOX, near, _parameter("fence", "Only the features inside the fence with this id.", _TEXT), _WHEN]
    paging, body = [*places, _parameter("limit", "The most features on a page.", _LIMIT), _AFTER], {GEOJSON: "document"}
    streamed = [
        _parameter("topic", "What to stream.", _TEXT | {"enum": ["state", "crossings"], "default": "state"}),
        _parameter("results", "Stream this reducer's results.", _TEXT),
        _parameter("last_event_id", "Where to resume, unless the header Last-Event-ID says.", _TEXT),
    ]
    return {
        "/stream": _get("stream", "New records, as server-sent events.", {_EVENTS: ""}, [*streamed, _BOX, _WHEN]),
        "/features": _get("listFeatures", "The features' revisions, a page at a time.", body, paging + when),
        "/features/{id}": _get("getFeature", "One feature's revision.", body, [_ID | {"name": "id"}, *when]),
    }


def _webhook() -> Schema:
    results = {
        "202": "Kafka has every event.",
        "409": "A snapshot deleted nothing: it is older than the last, past max_shrink, or one page of several.",
        "422": "Some records were rejected and dead-lettered. Kafka has the others.",
    }
    errors = {
        "400": "The body is cut short or does not match its Content-Encoding, or a snapshot's time or source is wrong.",
        "401": "The token or the signature is missing or wrong.",
        "403": "A page of another site posted to a server that has no token.",
        "404": "There is no such mapping.",
        "408": f"The body took more than {BODY_TIMEOUT_S} s.",
        "413": f"The post is past max_record_size or has more than {RECORDS_MAX:,} records "
        f"(a snapshot, {SNAPSHOT_RECORDS_MAX:,}). Nothing was written.",
        "429": "Too many posts are waiting for Kafka. Retry-After says when to send it again.",
        "503": "Kafka did not acknowledge the post. Retry-After says when to send all of it again.",
    }
    responses = {
        status: {"description": text, "content": {JSON: {"schema": _named(schema)}}}
        for schema, texts in (("postResult", results), ("error", errors))
        for status, text in texts.items()
    }
    point = {"type": "Point", "coordinates": [-73.9857, 40.7484]}
    example = {"feature_id": "van-7", "observed_at": "2024-07-13T12:00:03Z", "geometry": point, "properties": {"v": 2}}
    bodies = {
        JSON: {"schema": {"anyOf": [_named("record"), _RECORDS, _named("records")]}, "example": example},
        "application/x-ndjson": {"schema": _TEXT | {"description": "A record on each line."}},
    }
    return {
        "operationId": "postEvents",
        "summary": "Send events and punctuations.",
        "description": "The answer comes only after Kafka has acknowledged every record. Sending a post again is safe.",
        "parameters": [
            _parameter("mapping", "A [mappings.NAME] table of the settings file.", _TEXT),
            _parameter("source", "For a mapping with snapshot = true: the layer. By default, its name.", _TEXT),
        ],
        "requestBody": {"required": True, "content": bodies},
        "responses": responses,
        "security": [{}, *({name: []} for name in ("bearer", "basic", "key", "signature"))],
    }


def _write(name: str, summary: str, status: str, parameters: Iterable[Schema] = (), **more: object) -> Schema:
    refusals = {one: {"$ref": f"#/components/responses/{one}"} for one in ("400", "401", "503")}
    responses = {status: {"description": "Kafka has it."}} | refusals
    return {"operationId": name, "summary": summary, "parameters": list(parameters), "responses": responses} | more


def _phone_paths() -> Schema:
    logins: list[Schema] = [{}, *({name: []} for name in ("key", "basic", "bearer"))]
    osmand, owntracks = "A fix in the protocol of traccar.org/osmand.", "A message of OwnTracks' HTTP mode."
    return {
        OSMAND: {method: _write(f"{method}Osmand", osmand, "200", security=logins) for method in ("get", "post")},
        OWNTRACKS: {"post": _write("postOwntracks", owntracks, "200", security=logins)},
    }


def _fence_edits() -> Schema:
    body = {"required": True, "content": {GEOJSON: {"schema": _named("document")}}}
    summary = "Set a fence from a Feature, which may have `when`, `valid_from` and `valid_until`."
    return {
        "put": _write("fences.put", summary, "202", [_ID], requestBody=body),
        "delete": _write("fences.delete", "Remove a fence.", "202", [_ID]),
    }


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
        f"{path}/geojson-schema": _operation(f"{name}.geojsonSchema", "The schema of an item as GeoJSON.", schema),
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
    paths["/collections/fences/items/{featureId}"] |= _fence_edits()
    paths |= _feature_paths() | {WEBHOOK: {"post": _webhook()}} | _phone_paths()
    error = {"content": {JSON: {"schema": _named("error")}}}
    responses = {
        status: {"description": text} | (error if status != "500" else {}) for status, text in _REFUSALS.items()
    }
    logins = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "basic": {"type": "http", "scheme": "basic", "description": "Any user name, and the token as the password."},
        "key": {"type": "apiKey", "in": "query", "name": KEY, "description": "The write_token."},
        "signature": {"type": "apiKey", "in": "header", "name": SIGNATURE, "description": _SIGNING},
    }
    return {
        "openapi": "3.0.3",
        "info": {"title": TITLE, "description": DESCRIPTION, "version": VERSION},
        "servers": [{"url": base}],
        "paths": paths,
        # QGIS looks for the size of a page in `parameters`.
        "components": {
            "schemas": _SCHEMAS,
            "responses": responses,
            "securitySchemes": logins,
            "parameters": {"limit": _ITEMS_LIMIT},
        },
        "security": [{name: []} for name in ("bearer", "basic") if has_token],
    }


def as_page(document: Schema) -> str:
    lines = [f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{TITLE}</title><h1>{TITLE}</h1>']
    lines.append(f"<p>{DESCRIPTION} The paths are under {escape(document['servers'][0]['url'])}.</p>")
    operations = ((path, *one) for path, item in document["paths"].items() for one in item.items())
    for path, method, operation in operations:
        lines.append(f"<h2>{method.upper()} {escape(path)}</h2><p>{escape(operation['summary'])}</p><dl>")
        for one in operation["parameters"]:
            lines.append(f"<dt>{escape(one['name'])} ({one['schema']['type']})<dd>{escape(one['description'])}")
        lines.append("</dl>")
    lines += ["<h2>Refusals</h2><dl>", *(f"<dt>{status}<dd>{text}" for status, text in _REFUSALS.items()), "</dl>"]
    return "\n".join(lines)
