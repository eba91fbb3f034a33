"""`/stream`: what a client gets live, after a resume, with a filter, and when it is slow."""

import json
import socket
from random import Random
from urllib.parse import urlsplit

import pytest

from stream_app import Sender
from stream_app.ways_out.following import StatePosition
from stream_app.ways_out.line_filter import EVERY_LINE
from stream_app.ways_out.revision import Revision
from stream_app.web.stream.batch import StreamBatch, StreamFilter
from stream_app.web.stream.positions import event_id, position_of
from tests.support.events import box, event, point
from tests.support.instance import wait_for
from tests.ways_out.support import State
from tests.web.events import Events
from tests.web.support import Server


def pairs(records):
    return [(one["id"], one["revision"]) for one in records]


def in_feature_order(found):
    return sorted(found, key=lambda pair: pair[0])


def test_an_id_is_the_position_after_its_event_even_for_a_client_that_was_ahead():
    def at(*offsets):
        return StatePosition("a+b/" + "c" * 18, dict(enumerate(offsets)), 7000)

    records = [Revision("a", b"{}", False, partition, offset) for partition, offset in [(0, 3), (1, 5), (0, 4)]]
    batch = StreamBatch(at(3, 5), at(6, 7), records, None).since(at(4, 9))
    assert batch.text(StreamFilter(None, EVERY_LINE)) == f"id: {event_id(at(5, 9))}\ndata: {{}}\n\n".encode()
    assert batch.end == at(6, 9) == position_of(event_id(at(6, 9)))


def test_a_client_gets_each_revision_once_across_reconnects_and_servers(instance):
    state, random = State(instance), Random(1)
    state.put("old")
    first, second = Server(instance), Server(instance)
    with Events(first.address) as events:
        assert events.until("ready") == []
        state.abort("never")
        state.churn(random, 300)
        found = events.take(100)
    # The first server has the rest in memory, and the second must read it from Kafka.
    with Events(first.address, headers={"Last-Event-ID": events.last_id}) as events:
        found += events.take(100)
    state.churn(random, 50)
    with Events(second.address, f"last_event_id={events.last_id}") as events:
        found += events.until("ready")
        state.put("last")
        found += events.take(1)
    assert in_feature_order(pairs(found)) == in_feature_order(state.written[1:])

    for lost in events.last_id + "0" * 6, "A" * 22 + events.last_id[22:]:
        with Events(second.address, f"last_event_id={lost}") as reset:
            assert reset.until("ready") == [] and [name for name, _ in reset.notices] == ["reset", "ready"]
    for query in "last_event_id=7", "topic=audit", "when=speed>fast", "bbox=1", "box=1,2,3,4":
        first.get(f"/stream?{query}", 400)
    first.get("/stream?results=trips", 404)
    assert instance.stop(second.process) == 0


def test_a_filtered_copy_stays_equal_to_the_filtered_features(instance):
    state, random, query = State(instance), Random(2), "bbox=10,-1,50,5&when=n>=20"
    state.churn(random, 200)
    state.put("slant", geometry={"type": "LineString", "coordinates": [[0, 0], [12, 60]]}, n=99)
    server = Server(instance)
    wait_for(lambda: server.get("/features/slant", None).get("id"))
    copy = {one["id"]: one for one in server.get(f"/features?{query}")["features"]}
    position = server.headers["Stream-Position"]

    def apply_until_mark(events, *, is_exact):
        state.put(*(f"mark{n}" for n in range(8)), geometry=point(20, 0), n=state.revisions.total())
        while any(copy.get(f"mark{n}") != state.features[f"mark{n}"] for n in range(8)):
            (one,) = events.take(1)
            if one.get("op") != "delete":
                copy[one["id"]] = one
            else:
                assert copy.pop(one["id"], None) or not is_exact or one.get("cause") != "filtered"
        placed = {name: one for name, one in state.features.items() if name != "slant"}
        assert copy == {
            name: one
            for name, one in placed.items()
            if 10 <= one["geometry"]["coordinates"][0] <= 50 and one["properties"]["n"] >= 20
        }

    state.churn(random, 200)
    with Events(server.address, f"{query}&last_event_id={position}") as events:
        apply_until_mark(events, is_exact=False)
        if "ready" not in dict(events.notices):  # A slow server says "waiting" first.
            assert events.until("ready") == []
        for _ in range(3):
            state.churn(random, 100)
            state.put("slant", geometry={"type": "LineString", "coordinates": [[0, 0], [12, 60]]}, n=99)
            apply_until_mark(events, is_exact=True)


def test_crossings_and_results_are_streamed_once_their_topics_exist(instance):
    instance.config |= {"reducers": "visits", "archive_every": "200ms"}
    instance.worker()
    server = Server(instance, "--archive")
    with (
        Events(server.address, "topic=crossings&when=crossing=enter") as crossings,
        Events(server.address, "results=visits") as visits,
    ):
        crossings.until("waiting")
        if "still being read" in crossings.notices[-1][1]["message"]:  # The server has not yet heard from Kafka.
            crossings.until("waiting")
        assert "fences load" in crossings.notices[-1][1]["message"]
        with Sender(instance.settings) as sender:
            sender.set_fence("yard", box(0, 0, 2, 2), valid_from=1)
        instance.spawn("reduce")
        visits.until("ready")
        instance.produce(*(event("van", 1_780_000_000 + n, {}, point(x, 1)) for n, x in enumerate([1, 5, 1])))
        assert [(one["crossing"], one["revision"]) for one in crossings.take(1)] == [("enter", 1)]
        assert visits.take(1)[0]["properties"]["fence"] == "yard"
    instance.settle()  # The worker may commit the later crossings apart from the first.
    with Events(Server(instance).address, f"topic=crossings&last_event_id={crossings.last_id}") as resumed:
        assert [one["crossing"] for one in resumed.until("ready")] == ["exit", "enter"]


@pytest.mark.long
def test_a_client_that_stops_reading_is_dropped_and_harms_no_other(instance):
    state = State(instance)
    server = Server(instance)
    with socket.socket() as slow, Events(server.address) as events:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        slow.connect(("127.0.0.1", urlsplit(server.address).port))
        slow.sendall(b"GET /stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
        events.until("ready")
        for _ in range(12):
            state.put(*(f"f{n}" for n in range(100)), text="x" * 10_000)
            assert len(events.take(100)) == 100
        name = json.dumps(instance.settings.name)
        wait_for(lambda: f"stream_app_stream_dropped_total{{name={name}}} 1.0" in server.get("/metrics"))
        assert f"stream_app_stream_clients{{name={name}}} 1.0" in server.get("/metrics")
        state.put("after")
        assert pairs(events.take(1)) == [("after", 1)]
