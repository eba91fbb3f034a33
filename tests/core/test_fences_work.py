"""What fences cost: a geometry's tests are bounded, and a change or a restart does not read every fence again."""

import math
from random import Random

import pytest
import shapely

from tests.core.drive import NOW, run
from tests.support.events import box, event, fence, point


def line(positions):
    return {"type": "LineString", "coordinates": list(positions)}


def ring(corners, radius=1.0):
    angles = [math.tau * (n % corners) / corners for n in range(corners + 1)]
    return [[radius * math.cos(angle), radius * math.sin(angle)] for angle in angles]


def comb(teeth, shift):
    """Long slanted edges side by side, each with the others in its box."""
    return [[shift + n * 1e-5 + n % 2, n % 2] for n in range(2 * teeth + 1)]


def grid(side):
    return [fence(f"{x} {y}", box(x, y, x + 0.5, y + 0.5)) for x in range(side) for y in range(side)]


def entered(driver):
    return {one["fence"]["id"] for one in driver.crossings if one["crossing"] == "enter"}


def test_a_long_route_is_tested_against_many_fences_and_against_a_large_one():
    route = line([n / 500, n / 500 + 0.25] for n in range(19_600))
    land = fence("land", {"type": "Polygon", "coordinates": [ring(20_000, 30)]})
    driver = run(*grid(40), land, event("route", NOW, geometry=route))
    assert entered(driver) == {"land", *(f"{n} {n}" for n in range(40))}


CROWDED = fence("f", {"type": "Polygon", "coordinates": [[*comb(300, 0), [0.5, -1], [0, 0]]]})
CIRCLES = [fence(f"c{n}", point(n / 200, 0), radius=1000) for n in range(200)]
DISC = fence("f", {"type": "Polygon", "coordinates": [ring(20_000)]})


@pytest.mark.parametrize(
    ("fences", "geometry"),
    [
        ([CROWDED], line(comb(20_000, -0.5))),
        (CIRCLES, line([n / 30_000, 0] for n in range(30_000))),
        ([DISC], {"type": "MultiPoint", "coordinates": ring(20_000, 1.1)}),
    ],
    ids=["crowded edges", "many circles", "many parts"],
)
def test_a_geometry_that_would_take_too_long_is_refused_and_its_feature_stays_as_it_was(fences, geometry):
    driver = run(*fences, event("a", NOW, geometry=point(50)), event("a", NOW + 1, geometry=geometry))
    (letter,) = driver.dead_letters
    assert letter["reason"] == "too_large" and "against the fences" in letter["message"]
    assert driver.final["a"]["geometry"] == point(50) and not driver.crossings


@pytest.mark.parametrize("coordinates", [[[]], [[[]]], [[], []]])
def test_a_fence_of_empty_parts_is_refused(coordinates):
    (letter,) = run(fence("f", {"type": "MultiPolygon", "coordinates": coordinates})).dead_letters
    assert letter["reason"] == "bad_geometry"


def test_after_a_restart_only_the_fences_that_something_comes_near_are_read(monkeypatch):
    driver, read, from_geojson = run(*grid(10)), [], shapely.from_geojson
    monkeypatch.setattr(shapely, "from_geojson", lambda text: read.append(text) or from_geojson(text))
    assert entered(driver.restart().send(event("a", NOW, geometry=point(3, 4)))) == {"3 4"}
    assert len(read) == 1


def test_a_moved_fence_is_found_only_in_its_new_place():
    driver = run(*grid(30))
    for n, name in enumerate(Random(1).sample([one["fence"] for one in grid(30)], 200)):
        left, reached = point(*map(int, name.split())), point(-1 - n / 2, 0)
        driver.send(fence(name, box(-1 - n / 2, 0, -0.9 - n / 2, 1)))
        driver.send(event(f"old {n}", NOW, geometry=left), event(f"new {n}", NOW, geometry=reached))
        assert [(one["id"], one["fence"]["id"]) for one in driver.crossings[n:]] == [(f"new {n}", name)]


def test_partitions_share_an_equal_fence_and_no_other():
    same, moved, renamed = fence("f", box(0, 0, 1, 1)), fence("f", box(0, 0, 2, 1)), fence("f", box(0, 0, 1, 1), a=1)
    drivers = [run(one) for one in (same, same, moved, renamed)]
    areas = [driver.engine._fences.areas["f"] for driver in drivers]
    assert [area is areas[0] for area in areas] == [True, True, False, False]
