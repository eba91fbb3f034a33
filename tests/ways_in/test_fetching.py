"""What `poll` asks of a server and makes of its answers. No broker."""

import asyncio
import gzip
import json
import time

import pytest

from stream_app.errors import UsageError
from stream_app.http_client import retry_after_s
from stream_app.settings import Settings
from stream_app.ways_in.poll.arcgis import first_address
from stream_app.ways_in.poll.fetching import FetchFailed, feed_address
from stream_app.ways_in.poll.paging import fetch_all
from stream_app.ways_in.poll.poller import pause_s
from tests.ways_in.feeds import ArcGis, Feed
from tests.ways_in.layers import collection

LAYER = "/rest/services/Fires/FeatureServer/0"
BODY = json.dumps(collection({"a": 1})).encode()
GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
def feed(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Feed() as server:
        yield server


@pytest.fixture
def fetch(feed, tmp_path):
    def fetch(path="/", url=None, **settings):
        address = first_address(feed_address((url or feed.url) + path))
        return asyncio.run(fetch_all(Settings.load(**settings), address, tmp_path, {}))

    return fetch


def ids(fetched):
    features = [one for page in fetched.pages for one in json.loads(page.path.read_bytes())["features"]]
    return [one.get("id") or one["attributes"]["OBJECTID"] for one in features]


@pytest.mark.parametrize(
    "answer", [(200, GZIP, gzip.compress(BODY)), gzip.compress(BODY), (200, GZIP, gzip.compress(gzip.compress(BODY)))]
)
def test_gzip_is_asked_for_and_unpacked(feed, fetch, answer):
    feed.answer = answer
    assert ids(fetch()) == ["a"] and feed.requests[0].headers["Accept-Encoding"] == "gzip"


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((500, {}, b""), "status 500"),
        ((401, {}, b""), "check `poll_headers`"),
        ((206, {}, BODY), "status 206"),
        ((304, {}, b""), "status 304"),
        ((200, {"Content-Length": 500}, BODY), "cut short"),
        ((200, GZIP | {"Content-Length": None}, gzip.compress(BODY)[:-5]), "cut short"),
        ((200, {"Content-Encoding": "br"}, BODY), "other than gzip"),
        (b"x" * 5000, "raise `poll_max_size`"),
        ((200, {"Content-Length": None}, b"x" * 5000), "raise `poll_max_size`"),
        ((200, GZIP, gzip.compress(b"x" * 1_000_000)), "raise `poll_max_size`"),
        (b"\n<!DOCTYPE html><title>Log in</title>", "a web page"),
        ({"error": {"code": 498, "message": "Bad token query-secret or header-secret"}}, "498 Bad token"),
        ((302, {"Location": "/again?key=query-secret"}, b""), "redirects more than"),
        ((200, {"Link": '<http://[bad?key=query-secret>; rel="next"'}, BODY), "damaged"),
        ((302, {"Location": "ftp:data"}, b""), "not an HTTP address"),
        (collection({"a": 1}, links=[{"rel": "next", "href": "/same"}]), "never end"),
        (lambda request: time.sleep(3) or BODY, "raise `poll_timeout`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_names_its_cause_and_no_secret(feed, fetch, answer, words):
    feed.answer = answer
    limits = {"poll_max_size": "4KiB", "poll_timeout": "300ms" if callable(answer) else "30s"}
    with pytest.raises(FetchFailed, match=words) as failure:
        fetch("/path-secret?key=query-secret", poll_headers="Authorization=Bearer header-secret", **limits)
    assert "secret" not in str(failure.value)


def test_headers_go_to_the_feeds_own_server_alone(feed, fetch):
    with Feed() as other:
        other.answer = collection({"b": 1})
        first = collection({"a": 1}, links=[{"rel": "next", "href": "/moved"}])
        feed.answer = lambda request: first if request.path == "/" else (307, {"Location": other.url}, b"")
        assert ids(fetch(url=feed.url.replace("//", "//me:pw@"), poll_headers={"X-Key": "k, l"})) == ["a", "b"]
    sent = [(one.headers["X-Key"], one.headers["Authorization"]) for one in feed.requests + other.requests]
    assert sent == [("k, l", "Basic bWU6cHc=")] * 2 + [(None, None)]


@pytest.mark.parametrize("headers", ["X-Key: secret", "X-Key: secret==", {"X-Key": "secret\r\nHost: x"}])
def test_a_wrong_header_is_refused_without_its_value(headers):
    with pytest.raises(UsageError, match="poll_headers") as refusal:
        Settings.load(poll_headers=headers)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("address", ["fires.json", "example.org/a", "http://", "http://a:b/", "http://a/FeatureServer"])
def test_a_wrong_address(address):
    with pytest.raises(UsageError):
        first_address(feed_address(address))


@pytest.mark.parametrize("query", ["", "/", "/query?where=v>0&f=html", "/query?f=geojson&resultOffset=0"])
@pytest.mark.parametrize("count", [0, 20, 21, 70])
def test_arcgis_gives_each_feature_once(feed, fetch, query, count):
    feed.answer = ArcGis(count)
    fetched = fetch(LAYER + query)
    assert (sorted(ids(fetched)), fetched.may_have_gaps) == (list(range(1, count + 1)), False)
    assert {one.query["where"] for one in feed.requests} == {"v>0" if "where" in query else "1=1"}


@pytest.mark.parametrize("deleted", [0, 5])
def test_arcgis_pages_that_have_shifted_may_have_gaps(feed, fetch, deleted):
    layer = ArcGis(50)

    def answer(request):
        if len(feed.requests) == 3:
            layer.rows = layer.rows[deleted:] if deleted else [-1, *layer.rows]
        return layer(request)

    feed.answer = answer
    fetched = fetch(LAYER)
    assert fetched.may_have_gaps == bool(deleted) == (not set(ids(fetched)) >= set(range(1, 51)))


@pytest.mark.parametrize("hidden", [range(21, 75), range(1, 45), range(15, 30), [*range(1, 21), *range(81, 101)]])
def test_arcgis_pages_that_are_short_or_empty_are_passed(feed, fetch, hidden):
    feed.answer = ArcGis(100, hidden=hidden)
    assert ids(fetch(LAYER)) == [number for number in range(1, 101) if number not in hidden]
    assert not any("returnIdsOnly" in one.query for one in feed.requests)


NO_PAGES = {"error": {"code": 400, "message": "Pagination is not supported.", "details": []}}


@pytest.mark.parametrize("query", ["", "/query?f=geojson"])
@pytest.mark.parametrize("paging", ["ignored", NO_PAGES, (400, {}, NO_PAGES)], ids=["ignored", "error", "status"])
def test_an_arcgis_service_that_cannot_page_is_read_by_its_ids(feed, fetch, paging, query):
    feed.answer = ArcGis(50, paging=paging)
    assert sorted(ids(fetch(LAYER + query))) == list(range(1, 51))


def test_arcgis_is_asked_for_fewer_ids_until_they_fit_in_a_page(feed, fetch):
    feed.answer = ArcGis(90, hidden=range(61, 91), paging=NO_PAGES)  # The first page is empty, so its size is unknown.
    assert sorted(ids(fetch(LAYER))) == list(range(1, 61))


@pytest.mark.parametrize("ignored", ["returnIdsOnly", "objectIds"])
def test_an_arcgis_service_that_can_be_read_in_neither_way_fails(feed, fetch, ignored):
    layer = ArcGis(50, paging="ignored")
    feed.answer = lambda request: (request.query.pop(ignored, 0), layer(request))[1]
    with pytest.raises(FetchFailed, match="narrow its `where`"):
        fetch(LAYER)


def test_a_server_that_repeats_one_feature_in_the_place_of_another_has_not_given_its_count(feed, fetch):
    first = collection({"a": 1, "b": 1}, links=[{"rel": "next", "href": "?p=2"}], numberMatched=3)
    feed.answer = lambda request: collection({"b": 1}, numberMatched=3) if request.query else first
    assert "counts 3 features, and gave 2" in fetch().doubt


def test_pages_in_different_crss_fail(feed, fetch):
    first = 200, {"Link": '<?p=2>; rel="next"', "Content-Crs": "<http://www.opengis.net/def/crs/EPSG/0/4326>"}, BODY
    feed.answer = lambda request: collection({"b": 1}) if request.query else first
    with pytest.raises(FetchFailed, match="different CRSs"):
        fetch()


@pytest.mark.parametrize(("matched", "doubt"), [((2, 2), None), ((3, 2), None), ((3, 3), "counts 3")])
def test_next_links_are_followed_and_the_count_is_checked(feed, fetch, matched, doubt):
    links = [{"rel": "next", "type": "text/html", "href": "?f=html"}]
    links += [{"rel": "next", "type": "application/geo+json", "href": "items?after=a%2Bb"}]
    pages = {
        None: collection({"a": 1}, links=links, numberMatched=matched[0]),
        "a+b": collection({"b": 1}, links=[{"rel": "prev", "href": "items"}], numberMatched=matched[1]),
    }
    feed.answer = lambda request: pages[request.query.get("after")]
    fetched = fetch("/collections/fires/items")
    assert (
        ids(fetched) == ["a", "b"]
        and fetched.may_have_gaps
        and (doubt in fetched.doubt if doubt else fetched.doubt is None)
    )


def test_a_link_header_leads_on_too(feed, fetch):
    feed.answer = lambda request: collection({"b": 1}) if request.query else (200, {"Link": '<?p=2>; rel="next"'}, BODY)
    assert ids(fetch()) == ["a", "b"]


def test_the_wait_after_failures_doubles_and_is_at_least_what_the_server_asks():
    assert [pause_s(30, failures, 0) for failures in (1, 2, 3, 6, 5000)] == [30, 60, 120, 600, 600]
    assert (pause_s(3600, 9, 0), pause_s(30, 1, 900)) == (3600, 900)
    headers = "120", "Sat, 13 Jul 2024 12:01:00 GMT", "Sat, 13 Jul 2024 11:00:00 GMT", "soon", "", "9" * 30
    assert [retry_after_s(header, 1720872000) for header in headers] == [120, 60, 0, 0, 0, 86_400]
