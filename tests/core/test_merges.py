"""Merges, by areas worked out on squared paper."""

from itertools import permutations

import pytest
import shapely
from shapely.affinity import rotate, translate
from shapely.geometry import mapping

from tests.core.drive import Driver, polygon, run, shape, without_revision
from tests.support.events import box, event, point


def edit(time, geometry, vector=None, hint="merge", **properties):
    return event("a", time, properties, geometry, resolution_hint=hint, version_vector=vector)


def cut(time, geometry, vector=None):
    return edit(time, geometry, vector, "subtract")


def seen(*editors):
    """The vector of an edit of the office's first version."""
    return dict.fromkeys(("office", *editors), 1)


BASE = edit(1, box(0, 0, 4, 2), seen())
EAST = edit(2, box(0, 0, 5, 2), seen("east"))  # Adds 2.
WEST = edit(3, box(1, 0, 4, 2), seen("west"))  # Removes 2.
NORTH = edit(4, box(0, 0, 4, 3), seen("north"))  # Adds 4.
HOLE = cut(5, box(2, 0.5, 3, 1.5), seen("well"))  # Removes 1.

AREAS = {
    "edits that overlap are united": ([edit(1, box(0, 0, 2, 2)), edit(2, box(1, 1, 3, 3))], 4 + 4 - 1),
    "edits that touch are united": ([edit(1, box(0, 0, 2, 2)), edit(2, box(2, 2, 3, 3))], 4 + 1),
    "a disjoint edit replaces": ([edit(1, box(0, 0, 2, 2)), edit(2, box(5, 5, 6, 6))], 1),
    "a bridge counts in its place": ([edit(1, box(0, 0, 1, 1)), edit(2, box(1, 0, 3, 1)), edit(3, box(3, 0, 4, 1))], 4),
    "a subtraction clips": ([edit(1, box(0, 0, 2, 2)), cut(2, box(1, 1, 3, 3))], 4 - 1),
    "a subtraction may split": ([edit(1, box(0, 0, 3, 1)), cut(2, box(1, -1, 2, 2))], 3 - 1),
    "a disjoint subtraction does nothing": ([edit(1, box(0, 0, 2, 2)), cut(2, box(5, 5, 6, 6))], 4),
    "a newer edit fills a cut": ([edit(1, box(0, 0, 2, 2)), cut(2, box(1, 1, 2, 2)), edit(3, box(1, 1, 2, 3))], 5),
    "lww replaces merges": (
        [edit(1, box(0, 0, 2, 2)), edit(2, box(0, 0, 1, 1), hint="lww"), cut(0, box(0, 0, 9, 9))],
        1,
    ),
    "a delete ends merges": ([edit(1, box(0, 0, 2, 2)), event("a", 2, op="delete"), edit(3, box(1, 1, 2, 2))], 1),
    "a line adds no stray part": (
        [edit(1, box(0, 0, 2, 2)), edit(2, {"type": "LineString", "coordinates": [[1, 1], [5, 5]]})],
        4,
    ),
    "a collection gives its polygons": (
        [edit(1, box(0, 0, 2, 2)), edit(2, {"type": "GeometryCollection", "geometries": [point(9), box(1, 0, 3, 2)]})],
        6,
    ),
    "one adds while another removes": ([BASE, EAST, WEST], 8 + 2 - 2),
    "both remove": ([BASE, WEST, edit(2, box(0, 0, 3, 2), seen("east"))], 8 - 2 - 2),
    "one adds while another subtracts": ([BASE, EAST, HOLE], 8 + 2 - 1),
    "an unknown ancestor unites": ([EAST, WEST], 10),
    "concurrent edits unite even if disjoint": (
        [edit(1, box(0, 0, 1, 1), {"u": 1}), edit(2, box(5, 5, 6, 6), {"v": 1})],
        2,
    ),
    "a descendant replaces whatever its time": ([BASE, edit(0, box(0, 0, 1, 1), {"office": 2})], 1),
    "a descendant may undo a subtraction": ([BASE, HOLE, edit(6, box(0, 0, 4, 2), seen("well", "east"))], 8),
    "an edit with no vector descends from the older": ([BASE, EAST, edit(6, box(0, 0, 1, 1))], 1),
    "also with a patch between": ([BASE, event("a", 2, {"p": 1}, op="patch"), edit(6, box(0, 0, 1, 1))], 1),
    "an ancestor may have no vector": (
        [edit(1, box(0, 0, 4, 2)), edit(2, box(0, 0, 5, 2), {"u": 1}), edit(3, box(1, 0, 4, 2), {"v": 1})],
        8,
    ),
}


@pytest.mark.parametrize("rule", AREAS)
def test_every_order_gives_the_area(rule):
    events, area = AREAS[rule]
    first, *others = [without_revision(run(*order).final) for order in permutations(events)]
    assert all(other == first for other in others)
    merged = shape(first["a"])
    assert merged.area == area and merged.is_valid and merged.geom_type in ("Polygon", "MultiPolygon")


SLANTED = [edit(n, polygon((0.1 * n, 0), (3.3, 0.7 * n), (1 / 3, 2.9 + n / 7)), {f"e{n}": 1}) for n in range(1, 5)]


@pytest.mark.parametrize(
    ("base", "edits", "area"),
    [
        ([BASE], [EAST, WEST, NORTH, HOLE], 8 + 2 - 2 + 4 - 1),
        ([], SLANTED, shapely.union_all([shape(each) for each in SLANTED]).area),
    ],
)
def test_four_concurrent_edits_give_the_same_bytes_in_all_24_orders_with_duplicates_and_a_restart(base, edits, area):
    endings = set()
    for n, order in enumerate(permutations(edits)):
        log = [*order[: n % 5], *base, *order[n % 5 :]]
        driver = Driver(max_wait_ms=n % 2).send(*log[:2], log[0]).restart().send(*log[2:], *log).end()
        assert driver.counts["duplicate"] == len(log) + 1
        value = driver.messages("revisions")[-1][1]
        endings.add(value.replace(b'"revision":%d' % len(driver.revisions), b""))
        assert shape(driver.final["a"]).area == pytest.approx(area)
    assert len(endings) == 1


@pytest.mark.parametrize("degrees", range(7, 90, 9))
def test_edits_along_a_slanted_edge_leave_no_hairline(degrees):
    def placed(*bounds):
        return translate(rotate(shapely.box(*bounds), degrees, origin=(0, 0)), 8.5, 47.3)

    base, strip = placed(0, 0, 4, 2), placed(-1, -1, 1, 5)
    whole, north, west, piece = map(mapping, (base, base | placed(2, 1, 3, 3), base - strip, base & strip))
    merged = run(edit(1, whole, seen()), edit(2, north, seen("north")), edit(3, west, seen("west")))
    assert shape(merged.final["a"]).length == pytest.approx(2 * (3 + 2) + 2)
    assert shape(run(edit(1, whole), cut(2, piece)).final["a"]).length == pytest.approx(2 * (3 + 2))


def test_the_next_editor_descends_from_the_published_vector():
    driver = run(BASE, EAST, WEST)
    vector = driver.final["a"]["version_vector"]
    assert vector == seen("east", "west")
    driver.send(edit(0, box(1, 0, 2, 1), vector | {"east": 2}))
    assert (shape(driver.final["a"]).area, driver.final["a"]["observed_at"]) == (1, "1970-01-01T00:00:03Z")


def test_two_editors_of_a_merged_state_have_it_as_their_ancestor():
    both = seen("east", "west")  # x from 1 to 5.
    again = [edit(6, box(1, 0, 6, 2), both | {"east": 2}), edit(7, box(2, 0, 5, 2), both | {"west": 2})]
    assert shape(run(BASE, EAST, WEST, *again).final["a"]).equals(shapely.box(2, 0, 6, 2))


def test_properties_merge_one_by_one_and_the_newest_wins_a_clash():
    events = [
        edit(1, None, seen(), kept=0, dropped=0, clash=0, left=0, right=0, flag=1),
        edit(2, None, seen("u"), kept=0, clash=1, left=1, right=0, added=1, flag=True),
        edit(3, None, seen("v"), kept=0, dropped=0, clash=2, left=0, right=2, flag=1),
    ]
    for order in permutations(events):
        properties = run(*order).final["a"]["properties"]
        assert properties == {"kept": 0, "clash": 2, "left": 1, "right": 2, "added": 1, "flag": True}
        assert properties["flag"] is True


def test_the_resolution_setting_stands_in_for_a_hint():
    events = [event("a", 1, geometry=box(0, 0, 2, 2)), event("a", 2, geometry=box(1, 1, 3, 3))]
    assert [shape(run(*events, resolution=name).final["a"]).area for name in ("lww", "merge")] == [4, 7]


def test_subtracting_everything_leaves_a_null_geometry():
    assert run(edit(1, box(0, 0, 1, 1)), cut(2, box(0, 0, 2, 2))).final["a"]["geometry"] is None


def test_an_edit_older_than_the_history_is_stale():
    strips = [edit(n, box(n, 0, n + 1, 1)) for n in range(1, 7)]
    driver = run(*strips, edit(0, box(0, 0, 1, 1)), edit(4.5, box(4, 1, 5, 2)), max_history=3)
    assert (driver.counts["stale"], shape(driver.final["a"]).area) == (1, 6 + 1)
    assert len(driver.engine.features.get("a").edits) == 1 + 3


def moved(time, x):
    return event("a", time, {}, point(x), op="patch")


OWNED = event("a", 0, {"owner": "old"}, point(0))


@pytest.mark.parametrize(
    ("events", "properties"),
    [
        ([OWNED, edit(1, point(5)), moved(2, 6)], {}),
        ([OWNED, moved(1, 5), edit(2, point(5)), moved(3, 6)], {"owner": "old"}),
        ([OWNED, moved(1, 5), edit(2, point(0)), moved(3, 6)], {}),
        ([OWNED, edit(1, point(5)), moved(2, 6), cut(3, point(9), {"u": 1})], {}),
    ],
)
def test_a_patch_of_the_geometry_changes_no_property(events, properties):
    for order in permutations(events):
        final = run(*order).final["a"]
        assert (final["geometry"], final["properties"]) == (point(6), properties), order


@pytest.mark.parametrize(("touching", "properties"), [(5, {"owner": "old"}), (0, {})])
@pytest.mark.parametrize("max_history", [1, 20])
def test_a_merge_stays_as_it_was_judged_when_the_shape_before_it_is_forgotten(touching, properties, max_history):
    driver = run(OWNED, moved(1, 5), edit(2, point(touching)), max_history=max_history)
    for n in range(3, 40):
        assert driver.send(moved(n, n)).restart().final["a"]["properties"] == properties
    assert driver.send(cut(38.5, point(0))).final["a"]["properties"] == properties  # It folds all the edits again.


@pytest.mark.parametrize("max_history", [2, 100])
def test_a_patch_and_the_merge_that_fills_the_history_may_come_in_either_order(max_history):
    *first, last = [edit(n, point(5)) for n in range(1, max_history + 2)]
    for order in permutations([last, moved(200, 6)]):
        final = run(OWNED, *first, *order, max_history=max_history).final["a"]
        assert (final["geometry"], final["properties"]) == (point(6), {})


@pytest.mark.parametrize(
    ("newer", "strategy", "properties"), [(8, "replace", {}), (9, "past_history", {"owner": "old"})]
)
def test_a_first_merge_is_exact_after_8_newer_geometries_and_says_so_after_more(newer, strategy, properties):
    driver = run(OWNED, moved(1, 1), *(moved(2 + n, 2) for n in range(newer))).restart().send(edit(1.5, point(0)))
    assert ([line["strategy"] for line in driver.audit], driver.final["a"]["properties"]) == ([strategy], properties)


def test_a_vehicle_that_is_patched_with_each_position_keeps_a_small_state():
    driver = run(*(moved(n, n % 90) for n in range(500)))
    assert len(driver.table.rows[b"fa"]) < 1500
    assert driver.send(event("a", 1, {"name": "Ada"}, op="patch")).final["a"]["properties"] == {"name": "Ada"}


@pytest.mark.parametrize("max_history", [1, 2, 100])
@pytest.mark.parametrize("base", [edit(0, box(0, 0, 30, 2), seen()), event("a", 0, {}, box(0, 0, 30, 2))])
def test_editors_of_one_state_keep_it_as_their_ancestor_past_the_history(base, max_history):
    def notched(n):
        vector = (base.get("version_vector") or {}) | {f"editor {n}": 1}
        return edit(1 + n, mapping(shapely.box(0, 0, 30, 2) - shapely.box(2 * n, 0, 2 * n + 1, 1)), vector)

    driver = run(base, *map(notched, range(12)), max_history=max_history)
    assert [shape(revision).area for revision in driver.revisions] == [60 - n for n in range(13)]


def test_an_editor_who_never_sees_another_leaves_that_ones_edit_standing_past_the_history():
    growing = [edit(3 + n, box(0, 0, 4 + n, 2), seen() | {"east": n}) for n in range(1, 9)]
    assert shape(run(BASE, WEST, *growing, max_history=2).final["a"]).equals(shapely.box(1, 0, 12, 2))


def test_an_edit_whose_ancestor_has_left_the_history_is_united_and_counted():
    driver = run(*(edit(n / 10, box(0, 0, 4, 2), {"office": n}) for n in range(1, 7)), max_history=2)
    assert "past_history.ancestor" not in driver.engine.checkpoint.tallies
    assert shape(driver.send(WEST).final["a"]).area == 8
    assert (driver.audit[-1]["strategy"], driver.engine.checkpoint.tallies["past_history.ancestor"]) == ("union", 1)


def test_a_merge_that_would_give_a_vector_too_long_for_an_event_is_refused():
    most = edit(1, None, {str(n): 1 for n in range(4095)})
    driver = run(most, edit(2, None, {"last": 1}), edit(3, None, {"too many": 1}))
    assert [(letter["reason"], letter["offset"]) for letter in driver.dead_letters] == [("merge_failed", 2)]
    assert not run(driver.messages("revisions")[-1][1]).dead_letters


def test_a_long_tangle_of_editors_does_not_exhaust_the_stack():
    driver = run(edit(0, None, {"u": 1, "v": 1}), max_history=1000)
    feature = driver.engine.features.get("a")
    # Each round's two edits descend from both of the round before. Folding after each would take long.
    rounds = [edit(n, None, {own: n + 1, other: n}, n=n) for n in range(1, 400) for own, other in ("uv", "vu")]
    held = Driver(max_wait_ms=None).send(*rounds).engine.features.get("a").held
    feature.edits = sorted([*feature.edits, *held])
    assert driver.send(edit(400, None, {"u": 401, "v": 399}, n=400)).final["a"]["properties"] == {"n": 400}


@pytest.mark.parametrize(
    "zone",
    [
        box(179, 0, -179, 1),
        box(179, 1, -179, 0),
        {
            "type": "MultiPolygon",
            "coordinates": [box(179, 0, 180, 1)["coordinates"], box(-180, 0, -179, 1)["coordinates"]],
        },
    ],
)
def test_a_merge_across_the_antimeridian_stays_small(zone):
    merged = shape(run(edit(1, zone), edit(2, box(-179.5, 0, -178, 1))).final["a"])
    assert merged.area == 3 and not merged.intersects(shapely.box(-1, -90, 1, 90))


def test_shapes_meet_across_the_antimeridian():
    assert shape(run(edit(1, box(179, 0, 180, 1)), edit(2, box(-180, 0, -179, 1))).final["a"]).area == 2


def test_each_merge_is_audited_with_its_event_both_states_and_the_strategy():
    driver = run(BASE, EAST, WEST, HOLE)
    assert [(record["kind"], record["strategy"], record["offset"]) for record in driver.audit] == [
        ("merge", "replace", 1),
        ("merge", "three_way", 2),
        ("merge", "subtract", 3),
    ]
    record = driver.audit[1]
    assert [record["before"], record["after"]] == driver.revisions[1:3]
    assert record["event"] == WEST | {"op": "upsert", "observed_at": "1970-01-01T00:00:03Z"}


def comb(teeth, *, turned):
    positions = [(1, -0.1), (0, -0.1), *((n / (2 * teeth), n % 2) for n in range(2 * teeth + 1))]
    return polygon(*(position[::-1] if turned else position for position in positions))


@pytest.mark.parametrize(("teeth", "rules"), [(2000, {}), (10, {"max_record_bytes": 2000})])
def test_a_merge_that_fails_is_dead_lettered_and_the_state_stays(teeth, rules):
    first, second = edit(1, comb(teeth, turned=False)), edit(2, comb(teeth, turned=True))
    driver = run(first, second, event("a", 3, {"p": 1}, op="patch"), **rules)
    (letter,) = driver.dead_letters
    assert (letter["reason"], letter["offset"]) == ("merge_failed", 1)
    assert all(words in letter["message"] for words in ("00:00:01Z", "00:00:02Z", "`merge`"))
    assert [revision["geometry"] for revision in driver.revisions] == [first["geometry"]] * 2
