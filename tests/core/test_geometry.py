"""Coordinate systems, repairs and the antimeridian."""

import math
from random import Random

import antimeridian
import pyproj
import pytest
import shapely

from tests.core.drive import polygon, run, shape
from tests.support.events import box, event, point

BOW_TIE = polygon((0, 0), (2, 2), (2, 0), (0, 2))
SLIVER = polygon((0, 0), (1, 1), (2, 2))


def of(kind, *coordinates):
    return {"type": kind, "coordinates": list(coordinates)}


def ring(geometry):
    return geometry["coordinates"][0]


def collection(*members):
    return {"type": "GeometryCollection", "geometries": list(members)}


def send(geometry, **members):
    return run(event("a", 1, geometry=geometry, **members))


@pytest.mark.parametrize(
    "geometry",
    [
        point(-180, 90),
        of("Point", 0.1 + 0.2, 1e-300, -12.5),
        of("Point"),
        of("LineString", [0, 0, 1], [2, 2, 2], [2, 0, 3], [0, 2, 4]),
        of("LineString", [-90, 0], [90, 0]),
        of("MultiPoint", [179, 0], [-179, 0]),
        of("Polygon", ring(box(0, 0, 1, 1))[::-1]),
        polygon((1, 1, 5), (0, 0, 6), (0, 0, 6), (1, 0, 7)),
        box(-180, -90, 180, -60),
        collection(),
        collection(point(1), collection(polygon((0, 0, 1), (1, 0, 1), (1, 1, 1)))),
    ],
)
def test_a_valid_geometry_passes_untouched(geometry):
    driver = send(geometry | {"bbox": [0, 0, 1, 1]})
    assert (driver.final["a"]["geometry"], driver.audit) == (geometry, [])


SQUARE = "POLYGON((0 0,2 0,2 2,0 2,0 0))"
STRADDLING = "MULTIPOLYGON(((179 0,180 0,180 1,179 1,179 0)),((-180 0,-179 0,-179 1,-180 1,-180 0)))"
REPAIRS = {
    "bow-tie": (BOW_TIE, "make_valid", "MULTIPOLYGON(((0 0,1 1,0 2,0 0)),((2 0,2 2,1 1,2 0)))"),
    "spike": (polygon((0, 0), (2, 0), (5, 0), (2, 0), (2, 2), (0, 2)), "make_valid", SQUARE),
    "collapsed hole": (of("Polygon", ring(box(0, 0, 2, 2)), ring(box(1, 1, 1, 1.5))), "make_valid", SQUARE),
    "overlap": (of("MultiPolygon", [ring(box(0, 0, 2, 1.5))], [ring(box(0, 1, 2, 2))]), "make_valid", SQUARE),
    "edge drawn twice": (polygon((0, 0), (2, 0), (2, 2), (0, 0), (0, 2), (2, 2)), "make_valid", SQUARE),
    "open ring": (of("Polygon", ring(box(0, 0, 2, 2))[:-1]), "close_ring", SQUARE),
    "short hole": (of("Polygon", ring(box(0, 0, 2, 2)), [[1, 1]]), "drop_collapsed", SQUARE),
    "collapsed member": (collection(SLIVER, box(0, 0, 2, 2)), "drop_collapsed", f"GEOMETRYCOLLECTION({SQUARE})"),
    "mixed 2D and 3D": (polygon((0, 0), (2, 0, 9), (2, 2), (0, 2)), "trim_positions", SQUARE),
    "four numbers": (of("Point", 1, 2, 3, 4), "trim_positions", "POINT Z(1 2 3)"),
    "rounding past the edge": (point(180.00000000000014, -90.00000000000001), "clamp", "POINT(180 -90)"),
    "crossing": (box(179, 0, -179, 1), "split_antimeridian", STRADDLING),
    "crossing clockwise": (box(179, 1, -179, 0), "split_antimeridian", STRADDLING),
    "crossing line": (
        of("LineString", [179, 0], [-179, 2]),
        "split_antimeridian",
        "MULTILINESTRING((179 0,180 1),(-180 1,-179 2))",
    ),
    "ring around the pole": (
        polygon((0, 80), (120, 80), (-120, 80)),
        "split_antimeridian",
        "POLYGON((-180 80,180 80,180 90,-180 90,-180 80))",
    ),
}


@pytest.mark.parametrize("name", REPAIRS)
def test_a_repair_keeps_the_dimension_and_is_audited(name):
    geometry, strategy, wkt = REPAIRS[name]
    driver = run(event("a", 1), event("a", 2, geometry=geometry))
    got, expected = shape(driver.final["a"]), shapely.from_wkt(wkt)
    assert got.is_valid and got.equals(expected) and (got.geom_type, got.has_z) == (expected.geom_type, expected.has_z)
    (record,) = driver.audit
    assert (record["kind"], record["strategy"], record["before"]) == ("repair", strategy, driver.revisions[0])
    assert (record["event"]["geometry"], record["after"]["geometry"]) == (geometry, driver.final["a"]["geometry"])


@pytest.mark.parametrize("shell", [1, -1])
@pytest.mark.parametrize("hole", [1, -1])
def test_a_hole_across_the_antimeridian_stays_a_hole_in_any_winding(shell, hole):
    rings = ring(box(170, 0, -170, 10))[::shell], ring(box(178, 4, -178, 6))[::hole]
    assert shape(send(of("Polygon", *rings)).final["a"]).area == 20 * 10 - 4 * 2


def test_a_shape_across_the_antimeridian_keeps_every_hole():
    holes = [ring(box(x, 4, x + 1, 5)) for x in (171, 173, 175, -178, -176)]
    assert shape(send(of("Polygon", ring(box(170, 0, -170, 10)), *holes)).final["a"]).area == 20 * 10 - 5


def test_a_ring_that_twists_at_the_antimeridian_does_not_reach_a_pole():
    twisted = shape(send(polygon((177, 0), (-179, 4), (-179, 0), (177, 4))).final["a"])
    assert (twisted.area, twisted.bounds) == (8, (-180, 0, 180, 4))


@pytest.mark.parametrize("kind", ["star", "line", "north", "south"])
def test_a_split_is_that_of_the_antimeridian_library_digit_for_digit(kind):
    random = Random(0)
    for count in range(6, 40):
        turns = [(n * math.tau / count, random.uniform(3, 10)) for n in range(count)]
        positions = [((181 + r * math.cos(angle) + 180) % 360 - 180, r * math.sin(angle)) for angle, r in turns]
        if sign := {"north": 1, "south": -1}.get(kind):
            positions = [(math.degrees(angle) - 179, sign * (70 + r)) for angle, r in turns][::sign]
        sent = of("LineString", *positions) if kind == "line" else polygon(*positions)
        expected = shapely.geometry.shape(antimeridian.fix_shape(sent, fix_winding=True, great_circle=False))
        assert shape(send(sent).final["a"]).normalize() == expected.normalize()


def test_a_split_keeps_heights():
    line = send(of("LineString", [179, 0, 10], [-177, 4, 50])).final["a"]["geometry"]
    assert sorted(line["coordinates"]) == [[[-180, 1, 20], [-177, 4, 50]], [[179, 0, 10], [180, 1, 20]]]
    area = shape(send(polygon((179, 0, 0), (-179, 0, 2), (-179, 1, 2), (179, 1, 0))).final["a"])
    heights = {(x, z) for x, _, z in shapely.get_coordinates(area, include_z=True).tolist()}
    assert heights == {(179, 0), (180, 1), (-180, 1), (-179, 2)}


def test_splitting_can_be_turned_off():
    wide = box(-179, 0, 179, 1)
    assert run(event("a", 1, geometry=wide), split_antimeridian=False).final["a"]["geometry"] == wide


def scribble(count):
    random = Random(0)
    return polygon(*((random.random(), random.random()) for _ in range(count)))


@pytest.mark.parametrize(
    ("geometry", "words"),
    [
        (SLIVER, "no repair leaves any area"),
        (collection(point(1), SLIVER), "no repair leaves any area"),
        (scribble(20_000), "more than 60,000,000 steps"),
        (collection(box(0, 0, 1, 1), scribble(1000)), "more than 10,000 times"),
        (polygon(*((179 * (-1) ** n, n / 100) for n in range(1000))), "more than 200 crossings"),
    ],
)
def test_what_cannot_be_repaired_is_refused_with_the_reason(geometry, words):
    (letter,) = send(geometry).dead_letters
    assert letter["reason"] == "bad_geometry" and words in letter["message"]


def test_any_small_scribble_that_encloses_an_area_is_repaired():
    random = Random(0)
    rings = [polygon(*((random.randrange(4), random.randrange(4)) for _ in range(8))) for _ in range(400)]
    final = run(*(event(n, 1, geometry=each) for n, each in enumerate(rings))).final
    assert all(shape(feature).is_valid for feature in final.values())
    assert {str(n) for n, each in enumerate(rings) if shapely.geometry.shape(each).area} <= final.keys()


def test_a_long_ring_with_one_twist_is_repaired():
    positions = [(math.cos(n * math.tau / 20_000), math.sin(n * math.tau / 20_000)) for n in range(20_000)]
    positions[5], positions[6] = positions[6], positions[5]
    driver = send(polygon(*positions))
    assert shape(driver.final["a"]).area == pytest.approx(math.pi)
    assert driver.audit[0]["strategy"] == "make_valid"


@pytest.mark.parametrize(
    ("epsg", "position", "degrees"),
    [
        (3857, [6378137 * math.radians(10), 6378137 * math.asinh(math.tan(math.radians(50))), 7.5], [10, 50, 7.5]),
        (32633, [500_000, 0], [15, 0]),
        (4258, [10, 50], [10, 50]),  # Its official order is latitude first.
        (3035, [4_321_000, 3_210_000], [10, 52]),  # And this one's is northing first.
    ],
)
def test_positions_are_x_then_y_and_become_degrees(epsg, position, degrees):
    driver = send(of("Point", *position), crs_epsg=epsg)
    assert driver.final["a"]["geometry"]["coordinates"] == pytest.approx(degrees, abs=1e-8)
    assert not driver.audit


def test_a_system_that_proj_knows_and_cannot_transform_is_refused_by_name():
    driver = run(event("a", 1, geometry=point(10, 20), crs_epsg=2300), event("b", 1))
    (letter,) = driver.dead_letters
    assert (letter["reason"], list(driver.final)) == ("unknown_crs", ["b"])
    assert "Greenland zone 3 east" in letter["message"]


@pytest.mark.acceptance
@pytest.mark.parametrize("share", range(8))
def test_every_epsg_code_transforms_or_is_refused_with_its_reason(share):
    """EPSG's codes for coordinate systems are below 32,768. PROJ's database adds a few above."""
    listed = map(int, pyproj.get_codes("EPSG", "CRS", allow_deprecated=True))
    codes = sorted({*range(32_768), *listed})[share::8]
    positions = point(10, 20), point(500_000, 200_000), point(1e300, -1e300)
    driver = run(
        *(event(f"{code} {n}", 1, geometry=at, crs_epsg=code) for code in codes for n, at in enumerate(positions))
    )
    assert {letter["reason"] for letter in driver.dead_letters} == {"unknown_crs", "out_of_range"}
    assert len({key.split()[0] for key in driver.final}) > 600
    assert all(shapely.box(-180, -90, 180, 90).covers(shape(feature)) for feature in driver.final.values())


def test_a_missing_grid_file_is_warned_about_once_in_a_batch():
    driver = run(*(event(n, 1, geometry=point(530_000, 180_000), crs_epsg=27700) for n in range(3)))
    (warning,) = driver.messages("warnings")
    assert "EPSG:27700" in warning and "OSTN15" in warning
    assert driver.final["0"]["geometry"]["coordinates"] == pytest.approx([-0.128, 51.504], abs=1e-3)
    assert not send(point(0, 0), crs_epsg=3857).messages("warnings")


def test_the_audit_of_a_projected_shape_can_be_sent_again():
    first = send(BOW_TIE, crs_epsg=3857)
    assert run(first.audit[0]["event"]).final == first.final


def test_sound_polygons_are_checked_a_batch_at_a_time(monkeypatch):
    calls, is_valid = [], shapely.is_valid
    monkeypatch.setattr(shapely, "is_valid", lambda shapes: calls.append(1) or is_valid(shapes))
    assert len(run(*(event(n, 1, geometry=box(0, 0, 1, 1)) for n in range(500))).final) == 500
    assert len(calls) == 1
