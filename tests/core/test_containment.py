"""The fast check of a point against a fence gives the answers of GEOS and PROJ, also on and beside the boundary."""

import math
from collections import Counter
from random import Random

import numpy as np
import pytest
import shapely
from pyproj import Geod

from stream_app.core.fences.area import Area
from stream_app.core.fences.fence import to_fence
from stream_app.core.fences.index import FenceIndex
from stream_app.core.formats.parse import Parser, event_of
from stream_app.core.geometry.containment import UNSURE, Rings
from stream_app.core.records import LogRecord
from stream_app.core.rules import Rules
from tests.core.drive import NOW, NOW_MS, encoded
from tests.support.events import event, point


def parsed(name, geometry, **properties):
    record = LogRecord(0, NOW_MS, None, encoded(event(name, NOW, properties, geometry)))
    return event_of(Parser(Rules()).parse([record])[0])


def area_of(name, geometry, **properties):
    return Area(to_fence(parsed(name, geometry, **properties)))


def random_shape(random, size):
    """Overlapping triangles and boxes on a grid, less others: it has holes, parts, and level and upright edges."""

    def part():
        x, y, *rest = [random.randrange(12) * size for _ in range(6)]
        corners = [(x, y), rest[:2], rest[2:]]
        return shapely.MultiPoint(corners).convex_hull if random.random() < 0.5 else shapely.box(x, y, *rest[:2])

    parts = [one for one in (part() for _ in range(random.choice([3, 8, 40]))) if one.area]
    whole = shapely.symmetric_difference(shapely.union_all(parts[::2]), shapely.union_all(parts[1::2]))
    return shapely.MultiPolygon([one for one in shapely.get_parts(whole) if one.area])


@pytest.mark.parametrize("size", [1e-7, 0.1, 1, 7.3])
def test_a_polygon_covers_the_points_that_geos_says(size):
    random, seen = Random(1), Counter()
    for _ in range(25):
        if (drawn := random_shape(random, size)).is_empty:
            continue
        area = area_of("f", shapely.geometry.mapping(drawn))
        shape, rings = area.shape(), Rings(area.geometry, area.south, area.north)
        corners = shapely.get_coordinates(shape)
        middles = (corners[1:] + corners[:-1]) / 2
        grid = [(random.randrange(24) * size / 2, random.randrange(24) * size / 2) for _ in range(60)]
        beside = np.nextafter(middles, [[random.choice([-999, 999]) for _ in "xy"] for _ in middles])
        for x, y in np.concatenate([corners[:60], middles[:60], beside[:60], grid]).tolist():
            assert area.covers(x, y) == shape.intersects(shapely.Point(x, y)), (shape.wkt, x, y)
            seen[rings.place_of(x, y)] += 1
    assert len(seen) == 3 and min(seen.values()) > 200 and seen[UNSURE] < seen.total() * 0.8


def test_a_circle_covers_the_points_that_proj_says():
    random, geod, seen = Random(2), Geod(ellps="WGS84"), Counter()
    for _ in range(200):
        lon, lat = random.choice([0, 179.9999, -73.5]), random.choice([0, 45, -70, 89.9999, -90])
        radius = random.choice([0.01, 50, 20_000, 1_000_000])
        area = area_of("f", point(lon, lat), radius=radius)
        for share in 0, 0.5, 0.98, 0.995, 1 - 1e-6, 1 + 1e-6, 1.005, 1.02, 3:
            x, y, _ = geod.fwd(lon, lat, random.uniform(0, 360), share * radius)
            seen[is_inside := geod.inv(lon, lat, x, y)[2] <= radius] += 1
            assert area.covers(x, y) == is_inside, (lon, lat, radius, x, y)
    assert min(seen[True], seen[False]) > 700


def test_the_index_finds_what_a_test_of_every_fence_finds():
    random, index, areas, found = Random(3), FenceIndex(), {}, 0

    def random_box():
        x, y, size = random.randrange(-8, 8) / 8, random.randrange(-8, 8) / 8, math.ldexp(1, random.randrange(-20, 3))
        return shapely.box(x, y, x + size, y + size * random.choice([1, 0.01]))

    for _ in range(500):
        if old := areas.pop(name := str(random.randrange(80)), None):
            index.remove(old)
        if random.random() < 0.8:
            areas[name] = area_of(name, shapely.geometry.mapping(random_box()))
            index.add(areas[name])
        shape = random_box()
        corner = shapely.Point(shape.bounds[:2])
        expected = [
            sorted(name for name, area in areas.items() if area.shape().intersects(one)) for one in (shape, corner)
        ]
        at_corner = parsed("a", point(corner.x, corner.y))
        assert [sorted(area.id for area in index.met_by(at_corner, one, 0)) for one in (shape, None)] == expected
        found += len(expected[1])
    assert found > 500
