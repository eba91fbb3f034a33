"""The past over HTTP, from a server that runs the archiver itself."""

import json
import re
import urllib.request
from urllib.error import HTTPError

import pytest

from tests.support.events import event, point
from tests.support.instance import Instance, wait_for

EVENTS = [
    event("bus", "2026-07-13T08:20:00Z", {"stop": 3}, point(3)),
    event("bus", "2026-07-13T08:00:00Z", {"stop": 1}, point(1)),
    event("bus", "2026-07-13T08:10:00Z", {"stop": 2}, point(2)),
    event("tram/7", "2026-07-13T08:05:00Z", {}, point(50)),
    event("local/history", "2026-07-13T09:00:00Z", {"kind": "museum"}),
]


class Server:
    def __init__(self, instance, *flags):
        self.process = instance.spawn("serve", "--no-feed", *flags)
        self.address = wait_for(lambda: re.search(r"Serving at (\S+)/ ", self.process.log.read_text()))[1]

    def get(self, path, status=200):
        try:
            response = urllib.request.urlopen(self.address + path)
        except HTTPError as error:
            response = error
        with response:
            body, self.headers = response.read(), response.headers
        assert status is None or response.status == status, body
        return json.loads(body) if "json" in self.headers["Content-Type"] else body.decode()

    def pages(self, path):
        while path:
            page = self.get(path)
            yield page["features"]
            path = page["links"] and page["links"][0]["href"]


@pytest.fixture(scope="module")
def served(kafka, tmp_path_factory):
    with Instance(kafka.brokers, tmp_path_factory.mktemp("served"), archive_every="200ms") as instance:
        instance.produce(*EVENTS)
        instance.worker()
        server = Server(instance, "--archive")
        wait_for(lambda: server.get("/features?datetime=now", None).get("read_until"))
        yield instance, server


@pytest.fixture
def server(served):
    return served[1]


def test_datetime_gives_the_map_as_it_was(server):
    past = "/features?datetime=2026-07-13T10:15:00+02:00"
    page = server.get(past)
    assert [(one["id"], one["geometry"]) for one in page["features"]] == [("bus", point(2)), ("tram/7", point(50))]
    assert page["read_until"] == server.headers["Archive-Read-Until"] and page["warnings"] == []
    assert [[one["id"] for one in found] for found in server.pages(f"{past}&limit=1")] == [["bus"], ["tram/7"]]
    assert [one["id"] for one in server.get(f"{past}&bbox=40,-1,60,1")["features"]] == ["tram/7"]
    assert [one["id"] for one in server.get(f"{past}&max_age=6min")["features"]] == ["bus"]
    assert server.get(f"{past}&known_at=2026-07-13")["features"] == []
    assert server.get("/features/bus?datetime=2026-07-13T08:15:00Z")["properties"] == {"stop": 2}
    assert "at that time" in server.get("/features/bus?datetime=2026-07-13T07:00:00Z", 404)["error"]
    assert server.get("/features/bus")["properties"] == {"stop": 3}


def test_a_timeline_comes_a_page_at_a_time(server):
    def stops(query):
        return [[one["properties"]["stop"] for one in page] for page in server.pages(f"/features/bus/history{query}")]

    assert stops("") == [[1, 2, 3]] and stops("?limit=2") == [[1, 2], [3]]
    assert stops("?datetime=../2026-07-13T08:10:00Z&limit=1") == [[1], [2]]
    assert stops("?datetime=2027-01-01/..") == [[]]
    assert "no event with this id" in server.get("/features/nobody/history", 404)["error"]


def test_an_id_may_have_a_slash_and_may_end_in_history(server):
    for path in "tram/7", "tram%2F7", "local/history", "local%2Fhistory":
        name = path.replace("%2F", "/")
        assert server.get(f"/features/{path}")["id"] == name
        assert [one["id"] for one in server.get(f"/features/{path}/history")["features"]] == [name]


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("/features/bus?at=2026-07-13T08:15:00Z", "Unknown parameter 'at': use datetime."),
        ("/features?as_of=2026-07-13", "Unknown parameter 'as_of': use datetime, bbox"),
        ("/features/bus?known_at=2026-07-13", "Give `datetime` one time"),
        ("/features/bus?datetime=", "is not a time"),
        ("/features?datetime=2026-07-13/..", "For an interval, ask"),
        ("/features?datetime=now&limit=0", "`limit` is wrong"),
        ("/features/bus/history?since=2026-07-13", "Unknown parameter 'since'"),
        ("/features/bus/history?datetime=2026-07-13", "is an interval"),
    ],
)
def test_a_question_about_the_past_never_gets_the_present(server, path, why):
    assert why in server.get(path, 400)["error"]


def test_the_server_shows_its_archivers_metrics(server):
    assert 'stream_app_archive_log_retention_seconds{name="t' in server.get("/metrics")


@pytest.mark.long
def test_a_server_with_no_archive_says_so(served):
    server = Server(served[0], "--archive-path", "none")
    for path in "/features?datetime=now", "/features/bus?datetime=now", "/features/bus/history":
        assert "has no archive: start it with --archive" in server.get(path, 404)["error"]
    assert server.get("/features/local/history")["properties"] == {"kind": "museum"}
    assert not (served[0].folder / "none").exists() and served[0].stop(server.process) == 0
