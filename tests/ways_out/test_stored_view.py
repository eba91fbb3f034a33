"""The view that `serve` keeps on disk, from steps that need no broker."""

import re
import struct
from contextlib import closing
from random import Random

import pytest
import shapely
from confluent_kafka import Message

from stream_app.errors import TransientError
from stream_app.ways_out.following import StatePosition, Step
from stream_app.ways_out.view import queries, stored
from stream_app.ways_out.view.queries import Selection
from stream_app.ways_out.view.stored import StoredView
from stream_app.ways_out.view.thinning import numbers_in
from tests.support.events import box, point
from tests.ways_out.support import TIME, compact, feature
from tests.ways_out.test_view import delete, put, step


def placed(feature_id, geometry, **properties):
    return Message(key=feature_id.encode(), value=compact(feature(feature_id, 1, geometry, properties)).encode())


def erased(feature_id):
    headers = [("observed_at", TIME.encode()), ("revision", b"9"), ("cause", b"erased")]
    return Message(key=feature_id.encode(), headers=headers)


def ids(view, selection=None, after=""):
    with view.reading() as read:
        return [one.id for one in read.select(selection or Selection(), after, expected=3)]


@pytest.mark.parametrize("sorted_max", [2, 20_000], ids=["by id", "by the index"])
def test_a_box_gives_what_a_test_of_every_geometry_gives(tmp_path, monkeypatch, sorted_max):
    monkeypatch.setattr(queries, "_SORTED_MAX", sorted_max)
    random, truth, found = Random(3), {}, 0
    names = ["a", "a\0", "a\x1e", "B", "é", "\uffff", "\U0001f600", *map(str, range(30))]

    def place():  # On a coarse grid, so that edges often meet, of numbers that 32 bits cannot hold.
        return [random.randrange(-17, 18) * 10.1, random.randrange(-3, 4) * 10.1]

    def geometry():
        x, y = place()
        line = {"type": "LineString", "coordinates": [[x, y], [x + 5, y + 30]]}
        both = {"type": "GeometryCollection", "geometries": [point(*place()), line]}
        return random.choice([None, point(x, y), point(x, y), line, both, box(x, y, x + 8, y + 8)])

    with closing(StoredView(tmp_path)) as view:
        for _ in range(150):
            changes = [(random.choice(names), geometry(), random.random() < 0.2) for _ in range(8)]
            view.apply(step(*(delete(name, 1) if is_gone else placed(name, shape) for name, shape, is_gone in changes)))
            for name, shape, is_gone in changes:
                truth.pop(name, None) if is_gone else truth.update({name: shape and shapely.geometry.shape(shape)})
            (west, south), (east, _), with_unplaced = place(), place(), random.random() < 0.5
            spans = [(west, east + 1e-9)] if west <= east else [(west, 180), (-180, east)]
            area = shapely.union_all([shapely.box(left, south, right, south + 20.2) for left, right in spans])
            after = random.choice(["", *names[:9]])
            inside = [name for name, shape in truth.items() if (shape.intersects(area) if shape else with_unplaced)]
            expected = sorted(name for name in inside if name > after)
            assert ids(view, Selection((west, south, east, south + 20.2), with_unplaced), after) == expected
            assert view.store.count == len(truth)
            found += len(expected)
    assert found > 300


def test_a_restart_finds_the_features_and_their_position_and_a_second_server_has_its_own(tmp_path):
    position = StatePosition("topic", {0: 2}, 5)
    with closing(StoredView(tmp_path)) as view:
        view.apply(Step([put("a", 1), put("b", 1)], position, True))
        with closing(StoredView(tmp_path)) as second:
            assert (ids(second), second.position) == ([], None)
    with closing(StoredView(tmp_path)) as view:
        assert (ids(view), view.position) == (["a", "b"], position)


def test_starting_over_shows_the_old_features_until_it_has_caught_up(tmp_path):
    with closing(StoredView(tmp_path)) as view:
        view.apply(step(put("old", 1)))
        view.apply(step(start_over="The topic is new"))
        view.apply(step(put("new", 1), caught_up=False))
        assert ids(view) == ["old"]
        view.apply(step())
        assert ids(view) == ["new"] and len(list(tmp_path.glob("*/*.sqlite"))) == 1


@pytest.mark.parametrize("is_open", [False, True])
def test_a_damaged_file_is_dropped_and_never_gives_a_part_of_the_features(tmp_path, is_open):
    with closing(StoredView(tmp_path)) as view:
        view.apply(step(*(put(f"f{n}", 1) for n in range(2000))))
    view = StoredView(tmp_path) if is_open else None
    (path,) = tmp_path.glob("*/*.sqlite")
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(16_384))
    if view:
        with closing(view), pytest.raises(TransientError, match="damaged"):
            ids(view)
    with closing(StoredView(tmp_path)) as view:
        assert (ids(view), view.position) == ([], None)


def test_a_folder_that_cannot_be_made_is_replaced_by_a_temporary_one(tmp_path, caplog):
    (tmp_path / "file").touch()
    with closing(StoredView(tmp_path / "file" / "data")) as view:
        view.apply(step(put("a", 1)))
        assert ids(view) == ["a"] and "set `data_dir`" in caplog.text
    assert not view.store.path.parent.exists()


@pytest.mark.parametrize("restarts", [False, True])
def test_an_erased_feature_leaves_no_bytes_in_any_file(tmp_path, monkeypatch, restarts):
    monkeypatch.setattr(stored, "_PAUSE_PER_REWRITE", 0)
    random, lone_x = Random(1), 123.4375  # The index keeps a place as 32 bits, which hold this one exactly.

    def left():
        contents = b"".join(path.read_bytes() for path in tmp_path.glob("*/*"))
        return {int(n) for n in re.findall(rb"mark(\d+)x", contents)}, struct.pack(">f", lone_x) in contents

    view = StoredView(tmp_path)
    with closing(StoredView(tmp_path)) as stopped:
        stopped.apply(step(placed("f0", None, mark="mark0x")))
    for _ in range(12):
        numbers = random.sample(range(600), 300)
        view.apply(
            step(*(placed(f"f{n}", point(n / 9), mark=f"mark{n}x", pad="p" * random.randrange(300)) for n in numbers))
        )
    view.apply(step(placed("lone", point(lone_x, 80))))
    before, has_place = left()
    assert has_place and len(before) > 590

    view.apply(step(erased("lone"), *(erased(f"f{n}") for n in range(0, 600, 2)), caught_up=not restarts))
    if restarts:
        view.close()
        (view := StoredView(tmp_path)).apply(step())
    with closing(view):
        kept = {n for n in before if n % 2}
        assert left() == (kept, False) and view.position is not None and not view.store.has_erased
        assert ids(view, Selection((-180, -90, 180, 90))) == sorted(f"f{n}" for n in kept)
        assert view.store.count == len(kept)


def test_features_that_creep_away_from_their_entries_in_the_index_are_found_where_they_are(tmp_path):
    random, found = Random(4), 0
    places = {str(number): (random.uniform(0, 0.03), random.uniform(0, 0.03)) for number in range(60)}
    with closing(StoredView(tmp_path)) as view:
        for _ in range(60):
            places = {name: (x + random.uniform(-0.001, 0.002), y - 0.0005) for name, (x, y) in places.items()}
            view.apply(step(*(placed(name, point(*place)) for name, place in places.items())))
            (x, y), reach = random.choice(list(places.values())), random.choice([0.0001, 0.003, 0.01])
            area = x - reach, y - reach, x + reach, y + reach
            inside = sorted(name for name, (a, b) in places.items() if max(abs(a - x), abs(b - y)) <= reach)
            assert ids(view, Selection(area)) == inside
            with view.reading() as read:
                assert sorted(one.id for one in read.with_numbers(numbers_in(read, area, 100)[0])) == inside
                assert read.extent() == shapely.MultiPoint(list(places.values())).bounds
            found += len(inside)
    assert found > 300
