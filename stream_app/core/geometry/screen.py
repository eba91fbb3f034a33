"""A check of many polygons at once, which passes the sound ones without a call to GEOS for each."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import shapely

from .structure import Geometry, MultiPolygon, Path, Polygon


def plainly_sound(geometries: Sequence[Geometry]) -> list[bool]:
    """True for each flat, valid polygon that is in range and has no long edge. False only means: look closer."""
    chosen: list[int] = []
    rings: list[Path] = []
    ring_ends, polygon_ends, geometry_ends = [0], [0], [0]
    for index, geometry in enumerate(geometries):
        polygons = _well_formed_polygons(geometry)
        if polygons:
            for polygon in polygons:
                for ring in polygon:
                    rings.append(ring)
                    ring_ends.append(ring_ends[-1] + len(ring))
                polygon_ends.append(len(rings))
            geometry_ends.append(len(polygon_ends) - 1)
            chosen.append(index)
    sound = np.zeros(len(geometries), dtype=bool)
    numbers = np.fromiter(chain.from_iterable(chain.from_iterable(rings)), dtype=float)
    # Each position has at least two numbers, so this sum shows that none has more.
    if not chosen or len(numbers) != 2 * ring_ends[-1]:
        return [False] * len(geometries)
    xy = numbers.reshape(-1, 2)
    offsets = np.array(ring_ends), np.array(polygon_ends), np.array(geometry_ends)
    shapes = shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, xy, offsets)
    starts = offsets[0][offsets[1][offsets[2][:-1]]]
    low, high = np.minimum.reduceat(xy, starts), np.maximum.reduceat(xy, starts)
    in_range = (low >= (-180, -90)).all(axis=1) & (high <= (180, 90)).all(axis=1)
    with np.errstate(all="ignore"):
        sound[chosen] = in_range & (high[:, 0] - low[:, 0] <= 180) & shapely.is_valid(shapes)
    return list(sound.tolist())


def _well_formed_polygons(geometry: Geometry) -> list[list[Path]]:
    if type(geometry) is Polygon:
        polygons = [geometry.coordinates]
    elif type(geometry) is MultiPolygon:
        polygons = geometry.coordinates
    else:
        return []
    for polygon in polygons:
        if not polygon:
            return []
        for ring in polygon:
            if len(ring) < 4 or len(ring[0]) != 2 or ring[0] != ring[-1]:
                return []
    return polygons
