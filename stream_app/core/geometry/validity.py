"""Whether a shape is valid, within the record's budget."""

from collections import defaultdict
from typing import Any

import numpy as np
import shapely

from . import budget
from .edges import CROWDED, Array, Edges, box_pairs

# Up to this size it is cheaper to pay for every pair of edges than to look for the close ones.
_SMALL_POSITIONS = 150
_POSITION_STEPS = 15
_RING_STEPS = 150
# To place a point in a ring that it has not indexed, GEOS reads this many of the ring's positions in a step.
POSITIONS_READ_IN_A_STEP = 8
_NESTED = "so many rings inside the bounds of others"
_WORLD = shapely.linearrings([(-999, -999), (999, -999), (999, 999), (-999, 999)])


def is_valid(shape: Any) -> bool:
    """For points, lines or polygons, but no collection."""
    positions = int(shapely.get_num_coordinates(shape))
    if shapely.get_dimensions(shape) < 2:
        return bool(shape.is_valid)
    if positions <= _SMALL_POSITIONS:
        budget.spend(positions**2 // 2, CROWDED)
        return bool(shape.is_valid)
    budget.spend(positions * _POSITION_STEPS, "so many positions")
    return _Rings(shape).are_valid()


class _Rings:
    def __init__(self, shape: Any) -> None:
        self._shape = shape
        parts = shapely.get_parts(shape)
        self._rings, self._polygon = shapely.get_rings(parts[~shapely.is_empty(parts)], return_index=True)
        budget.spend(len(self._rings) * _RING_STEPS, "so many rings")
        self._is_shell = np.diff(self._polygon, prepend=-1) != 0
        self._shell = np.flatnonzero(self._is_shell)[self._polygon]  # Of each ring's polygon.
        self._sizes = shapely.get_num_coordinates(self._rings)
        self._edges = Edges(self._rings)
        self._firsts = self._edges.xy[self._edges.is_first]

    def are_valid(self) -> bool:
        close = self._close_rings()
        may_hold_a_shell = self._nesting()
        # GEOS reads the whole shell for each hole: seconds, for a coast with its lakes. A hole that no chain of close
        # rings ties to the shell lies wholly inside or outside it, so one indexed test tells which.
        is_tied = _tied(self._is_shell | may_hold_a_shell, close)
        tied_holes = is_tied & ~self._is_shell
        budget.spend(self._sizes[self._shell[tied_holes]].sum() // POSITIONS_READ_IN_A_STEP, _NESTED)
        if self._sizes[self._shell[~is_tied]].sum() <= len(self._edges.xy) * _POSITION_STEPS * POSITIONS_READ_IN_A_STEP:
            return bool(self._shape.is_valid)
        return self._are_valid_apart(is_tied)

    def _close_rings(self) -> list[tuple[int, int]]:
        """The pairs of rings that may touch."""
        edges, count, found = self._edges, len(self._rings), [np.empty(0, int)]
        for p, q in edges.close_pairs():
            apart = edges.path[p] != edges.path[q]
            p, q = p[apart], q[apart]
            found.append(np.unique(edges.path[p] * count + edges.path[q]))
            budget.spend(len(found[-1]) * _RING_STEPS, CROWDED)
            # For a ring that starts on another, GEOS falls back to reading that one whole.
            started_on = edges.path[np.concatenate((q[edges.is_first[p]], p[edges.is_first[q]]))]
            budget.spend(self._sizes[started_on].sum() // (2 * POSITIONS_READ_IN_A_STEP), _NESTED)
        return [divmod(pair, count) for pair in np.unique(np.concatenate(found)).tolist()]

    def _nesting(self) -> Array:
        """Whether each ring's box covers a shell's. GEOS places a ring in each ring whose box covers its own."""
        bounds = shapely.bounds(self._rings)
        level = self._edges.level_with(self._firsts[:, 1])
        read, covers_a_shell = np.zeros(len(bounds), int), np.zeros(len(bounds), bool)
        for a, b in box_pairs(bounds[:, :2], bounds[:, 2:]):
            for outer, inner in (a, b), (b, a):
                covers = ((bounds[outer] - bounds[inner]) * (1, 1, -1, -1) <= 0).all(axis=1)
                outer, inner = outer[covers], inner[covers]
                among_holes = (self._polygon[outer] == self._polygon[inner]) & ~self._is_shell[outer]
                budget.spend(
                    self._sizes[outer[among_holes]].sum() // POSITIONS_READ_IN_A_STEP + 4 * len(outer), _NESTED
                )
                np.add.at(read, inner, self._sizes[outer])
                covers_a_shell[outer[self._is_shell[inner]]] = True
        budget.spend(np.minimum(read, level).sum(), _NESTED)
        return covers_a_shell

    def _are_valid_apart(self, is_tied: Array) -> bool:
        """Checks the shape without its loose holes, the holes among themselves, and each loose hole in its shell."""
        tied = shapely.polygons(self._rings[is_tied], indices=self._polygon[is_tied])
        if not shapely.multipolygons(tied).is_valid:
            return False
        in_the_world = shapely.polygons(np.where(self._is_shell, _WORLD, self._rings), indices=self._polygon)
        shells = shapely.polygons(self._rings[self._is_shell])
        shapely.prepare(shells)
        return bool(
            shapely.is_valid(in_the_world).all()
            and shapely.contains_xy(shells[self._polygon[~is_tied]], self._firsts[~is_tied]).all()
        )


def _tied(is_tied: Array, close: list[tuple[int, int]]) -> Array:
    """Also the rings that a chain of close pairs leads to."""
    neighbours = defaultdict(list)
    for a, b in close:
        neighbours[a].append(b)
        neighbours[b].append(a)
    stack = np.flatnonzero(is_tied).tolist()
    while stack:
        reached = [ring for ring in neighbours.pop(stack.pop(), ()) if not is_tied[ring]]
        is_tied[reached] = True
        stack += reached
    return is_tied
