"""What polls of GTFS-Realtime and OGC API Features do to a layer, from a server on loopback to a real broker."""

import pytest

from stream_app.errors import StreamAppError
from stream_app.kafka.clients import now_ms
from stream_app.ways_in.poll import poller as poller_module
from tests.support.events import event, point
from tests.ways_in.feeds import Ogc
from tests.ways_in.layers import collection, feature, logged
from tests.ways_in.test_healing import live, lose_unread_events
from tests.ways_in.test_poll import feed, poller  # noqa: F401
from tests.ways_in.vehicles import NOON, gtfs, vehicle

CRS = "http://www.opengis.net/def/crs"


@pytest.fixture
def poll(instance, feed):  # noqa: F811
    """Polls an answer with a new poller, as after a restart or with --once. Returns the ids that the log then has."""

    def poll(answer, *, is_clean=True, **settings):
        feed.answer = answer
        assert poller(instance, feed.url, **settings).poll() == is_clean
        return sorted(logged(instance))

    return poll


def history(instance, name):
    events = (one for one in instance.records("events") if one["feature_id"] == name)
    return [(one["observed_at"][14:-1], one.get("op") or one["geometry"]["coordinates"][0]) for one in events]


def test_gtfs_fixes_have_their_own_time_and_one_poll_deletes_no_vehicle(instance, poll):
    in_milliseconds = gtfs(None, [vehicle("a", 2, 2)], timestamp=(NOON + 600) * 1000)
    assert poll(gtfs(10, [vehicle("a", 5, 1), vehicle("b", 5, 1)]), snapshot=False) == ["a", "b"]
    assert poll((200, {"Content-Type": "application/x-protobuf"}, in_milliseconds)) == ["a", "b"]
    assert poll(gtfs(660, [vehicle("a", 650, 3)])) == ["a"]
    assert history(instance, "a") == [("00:05", 1), ("10:50", 3)]
    assert history(instance, "b") == [("00:05", 1), ("11:00", "delete")]
    poll(gtfs(700, [vehicle("a", 690, 4)]), time_field="$.header.timestamp")
    assert history(instance, "a")[-1] == ("11:40", 4)


def test_gtfs_differences_go_by_the_entitys_id(instance, poll):
    x, y, z, v = (vehicle(name, 0) for name in "xyzv")
    assert poll(gtfs(0, {"1": x, "2": y, "3": z})) == ["x", "y", "z"]
    assert poll(gtfs(1, {"1": y, "2": x, "3": z})) == ["x", "y", "z"]
    assert len(instance.records("events")) == 3  # An entity's new id is no event.
    assert poll(gtfs(2, {"1": None, "3": v, "9": None}, incrementality="DIFFERENTIAL")) == ["v", "x"]
    with pytest.raises(StreamAppError, match="cut short"):
        poll(gtfs(3, [x])[:-30])


def test_a_feed_that_stands_still_ends_max_shrink_and_the_grace_by_the_pollers_clock(instance, feed, monkeypatch):  # noqa: F811
    polling, buses, began_ms = poller(instance, feed.url), [vehicle(f"bus{n}", 0) for n in range(30)], now_ms()

    def poll(answer, seconds):
        feed.answer = lambda request: (304, {}, b"") if request.headers["If-None-Match"] == tag else whole
        whole = 200, {"ETag": (tag := f'"{len(answer)}"')}, answer
        monkeypatch.setattr(poller_module, "now_ms", lambda: began_ms + 1000 * seconds)
        return polling.poll(), len(logged(instance))

    assert poll(gtfs(0, buses), 0) == (True, 30)
    results = [poll(gtfs(10, buses[:9]), seconds) for seconds in (10, 20, 30, 70)]
    assert results == [(False, 30), (False, 30), (True, 30), (True, 9)]


@pytest.mark.long
def test_a_lost_fix_is_sent_again_with_its_own_time_but_not_over_a_newer_one(instance, poll):
    instance.config |= {"partitions": 1, "data_dir": instance.folder / "data"}
    worker = instance.worker(data_dir=instance.config["data_dir"])
    instance.produce(event("b", NOON + 8, {"v": 0}))
    assert live(instance) == {"b": 0}
    instance.stop(worker)
    buses = [vehicle("a", 5, 1), vehicle("b", 5, 1)]
    poll(gtfs(10, buses[:1]))
    lose_unread_events(instance)
    poll(gtfs(20, buses))
    assert history(instance, "a") == [("00:05", 1)]
    instance.worker(data_dir=instance.config["data_dir"])
    instance.settle()
    poll(gtfs(30, buses))
    assert history(instance, "a") == history(instance, "b") == [("00:05", 1)]


def test_polls_that_agree_outweigh_max_shrink_across_restarts(poll):
    layer = Ogc(10)
    assert len(poll(layer)) == 10
    del layer.rows[2:]
    assert [len(poll(layer, is_clean=is_clean)) for is_clean in (False, False, True)] == [10, 10, 2]


@pytest.mark.parametrize("counts", [True, False])
def test_a_layer_that_moves_between_pages_loses_no_living_feature(instance, feed, counts):  # noqa: F811
    polling = poller(instance, feed.url)
    layer = feed.answer = Ogc(25, counts=counts)
    assert polling.poll() and len(feed.requests) == 3

    def one_leaves_and_one_comes():
        layer.rows = [*layer.rows[1:], f"new{len(feed.requests)}"]

    layer.between = one_leaves_and_one_comes
    for _ in range(4):
        assert not polling.poll()
    assert "f0" not in logged(instance)  # Three polls in a row have lacked it.
    layer.between = lambda: None
    assert polling.poll() and logged(instance).keys() == set(layer.rows)
    deleted = {one["feature_id"] for one in instance.records("events") if "op" in one}
    assert deleted == {f"f{number}" for number in range(8)}


@pytest.mark.parametrize("snapshot", [True, False])
def test_content_crs_gives_the_crs_and_the_order_of_axes(instance, feed, snapshot):  # noqa: F811
    polling = poller(instance, feed.url, snapshot=snapshot)
    given = {
        "OGC/1.3/CRS84": (7, 51),
        "EPSG/0/4326": (51, 7),
        "EPSG/0/3035": (31e5, 41e5),
        "EPSG/0/25832": (36e4, 56e5),
    }
    for name, position in given.items():
        layer = collection({}) | {"features": [feature(name, 1, geometry=point(*position), observed_at=NOON)]}
        feed.answer = 200, {"Content-Crs": f"<{CRS}/{name}>"}, layer
        assert polling.poll()
    sent = {one["feature_id"]: one for one in instance.records("events") if "op" not in one}
    assert [(sent[name]["geometry"]["coordinates"], sent[name].get("crs_epsg")) for name in given] == [
        *(([7, 51], None), ([7, 51], None), ([41e5, 31e5], 3035), ([36e4, 56e5], 25832))
    ]
    feed.answer = 200, {"Content-Crs": "<https://example.org/crs/mars>"}, layer
    with pytest.raises(StreamAppError, match="names no known EPSG code"):
        polling.poll()
