"""Which fences a geometry meets, the edge included. Points are tested together, since a call to GEOS is dear."""

from typing import Any

import numpy as np
import shapely

from ..geometry.globe import box_around, metres, metres_apart
from ..geometry.shapes import Shape, to_shape
from . import work
from .fence import Bounds, Fence


class Area:
    """A fence in memory. GEOS reads it when something first comes near, so a restart with many fences is quick."""

    __slots__ = ("_geometry", "_shape", "bounds", "centre", "digest", "id", "properties", "radius_m", "size")

    def __init__(self, fence: Fence) -> None:
        self.id, self.properties, self.radius_m = fence.id, fence.properties, fence.radius_m
        self.size, self.digest = fence.size, fence.digest
        self._geometry, self._shape = fence.geometry, None
        self.centre = fence.bounds[:2]  # Of a circle.
        self.bounds: Bounds = box_around(*self.centre, self.radius_m) if self.radius_m else fence.bounds

    def shape(self) -> Shape:
        if self._shape is None:
            self._shape, self._geometry = to_shape(self._geometry), b""
        return self._shape

    def outline(self) -> Shape:
        """The polygon, or the box of a circle."""
        return shapely.box(*self.bounds) if self.radius_m else self.shape()

    def has_boundary_of(self, other: "Area") -> bool:
        return (self.bounds, self.radius_m) == (other.bounds, other.radius_m) and bool(self.shape() == other.shape())

    def is_within(self, shape: Shape, margin_m: float) -> bool:
        """Whether the shape is no further from it than the margin."""
        work.spend_on_distance(shape, self.shape())
        return metres_apart(self.shape(), shape) <= self.radius_m + margin_m


class FenceIndex:
    """The fences that changed lately are in a small tree of their own, so that a change seldom costs a whole index."""

    def __init__(self, areas: dict[str, Area]) -> None:
        """Tell `on_change` of each change to `areas`."""
        self._areas = areas
        self._trees: list[_Tree] = []
        self._main: _Tree | None = None
        self._changed = set(areas)  # Since the main tree was built.

    def on_change(self, fence_id: str) -> None:
        if self._main is not None:
            self._main.drop(fence_id)
        self._changed.add(fence_id)
        self._trees = []

    def meeting_points(self, lons: list[float], lats: list[float]) -> tuple[list[int], list[str]]:
        """A point's index and a fence's id for each pair that meets, in no order."""
        x, y = np.array(lons), np.array(lats)
        points = shapely.points(x, y)
        indexes: list[int] = []
        fence_ids: list[str] = []
        for tree in self._current_trees():
            found, slots = tree.meeting_points(points, x, y)
            indexes += found.tolist()
            fence_ids += tree.ids[slots].tolist()
        return indexes, fence_ids

    def meeting(self, shape: Shape) -> list[str]:
        """The ids of the fences that any shape meets, in their order. It spends from the record's budget."""
        near = sorted([area for tree in self._current_trees() for area in tree.near(shape)], key=lambda area: area.id)
        if not near:
            return []
        work.spend_on_fences(shape, len(near))
        outlines = [area.outline() for area in near]
        work.spend_on_meeting(shape, outlines)
        shapely.prepare(shape)
        met = [area for area, meets in zip(near, shapely.intersects(shape, outlines), strict=True) if meets]
        return [area.id for area in met if not area.radius_m or area.is_within(shape, 0)]

    def _current_trees(self) -> list["_Tree"]:
        if not self._trees:
            if len(self._changed) ** 2 > 4 * len(self._areas):
                self._main, self._changed = _Tree(list(self._areas.values())), set()
            late = [self._areas[fence_id] for fence_id in self._changed if fence_id in self._areas]
            self._trees = [tree for tree in (self._main, _Tree(late) if late else None) if tree is not None]
        return self._trees


class _Tree:
    def __init__(self, areas: list[Area]) -> None:
        self._areas = areas
        self._slots = {area.id: slot for slot, area in enumerate(areas)}
        self.ids = np.array(list(self._slots), object)
        # A box's diagonal has its bounds, and takes less memory.
        self._tree = shapely.STRtree(shapely.linestrings(np.array([area.bounds for area in areas]).reshape(-1, 2, 2)))
        self._centres = np.array([area.centre for area in areas])
        self._radii_m = np.array([area.radius_m for area in areas])
        self._is_kept = np.ones(len(areas), bool)
        self._polygons = np.full(len(areas), None)  # Prepared, from when a point first comes near.
        self._is_unread = self._radii_m == 0

    def drop(self, fence_id: str) -> None:
        if fence_id in self._slots:
            self._is_kept[self._slots[fence_id]] = False

    def near(self, shape: Shape) -> list[Area]:
        slots = self._tree.query(shape)
        return [self._areas[slot] for slot in slots[self._is_kept[slots]].tolist()]

    def meeting_points(self, points: Any, x: Any, y: Any) -> tuple[Any, Any]:
        pairs = self._tree.query(points)
        found, slots = pairs[:, self._is_kept[pairs[1]]]
        for slot in set(slots[self._is_unread[slots]].tolist()):
            self._polygons[slot], self._is_unread[slot] = self._areas[slot].shape(), False
            shapely.prepare(self._polygons[slot])
        x, y, radii_m = x[found], y[found], self._radii_m[slots]
        meets = shapely.intersects_xy(self._polygons[slots], x, y)
        if len(circles := np.flatnonzero(radii_m)):
            lons, lats = self._centres[slots[circles]].T
            meets[circles] = metres(lons, lats, x[circles], y[circles]) <= radii_m[circles]
        return found[meets], slots[meets]
