"""The page when there is no data, too much, or something that it needs has failed."""

import json
import signal
import threading
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stream_app.kafka.local import LocalKafka
from stream_app.operate.explain.recent import RECORDS_MAX
from tests.browser.support import find, in_scene, in_view, loaded, loads, on_both, paints, serve, shows, shows_no
from tests.operate.support import START, fetch
from tests.support.events import event, point
from tests.support.instance import Instance, wait_for

PNG = b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==")


class Tiles(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.is_dead:
            return  # The connection is closed with no answer.
        self.send_response(200)
        self.send_header("Content-Type", "image/png")
        self.end_headers()
        self.wfile.write(PNG)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def tiles():
    with ThreadingHTTPServer(("127.0.0.1", 0), Tiles) as server:
        server.is_dead = False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def guarded(served, tiles):
    """A second server, with a token and tiles, and no archive."""
    tile_url = f"http://127.0.0.1:{tiles.server_port}/{{z}}/{{x}}/{{y}}.png"
    server = serve(served, "--token", "sésame", "--tile-url", tile_url, "--archive-path", "none")
    yield server
    server.kill()


def unlock(page, token="sésame"):
    page.fill("#token", token)
    page.press("#token", "Enter")


@pytest.mark.long
def test_a_token_is_asked_for_and_guards_every_route_of_the_page(guarded, page):
    asked = set()
    page.on("request", lambda request: request.resource_type == "fetch" and asked.add(request.url))
    page.goto(f"{guarded.url}/#id=bus")
    shows(page, "#verdict", "Locked")
    unlock(page, "open")
    shows(page, "#verdict", "Wrong token")
    unlock(page)
    shows(page, "#story", "applied")
    shows_no(page, "#feature-error")
    assert page.is_hidden("#token") and "same" not in page.url
    of_data = [url for url in asked if "/static/" not in url]
    assert len(of_data) >= 8 and {fetch(url)[0] for url in of_data} == {401}

    # With no archive, the track is that of the revisions.
    shows(page, "#no-past", "stream-app serve --archive")
    shows(page, "#track-note", "4 positions")
    assert page.is_hidden("#slider")


def test_with_a_secret_alone_no_token_is_asked_for(served, page):
    server = serve(served, "--hmac-secret", "s3cret")
    page.goto(server.url)
    shows(page, "#verdict", "logins can only send events")
    assert page.is_hidden("#token")
    served.stop(server)
    shows(page, "#verdict .down", "check that stream-app serve is running")


@on_both
def test_a_dead_tile_server_is_named_and_leaves_the_coasts(guarded, tiles, page):
    tiles.is_dead = True
    page.goto(f"{guarded.url}/#view=5/47/0")
    unlock(page)
    shows(page, "#notices", "The tile server gives no tiles")
    paints(page, "background", 4.3, 48.7, "land")
    assert page.locator(".leaflet-tile").filter(visible=True).count() == 0
    tiles.is_dead = False
    page.click(".leaflet-control-zoom-in")
    page.wait_for_selector(".leaflet-tile-loaded")
    shows_no(page, "#notices", "tile server")


@pytest.mark.long
def test_a_hung_server_is_not_healthy_and_no_error_outlasts_it(guarded, page):
    page.goto(f"{guarded.url}/#id=pond")
    unlock(page)
    shows(page, "#properties", "water")
    shows(page, "#verdict", "Many stale")
    guarded.send_signal(signal.SIGSTOP)
    try:
        shows(page, "#verdict .down", "stream-app serve was silent for 5 s")
        assert page.locator("#verdict p").count() == 1 and page.inner_text("#features") == "\N{EN DASH}"
    finally:
        guarded.send_signal(signal.SIGCONT)
    shows(page, "#verdict", "Many stale")

    page.context.set_offline(True)
    page.click("#again")
    for part in "#feature-error", "#story-note":
        shows(page, part, "No answer")
    page.context.set_offline(False)
    shows(page, "#story", "applied")
    shows_no(page, "body", "No answer")


@pytest.mark.long
def test_an_empty_map_says_how_to_send_and_a_crowded_one_is_thinned(instance, page):
    instance.worker()
    page.goto(serve(instance).url)
    shows(page, "#empty", "stream-app send")
    example = json.loads(page.locator("#empty pre").last.inner_text())
    assert page.request.post(page.inner_text("#webhook"), data=example).ok
    shows_no(page, "#empty")
    wait_for(lambda: in_view(page, 13.4, 52.5) and not in_view(page, 13, 52))
    paints(page, "points", 13.4, 52.5, "point")

    instance.produce(*(event(f"p{n}", START, {}, point(n % 125 / 100, n // 125 / 100)) for n in range(12_500)))
    shows(page, "#features", "12,501")
    shows(page, "#notices", "This is a sample")
    wait_for(lambda: in_view(page, 0, 0) and "van-7" in loaded(page))  # One that stands alone is never left out.
    assert len(loaded(page)) <= 12_000
    in_scene(page, "void (scene.view = [12, 0.5, 0.5])")
    shows_no(page, "#notices", "This is a sample")
    loads(page, *(f"p{y * 125 + x}" for x in range(40, 61) for y in range(40, 61)))

    # Pushes that crowd the view lead to a sample too, though no later one comes.
    instance.produce(*(event(f"q{n}", START, {}, point(0.5 + n / 1e6, 0.5)) for n in range(12_001)))
    shows(page, "#notices", "This is a sample")


@pytest.mark.acceptance
def test_the_page_and_a_watch_say_when_kafka_is_away_and_go_on_when_it_is_back(page, tmp_path):
    with LocalKafka(tmp_path / "kafka") as kafka, Instance(kafka.brokers, tmp_path) as instance:
        instance.worker()
        instance.produce(event("a", START, {}, point(1, 2)))
        instance.settle()
        watcher = instance.spawn("status", "--watch")
        page.goto(f"{serve(instance).url}/#id=a")
        shows(page, "#verdict", "Healthy")
        shows(page, "#story", "applied")

        kafka.stop()
        page.click("#again")
        for part in "#verdict .down", "#story-note":
            shows(page, part, f"No Kafka broker answers at {kafka.brokers}")
        wait_for(lambda: "Kafka" in watcher.log.read_text())
        kafka.start()
        instance.produce(event("b", START, {}, point(2, 2)))
        shows(page, "#features", "2")
        shows(page, "#verdict", "Healthy")
        shows_no(page, "body", "No Kafka")
        wait_for(lambda: "Healthy" in watcher.log.read_text().rpartition("Kafka")[2])


@pytest.mark.long
def test_the_story_of_a_long_log_says_what_it_covers(page, instance):
    instance.config["partitions"] = 1
    instance.worker()
    instance.produce(event("quiet", START, {}, point(1, 1)), event("van", START + 10, {}, point(2, 2)))
    instance.produce(*(event("busy", START + n) for n in range(RECORDS_MAX)))
    instance.produce(event("van", START + 5, {}, point(2, 3)), event("van", START + 20, {}, point(3, 3)))
    instance.settle()
    page.goto(f"{serve(instance).url}/#id=van")
    shows(page, "#story-note", "This covers only what has arrived since")
    assert page.locator("#story strong").all_inner_texts() == ["applied", "unknown"]
    shows(page, "#story .applied", "revision 2")
    find(page, "quiet")
    shows(page, "#story-note", "No recent event has this id.")
