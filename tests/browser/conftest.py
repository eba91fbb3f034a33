import json
import shutil

import pytest

from tests.browser.support import DESKTOP, MARKUP, serve_with_past
from tests.operate.support import START
from tests.support.events import box, event, point
from tests.support.instance import Instance


@pytest.fixture(scope="package")
def browser():
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not installed")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def device():
    return DESKTOP


@pytest.fixture
def page(browser, device):
    """A page that must have raised no error by the end of the test. A test may parametrize `device`."""
    with browser.new_context(**device) as context:
        context.set_default_timeout(60_000)
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        yield page
        assert not errors


@pytest.fixture(scope="package")
def served(browser, kafka, tmp_path_factory):
    """A worker, and `serve` with an archive. A test that sends events uses ids and places of its own."""
    with Instance(kafka.brokers, tmp_path_factory.mktemp("map"), map_credit="<b>Credit</b>") as instance:
        instance.worker()
        instance.create_topics()
        depot = instance.folder / "fences.geojson"
        depot.write_text(json.dumps(_FENCES))
        instance.cli("fences", "load", depot)
        instance.produce(*_EVENTS)
        instance.url = serve_with_past(instance)
        yield instance


_FENCES = {
    "type": "FeatureCollection",
    "features": [
        {"type": "Feature", "id": "d1", "geometry": box(20, 40, 21, 41), "properties": {"name": "North depot"}},
        {"type": "Feature", "id": "buoy", "geometry": point(22, 40.5), "properties": {"radius": 30_000}},
    ],
}
_EVENTS = [
    # The bus reports each minute, and its third report comes last.
    *(
        event("bus", START + 60 * n, {"sim": 89014103211118510720, "stop": n}, point(8 + n / 10, 47))
        for n in (0, 1, 3, 4, 2)
    ),
    event("pond", START, {"kind": "water"}, box(11.4, 49.4, 11.8, 49.7)),
    event("path", START, {"kind": "road"}, {"type": "LineString", "coordinates": [[11.2, 50.4], [12.8, 50.4]]}),
    event(MARKUP, START, {MARKUP: MARKUP}, point(12, 50)),
    event("park", START + 1, {"kind": "green"}, box(11, 49, 13, 51)),
    event("367379110", START, {"name": "EL CAZADOR", "kind": "ship"}, point(4, 55)),
    event("367379250", START, {"name": "Cazadora", "kind": "ship"}, point(5, 55)),
    *(event(f"gauge-{n}", START, {"depth": n * 10}, point(n / 2, 45)) for n in range(12)),
    event("reef", START, {}, box(179, -17, -179, -16)),
    event("nowhere", START, {"note": "unplaced"}),
    event("gone", START, {}, point(8.2, 47.1)),
    event("gone", START + 90, op="delete"),
]
