"""The GeoJSON routes and the page, on one instance with a worker and `serve`."""

import json
import re
import socket
from urllib.parse import quote

import pytest

from tests.operate.support import START, address_of, fetch, in_scene, shows
from tests.support.events import box, event, point
from tests.support.instance import Instance, wait_for

MARKUP = '<img src=x onerror="window.ran=1">/{é} ?#'


@pytest.fixture(scope="module")
def served(kafka, tmp_path_factory):
    with Instance(kafka.brokers, tmp_path_factory.mktemp("map"), map_credit="<b>Credit</b>") as instance:
        instance.worker()
        instance.produce(
            *(event("bus", START + n, {"sim": 89014103211118510720}, point(10 + n / 100, 50)) for n in (1, 3, 2)),
            event("park", START, {"name": "Park"}, box(11, 49, 13, 51)),
            event(MARKUP, START, {MARKUP: MARKUP}, point(12, 50)),
            event("ferry", START, {}, point(179.5, 0)),
            event("nowhere", START),
            event("gone", START, {}, point(12, 50.5)),
            event("gone", START + 1, op="delete"),
        )
        instance.url = address_of(instance.spawn("serve"))
        instance.settle()
        wait_for(lambda: fetch(f"{instance.url}/features/bus")[0] == 200)
        yield instance


def ids(served, query):
    found, link = [], f"/features?{query}"
    while link:
        answer = json.loads(fetch(served.url + link)[1])
        found.append([feature["id"] for feature in answer["features"]])
        link = answer["links"] and answer["links"][0]["href"]
    return found


def click(page, longitude, latitude):
    place = in_scene(page, f"scene.map.latLngToContainerPoint([{latitude}, {longitude}])")
    page.locator("#map").click(position=place)


def test_a_feature_is_found_by_any_id_until_it_is_deleted(served):
    status, text = fetch(f"{served.url}/features/{quote(MARKUP, safe='')}")
    assert (status, json.loads(text)["id"]) == (200, MARKUP)
    assert fetch(f"{served.url}/features/gone")[0] == 404


def test_features_come_in_pages_and_by_box(served):
    assert ids(served, "limit=2") == [[MARKUP, "bus"], ["ferry", "nowhere"], ["park"]]
    assert ids(served, "bbox=11.5,49.5,12.5,50.9&limit=1") == [[MARKUP], ["park"]]
    assert ids(served, "bbox=179,-1,-179,1") == [["ferry"]]
    assert ids(served, "bbox=0,0,1,1") == [[]]


@pytest.mark.parametrize("query", ["bbox=1,2,3", "bbox=nan,0,1,1", "limit=0", "limit=10001", "limit=x", "box=1,2,3,4"])
def test_a_wrong_query_gets_a_sentence(served, query):
    status, text = fetch(f"{served.url}/features?{query}")
    assert status == 400 and re.search("box|limit", json.loads(text)["error"])


def test_the_page_shows_features_and_their_stories_and_follows_changes(served, page):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(served.url)
    shows(page, "#features", "5")
    shows(page, "#verdict", "Many stale")
    shows(page, "[data-total=stale]", "1")
    shows(page, ".leaflet-control-attribution", "<b>Credit</b>")

    page.fill("#wanted", "bus")
    page.press("#wanted", "Enter")
    shows(page, "#properties", "89014103211118510720")
    shows(page, "#story .stale", "would have kept it")
    trail = "scene.trail.getLayers().at(-1).getLatLngs()[0].map((place) => place.lng)"
    assert in_scene(page, trail) == [10.01, 10.03]
    served.produce(event("bus", START + 4, {"door": "open"}, point(10.04, 50)), event("ferry", START + 1, op="delete"))
    shows(page, "#properties", "open")
    shows(page, "#features", "4")
    assert in_scene(page, trail) == [10.01, 10.03, 10.04]
    served.produce(event("ferry", START + 2, {}, point(179.5, 0)))
    shows(page, "#features", "5")

    in_scene(page, "void scene.map.setView([50, 12], 7, { animate: false })")
    click(page, 11.3, 49.3)
    shows(page, "#feature-id", "park")
    click(page, 12, 50)  # The point above the park.
    shows(page, "#feature-id", MARKUP)
    shows(page, "#properties dd", MARKUP)
    assert page.locator("aside img").count() == 0 and page.evaluate("window.ran") is None
    assert all(url.startswith(served.url) for url in requested)


def test_the_page_works_behind_a_token_and_asks_for_its_tiles(served, page):
    tiles = f"{served.url}/tiles/{{z}}/{{x}}/{{y}}.png"
    url = address_of(served.spawn("serve", "--token", "sesame", "--tile-url", tiles))
    assert [fetch(url + path)[0] for path in ("/features", "/features/bus", "/map/changes", "/map/story")] == [401] * 4
    with page.expect_response(re.compile(r"/tiles/\d+/\d+/\d+\.png")):
        page.goto(f"{url}/?token=sesame")
    shows(page, "#features", "5")


def test_without_kafka_the_page_and_the_routes_say_so(page, tmp_path):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        with Instance(f"127.0.0.1:{nobody.getsockname()[1]}", tmp_path) as instance:
            url = address_of(instance.spawn("serve"))
            page.goto(url)
            shows(page, "#verdict .down", "No Kafka broker answers")
            status, text = fetch(f"{url}/features")
            assert status == 503 and "No Kafka broker answers" in text
