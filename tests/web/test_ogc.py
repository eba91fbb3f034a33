"""OGC API Features. A test that follows the standard's abstract tests names them."""

import json
from base64 import b64encode
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

import pytest
from openapi_schema_validator import OAS30Validator
from openapi_spec_validator import OpenAPIV30SpecValidator

from tests.support.events import box, point
from tests.support.instance import wait_for
from tests.web.conftest import EVENTS, LIVING, MARKUP, TOKEN
from tests.web.support import links, ogrinfo

FEATURES, FENCES, TIMELINES = (f"/collections/{name}/items" for name in ("features", "fences", "timelines"))
DAY = "2026-07-13T"
NOWHERE = "local/history"
NOT_OGC = ["/features", "/features/{id}", "/stream", "/webhooks/spatial-update", "/in/osmand", "/in/owntracks"]
BROWSER = {"Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}


@pytest.fixture(scope="module")
def fenced(server):
    assert server.get(FENCES)["features"] == []
    fences = [("depot", box(20, 20, 21, 21), {"name": "Depot"}), ("well", point(30, 30), {"radius": 50})]
    lines = [json.dumps({"type": "Feature", "id": a, "geometry": b, "properties": c}) for a, b, c in fences]
    (server.instance.folder / "fences.jsonl").write_text("\n".join(lines))
    server.instance.cli("fences", "load", "fences.jsonl")
    wait_for(lambda: server.ids(FENCES) == ["depot", "well"])
    return server


def test_the_root_leads_to_the_definition_the_classes_and_the_collections(server):
    """root-op, root-success, api-definition-*, conformance-*, oas-definition-1 and -2."""
    landing = server.get("/")
    for link in landing["links"]:
        server.get(link["href"], headers={"Accept": link["type"]})
        assert server.headers["Content-Type"].startswith(link["type"])
    found = links(landing)
    OpenAPIV30SpecValidator(server.get(found["service-desc"])).validate()
    page = server.get(found["service-doc"])
    assert f"GET {TIMELINES}" in page and "<img" not in page and "&lt;img" in page
    classes = server.get(found["conformance"])["conformsTo"]
    assert [one.rpartition("1.0/conf/")[2] for one in classes][:3] == ["core", "geojson", "oas30"]
    assert "http://www.opengis.net/spec/ogcapi-features-5/1.0/conf/schemas" in classes
    assert [one["id"] for one in server.get(found["data"])["collections"]] == [
        *("features", "fences", "timelines", "features_points", "features_lines", "features_polygons"),
        *("fences_polygons", "timelines_points", "timelines_lines", "timelines_polygons"),
    ]
    assert (
        'id="map"' in server.get("/?anything", headers=BROWSER) and server.get("/?f=json", headers=BROWSER) == landing
    )


def test_each_operation_answers_as_the_definition_says(fenced):
    """oas-impl, completeness, exception-codes, query-param-unknown and -invalid, f-op, geojson/content."""
    api = fenced.get("/api")

    def check(response):
        answer = fenced.get(path, int(status))
        schema = response["content"][fenced.headers["Content-Type"].removesuffix("; charset=utf-8")]["schema"]
        OAS30Validator(schema | {"components": api["components"]}).validate(answer)

    paths = {path: item for path, item in api["paths"].items() if path not in NOT_OGC and "_lines" not in path}
    assert len(paths) == 52
    for template, item in paths.items():
        asked = {"200": template, "400": f"{template}?unknown=1"}
        if "{featureId}" in template:
            first = quote(fenced.ids(template.removesuffix("/{featureId}"))[0], safe="")
            asked = {status: path.format(featureId=first) for status, path in asked.items()}
            asked["404"] = template.format(featureId="nobody")
        for status, path in asked.items():  # noqa: B007
            response = item["get"]["responses"][status]
            check(api["components"]["responses"][status] if "$ref" in response else response)
        fenced.get(f"{asked['200']}?f=xml", 400)
    fenced.get("/collections/nothing", 404), fenced.get("/collections/nothing/items", 404)


def test_openapi_json_is_the_same_definition_without_the_filters_of_properties(server):
    bare, api = server.get("/openapi.json"), server.get("/api")
    OpenAPIV30SpecValidator(bare).validate()
    assert bare["components"] == api["components"] and bare["paths"].keys() == api["paths"].keys()
    assert all(bare["paths"][path] == api["paths"][path] for path in NOT_OGC)
    names = [{one["name"] for one in document["paths"][FEATURES]["get"]["parameters"]} for document in (bare, api)]
    assert "stop" in names[1] - names[0] and "feature_id" in names[0]
    event = OAS30Validator(api["components"]["schemas"]["event"])
    assert all(map(event.is_valid, EVENTS)) and not event.is_valid(EVENTS[0] | {"op": "move"})


def test_the_parameters_are_defined_as_the_standard_has_them(server):
    """fc-bbox-definition, fc-limit-definition, fc-time-definition."""
    found = {one["name"]: one for one in server.get("/api")["paths"][FEATURES]["get"]["parameters"]}
    schemas = {
        "bbox": {"type": "array", "minItems": 4, "maxItems": 6, "items": {"type": "number"}},
        "limit": {"type": "integer", "minimum": 1, "maximum": 10_000, "default": 1000},
        "datetime": {"type": "string"},
    }
    for name, schema in schemas.items():
        fixed = {"in": "query", "required": False, "style": "form", "explode": False, "schema": schema}
        assert fixed.items() <= found[name].items()


def test_a_collection_is_described_alike_in_both_places_and_its_extent_holds_every_geometry(server):
    """fc-md-*, sfc-md-*."""
    listed = server.get("/collections")
    assert links(listed) == {"self": f"{server.address}/collections"}
    for one in listed["collections"]:
        assert server.get(links(one)["self"]) == one
        for link in one["links"]:
            server.get(link["href"])
            assert server.headers["Content-Type"] == link["type"]
    assert listed["collections"][0]["extent"]["spatial"]["bbox"] == [[3, 0, 179.5, 51]]
    assert "extent" not in server.get(f"/collections/features?datetime={DAY}08:00:00Z")


def test_pages_have_their_links_and_counts_and_no_more_than_the_limit(server):
    """fc-response, fc-links, fc-timeStamp, fc-numberMatched, fc-numberReturned, fc-limit-response."""
    page = server.get(f"{FEATURES}?limit=4")
    assert (page["numberMatched"], page["numberReturned"], len(page["features"])) == (6, 4, 4)
    assert abs((datetime.now(UTC) - datetime.fromisoformat(page["timeStamp"])).total_seconds()) < 60
    assert links(page)["self"] == f"{server.address}{FEATURES}?limit=4"
    assert server.ids(f"{FEATURES}?limit=1") == server.ids(f"{FEATURES}?limit={10**30}") == LIVING
    assert server.get(f"{FEATURES}?stop=3")["numberMatched"] == 2
    assert "numberMatched" not in server.get(f"{FEATURES}?stop=3&limit=1")


def test_a_feature_has_its_id_time_and_revision_as_columns_and_links_to_itself(server):
    """f-success, f-links."""
    path = f"{FEATURES}/{quote(MARKUP, safe='')}"
    found = server.get(path)
    assert found["properties"] == {
        "feature_id": MARKUP,
        "observed_at": f"{DAY}09:10:00Z",
        "revision": 1,
        MARKUP: MARKUP,
    }
    assert server.get(links(found)["self"]) == found
    assert links(found)["collection"] == f"{server.address}/collections/features"
    assert server.get(f"{FEATURES}/bus")["properties"]["sim"] == 9007199254740993
    assert server.get(f"{FEATURES}/bus?datetime={DAY}08:15:00Z")["geometry"] == point(2)
    server.get(f"{FEATURES}/bus?datetime=../{DAY}08:15:00Z", 404)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("bbox=11.5,49.5,12.5,50.9", [MARKUP, NOWHERE, "park"]),
        ("bbox=179,-1,-179,1", [NOWHERE, "plane"]),
        ("bbox=3,0,3,0", ["bus", NOWHERE]),
        ("bbox=40,-1,0,180,1,1000", [NOWHERE, "plane", "tram/7"]),
        ("bbox=40,-1,0,180,1,800", [NOWHERE, "tram/7"]),
        (f"datetime={DAY}08:20:00Z/{DAY}11:00:00+02:00", ["bus", NOWHERE, "park"]),
        (f"datetime=../{DAY}08:05:00Z", ["tram/7"]),
        (f"datetime=/{DAY}08:05:00Z", ["tram/7"]),
        (f"datetime={DAY}09:10:00Z/..", [MARKUP, "plane"]),
        (f"datetime={DAY}09:10:00Z/", [MARKUP, "plane"]),
        (f"datetime=../{DAY}09:10:00Z&datetime={DAY}09:10:00Z/..", [MARKUP]),
        ("datetime=0001-01-01T00:00:00Z/9999-12-31T23:59:59Z", LIVING),
        (f"datetime={DAY}08:35:00Z", ["bus", "gone", "tram/7"]),
        (f"datetime={DAY}08:15:00Z&bbox=1.5,-1,2.5,1&stop=2", ["bus"]),
        ("stop=3", ["bus", "tram/7"]),
        ("stop=3.0&full=true", ["bus"]),
        ("full=0", ["tram/7"]),
        ("line=3", ["park", "tram/7"]),
        ("sim=9007199254740993", ["bus"]),
        ("sim=9007199254740992", []),
        (urlencode({"name": "Große Wiese"}), ["park"]),
        ("name=Wiese", []),
        (urlencode({MARKUP: MARKUP}), [MARKUP]),
        ("feature_id=tram/7", ["tram/7"]),
        ("feature_id=tram/7&bbox=0,0,1,1", []),
        (f"observed_at={DAY}09:00:00Z&revision=1", [NOWHERE, "park"]),
    ],
)
def test_features_are_selected_by_box_time_and_value(server, query, expected):
    """fc-bbox-response, fc-time-response."""
    assert server.ids(f"{FEATURES}?{query}&limit=1") == expected


@pytest.mark.parametrize(
    ("query", "why"),
    [
        ("bbox=1,2,3", "'1,2,3' is no box: "),
        ("bbox=1,2,3,4,5", "'1,2,3,4,5' is no box: "),
        ("bbox=0,0,9,1,1,1", "The heights of `bbox` are wrong: "),
        ("bbox=0,0,1,1&bbox=2,2,3,3", "`bbox` is given twice: "),
        ("limit=0", "`limit` is wrong: give a whole number of 1 or more."),
        ("limit=-1", "`limit` is wrong: give a whole number of 1 or more."),
        ("datetime=", "`datetime` is wrong: "),
        ("datetime=../..", "`datetime` is wrong: "),
        ("datetime=soon", "'soon' is not a time"),
        ("datetime=2027-01-01/2026-01-01", "`datetime` ends before it begins: "),
        ("tags=a", "Unknown parameter 'tags': "),
        ("stopp=3", "Unknown parameter 'stopp': "),
    ],
)
def test_a_wrong_parameter_is_named(server, query, why):
    assert why in server.get(f"{FEATURES}?{query}", 400)["error"]


def test_queryables_list_the_columns_with_their_types(server):
    found = server.get("/collections/features/queryables")["properties"]
    assert found["observed_at"] == {"type": "string", "format": "date-time"} and not {"tags", "limit"} & found.keys()
    kinds = [found[name]["type"] for name in ("revision", "stop", "full", "line")]
    assert kinds == ["integer", "number", "boolean", "string"]


def test_timelines_have_each_state_for_as_long_as_it_held(server):
    def times(query):
        return [one.replace(f"@{DAY}", " ")[:-4] for one in server.ids(f"{TIMELINES}?{query}")]

    everything = server.ids(TIMELINES)
    assert len(everything) == 9 and server.ids(f"{TIMELINES}?limit=2") == everything
    assert times("feature_id=bus&limit=1") == ["bus 08:00", "bus 08:10", "bus 08:20"]
    assert times(f"datetime={DAY}08:10:00Z") == ["bus 08:10", "tram/7 08:05"]
    assert times(f"datetime={DAY}08:15:00Z/{DAY}08:30:00Z&bbox=0,-1,20,60") == ["bus 08:10", "bus 08:20", "gone 08:30"]
    assert times(f"datetime={DAY}08:40:00Z/..&feature_id=gone") == times("feature_id=") == []
    gone = server.get(f"{TIMELINES}/gone@{DAY}08:30:00Z")["properties"]
    assert (gone["feature_id"], gone["valid_from"], gone["valid_until"]) == (
        "gone",
        f"{DAY}08:30:00Z",
        f"{DAY}08:40:00Z",
    )
    assert server.headers["Archive-Read-Until"]
    server.get(f"{TIMELINES}/gone@{DAY}08:35:00Z", 404), server.get(f"{TIMELINES}?after=bus", 400)


def test_fences_are_a_collection(fenced):
    assert fenced.ids(f"{FENCES}?limit=1") == ["depot", "well"]
    assert fenced.ids(f"{FENCES}?bbox=20.5,20.5,25,25") == fenced.ids(f"{FENCES}?name=Depot") == ["depot"]
    assert fenced.ids(f"{FENCES}?datetime={DAY}08:00:00Z") == ["depot", "well"]  # They have no time.
    assert fenced.get(f"{FENCES}/well")["properties"] == {"feature_id": "well", "radius": 50}


def test_gdal_gets_every_column_in_a_type_that_holds_its_values_and_its_filters_are_right(server, gdal):
    def read(*arguments):
        return ogrinfo(f"OAPIF:{server.address}", *arguments, "-oo", "PAGE_SIZE=1")

    def ids(layer, where):
        return [line.split(" = ")[1] for line in read(layer, "-where", where).splitlines() if "feature_id (" in line]

    text = read("features")
    for line in (
        "observed_at (DateTime) = 2026/07/13 08:20:00+00",
        "revision (Integer) = 1",
        "full (Integer(Boolean)) = 1",
        "opened_ms (Real) = 1099511627776",
        "name (String) = Große Wiese",
        "line (String) = 3",
        "sim (String) = 9007199254740993",
    ):
        assert line in text
    assert ids("features", "full = 1") == ["bus"] and ids("features", "id = 'park'") == ["park"]
    assert ids("features", f"observed_at >= '{DAY}09:10:00Z'") == [MARKUP, "plane"]
    assert ids("features", f"observed_at = '{DAY}08:20:00Z'") == ["bus"]
    assert ids("timelines", f"valid_from <= '{DAY}08:02:00Z' AND valid_until > '{DAY}08:02:00Z'") == ["bus"]


def test_links_have_the_address_that_a_proxy_passes_on(server):
    proxy = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "geo.example, inner:81", "X-Forwarded-Prefix": "/fleet/"}
    found = [server.get("/api", headers=proxy)["servers"][0]["url"] + "/"]
    for path in "/", "/collections", "/collections/features", f"{FEATURES}?limit=1", f"{FEATURES}/bus":
        found += links(server.get(path, headers=proxy)).values()
        assert server.headers["Cache-Control"] == "no-store"
    assert len(found) == 17 and all(
        url.startswith("https://geo.example/fleet/") and url.count("//") == 1 for url in found
    )
    assert "X-Forwarded-Prefix" in server.get("/", 400, {"X-Forwarded-Prefix": "no slash"})["error"]


def test_the_token_may_be_a_password_but_only_to_read(guarded, gdal):
    """oas30/security."""

    def basic(login):
        return {"Authorization": f"Basic {b64encode(login.encode()).decode()}"}

    for path in "/api", "/conformance", "/collections", FEATURES, f"{FEATURES}/bus", FENCES, "/metrics":
        for headers in {}, basic("open:sesame"), basic("me:wrong"), {"Authorization": "Basic é"}:
            guarded.get(path, 401, headers)
        guarded.get(path, 200, basic("me:open:sesame"))
    guarded.get("/webhooks/spatial-update", 401, basic("me:open:sesame"), b"{}")
    guarded.get("/"), guarded.get("/healthz")
    api = guarded.get("/api", 200, TOKEN)
    assert api["security"] == [{"bearer": []}, {"basic": []}] and "401" in api["paths"][FEATURES]["get"]["responses"]
    read = ogrinfo(f"OAPIF:{guarded.address}", "features", "-oo", "USERPWD=me:open:sesame", "-oo", "PAGE_SIZE=2")
    assert read.count("OGRFeature(") == len(LIVING)


def test_with_no_archive_there_are_no_timelines_and_an_instant_says_what_it_lacks(guarded):
    assert {one["id"].split("_")[0] for one in guarded.get("/collections", 200, TOKEN)["collections"]} == {
        "features",
        "fences",
    }
    for path in "/collections/timelines", TIMELINES:
        assert "--archive" in guarded.get(path, 404, TOKEN)["error"]
    page = guarded.get(f"{FEATURES}?datetime={DAY}08:20:00Z", 200, TOKEN)
    assert [one["id"] for one in page["features"]] == ["bus"]
    assert page["warnings"] == [guarded.headers["Archive-Warning"]] and "no archive" in page["warnings"][0]
