"""One record's geometry work is bounded. It is counted here in steps, and in what GEOS is given, never timed."""

from random import Random

import numpy as np
import pytest
import shapely

from stream_app.core.formats.codecs import to_json
from stream_app.core.geometry import budget, overlay, shapes, validity
from stream_app.core.geometry.edges import Edges
from tests.core.drive import run, shape
from tests.support import heavy_shapes as heavy
from tests.support.events import box, event

SEGMENT = heavy.geometry("LineString", [[0, 0], [13.4, 52.5]])


def merged(*geometries):
    events = (event("a", n, geometry=each, resolution_hint="merge") for n, each in enumerate(geometries))
    return run(*map(to_json, events))  # With no spaces, so that the largest shapes are within the size limit.


@pytest.fixture
def positions_given_to_geos(monkeypatch):
    """The size of each shape that GEOS checks, repairs or overlays."""
    sizes = [0]

    def counted(call):
        def count(given, *others, **options):
            operands = [given, *(other for other in others if isinstance(other, shapely.Geometry))]
            sizes.append(sum(int(np.sum(shapely.get_num_coordinates(each))) for each in operands))
            return call(given, *others, **options)

        return count

    for name in "is_valid", "make_valid", "union", "union_all", "difference":
        monkeypatch.setattr(shapely, name, counted(getattr(shapely, name)))
    return sizes


TOO_HARD = {
    "a comb": (lambda: heavy.comb(20_000), "edges close to each other"),
    "a comb across the antimeridian": (lambda: heavy.moved(as_multi(heavy.comb(20_000)), 165), "edges close"),
    "nested corners": (lambda: heavy.spiral(60_000), "edges close to each other"),
    "nested rings": (lambda: heavy.nested_rings(16_000), "edges close to each other"),
    "holes in a bay": (lambda: heavy.holes_in_a_bay(9000), "rings inside the bounds of others"),
    "a line that only crosses the antimeridian": (
        lambda: heavy.geometry("LineString", [[179 * (-1) ** n, n % 7] for n in range(200_000)]),
        "split at the antimeridian",
    ),
}


def as_multi(polygon):
    return heavy.geometry("MultiPolygon", [polygon["coordinates"]])


@pytest.mark.parametrize("name", TOO_HARD)
def test_a_shape_that_is_too_hard_to_check_never_reaches_geos(name, positions_given_to_geos):
    make, cause = TOO_HARD[name]
    (letter,) = run(event("a", 1, geometry=make())).dead_letters
    assert letter["reason"] == "bad_geometry" and "60,000,000 steps" in letter["message"] and cause in letter["message"]
    assert max(positions_given_to_geos) == 0


def test_a_shape_in_another_system_has_the_same_bound(positions_given_to_geos):
    (letter,) = run(event("a", 1, geometry=heavy.comb(20_000), crs_epsg=4258)).dead_letters
    assert letter["reason"] == "bad_geometry" and max(positions_given_to_geos) == 0


def test_the_members_of_a_collection_share_one_budget(positions_given_to_geos):
    assert run(event("a", 1, geometry=heavy.collection([heavy.comb(1000)] * 2))).final
    (letter,) = run(event("a", 1, geometry=heavy.collection([heavy.comb(3200)] * 50))).dead_letters
    assert letter["reason"] == "bad_geometry" and sum(positions_given_to_geos) < 4 * 3200


TOO_HARD_TO_MERGE = {
    "a parked vehicle's track": lambda: heavy.parked_track(3000),
    "a line that runs over itself": lambda: heavy.to_and_fro(1000),
    "a track in a collection": lambda: heavy.collection([heavy.parked_track(130)] * 30),
}


@pytest.mark.parametrize("name", TOO_HARD_TO_MERGE)
@pytest.mark.parametrize("rule", ["merge", "subtract"])
def test_a_merge_that_is_too_hard_never_reaches_geos(name, rule, positions_given_to_geos):
    state = TOO_HARD_TO_MERGE[name]()
    driver = run(event("a", 1, geometry=state), event("a", 2, geometry=SEGMENT, resolution_hint=rule))
    (letter,) = driver.dead_letters
    assert letter["reason"] == "merge_failed" and "60,000,000 steps" in letter["message"]
    assert driver.final["a"]["geometry"] == state and max(positions_given_to_geos) < 1000


def test_a_three_way_merge_that_is_too_hard_never_reaches_geos(positions_given_to_geos):
    edits = ({"o": 1}, SEGMENT), ({"o": 1, "a": 1}, heavy.parked_track(3000)), ({"o": 1, "b": 1}, heavy.to_and_fro(3))
    driver = run(*(event("a", 1, None, each, version_vector=vector) for vector, each in edits), resolution="merge")
    assert [letter["reason"] for letter in driver.dead_letters] == ["merge_failed"]
    assert max(positions_given_to_geos) < 1000


def test_a_short_stop_in_a_track_is_merged():
    driver = merged(heavy.parked_track(400), SEGMENT)
    assert not driver.dead_letters and shape(driver.final["a"]).length > 54


def test_points_are_not_each_tried_on_each_edge_of_a_line():
    line = heavy.geometry("LineString", heavy.closed(heavy.circle(20_000, 9)))
    assert [letter["reason"] for letter in merged(line, heavy.scattered_points(20_000)).dead_letters] == [
        "merge_failed"
    ]


def steps(*geometries):
    with budget.for_one_record() as spent:
        driver = merged(*geometries)
    assert not driver.dead_letters
    return spent.spent


REAL = {
    "a coast": lambda n: [heavy.coastline(n)],
    "a coast with a twist": lambda n: [heavy.twisted(heavy.coastline(n))],
    "a coast across the antimeridian": lambda n: [heavy.moved(heavy.coastline(n), 160)],
    "a coast and a merge": lambda n: [heavy.coastline(n), box(20, 40, 30, 50)],
    "a burn scar": lambda n: [heavy.burn_scar(int((6 * n) ** 0.5))],
}


@pytest.mark.parametrize("name", REAL)
def test_ten_times_a_real_shape_is_about_ten_times_the_work(name):
    assert 5 < steps(*REAL[name](40_000)) / steps(*REAL[name](4000)) < 15


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("name", "positions"),
    [("a coast", 235_000), ("a coast with a twist", 235_000), ("a coast across the antimeridian", 211_000),
     ("a coast and a merge", 235_000), ("a burn scar", 245_000)],
)  # fmt: skip
def test_a_real_shape_of_nearly_5_mib_is_taken(name, positions):
    geometries = REAL[name](positions)
    driver = merged(*geometries)
    assert len(to_json(geometries[0])) > 4.5 * 2**20
    assert not driver.dead_letters and len(driver.messages("revisions")) == len(geometries)
    assert shapely.get_num_coordinates(shapely.from_geojson(driver.messages("revisions")[0][1])) > 0.9 * positions


def test_the_lakes_of_a_long_coast_are_not_each_tried_on_all_of_it(monkeypatch):
    reads, is_valid = [], shapely.is_valid

    def counted(given):
        parts = shapely.get_parts(given)
        shells = shapely.get_num_coordinates(shapely.get_exterior_ring(parts))
        reads.append(shells @ shapely.get_num_interior_rings(parts))
        return is_valid(given)

    monkeypatch.setattr(shapely, "is_valid", counted)
    assert run(event("a", 1, geometry=heavy.holes(2000, 20_000))).final
    assert 0 < sum(reads) < 20_000


def test_a_repair_leaves_sound_islands_alone(monkeypatch):
    coast = heavy.twisted(heavy.coastline(20_000))
    coast["coordinates"] += [box(24, 39, 30, 41)["coordinates"], box(0, 0, 1, 1)["coordinates"] * 2]
    expected = shapely.make_valid(shapely.geometry.shape(coast), method="structure", keep_collapsed=False)
    repaired, make_valid = [], shapely.make_valid
    monkeypatch.setattr(shapely, "make_valid", lambda shape, **how: repaired.append(shape) or make_valid(shape, **how))
    assert shape(run(event("a", 1, geometry=coast)).final["a"]).symmetric_difference(expected).area < 1e-12
    assert len(expected.geoms) > 100 and len(repaired[0].geoms) < 30


def small_rings(random, count, side):
    corners = [(random.randrange(-2, side), random.randrange(-2, side)) for _ in range(count)]
    sizes = [random.choice((1, 1, 1, 2, 7)) for _ in corners]
    return [[(x, y), (x + size, y), (x + size, y + size)] for (x, y), size in zip(corners, sizes, strict=True)]


def test_checking_holes_apart_gives_the_verdict_of_geos(monkeypatch):
    monkeypatch.setattr(validity, "_SMALL_POSITIONS", 0)
    monkeypatch.setattr(validity, "_POSITION_STEPS", 0)  # No shape is then worth checking whole.
    random, verdicts = Random(0), []
    for _ in range(600):
        land = shapely.Polygon([(0, 0), (24, 0), (24, 24), (0, 22)], small_rings(random, random.randrange(7), 22))
        both = shapely.MultiPolygon([land, *map(shapely.Polygon, small_rings(random, random.random() < 0.2, 30))])
        with budget.for_one_record():
            verdicts.append(validity.is_valid(both))
        assert verdicts[-1] == both.is_valid, both
    assert 100 < sum(verdicts) < 500


def test_meeting_by_index_gives_the_verdict_of_geos(monkeypatch):
    monkeypatch.setattr(overlay, "_paid_as_small", lambda *_: False)
    random, verdicts = Random(0), []
    kinds = shapely.Polygon, shapely.LineString, shapely.MultiPoint
    for _ in range(600):
        a, b = (shapely.union_all([*map(kind, small_rings(random, 3, 12))]) for kind in random.choices(kinds, k=2))
        with budget.for_one_record():
            verdicts.append(overlay.intersects(a, b))
        assert verdicts[-1] == a.intersects(b), (a, b)
    assert 100 < sum(verdicts) < 500


def test_the_close_pairs_are_those_whose_boxes_overlap():
    random = np.random.default_rng(0)
    edges = Edges(shapely.linestrings(random.integers(-1, 3, (30, 20, 2)).cumsum(axis=1)))
    with budget.for_one_record():
        found = [tuple(sorted(pair)) for p, q in edges.close_pairs() for pair in zip(p, q, strict=True)]
    starts = np.flatnonzero(edges.end != np.arange(len(edges.end)))
    lines = shapely.linestrings(np.stack((edges.xy[starts], edges.xy[starts + 1]), axis=1))
    assert sorted(found) == sorted((p, q) for p, q in starts[shapely.STRtree(lines).query(lines).T] if p + 1 < q)


def test_a_vertex_on_the_slanted_edge_of_a_long_outline_leaves_no_crack():
    arc = [(np.cos(angle), np.sin(angle)) for angle in np.linspace(0.3, 3, 300)]
    (ax, ay), (bx, by) = arc[0], arc[-1]
    for share in np.linspace(0.1, 0.4, 8):
        on_the_chord = [(ax + part * (bx - ax), ay + part * (by - ay)) for part in (share, share + 0.3)]
        both = (heavy.geometry("Polygon", [heavy.closed(ring, 9)]) for ring in (arc, [*on_the_chord, (0, -1)]))
        united = shapely.from_geojson(shapes.unite(*map(to_json, both)))
        assert united.geom_type == "Polygon" and not united.interiors
