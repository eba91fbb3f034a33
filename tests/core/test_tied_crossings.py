"""Of tied fixes that are in the buffer together, only the winner gives crossings."""

from itertools import permutations

import pytest

from tests.core.drive import NOW, Driver
from tests.support.events import box, event, fence, point

YARD = fence("yard", box(0.02, -1, 0.03, 1))


def fix(minute, lon, **properties):
    return event("a", NOW + 60 * (minute - 10), properties, point(lon, 0))


def crossed(driver):
    return [(one["crossing"], one["geometry"]["coordinates"][0]) for one in driver.crossings]


@pytest.mark.parametrize("ties", ["content", "first", "last"])
def test_only_the_winner_crosses_in_any_order_and_over_any_restart(ties):
    for lons in permutations([0.015, 0.022, 0.028, 0.035]):
        driver = Driver(ties=ties, result_bytes_max=0).send(YARD, fix(0, 0.01), *(fix(1, lon) for lon in lons))
        driver.engine.release_all()
        while driver.behind:
            driver.step()
            driver.restart()
        winner = driver.final["a"]["geometry"]["coordinates"][0]
        assert len(driver.revisions) == 5
        assert crossed(driver) == [("enter", winner)] * (0.02 < winner < 0.03)


def test_a_loser_whose_wait_ends_first_leaves_the_crossing_to_a_winner_at_the_same_place():
    driver = Driver(ties="last").send(YARD, fix(0, 0.025, door="shut")).wait(1000).send(fix(0, 0.025, door="open"))
    assert len(driver.wait(4000).revisions) == 1 and not driver.crossings
    (enter,) = driver.restart().wait(1000).crossings
    assert (enter["revision"], enter["properties"]) == (2, {"door": "open"})


def test_a_winner_that_arrives_after_the_loser_was_published_crosses_again():
    driver = Driver(ties="last", max_wait_ms=0).send(YARD, fix(0, 0.025), fix(0, 0.04))
    assert crossed(driver) == [("enter", 0.025), ("exit", 0.04)]


def test_a_pass_is_measured_from_the_fix_before_the_tie():
    driver = Driver(ties="last", fence_pass_ms=60_000).send(YARD, fix(0, 0.01), fix(1, 0.035), fix(1, 0.04)).end()
    assert crossed(driver) == [("pass", 0.04)]


def test_the_loser_crosses_if_the_winner_is_rejected():
    driver = Driver(ties="last", max_speed=50.0).send(YARD, fix(0, 0.01), fix(1, 0.025), fix(1, 9)).end()
    assert crossed(driver) == [("enter", 0.025)] and driver.crossings[0]["revision"] == 2


def test_an_erasure_forgets_the_place_before_the_tie():
    driver = Driver(ties="last").send(YARD, fix(0, 0.012345), fix(1, 0.025)).wait(1000).send(fix(1, 0.04)).wait(4000)
    assert b"0.012345" in driver.table.rows[b"fa"]
    assert b"0.012345" not in driver.send({"erase": "a"}, key=b"a").table.rows[b"fa"]
