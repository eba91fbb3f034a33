import shutil

import pytest

from tests.support.events import box, event, point
from tests.support.instance import Instance, wait_for
from tests.web.support import Server

MARKUP = '<img src=x onerror="window.ran=1">/{é} ?#@'
EVENTS = [
    event("bus", "2026-07-13T08:20:00Z", {"stop": 3, "full": True, "sim": 2**53 + 1}, point(3)),
    event("bus", "2026-07-13T08:00:00Z", {"stop": 1}, point(1)),
    event("bus", "2026-07-13T08:10:00Z", {"stop": 2}, point(2)),
    event("tram/7", "2026-07-13T08:05:00Z", {"stop": 3.0, "full": False, "line": "3"}, point(50)),
    event("local/history", "2026-07-13T09:00:00Z", {"kind": "museum", "limit": 5}),
    event("park", "2026-07-13T09:00:00Z", {"name": "Große Wiese", "line": 3, "opened_ms": 2**40}, box(11, 49, 13, 51)),
    event(MARKUP, "2026-07-13T09:10:00Z", {MARKUP: MARKUP}, point(12, 50)),
    event("plane", "2026-07-13T09:20:00Z", {"tags": ["a"]}, {"type": "Point", "coordinates": [179.5, 0, 900]}),
    event("gone", "2026-07-13T08:30:00Z", {}, point(12, 50.5)),
    event("gone", "2026-07-13T08:40:00Z", op="delete"),
]
LIVING = [MARKUP, "bus", "local/history", "park", "plane", "tram/7"]
TOKEN = {"Authorization": "Bearer open:sesame"}


@pytest.fixture(scope="package")
def server(kafka, tmp_path_factory):
    """`serve --archive` with a worker, once both have all of EVENTS. No test may add to them."""
    with Instance(kafka.brokers, tmp_path_factory.mktemp("served"), archive_every="200ms") as instance:
        instance.produce(*EVENTS)
        instance.worker()
        made = Server(instance, "--archive")
        instance.settle()
        wait_for(lambda: made.has_archived(len(LIVING)))
        wait_for(lambda: made.get("/features/bus", None).get("properties", {}).get("stop") == 3)
        wait_for(lambda: made.ids("/features") == LIVING)
        yield made


@pytest.fixture(scope="package")
def guarded(server):
    """Another server of that instance, with a token and no archive."""
    return Server(server.instance, "--token", "open:sesame", "--archive-path", "none")


@pytest.fixture(scope="session")
def gdal():
    return shutil.which("ogrinfo") or pytest.skip("GDAL's ogrinfo is not installed")
