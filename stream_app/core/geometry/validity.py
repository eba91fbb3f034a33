"""Checks a shape's validity within the record's budget."""

from collections import defaultdict
from typing import Any

import numpy as np
import shapely

from . import budget
from .edges import CROWDED, Array, Edges, box_pairs

# Up to this size, every pair of edges is charged for, since that is cheaper than finding the close pairs.
_SMALL_POSITIONS = 150
_POSITION_STEPS = 15
_RING_STEPS = 150
# How many of a ring's positions GEOS reads in one step, when it tests a point against a ring that has no index.
POSITIONS_READ_IN_A_STEP = 8
_NESTED = "so many rings inside the bounds of others"
_WORLD = shapely.linearrings([(-999, -999), (999, -999), (999, 999), (-999, 999)])


def is_valid(shape: Any) -> bool:
    """The shape may be of any type but a GeometryCollection."""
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
        self._shell = np.flatnonzero(self._is_shell)[self._polygon]  # The index of each ring's shell.
        self._sizes = shapely.get_num_coordinates(self._rings)
        self._edges = Edges(self._rings)
        self._firsts = self._edges.xy[self._edges.is_first]

    def are_valid(self) -> bool:
        close = self._close_rings()
        may_hold_a_shell = self._nesting()
        # GEOS reads the whole shell for each hole, which takes seconds for a coast with its lakes. A hole is *tied* if
        # a chain of close rings connects it to a shell. Any other hole is wholly inside or outside its shell, and one
        # indexed test decides which.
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
        """Whether each ring's box covers a shell's. Also charges for GEOS's tests of which rings are nested."""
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
        """Check the shape without its untied holes, the holes among themselves, and each untied hole in its shell."""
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
    """Extend `is_tied` to every ring that a chain of close pairs connects to a tied one."""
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
