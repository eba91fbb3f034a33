"""Finds the pairs of edges that lie close together. GEOS tests the same pairs, so their number predicts its work.

A *run* is a monotone chain: a part of a path that keeps one direction in x and one in y, so that its two ends give its
bounding box. Runs whose boxes overlap are halved until single edges remain. The search itself is charged to the
record's budget.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import shapely

from . import budget

Array = Any

CROWDED = "so many edges close to each other"
_RUN_STEPS = 25
_PAIR_STEPS = 4
_QUERY_STEPS = 1000
_PAIRS_AT_ONCE = 30_000  # This bounds the search's memory.


class Edges:
    """The edges of an array of rings, lines and points. An edge is named by the index in `xy` of its start."""

    def __init__(self, paths: Array) -> None:
        xy, path = shapely.get_coordinates(paths, return_index=True)
        is_first = np.diff(path, prepend=-1) != 0
        kept = is_first | (xy != np.roll(xy, 1, axis=0)).any(axis=1)
        self.xy, self.path, self.is_first = xy[kept], path[kept], is_first[kept]
        self._x, self._y = self.xy.T.copy()
        is_last = np.roll(self.is_first, -1)
        # A path of one position has one edge, which ends where it starts.
        self.end = np.arange(len(self.xy)) + ~is_last
        self._starts = np.flatnonzero(~is_last | self.is_first)

    def level_with(self, ys: Array, among: Array = None) -> Array:
        """How many edges a horizontal line meets at each y. A point-in-polygon test in GEOS visits those edges."""
        starts = self._starts if among is None else self._starts[among[self._starts]]
        return _overlaps(self._y[starts], self._y[self.end[starts]], ys, ys)

    def close_pairs(self, margin: float = 0.0) -> Iterator[tuple[Array, Array]]:
        """Batches of pairs of edges whose boxes are within the margin. Neighbours in a path are left out."""
        starts, ends = self._runs()
        budget.spend(len(starts) * _RUN_STEPS, "so many positions")
        for a, b in box_pairs(self.xy[starts], self.xy[ends], margin):
            stack = [(starts[a], ends[a], starts[b], ends[b])]
            while stack:
                p, p_end, q, q_end = stack.pop()
                are_edges = (p_end - p <= 1) & (q_end - q <= 1)
                found = are_edges & (p_end != q) & (q_end != p)
                yield p[found], q[found]
                if not are_edges.all():
                    halves = self._halved(margin, *(ends[~are_edges] for ends in (p, p_end, q, q_end)))
                    for at in range(0, len(halves[0]), _PAIRS_AT_ONCE):
                        stack.append(tuple(ends[at : at + _PAIRS_AT_ONCE] for ends in halves))

    def _runs(self) -> tuple[Array, Array]:
        starts, ends = self._starts, self.end[self._starts]
        direction = 2 * (self._x[ends] < self._x[starts]) + (self._y[ends] < self._y[starts])
        begins = self.is_first[starts] | (direction != np.roll(direction, 1))
        return starts[begins], ends[np.roll(begins, -1)]

    def _halved(self, margin: float, p: Array, p_end: Array, q: Array, q_end: Array) -> list[Array]:
        """The longer run of each pair is cut in two, and the halves that still overlap the other run are kept."""
        budget.spend(len(p) * _PAIR_STEPS, CROWDED)
        p, p_end, q, q_end = np.where(p_end - p < q_end - q, (q, q_end, p, p_end), (p, p_end, q, q_end))
        middle = (p + p_end) // 2
        halves = [np.concatenate(both) for both in ((p, middle), (middle, p_end), (q, q), (q_end, q_end))]
        for axis in self._x, self._y:
            a, b, c, d = (axis[ends] for ends in halves)
            kept = (np.minimum(a, b) - margin <= np.maximum(c, d)) & (np.minimum(c, d) - margin <= np.maximum(a, b))
            halves = [ends[kept] for ends in halves]
        return halves


def box_pairs(corners: Array, opposites: Array, margin: float = 0.0) -> Iterator[tuple[Array, Array]]:
    """Batches of the pairs of boxes that are within the margin of each other, by index. Each pair comes once."""
    if len(corners) < 2:
        return
    low, high = np.minimum(corners, opposites) - margin / 2, np.maximum(corners, opposites) + margin / 2
    most = np.minimum(*(_overlaps(low[:, axis], high[:, axis], low[:, axis], high[:, axis]) for axis in (0, 1)))
    # All boxes that contain one point overlap each other. This rejects the worst shapes before any pair is listed.
    centre = (low[most.argmax()] + high[most.argmax()]) / 2
    stacked = int(((low <= centre) & (centre <= high)).all(axis=1).sum())
    budget.require(stacked * (stacked - 1) // 2 * _PAIR_STEPS, CROWDED)
    diagonals = shapely.linestrings(np.stack((low, high), axis=1))
    tree = shapely.STRtree(diagonals)
    cuts = np.flatnonzero(np.diff(np.cumsum(most) // (2 * _PAIRS_AT_ONCE))) + 1
    budget.spend(len(cuts) * _QUERY_STEPS, CROWDED)
    found, count = [], 0
    for start, end in pairwise([0, *cuts.tolist(), len(low)]):
        pairs = tree.query(diagonals[start:end])
        pairs[0] += start
        found.append(pairs.compress(pairs[0] < pairs[1], axis=1))
        count += found[-1].shape[1]
        if count >= _PAIRS_AT_ONCE or end == len(low):
            budget.spend(count * _PAIR_STEPS, CROWDED)
            own, other = np.concatenate(found, axis=1)
            yield own, other
            found, count = [], 0


def _overlaps(ends: Array, other_ends: Array, lows: Array, highs: Array) -> Array:
    """For each range from `lows` to `highs`, how many of the intervals between `ends` and `other_ends` it meets."""
    begun = np.searchsorted(np.sort(np.minimum(ends, other_ends)), highs, side="right")
    return begun - np.searchsorted(np.sort(np.maximum(ends, other_ends)), lows, side="left")
