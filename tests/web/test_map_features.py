"""What the map and `near` take from the view, from steps that need no broker."""

import json
from contextlib import closing
from itertools import islice
from random import Random

import pytest
import shapely
from confluent_kafka import Message
from pyproj import Geod

from stream_app.core.formats.codecs import to_json
from stream_app.ways_out.view.nearest import nearest
from stream_app.ways_out.view.stored import StoredView
from stream_app.web.map_features import features_now
from tests.support.events import box, point
from tests.ways_out.support import compact, feature
from tests.ways_out.test_view import put, step

WORLD = (-180, -90, 180, 90)


@pytest.fixture
def view(tmp_path):
    with closing(StoredView(tmp_path)) as made:
        yield made


def ask(view, box, limit):
    with view.reading() as queries:
        return json.loads(to_json(features_now(queries, box, limit, None)))


def place(view, geometries):
    values = {name: compact(feature(name, 1, geometry, {})).encode() for name, geometry in geometries.items()}
    view.apply(step(*(Message(key=name.encode(), value=one, partition=0, offset=1) for name, one in values.items())))


def closest(view, lon, lat, count):
    with view.reading() as queries:
        return [(one.id, metres) for metres, one in islice(nearest(queries, lon, lat), count)]


def test_a_crowd_is_thinned_to_a_sample_that_holds_still_and_keeps_a_lone_feature(view):
    view.apply(step(*(put(f"f{n}", 1, n / 5000) for n in range(5000)), put("lone", 1, 120)))
    first = ask(view, WORLD, 300)
    names = {row[0] for row in first["rows"]}
    assert first["thinned"] and 100 < len(names) <= 300 and "lone" in names

    view.apply(step(put("f7", 2, 0.5)))
    assert {row[0] for row in ask(view, WORLD, 300)["rows"]} == names
    assert not ask(view, (0, -1, 0.01, 1), 300)["thinned"]


def test_the_nearest_points_are_those_of_a_full_sort_anywhere_on_the_globe(view):
    random, geod = Random(28), Geod(ellps="WGS84")
    places = {f"w{n}": (random.uniform(-180, 180), random.uniform(-90, 90)) for n in range(2000)}
    places |= {f"c{n}": (random.uniform(13.3, 13.4), random.uniform(52.4, 52.5)) for n in range(3000)}
    place(view, {name: point(*at) for name, at in places.items()})
    # These moves are too short to change the index.
    places |= {name: (x + random.uniform(-0.003, 0.003), y) for name, (x, y) in places.items() if name[0] == "c"}
    place(view, {name: point(*at) for name, at in places.items()})
    asked = [(13.35, 52.45), (13.5, 52.45), (180, 0), (-179.99, 60), (0, 90), (-166.6, -52.5)]
    for lon, lat in asked + [(random.uniform(-180, 180), random.uniform(-90, 90)) for _ in range(20)]:
        ranked = sorted((geod.inv(lon, lat, *at)[2], name) for name, at in places.items())[:40]
        assert closest(view, lon, lat, 40) == [(name, pytest.approx(metres, abs=0.001)) for metres, name in ranked]


def test_a_shape_is_as_near_as_its_edge_and_one_with_no_place_is_left_out(view):
    assert closest(view, 0, 0, 5) == []
    ring = shapely.geometry.mapping(shapely.box(-2, -2, 2, 2) - shapely.box(-1.5, -1, 1.5, 1))
    place(view, {"ring": ring, "around": box(-9, -9, 9, 9), "point": point(0.5, 0), "nowhere": None})
    assert closest(view, 0, 0, 5) == [
        ("around", 0),
        ("point", pytest.approx(55_660, abs=1)),
        ("ring", pytest.approx(110_574, abs=1)),
    ]
