"""The rules of docs/tracking.md on fences."""

import pytest

from stream_app.core.fences import crossings
from stream_app.core.fences import fence as limits
from stream_app.core.fences.fence import STAYS_MAX
from stream_app.extensions import why_uncompiled
from tests.core.drive import NOW, Driver, run
from tests.support.events import box, event, fence, point

DEPOT = fence("depot", box(0, 0, 2, 2), name="North depot")
METRE = 1 / 111_319.49  # In degrees along the equator.


def at(second, x, y=1, name="van", **members):
    return event(name, NOW + second, geometry=point(x, y), **members)


def brief(driver):
    return [f"{one['crossing']} {one['fence']['id']} {one['cause']} {one['revision']}" for one in driver.crossings]


def test_a_crossing_is_its_revision_with_the_fence_and_the_time_of_the_enter():
    driver = run(DEPOT, at(0, 1), at(1, 1.5), at(540, 3, properties={"fuel": 0.5}), max_future_ms=10**6)
    assert driver.messages("crossings")[1][0] == b"van"
    assert driver.crossings[1] == driver.revisions[2] | {
        "crossing": "exit",
        "cause": "moved",
        "fence": {"id": "depot", "properties": {"name": "North depot"}},
        "entered_at": driver.revisions[0]["observed_at"],
    }
    assert brief(driver) == ["enter depot moved 1", "exit depot moved 3"]


def test_fixes_that_arrive_backwards_and_twice_cross_in_their_order():
    fixes = [at(3, 1), at(2, 5), at(1, 1), at(0, 5)]
    driver = run(DEPOT, *fixes, *fixes, max_wait_ms=5000)
    assert brief(driver) == ["enter depot moved 2", "exit depot moved 3", "enter depot moved 4"]


@pytest.mark.parametrize(
    ("geometry", "is_inside"),
    [
        (point(0, 5), True),
        (point(4, 5), True),
        (point(5, 5), False),
        (point(-1e-9, 5), False),
        ({"type": "Point", "coordinates": [1, 1, 30]}, True),
        ({"type": "LineString", "coordinates": [[-1, 1], [11, 1]]}, True),
        (box(4.5, 4.5, 5.5, 5.5), False),
        (box(-1, -1, 11, 11), True),
        ({"type": "GeometryCollection", "geometries": [point(20), point(1, 1)]}, True),
        ({"type": "Point", "coordinates": []}, False),
    ],
)
@pytest.mark.parametrize("fence_first", [True, False])
def test_a_feature_is_inside_when_it_meets_the_fence_with_its_edge_and_without_its_hole(
    geometry, is_inside, fence_first
):
    ring = {"type": "Polygon", "coordinates": box(0, 0, 10, 10)["coordinates"] + box(4, 4, 6, 6)["coordinates"]}
    records = [fence("ring", ring), event("a", NOW, geometry=geometry)]
    assert len(run(*records[:: 1 if fence_first else -1]).crossings) == is_inside


def test_a_fence_may_lie_across_the_antimeridian():
    driver = run(fence("date", box(179, 0, -179, 2)), at(0, 0), at(1, 179.5), at(2, -179.5), at(3, -178))
    assert brief(driver) == ["enter date moved 2", "exit date moved 4"]


@pytest.mark.parametrize(
    ("centre", "inside", "outside"),
    [
        ((0, 0), (999 * METRE, 0), (1001 * METRE, 0)),
        ((10, 60), (10.0178, 60), (10.018, 60)),  # A degree of longitude has 55,800 m there.
        ((179.999, 0), (-179.995, 0), (-179.99, 0)),
        ((0, 89.999), (180, 89.995), (180, 89.99)),
    ],
)
def test_a_point_with_a_radius_is_a_circle_on_the_globe(centre, inside, outside):
    circle = fence("c", point(*centre), radius=1000)
    assert brief(run(circle, at(0, *outside), at(1, *inside))) == ["enter c moved 2"]
    assert [one["id"] for one in run(at(0, *outside), at(0, *inside, name="bus"), circle).crossings] == ["bus"]


def test_a_line_meets_a_circle_between_its_ends():
    def line(y):
        return event("a", NOW, geometry={"type": "LineString", "coordinates": [[9, y], [11, y]]})

    circle = fence("c", point(10, 60), radius=1000)
    assert [len(run(circle, line(y)).crossings) for y in (60.0089, 60.0091)] == [1, 0]


def test_a_null_geometry_changes_nothing_until_the_fence_is_removed():
    redrawn = fence("depot", box(5, 5, 6, 6))
    driver = run(DEPOT, at(0, 1), event("van", NOW + 1), redrawn)
    assert brief(driver) == ["enter depot moved 1"]
    assert brief(driver.restart().send(fence("depot", None)))[1:] == ["exit depot fence_changed 2"]


@pytest.mark.parametrize("op", ["delete", "reset"])
def test_a_delete_is_an_exit(op):
    driver = run(DEPOT, at(0, 1), event("van", NOW + 1, op=op), at(2, 1))
    assert brief(driver) == ["enter depot moved 1", "exit depot deleted 2", "enter depot moved 3"]
    assert (driver.crossings[1]["geometry"], "op" in driver.crossings[1]) == (None, False)


def test_an_expiry_is_an_exit_at_the_last_position_and_a_return_is_an_enter():
    driver = run(DEPOT, at(0, 1), expire_after_ms=1000).wait(1000).send(event("van", NOW + 1, {"a": 1}, op="patch"))
    assert brief(driver) == ["enter depot moved 1", "exit depot expired 2", "enter depot moved 3"]
    assert driver.crossings[1]["geometry"] == point(1, 1)


def test_the_margin_keeps_a_parked_vehicle_from_flapping():
    track = [at(second, 2 + metres * METRE, 0) for second, metres in enumerate([5, -1, 19, -1, 19, 21, 5])]
    assert brief(run(DEPOT, *track, fence_margin_m=20)) == ["enter depot moved 2", "exit depot moved 6"]
    assert len(run(DEPOT, *track).crossings) == 4


def test_a_dwell_comes_once_a_stay():
    track = [at(0, 1), at(59, 1), at(60, 1), at(61, 1.1), at(62, 3), at(63, 1), at(200, 3)]
    assert brief(run(DEPOT, *track, fence_dwell_ms=60_000)) == [
        *("enter depot moved 1", "dwell depot moved 3", "exit depot moved 5"),
        *("enter depot moved 6", "exit depot moved 7"),
    ]


def test_a_pass_is_a_quick_step_through_a_fence_that_holds_neither_end():
    driver = run(DEPOT, at(0, -1), at(10, 3), at(21, -1), at(22, 1), at(23, 3), fence_pass_ms=10_000)
    assert brief(driver) == ["pass depot moved 2", "enter depot moved 4", "exit depot moved 5"]
    assert driver.crossings[0]["entered_at"] is None


def test_a_step_across_the_antimeridian_goes_the_short_way():
    driver = run(DEPOT, fence("date", box(-179.9, 0, -179.8, 2)), at(0, 179), at(1, -179), fence_pass_ms=10_000)
    assert brief(driver) == ["pass date moved 2"]


def test_exits_come_first_then_passes_enters_and_dwells_each_by_id():
    spans = {"z": (0, 2), "y": (0, 2), "x": (3, 4), "w": (3, 4), "v": (5, 7), "u": (5, 7), "b": (0, 7), "a": (0, 7)}
    fences = [fence(name, box(west, 0, east, 2)) for name, (west, east) in spans.items()]
    driver = run(*fences, at(0, 1), at(1, 6), fence_pass_ms=1000, fence_dwell_ms=1000)
    assert [line[:-8] for line in brief(driver)[4:]] == [
        *("exit y", "exit z", "pass w", "pass x", "enter u", "enter v", "dwell a", "dwell b")
    ]


def test_a_fence_that_changes_is_settled_for_features_that_stand_still():
    driver = run(at(0, 1, name="b"), at(0, 1, name="a"), at(0, 4, name="c"), DEPOT, DEPOT)
    driver.send(fence("depot", box(0, 0, 2, 2), name="Renamed"), fence("depot", box(3, 0, 5, 2), name="Moved"))
    driver.send(fence("depot", None), fence("depot", None))
    assert [(one["id"], one["crossing"], one["fence"]["properties"]["name"]) for one in driver.crossings] == [
        *(("a", "enter", "North depot"), ("b", "enter", "North depot")),
        *(("a", "exit", "Moved"), ("b", "exit", "Moved"), ("c", "enter", "Moved"), ("c", "exit", "Moved")),
    ]
    assert {(one["cause"], one["revision"]) for one in driver.crossings} == {("fence_changed", 1)}
    assert not list(driver.table.scan(b"z")) and driver.engine.checkpoint.fences_digest == 0


def test_a_held_event_is_tested_against_the_fences_of_its_release():
    driver = Driver().send(DEPOT, at(0, 4), at(0, 1, name="bus"), fence("depot", box(3, 0, 5, 2))).wait(5000)
    assert [(one["id"], one["cause"]) for one in driver.crossings] == [("van", "moved")]


def test_a_change_that_spans_commits_and_restarts_gives_the_same_crossings():
    records = [*(at(0, 1 + n % 4, name=n) for n in range(60)), DEPOT, fence("depot", box(2, 0, 3, 2))]
    records += [fence("depot", None)]
    driver = Driver(max_wait_ms=0, result_bytes_max=50_000, cache_bytes_max=0)
    for record in records:
        driver.append(record)
    was_cut = False
    while driver.behind:
        driver.step()
        was_cut |= driver.engine.checkpoint.is_busy
        driver.restart()
    assert was_cut and len(driver.crossings) == 30 + 30 + 30
    assert driver.output == run(*records).output


@pytest.mark.parametrize(
    ("record", "reason", "words"),
    [
        (fence("f", point(1)), "bad_field", "`radius` is null"),
        (fence("f", point(1), radius=-5), "bad_field", "`radius` is -5"),
        (fence("f", point(1), radius=True), "bad_field", "`radius` is true"),
        (fence("f", {"type": "LineString", "coordinates": [[0, 0], [1, 1]]}), "bad_geometry", "is LineString"),
        (fence("f", {"type": "Polygon", "coordinates": []}), "bad_geometry", "is empty"),
        ({"fence": "f"}, "bad_geometry", "is null"),
        (fence("f", box(0, 0, 1, 100)), "out_of_range", ""),
        (fence("é" * 129, box(0, 0, 1, 1)), "bad_id", "256 bytes"),
        ({"fence": "f", "observed_at": NOW, "op": "delete"}, "missing_id", ""),
    ],
)
def test_a_bad_fence_is_refused_with_its_cause(record, reason, words):
    driver = run(record, DEPOT, at(0, 1))
    (letter,) = driver.dead_letters
    assert letter["reason"] == reason and words in letter["message"]
    assert brief(driver) == ["enter depot moved 1"]


def test_a_fence_past_the_limit_is_refused_and_one_may_still_be_redrawn(monkeypatch):
    monkeypatch.setattr(limits, "FENCES_MAX", 1)
    driver = run(DEPOT, fence("more", box(0, 0, 1, 1)), fence("depot", box(3, 0, 5, 2)), at(0, 4))
    assert [letter["reason"] for letter in driver.dead_letters] == ["too_large"]
    assert brief(driver) == ["enter depot moved 1"]


def test_a_feature_stays_in_a_bounded_number_of_fences_and_its_crossings_are_cut():
    fences = [fence(f"{n:05}", box(0, 0, 2, 2)) for n in range(STAYS_MAX + 3)]
    driver = run(*fences, at(0, 1, properties={"text": "x" * 2**20}), at(1, 3))
    assert [one["crossing"] for one in driver.crossings] == ["enter"] * STAYS_MAX + ["exit"] * STAYS_MAX
    assert driver.engine.checkpoint.tallies["stays_overflow"] == 3
    assert [one.get("cut", False) for one in driver.crossings[:STAYS_MAX]] == [False] * 8 + [True] * (STAYS_MAX - 8)


@pytest.mark.skipif(why_uncompiled() is None, reason="a compiled function cannot be patched")
def test_an_event_whose_crossing_cannot_be_written_is_dead_lettered_and_leaves_no_stay(monkeypatch):
    driver = run(DEPOT, at(0, 3))
    with monkeypatch.context() as patch:
        patch.setattr(crossings, "feature_json", None)
        driver.send(at(1, 1))
    assert [letter["reason"] for letter in driver.dead_letters] == ["internal_error"]
    assert brief(driver.send(at(2, 4), at(3, 1))) == ["enter depot moved 3"]
