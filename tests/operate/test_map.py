"""The GeoJSON routes and the page, on one instance with a worker and `serve`."""

import json
import re
import signal
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest

from stream_app.kafka.local import LocalKafka
from stream_app.web import map_poller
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


def test_an_unexpected_error_replaces_the_last_report_until_a_poll_succeeds(served, monkeypatch):
    with closing(map_poller.MapPoller(served.settings)) as poller:
        poller.ensure_started()
        wait_for(poller.report)
        monkeypatch.setattr(map_poller, "take_snapshot", lambda *_: 1 / 0)
        wait_for(lambda: poller.fault == "division by zero" and poller.report() is None)
        monkeypatch.undo()
        wait_for(lambda: poller.report() and poller.fault is None)


def test_the_page_shows_features_and_their_events_and_follows_changes(served, page):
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
    pixel = in_scene(page, "scene.map.latLngToContainerPoint([50, 12])")
    assert in_scene(page, "scene.points.canvas.getContext('2d').getImageData({x}, {y}, 1, 1).data[3]".format(**pixel))
    assert page.locator("aside img").count() == 0 and page.evaluate("window.ran") is None
    assert all(url.startswith(served.url) for url in requested)


def test_the_page_works_behind_a_token_and_asks_for_its_tiles(served, page):
    tiles = f"{served.url}/tiles/{{z}}/{{x}}/{{y}}.png"
    url = address_of(server := served.spawn("serve", "--token", "sesame", "--tile-url", tiles))
    assert [fetch(url + path)[0] for path in ("/features", "/features/bus", "/map/changes", "/map/story")] == [401] * 4
    with page.expect_response(re.compile(r"/tiles/\d+/\d+/\d+\.png")):
        page.goto(url)
        for verdict, token in ("Locked", "open"), ("Wrong token", "sesame"):
            shows(page, "#verdict", verdict)
            page.fill("#token", token)
            page.press("#token", "Enter")
    shows(page, "#features", "5")
    assert page.is_hidden("#token") and "sesame" not in page.url

    served.stop(server)
    shows(page, "#verdict .down", "check that stream-app serve is running")


@pytest.mark.long
def test_the_page_and_a_watch_say_when_kafka_is_away_and_go_on_when_it_is_back(page, tmp_path):
    with LocalKafka(tmp_path / "kafka") as kafka, Instance(kafka.brokers, tmp_path) as instance:
        instance.worker()
        instance.produce(event("a", START, {}, point(1, 2)))
        watcher = instance.spawn("status", "--watch")
        page.goto(address_of(instance.spawn("serve")))
        shows(page, "#verdict", "Healthy")
        shows(page, "#features", "1")

        kafka.stop()
        shows(page, "#verdict .down", "Kafka")
        wait_for(lambda: "Kafka" in watcher.log.read_text())
        kafka.start()
        instance.produce(event("b", START, {}, point(2, 2)))
        shows(page, "#features", "2")
        shows(page, "#verdict", "Healthy")
        wait_for(lambda: "Healthy" in watcher.log.read_text().rpartition("Kafka")[2])


@pytest.mark.long
def test_the_map_shows_ais_noaa(instance, shared, page):
    instance.config["max_wait"] = "20s"
    instance.worker()
    mapping = Path(__file__).parents[2] / "config/mappings/ais-noaa.toml"
    instance.cli("send", shared / "data/ais-noaa/events.jsonl.gz", "--config", mapping)
    instance.url = address_of(instance.spawn("serve"))
    page.goto(instance.url)
    instance.settle()
    shows(page, "#features", "10,631")
    assert in_scene(page, "scene.points.byId.size") == 10_631
    assert list(map(len, ids(instance, "limit=10000"))) == [10_000, 631]
    page.fill("#wanted", "367464670")
    page.press("#wanted", "Enter")
    shows(page, "#story", "after a newer event")
    assert page.locator("#story li").count() == 19


@pytest.mark.long
def test_the_demo_keeps_its_fleet_moving_on_the_map_until_ctrl_c(page, tmp_path):
    with Instance("unused:1", tmp_path) as outside:
        demo = outside.spawn("demo", "--map")
        wait_for(lambda: "live map" in demo.log.read_text() or demo.poll() is not None, 180)
        children = psutil.Process(demo.pid).children(recursive=True)
        try:
            page.goto(address_of(demo))
            shows(page, "#features", "208")  # The ferries but the deleted one, and nine islands.
            shows(page, "#verdict", "Wrong clock")
            place = "scene.points.latLng('ferry-001').toString()"
            before = in_scene(page, place)
            wait_for(lambda: in_scene(page, place) != before)
        finally:
            demo.send_signal(signal.SIGINT)
            status = demo.wait(60)
        assert status == 0 and "Everything is stopped" in demo.log.read_text()
        assert children and not any(child.is_running() for child in children)
