"""Users' reducers and the built-in ones, through `Pipeline`."""

import io
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import stream_app
from stream_app import Pipeline, Settings
from stream_app.errors import UsageError
from tests.reducers import fleet
from tests.reducers.support import living
from tests.support.events import box, event, point
from tests.support.instance import cli

NOON = datetime(2024, 7, 13, 12, tzinfo=UTC)
KM = 1 / 111.319491  # In degrees, along the equator.


def at(minutes):
    return NOON + timedelta(minutes=minutes)


def text(minutes):
    return at(minutes).isoformat().replace("+00:00", "Z")


def pipeline_of(*reducers, **settings):
    return Pipeline(Settings.load(**{"max_wait": "0s"} | settings), reducers=reducers, start=NOON)


def drive(pipeline, *fixes, **properties):
    """Send each (minute, km) at its own time, or at once if that has passed."""
    for minute, km in fixes:
        pipeline.advance(max(at(minute) - pipeline.now, timedelta()))
        pipeline.send("van", at(minute), point(km * KM), properties)


def stays(pipeline):
    found = living(pipeline.result_revisions["visits"]).values()
    return sorted(
        (one["properties"]["entered_at"], one["properties"]["exited_at"], one["properties"]["seconds"]) for one in found
    )


@pytest.fixture
def site():
    def make(**settings):
        pipeline = pipeline_of("visits", **settings)
        pipeline.set_fence("site", box(-KM, -KM, KM, KM), {"customer": "acme"})
        return pipeline

    return make


def test_its_bytes_are_those_of_run_and_events_wait_for_its_clock(tmp_path):
    events = [event("van", text(-minute), {"n": minute}, point(minute)) for minute in (1, 3, 2, 3)]
    pipeline = Pipeline(Settings.load(), start=NOON)
    for one in events:
        pipeline.send(one["feature_id"], one["observed_at"], one["geometry"], one["properties"])
    pipeline.advance("4999ms")
    assert pipeline.revisions == []
    pipeline.advance("1ms")
    printed = cli("run", "-", input="\n".join(map(json.dumps, events)), cwd=tmp_path).stdout
    assert [one.json.decode() + "\n" for one in pipeline.revisions] == io.StringIO(printed).readlines() != []
    with pytest.raises(ValueError, match="max_future"):
        pipeline.send("van", at(60))


def test_a_shape_stays_while_it_meets_the_fence_and_a_backdated_fence_finds_it(site):
    pipeline = site(max_gap="6h")
    for minute, km in (0, 5), (1, 0), (2, 0.5), (3, 5):
        pipeline.advance(at(minute) - pipeline.now)
        pipeline.send("barge", at(minute), box(km * KM, 0, (km + 2) * KM, KM))
    assert stays(pipeline) == [(text(1), text(3), 120)]
    pipeline.set_fence("quay", box(6 * KM, 0, 8 * KM, KM), valid_from=at(0))
    pipeline.advance("1s")
    assert stays(pipeline) == [(text(0), text(1), 60), (text(1), text(3), 120), (text(3), None, 0)]


def test_a_late_upload_corrects_a_stay(site):
    drive(pipeline := site(max_gap="6h"), (0, 0), (1, 0), (180, 0), (181, 5))
    assert stays(pipeline) == [(text(0), text(181), 181 * 60)]
    drive(pipeline, (10, 5))
    assert stays(pipeline) == [(text(0), text(10), 600), (text(180), text(181), 60)]
    first = pipeline.results["visits"][f"van/site@{text(0)}"].__geo_interface__
    assert (first["cause"], first["feature_id"], first["properties"]["customer"]) == ("late", "van", "acme")
    count = len(pipeline.result_revisions["visits"])
    drive(pipeline, (11, 6))
    assert len(pipeline.result_revisions["visits"]) == count, "a result that stays the same is not published again"


@pytest.mark.parametrize(
    ("settings", "fixes", "expected"),
    [
        ({}, [(0, 0), (10, 111)], [(text(0), text(10), 600)]),
        ({}, [(0, 0), (2, 0), (3 * 1440, 111)], [(text(0), text(2), 120)]),
        ({}, [(0, 0), (480, 0), (481, 5)], [(text(0), text(481), 481 * 60)]),
        ({"expire_after": "1h"}, [(0, 0), (480, 0), (481, 5)], [(text(0), text(0), 0), (text(480), text(481), 60)]),
        ({"min_stay": "2min"}, [(0, 0), (1, 5), (2, 0), (4, 5)], [(text(2), text(4), 120)]),
        ({"fence_margin": "500m"}, [(0, 0), (1, 1.2), (2, 0), (3, 2)], [(text(0), text(3), 180)]),
    ],
)
def test_where_a_stay_ends(site, settings, fixes, expected):
    drive(pipeline := site(**settings), *fixes)
    assert stays(pipeline) == expected


def test_a_fence_counts_from_when_it_was_set_unless_it_says_otherwise():
    drive(pipeline := pipeline_of("visits"), (0, 0), (5, 0))
    pipeline.advance("1min")
    pipeline.set_fence("site", box(-KM, -KM, KM, KM))
    drive(pipeline, (8, 0), (9, 5))
    assert stays(pipeline) == [(text(6), text(9), 180)]
    pipeline.set_fence("site", box(-KM, -KM, KM, KM), valid_from=at(-60), valid_until=at(7))
    assert stays(pipeline) == [(text(0), text(9), 540)], "the earlier shape still counts after the later one's end"


def test_a_scope_chooses_who_crosses_and_when():
    pipeline = pipeline_of()
    pipeline.set_fence("zone", box(-1, -1, 1, 1), when=["customer=acme", "speed>30"], valid_until=at(10))
    for minute, customer, speed in (
        (0, "acme", 20),
        (1, "other", 50),
        (2, "acme", 50),
        (3, "acme", 20),
        (9, "acme", 31),
        (10, "acme", 31),
    ):
        drive(pipeline, (minute, 0), customer=customer, speed=speed)
    found = [(one.kind, one.observed_at) for one in pipeline.crossings]
    assert found == [("enter", at(2)), ("exit", at(3)), ("enter", at(9)), ("exit", at(10))]
    with pytest.raises(ValueError, match="no condition"):
        pipeline.set_fence("zone", box(-1, -1, 1, 1), when="speed>fast")


def test_a_parked_truck_enters_a_fire_when_the_fire_grows():
    drive(pipeline := pipeline_of(), (0, 0))
    pipeline.advance("4h")
    pipeline.set_fence("fire", box(-1, -1, 1, 1))
    (crossing,) = (one.__geo_interface__ for one in pipeline.crossings)
    assert (crossing["observed_at"], crossing["entered_at"], crossing["changed_at"]) == (text(0), text(240), text(240))


def test_trips_and_stops_alternate_and_jitter_adds_no_metres():
    parked = [(minute, 0.02 * (-1) ** minute) for minute in range(10)]
    drive(
        pipeline := pipeline_of("trips"), *parked, (10, 1), (11, 2), *((minute + 12, km + 3) for minute, km in parked)
    )
    pipeline.advance("1h")
    found = sorted(living(pipeline.result_revisions["trips"]).values(), key=lambda one: one["properties"]["start"])
    assert [(*map(one["properties"].get, ("kind", "start", "end")), one["geometry"]["type"]) for one in found] == [
        ("stop", text(0), text(9), "Point"),
        ("trip", text(9), text(12), "LineString"),
        ("stop", text(12), text(21), "Point"),
    ]
    assert [one["properties"]["metres"] for one in found] == [0, pytest.approx(3000, abs=50), 0]


def test_a_trip_across_the_antimeridian_is_split_and_short():
    pipeline = pipeline_of("trips")
    for minute, lon in enumerate([179.98, 179.99, -179.99, -179.98]):
        pipeline.send("ship", at(minute), point(lon))
    pipeline.advance("1h")
    (trip,) = pipeline.results["trips"].values()
    assert (trip.geometry["type"], trip.properties["metres"]) == ("MultiLineString", pytest.approx(4453, abs=2))


def test_a_wake_comes_after_a_silence_and_late_data_takes_it_back():
    drive(pipeline := pipeline_of(fleet.journal), (0, 0))
    silent = f"van/silent%2F{int(at(1).timestamp())}"
    pipeline.advance("59s")
    assert silent not in pipeline.results["journal"]
    pipeline.advance("2s")
    assert pipeline.results["journal"][silent].properties == {"count": 1}
    drive(pipeline, (0.5, 0))
    withdrawn = [one.__geo_interface__ for one in pipeline.result_revisions["journal"] if one.deleted]
    assert [(one["id"], one["revision"], one["cause"]) for one in withdrawn] == [(silent, 2, "late")]


@dataclass
class Notes:
    seen: list[str] = field(default_factory=list)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda state, results: 1 / 0, "division by zero"),
        (lambda state, results: Path("/no/such/file").read_text(), "FileNotFoundError"),
        (lambda state, results: state.seen.append(7), "Expected `str`"),
        (lambda state, results: state.seen.append("x" * 2**21), "the state has"),
        (lambda state, results: results.put("k", {"text": "x" * 2**20}), "the result has"),
        (lambda state, results: results.put("k", {}, point(200)), "200"),
        (lambda state, results: results.put("k", {"a": object()}), "cannot be written as JSON"),
        (lambda state, results: results.put(7, {}), "must be text"),
        (lambda state, results: results.wake_after("5min"), "on_wake"),
    ],
)
def test_a_call_that_fails_changes_nothing(mistake, message):
    @stream_app.reducer(state=Notes)
    def notes(state, entry, results):
        state.seen.append(entry.properties["name"])
        results.put("seen", {"seen": ",".join(state.seen)})
        if entry.properties["name"] == "b":
            mistake(state, results)

    drive(pipeline := pipeline_of(notes), (0, 0), name="a")
    with pytest.raises(Exception, match=message):
        drive(pipeline, (1, 0), name="b")
    drive(pipeline, (2, 0), name="c")
    assert [one.properties["seen"] for one in pipeline.result_revisions["notes"]] == ["a", "a,c"]
    assert [(one["reason"], one["reducer"], one["key"]) for one in pipeline.dead_letters] == [
        ("reducer_failed", "notes", "van")
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("stays", "no reducer 'stays'"),
        ("nowhere:odometer", "Cannot load the reducer"),
        ("json:loads", "is not a reducer"),
    ],
)
def test_a_wrong_name_is_refused_with_the_cause(name, message):
    with pytest.raises(UsageError, match=message):
        pipeline_of(name)
