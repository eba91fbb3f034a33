"""The current features in the order of their distance from a position.

SQLite's R*Tree has no query for this, and a growing box would have to sort a whole city that is seen from afar. So this
walks the tree's nodes, the nearest first. Their layout is part of SQLite's file format, and `rtree.c` describes it.
"""

import heapq
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
import shapely

from ...cancellation import raise_if_cancelled
from ...core.formats.codecs import to_json
from ...core.geometry.globe import metres, metres_apart
from ..revision import Revision
from .box import geometry_of
from .database import DRIFT
from .queries import Queries

_ROOT = 1
# A node begins with the tree's height, which only the root fills in, and with its number of cells.
_CELL = np.dtype([("number", ">i8"), *((side, ">f4") for side in ("west", "east", "south", "north"))])
# The heap's entries are a distance, one of these or a node's height, and a number. Only an exact distance is final.
_EXACT, _BOUNDED = -2, -1
_NODES_AT_ONCE = 16
# The nearest latitude on a meridian is found on a sphere, which makes a long distance a little too long.
_MARGIN = 1 - 1e-5

_Entry = tuple[float, int, int]


def nearest(queries: Queries, lon: float, lat: float) -> Iterator[tuple[float, Revision]]:
    """Each feature that has a place, with the geodesic metres to its nearest point."""
    heap: list[_Entry] = [(0.0, int.from_bytes(queries.index_node(_ROOT)[:2]), _ROOT)]
    while heap:
        raise_if_cancelled()
        if heap[0][1] >= 0:
            nodes: list[_Entry] = []
            while heap and heap[0][1] >= 0 and len(nodes) < _NODES_AT_ONCE:
                nodes.append(heapq.heappop(heap))
            for entry in _opened(queries, nodes, lon, lat):
                heapq.heappush(heap, entry)
            continue
        distance, stage, number = heapq.heappop(heap)
        (feature,) = queries.with_numbers([number])
        if stage == _EXACT:
            yield distance, feature
        else:
            shape = shapely.from_geojson(geometry_of(feature.json))
            heapq.heappush(heap, (metres_apart(shape, shapely.Point(lon, lat)), _EXACT, number))


def _opened(queries: Queries, nodes: list[_Entry], lon: float, lat: float) -> Iterator[_Entry]:
    """The nodes' children. A leaf's are features, whose true bounds may have drifted from those in the tree."""
    numbers: list[int] = []
    for _, height, number in nodes:
        node = queries.index_node(number)
        cells = np.frombuffer(node, _CELL, int.from_bytes(node[2:4]), offset=4)
        if height == 0:
            numbers += cells["number"].tolist()
        else:
            west, south, east, north = (cells[side].astype(float) for side in ("west", "south", "east", "north"))
            distances = _least_metres(lon, lat, west - DRIFT, south - DRIFT, east + DRIFT, north + DRIFT)
            yield from zip(distances.tolist(), repeat(height - 1), cells["number"].tolist())
    if numbers:
        source = "SELECT features.* FROM json_each(?) CROSS JOIN features ON number = value"
        rows = np.array(queries.rows("number, west, south, east, north", source, to_json(numbers).decode()))
        found, west, south, east, north = rows.T
        are_points = (west == east) & (south == north)
        distances = _metres_to(lon, lat, west, south)
        if not are_points.all():
            distances[~are_points] = _least_metres(lon, lat, *rows[~are_points, 1:].T)
        stages = np.where(are_points, _EXACT, _BOUNDED)
        yield from zip(distances.tolist(), stages.tolist(), found.astype(int).tolist(), strict=True)


def _least_metres(lon: float, lat: float, west: Any, south: Any, east: Any, north: Any) -> Any:
    """For each box, a distance that nothing in it is nearer than."""
    to_west, to_east = (west - lon) % 360, (lon - east) % 360
    is_abreast = (lon - west) % 360 <= east - west
    meridian = np.where(is_abreast, lon, np.where(to_west < to_east, west, east))
    south, north = np.maximum(south, -90), np.minimum(north, 90)
    # A meridian comes nearest at this latitude. If that is beyond a pole, one of the box's corners is nearest.
    foot = np.degrees(np.arctan2(np.sin(np.radians(lat)), np.cos(np.radians(lat)) * np.cos(np.radians(meridian - lon))))
    lats = np.concatenate([np.clip(foot, south, north), south, north])
    return _metres_to(lon, lat, np.tile(meridian, 3), lats).reshape(3, -1).min(axis=0) * _MARGIN


def _metres_to(lon: float, lat: float, lons: Any, lats: Any) -> Any:
    return np.atleast_1d(metres(np.full(len(lons), lon), np.full(len(lons), lat), lons, lats))
