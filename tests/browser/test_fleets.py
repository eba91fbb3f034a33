"""The page on real ships, and on the demo's fleet."""

import signal
from pathlib import Path

import psutil
import pytest

from tests.browser.support import find, in_scene, loaded, loads, serve, shows
from tests.operate.support import address_of
from tests.support.instance import Instance, wait_for
from tests.up.support import are_gone

pytestmark = pytest.mark.acceptance


def test_the_map_shows_and_finds_the_ships_of_ais_noaa(instance, shared, page):
    instance.config["max_wait"] = "20s"
    instance.worker()
    mapping = Path(__file__).parents[2] / "config/mappings/ais-noaa.toml"
    instance.cli("send", shared / "data/ais-noaa/events.jsonl.gz", "--config", mapping, timeout=300)
    page.goto(serve(instance).url)
    instance.settle(timeout=300)
    shows(page, "#features", "10,631")
    page.click("#show-all")
    wait_for(lambda: len(loaded(page)) == 10_631)
    page.fill("#wanted", "CAZADOR")
    shows(page, "#matches", "338360416")
    page.fill("#wanted", "3673791")
    shows(page, "#matches mark", "3673791")
    find(page, "367464670")
    shows(page, "#story", "after a newer event")
    assert page.locator("#story li").count() == 19


def test_the_demo_keeps_its_fleet_moving_on_the_map_until_ctrl_c(page, tmp_path):
    with Instance("unused:1", tmp_path) as outside:
        demo = outside.spawn("demo", "--map")
        wait_for(lambda: "live map" in demo.log.read_text() or demo.poll() is not None, 400)
        children = psutil.Process(demo.pid).children(recursive=True)
        try:
            page.goto(address_of(demo))
            shows(page, "#features", "208")  # The ferries but the deleted one, and nine islands.
            shows(page, "#verdict", "Wrong clock")
            assert "Service" not in page.inner_text("#verdict")
            loads(page, "ferry-001")
            place = "scene.features.points.placeOf('ferry-001')"
            before = in_scene(page, place)
            wait_for(lambda: in_scene(page, place) != before)
        finally:
            demo.send_signal(signal.SIGINT)
            status = demo.wait(60)
        assert status == 0 and "Everything is stopped" in demo.log.read_text()
        assert children and wait_for(lambda: are_gone(children), 2)  # The fork server ends just after `up`.
