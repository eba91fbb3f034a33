"""`/features`, of now and of the past, from a server that runs the archiver itself."""

import asyncio
from urllib.parse import quote

import pytest
from aiohttp import web

from stream_app.archive.reading.served import ServedHistory
from stream_app.settings import Settings
from stream_app.web.past import ArchiveReader, NotOwnArchive
from tests.support.events import point
from tests.support.instance import Instance
from tests.web.conftest import MARKUP, TOKEN
from tests.web.support import Server


def test_a_feature_is_found_by_any_id_until_it_is_deleted(server):
    assert server.get(f"/features/{quote(MARKUP, safe='')}")["id"] == MARKUP
    assert "explain" in server.get("/features/gone?_=1", 404)["error"]


def test_features_come_in_pages_and_by_box(server):
    def ids(query):
        return [[one["id"] for one in page] for page in server.pages(f"/features?{query}")]

    assert ids("limit=4") == [[MARKUP, "bus", "local/history", "park"], ["plane", "tram/7"]]
    assert ids("bbox=11.5,49.5,12.5,50.9&limit=1") == [[MARKUP], ["park"]]
    assert ids("bbox=179,-1,-179,1") == [["plane"]]
    assert ids("bbox=0,0,1,1") == [[]]


@pytest.mark.parametrize(
    ("query", "why"),
    [
        *((f"bbox={box}", f"'{box}' is no box: ") for box in ("1,2,3", "nan,0,1,1")),
        *((f"limit={limit}", "`limit` is wrong: give a whole number from 1 to 10000.") for limit in (0, 10_001, "x")),
        ("box=1,2,3,4", "Unknown parameter 'box': "),
    ],
)
def test_a_wrong_query_gets_a_sentence(server, query, why):
    assert why in server.get(f"/features?{query}", 400)["error"]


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
    assert server.get("/features/bus")["properties"]["stop"] == 3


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


def test_a_server_with_no_archive_says_so(guarded):
    for path in "/features?datetime=now", "/features/bus?datetime=now", "/features/bus/history":
        assert "has no archive: start it with --archive" in guarded.get(path, 404, TOKEN)["error"]
    assert guarded.get("/features/local/history", 200, TOKEN)["properties"]["kind"] == "museum"
    assert not (guarded.instance.folder / "none").exists()


def test_a_server_never_answers_from_another_instances_archive(server):
    """Both names have the default `archive_path`, in one folder."""
    vans = server.instance
    with Instance(vans.config["brokers"], vans.folder) as fires:
        fires.create_topics()
        other = Server(fires, "--data-dir", "fires")
        why = f"is that of {vans.config['name']}, not of {fires.config['name']}"
        for path in (
            *("/features?datetime=now", "/features/bus?datetime=now", "/features/bus/history"),
            *("/collections/timelines", "/collections/timelines/items", "/map/past/features?time=now"),
            "/collections/features/items?datetime=2026-07-14T00:00:00Z",
        ):
            assert why in other.get(path, 404)["error"], path
        assert why in other.get("/map/past")["why"] and "fixes" not in other.get("/map/past/track?id=bus")
        assert {one["id"].split("_")[0] for one in other.get("/collections")["collections"]} == {"features", "fences"}


def test_nor_does_a_server_with_the_default_name_that_is_given_its_path(server):
    past = ArchiveReader(web.Application(), Settings.load(archive_path=server.instance.folder / "archive"))
    with pytest.raises(NotOwnArchive) as refusal:
        asyncio.run(past.read(ServedHistory.extent))
    assert "not of features" in refusal.value.message
