"""Which fences a geometry meets, the edge included. Points are tested together, since a call to GEOS is dear."""

from typing import Any

import numpy as np
import shapely

from ..geometry.globe import box_around, metres, metres_apart
from ..geometry.shapes import Shape, to_shape
from .fence import Fence


class Area:
    """A fence in memory. Its geometry is kept once, by GEOS."""

    __slots__ = ("digest", "id", "outline", "properties", "radius_m", "shape", "size")

    def __init__(self, fence: Fence) -> None:
        self.id, self.properties, self.radius_m = fence.id, fence.properties, fence.radius_m
        self.size, self.digest = fence.size, fence.digest
        self.shape = to_shape(fence.geometry)
        # What the tree holds: the polygon, or the box of a circle.
        self.outline = box_around(self.shape.x, self.shape.y, self.radius_m) if self.radius_m else self.shape

    def meets(self, shape: Shape) -> bool:
        if self.radius_m:
            return metres_apart(self.shape, shape) <= self.radius_m
        return bool(shape.intersects(self.shape))

    def is_within(self, shape: Shape, margin_m: float) -> bool:
        """Whether the shape is no further from it than the margin."""
        return metres_apart(self.shape, shape) <= self.radius_m + margin_m


class FenceIndex:
    """Of a set of fences that does not change."""

    def __init__(self, areas: list[Area]) -> None:
        self._areas = sorted(areas, key=lambda area: area.id)
        self._tree = shapely.STRtree([area.outline for area in self._areas])
        self._outlines = self._tree.geometries
        self._radii_m = np.array([area.radius_m for area in self._areas])
        self._centres = np.zeros((len(areas), 2))
        circles = np.flatnonzero(self._radii_m)
        self._centres[circles] = shapely.get_coordinates([self._areas[at].shape for at in circles.tolist()])

    def meeting_points(self, lons: list[float], lats: list[float]) -> dict[int, list[str]]:
        """By the index of each point that is inside any, the ids of those fences in their order."""
        x, y = np.array(lons), np.array(lats)
        points, fences = self._tree.query(shapely.points(x, y))
        x, y = x[points], y[points]
        outlines = self._outlines[fences]
        shapely.prepare(outlines)  # Only the fences that something comes near pay for that in memory.
        meets: Any = shapely.intersects_xy(outlines, x, y)
        if len(circles := np.flatnonzero(self._radii_m[fences])):
            centres = self._centres[fences[circles]]
            away_m = metres(centres[:, 0], centres[:, 1], x[circles], y[circles])
            meets[circles] = away_m <= self._radii_m[fences[circles]]
        points, fences = points[meets], fences[meets]
        order = np.argsort(fences, kind="stable")
        found: dict[int, list[str]] = {}
        for point, fence in zip(points[order].tolist(), fences[order].tolist(), strict=True):
            found.setdefault(point, []).append(self._areas[fence].id)
        return found

    def meeting(self, shape: Shape) -> list[str]:
        """The ids of the fences that any shape meets, in their order."""
        shapely.prepare(shape)
        near = [self._areas[at] for at in sorted(self._tree.query(shape).tolist())]
        return [area.id for area in near if area.meets(shape)]
