"""Finds the fences that a geometry meets, edges included."""

from math import floor, frexp, ldexp
from typing import Final

import shapely

from ..event import Event
from ..formats.codecs import NULL
from ..geometry.shapes import Shape, to_shape
from . import work
from .area import Area, Subject

# The smallest cell is 2 to this power of a degree wide, which is about 13 m.
_LEVEL_MIN: Final = -13
_CELLS_PER_ROW: Final = 1 << 24


class FenceIndex:
    """Grids whose cells double in size. A fence is listed in at most four cells, of the finest grid that allows it."""

    def __init__(self) -> None:
        self._grids: list[_Grid] = []
        self.scoped = 0  # How many of the fences have a scope.

    def add(self, area: Area) -> None:
        self.scoped += area.scope is not None
        grid = self._grid_for(area)
        for cell in grid.cells_of(area.west, area.south, area.east, area.north):
            grid.cells.setdefault(cell, []).append(area)

    def remove(self, area: Area) -> None:
        self.scoped -= area.scope is not None
        grid = self._grid_for(area)
        for cell in grid.cells_of(area.west, area.south, area.east, area.north):
            grid.cells[cell].remove(area)
            if not grid.cells[cell]:
                del grid.cells[cell]
        if not grid.cells:
            self._grids.remove(grid)

    def met_by(self, state: Event, shape: Shape, time_ns: int) -> list[Area] | None:
        """The fences that a state is in at this time, or None if it has no place. `shape` is its `shape_of`."""
        if shape is not None:
            with work.within_budget():
                return self.meeting(shape, Subject(state, time_ns))
        if not state.is_point():
            return None
        met: list[Area] = []
        subject = Subject(state, time_ns) if self.scoped else None
        for grid in self._grids:
            areas = grid.cells.get(grid.cell_of(state.lon, state.lat))
            if areas is not None:
                for area in areas:
                    if subject is not None and not (
                        area.has_in_bounds(state.lon, state.lat) and area.applies_to(subject)
                    ):
                        continue
                    if area.covers(state.lon, state.lat):
                        met.append(area)
        return met

    def meeting(self, shape: Shape, subject: Subject) -> list[Area]:
        """The fences that apply to the subject, and that a shape of any type meets. This spends from the budget."""
        west, south, east, north = shape.bounds
        near = [area for area in self.near(west, south, east, north) if area.applies_to(subject)]
        return _meeting(shape, sorted(near, key=lambda area: area.id))

    def near(self, west: float, south: float, east: float, north: float) -> set[Area]:
        """The fences whose bounds meet this box."""
        return {area for grid in self._grids for area in grid.near(west, south, east, north)}

    def _grid_for(self, area: Area) -> "_Grid":
        level = frexp(max(area.east - area.west, area.north - area.south, ldexp(1.0, _LEVEL_MIN - 1)))[1]
        grid = next((grid for grid in self._grids if grid.level == level), None)
        if grid is None:
            self._grids.append(grid := _Grid(level))
        return grid


class _Grid:
    def __init__(self, level: int) -> None:
        self.level, self._cells_per_degree = level, ldexp(1.0, -level)
        self.cells: dict[int, list[Area]] = {}

    def cell_of(self, lon: float, lat: float) -> int:
        return self._step(lat) * _CELLS_PER_ROW + self._step(lon)

    def cells_of(self, west: float, south: float, east: float, north: float) -> list[int]:
        columns = range(self._step(west), self._step(east) + 1)
        rows = range(self._step(south), self._step(north) + 1)
        return [row * _CELLS_PER_ROW + column for row in rows for column in columns]

    def near(self, west: float, south: float, east: float, north: float) -> list[Area]:
        """The fences whose bounds meet this box. A fence may be repeated."""
        count = (self._step(east) - self._step(west) + 1) * (self._step(north) - self._step(south) + 1)
        cells = self.cells_of(west, south, east, north) if count < len(self.cells) else list(self.cells)
        return [area for cell in cells for area in self.cells.get(cell, []) if _is_near(area, west, south, east, north)]

    def _step(self, degrees: float) -> int:
        return floor(degrees * self._cells_per_degree)


def shape_of(state: Event) -> Shape:
    """The geometry for GEOS. None for a point, which needs no shape, and for a null or empty geometry."""
    shape = None if state.is_point() or state.geometry == NULL else to_shape(state.geometry)
    return None if shape is None or shape.is_empty else shape


def has_left(area: Area, state: Event, margin_m: float) -> bool:
    """For a state that does not meet the fence: whether it is beyond the margin. With no place, it is not."""
    if state.is_point() and not margin_m:
        return True
    shape = None if state.geometry == NULL else to_shape(state.geometry)
    return shape is not None and not shape.is_empty and not (margin_m and area.is_within(shape, margin_m))


def meets(area: Area, state: Event) -> bool:
    """Whether the geometries meet, whatever the fence's scope."""
    shape = shape_of(state)
    if shape is None:
        return state.is_point() and area.covers(state.lon, state.lat)
    with work.within_budget():
        return _is_near(area, *shape.bounds) and bool(_meeting(shape, [area]))


def _is_near(area: Area, west: float, south: float, east: float, north: float) -> bool:
    return area.west <= east and west <= area.east and area.south <= north and south <= area.north


def _meeting(shape: Shape, near: list[Area]) -> list[Area]:
    if not near:
        return []
    work.spend_on_fences(shape, len(near))
    outlines = [area.outline() for area in near]
    work.spend_on_meeting(shape, outlines)
    shapely.prepare(shape)
    met = [area for area, is_met in zip(near, shapely.intersects(shape, outlines), strict=True) if is_met]
    return [area for area in met if not area.radius_m or area.is_within(shape, 0)]
