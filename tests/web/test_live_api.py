"""`near`, `fence`, editing fences, reads from other origins, the layers by kind, and CQL2."""

import json
from urllib.parse import quote

import pytest
import shapely

from tests.support.events import box, event, point
from tests.support.instance import Instance, wait_for
from tests.web.support import Server

LINE = {"type": "LineString", "coordinates": [[30, 30], [31, 31]]}
NESTED = {"type": "GeometryCollection", "geometries": [box(20, 20, 21, 21), box(22, 22, 23, 23)]}
PAGE = "https://maps.example"


def time(minute):
    return f"2026-07-13T12:{minute:02}:00Z"


@pytest.fixture(scope="module")
def live(kafka, tmp_path_factory):
    with Instance(kafka.brokers, tmp_path_factory.mktemp("live"), archive_every="200ms") as instance:
        instance.produce(
            *(event("van", time(n), {"speed": n, "status": "busy"}, point(n / 100, 0)) for n in (0, 10, 20)),
            event("cab", time(5), {"speed": 3.7, "status": "free", "note": "it's"}, point(0.5, 0)),
            event("fire", time(15), {}, {"type": "GeometryCollection", "geometries": [point(40, 40), NESTED]}),
            event("road", time(30), {}, LINE),
            event("nowhere", time(30), {}),
        )
        instance.worker()
        made = Server(instance, "--archive", "--cors-origins", f"{PAGE}:443/")
        wait_for(lambda: made.has_archived(5) and len(made.ids("/features")) == 5)
        yield made


def test_near_gives_the_nearest_first_with_their_metres(live):
    found = live.get("/features?near=0,0&limit=3")
    assert [(one["id"], round(one["distance"])) for one in found["features"][:2]] == [("van", 22_264), ("cab", 55_660)]
    assert found["features"][2]["id"] == "fire" and found["links"] == []
    assert live.ids("/features?near=0,0&when=status=free") == ["cab"]
    for query in "near=0", "near=0,91", "near=nan,0", "near=0,0&bbox=0,0,1,1", "near=0,0&datetime=now":
        live.get(f"/features?{query}", 400)


def test_a_fence_is_put_asked_about_and_deleted(live):
    def put(name, status=202, **members):
        return live.get(f"/collections/fences/items/{name}", status, data=json.dumps(members).encode(), method="PUT")

    put("ring", geometry=point(0.3, 0), properties={"radius": 30_000})
    put("free%2Fcabs", geometry=box(0, -1, 25, 25), when=["status=free"])
    wait_for(lambda: live.ids("/collections/fences/items") == ["free/cabs", "ring"])
    assert live.ids("/features?fence=ring&limit=1") == ["cab", "van"]
    assert live.ids("/features?fence=free/cabs") == ["cab"]
    wait_for(lambda: len(live.instance.records("crossings")) == 3)
    (circle,) = live.get("/collections/fences_polygons/items?bbox=0.05,0,0.06,0.01&radius=30000")["features"]
    assert shapely.geometry.shape(circle["geometry"]).bounds == pytest.approx((0.03, -0.27, 0.57, 0.27), abs=0.005)

    put("ring", **live.get("/collections/fences/items/ring") | {"geometry": point(0, 0)})
    wait_for(lambda: live.ids("/features?fence=ring") == ["van"])
    assert "radius" in put("a", 400, geometry=point(1, 1))["error"]
    assert "valid_to" in put("a", 400, geometry=box(0, 0, 1, 1), valid_to=time(0))["error"]
    put("a", 400, geometry=box(0, 0, 1, 1), id="b")
    put("a", 400, geometry=box(0, 0, 1, 1), properties=[1], when=7)
    live.get("/collections/fences/items/ring", 403, {"Origin": PAGE}, method="DELETE")
    live.get("/collections/fences/items/ring", 202, method="DELETE")
    wait_for(lambda: "error" in live.get("/features?fence=ring", None))
    assert live.status == 404


def test_only_a_listed_origin_may_read(live):
    live.get("/features", headers={"Origin": PAGE})
    assert live.headers["Access-Control-Allow-Origin"] == PAGE and "Origin" in live.headers["Vary"]
    live.get("/features", headers={"Origin": "https://other.example"})
    assert "Access-Control-Allow-Origin" not in live.headers
    live.get("/stream", 204, {"Origin": PAGE, "Access-Control-Request-Method": "GET"}, method="OPTIONS")
    assert "Authorization" in live.headers["Access-Control-Allow-Headers"]
    live.get("/in/osmand", 403, {"Origin": PAGE, "Access-Control-Request-Method": "POST"}, method="OPTIONS")


def test_a_layer_has_one_kind_of_geometry_with_collections_taken_apart(live):
    expected = {"points": ["cab", "fire", "van"], "lines": ["road"], "polygons": ["fire"]}
    for kind, ids in expected.items():
        assert live.ids(f"/collections/features_{kind}/items?limit=1") == ids
        assert live.get(f"/collections/features_{kind}/items?limit=1")["numberMatched"] == len(ids)
    fire = live.get("/collections/features_polygons/items/fire")["geometry"]
    assert fire["type"] == "MultiPolygon" and shapely.geometry.shape(fire).area == 2
    assert live.ids("/collections/features_points/items?bbox=19,19,24,24") == []
    assert live.ids("/collections/timelines_polygons/items") == [f"fire@{time(15)}"]
    live.get("/collections/features_lines/items/fire", 404)

    schema = live.get("/collections/features_polygons/schema")["properties"]
    assert schema["speed"]["type"] == "number" and schema["geometry"]["format"] == "geometry-multipolygon"
    van = live.get("/collections/features_points/items")["features"][2]["properties"]
    assert repr(van["speed"]) == "20.0" and van["note"] is None
    assert live.get("/api")["components"]["parameters"]["limit"]["schema"]["maximum"] == 10_000
    assert len(live.ids(f"/collections/features/items?datetime=0000-01-01T00:00:00Z/{time(15)}")) == 2


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        (f"valid_from >= TIMESTAMP('{time(10)}') AND feature_id = 'van'", ["van 10", "van 20"]),
        (f"valid_until <= TIMESTAMP('{time(10)}')", ["van 00"]),
        (f"valid_until >= '{time(20)}'", ["van 10"]),
        (f"valid_from <= '{time(12)}' and (valid_until > '{time(12)}' or valid_until is null)", ["cab 05", "van 10"]),
        (f"valid_from < '{time(11)}' AND valid_until > '{time(19)}'", ["van 10"]),
        (f"NOT (valid_from > TIMESTAMP('{time(0)}'))", ["van 00"]),
        ("3 < \"speed\" AND speed <> 1e1 AND observed_at > DATE('2026-07-13')", ["cab 05", "van 20"]),
        ("NOT speed > 3", ["van 00"]),
        ("note = 'it''s' OR speed = 0 AND FALSE", ["cab 05"]),
        ("status IS NOT NULL AND speed = 'fast'", []),
    ],
)
def test_a_filter_selects_exactly_its_rows(live, text, entries):
    found = live.ids(f"/collections/timelines/items?limit=1&filter={quote(text)}&filter-lang=cql2-text")
    assert [f"{one.partition('@')[0]} {one[-6:-4]}" for one in found] == entries


@pytest.mark.parametrize(
    "text", ["speed >", "speed", "sped = 1", "note = 'a", "speed IN (1)", "speed = 1.2.3", "(" * 3000, "DATE(", "DATE"]
)
def test_a_wrong_filter_is_refused(live, text):
    assert "`filter`" in live.get(f"/collections/features/items?filter={quote(text)}", 400)["error"]
