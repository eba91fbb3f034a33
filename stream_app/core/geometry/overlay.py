"""Estimates the cost of an overlay in GEOS, as merges and repairs need, and charges it before the call is made."""

from typing import Any

import numpy as np
import shapely

from . import budget
from .edges import CROWDED, Array, Edges, box_pairs
from .validity import POSITIONS_READ_IN_A_STEP

CROSSINGS_MAX = 10_000
SNAP_DEGREES = 1e-8  # About a millimetre.

_CALL_STEPS = 30_000
_POSITION_STEPS = 20
_PATH_STEPS = 500
_CLOSE_PAIR_STEPS = 14
_CONTACT_STEPS = 50  # Two edges share an end.
_CROSSING_STEPS = 700  # An edge is cut in two. This weight reflects the memory that takes, rather than the time.
_UNITED_PART_STEPS = 2500
_HOLE_TESTS_MAX = 100_000  # Past this, a polygon is repaired rather than checked again.
_SCATTERED = "so many parts or holes"


def spend_on_merge(shapes: list[Any], overlays: int) -> Array:
    """Charge for this many overlays of the shapes. Returns the positions that may lie on another shape's edge."""
    if _paid_as_small(shapes, 50, 10 * overlays):
        return shapely.get_coordinates(shapes)
    return _Layers(shapes).spend(overlays)


def spend_on_union_of_parts(shape: Any) -> None:
    """Charge for a unary union. GEOS unites parts pairwise in a tree, so each edge is overlaid once per level."""
    parts = shapely.get_parts(shape)
    if shapely.get_dimensions(shape) < 2:  # Lines and points are overlaid all at once.
        spend_on_merge([shape], 1)
        return
    holes = shapely.get_num_interior_rings(parts)
    budget.spend((len(parts) + holes.sum()) * _UNITED_PART_STEPS, _SCATTERED)
    spend_on_merge([shape], 1 + (len(parts) - 1).bit_length())
    hole_positions = shapely.get_num_coordinates(parts) - shapely.get_num_coordinates(shapely.get_exterior_ring(parts))
    budget.spend(hole_positions.sum() * _POSITION_STEPS * int(holes.max(initial=0)).bit_length() // 2, _SCATTERED)


def parts_to_repair(parts: Array) -> Array:
    """Whether each polygon is invalid or meets another. The caller must already have charged for `is_valid`."""
    sizes, bounds = shapely.get_num_coordinates(parts), shapely.bounds(parts)
    is_suspect = sizes * shapely.get_num_interior_rings(parts) > _HOLE_TESTS_MAX
    is_suspect[~is_suspect] = ~shapely.is_valid(parts[~is_suspect])
    shapely.prepare(parts)
    for a, b in box_pairs(bounds[:, :2], bounds[:, 2:]):
        larger, smaller = np.where(sizes[a] < sizes[b], (b, a), (a, b))
        budget.spend(_PATH_STEPS // 2 * len(a) + _POSITION_STEPS * sizes[smaller].sum(), _SCATTERED)
        meet = shapely.intersects(parts[larger], parts[smaller])
        is_suspect[a[meet]] = is_suspect[b[meet]] = True
    return is_suspect


def intersects(a: Any, b: Any) -> bool:
    """Like `a.intersects(b)`, but within the budget. GEOS would read all of one shape for each part of the other."""
    if a.is_empty or b.is_empty:
        return False
    if _paid_as_small([a, b], 200, 1):
        return bool(a.intersects(b))
    layers = _Layers([a, b])
    layers.spend_on_placing(1)
    if min(shapely.get_dimensions([a, b])) == 0 and max(shapely.get_dimensions([a, b])) < 2:
        return bool(a.intersects(b))
    for index, shape in enumerate((a, b)):
        if shapely.get_dimensions(shape) == 2:
            shapely.prepare(shape)
            if shapely.intersects_xy(shape, layers.firsts[layers.owner != index]).any():
                return True
    if min(shapely.get_dimensions([a, b])) == 0:
        return False
    # No path starts inside the other shape, so they meet only where their outlines do.
    for _ in layers.edges.close_pairs():
        pass
    own, other = (shape.boundary if shapely.get_dimensions(shape) == 2 else shape for shape in (a, b))
    shapely.prepare(own)
    return bool(own.intersects(other))


def _paid_as_small(shapes: list[Any], positions_max: int, pair_steps: int) -> bool:
    """If the shapes are small, charge for every pair of edges and return True: a search would cost more."""
    positions = int(shapely.get_num_coordinates(shapes).sum())
    if positions <= positions_max:
        budget.spend(positions**2 * pair_steps, CROWDED)
    return positions <= positions_max


class _Layers:
    def __init__(self, shapes: list[Any]) -> None:
        self._dimensions = shapely.get_dimensions(shapes)
        budget.spend(_CALL_STEPS + shapely.get_num_geometries(shapes).sum() * _PATH_STEPS // 5, _SCATTERED)
        paths, are_holes = zip(*map(_paths, shapes), strict=True)
        self.paths, self._is_hole = np.concatenate(paths), np.concatenate(are_holes)
        self.owner = np.repeat(np.arange(len(shapes)), list(map(len, paths)))  # The index of each path's shape.
        self.edges = Edges(self.paths)
        self.firsts = self.edges.xy[self.edges.is_first]

    def spend(self, times: int) -> Array:
        edges, shapes = self.edges, len(self._dimensions)
        budget.spend(times * len(edges.xy) * _POSITION_STEPS, "so many positions")
        holes = int(self._is_hole.sum())
        # GEOS tests each hole against each shell.
        hole_tests = holes * (len(self.paths) - holes) // POSITIONS_READ_IN_A_STEP
        budget.spend(times * hole_tests + np.count_nonzero(self._dimensions[self.owner]) * _PATH_STEPS, _SCATTERED)
        crossings, on_edges, crossed = np.zeros(shapes**2, int), [np.empty(0, int)], [np.empty(0, int)]
        for p, q in edges.close_pairs(2 * SNAP_DEGREES):
            budget.spend(times * len(p) * _CLOSE_PAIR_STEPS, CROWDED)
            own, other = self.owner[edges.path[p]], self.owner[edges.path[q]]
            cross, share_an_end, lying_on = _contacts(edges, p, q)
            # A line may cross itself as often as the budget allows: a parked vehicle's track does.
            counted = cross & ((own != other) | (self._dimensions[own] == 2))
            crossings += np.bincount(
                (np.minimum(own, other) * shapes + np.maximum(own, other))[counted], None, shapes**2
            )
            if crossings.max() > CROSSINGS_MAX:
                raise budget.TooComplex(f"its edges cross each other more than {CROSSINGS_MAX:,} times")
            cuts = np.count_nonzero(cross) + np.count_nonzero(lying_on >= 0)
            budget.spend(cuts * _CROSSING_STEPS, "so many edges that cross each other")
            budget.spend(times * np.count_nonzero(share_an_end) * _CONTACT_STEPS, "so many edges in common")
            on_edges.append(lying_on[(lying_on >= 0) & (own != other)])
            crossed.append(p[counted])
        self.spend_on_placing(times)
        # Crossings make new rings, and each hole is placed among the shells.
        new_ys = np.concatenate((edges.xy[np.concatenate(crossed), 1], self.firsts[self._is_hole, 1]))
        budget.spend(times * edges.level_with(new_ys).sum() // 2, _SCATTERED)
        return edges.xy[np.concatenate(on_edges)]

    def spend_on_placing(self, times: int) -> None:
        """Charge for GEOS's test of whether each path's first position is inside each other shape."""
        for index, dimension in enumerate(self._dimensions.tolist()):
            is_own, others = self.owner[self.edges.path] == index, self.owner != index
            if dimension == 2:
                tests = self.edges.level_with(self.firsts[others, 1], among=is_own).sum()
            else:  # Lines and points have no index, and only points are looked for in them.
                points = np.count_nonzero(self._dimensions[self.owner[others]] == 0)
                tests = int(points) * int(is_own.sum()) // 2
            budget.spend(times * tests, _SCATTERED)


def _paths(shape: Any) -> tuple[Array, Array]:
    """The shape's rings, lines or points, and whether each is a hole."""
    parts = shapely.get_parts(shape)
    parts = parts[~shapely.is_empty(parts)]
    if shapely.get_dimensions(shape) < 2:
        return parts, np.zeros(len(parts), bool)
    rings, polygon = shapely.get_rings(parts, return_index=True)
    return rings, np.diff(polygon, prepend=-1) == 0


def _contacts(edges: Edges, p: Array, q: Array) -> tuple[Array, Array, Array]:
    """For pairs of edges: whether they cross, and whether they share an end.

    The third array has a row for each of a pair's four ends. It holds the end's index if that end lies on the other
    edge without being one of its ends, and otherwise -1.
    """
    ends = np.stack((p, edges.end[p], q, edges.end[q]))
    z = edges.xy.view(complex)[:, 0][ends]  # Each position as one complex number.
    start, end = z[[2, 2, 0, 0]], z[[3, 3, 1, 1]]  # The ends of the pair's other edge.
    along, offset = end - start, z - start
    # This uses real arithmetic, since a complex product may use fused multiply-add, which rounds differently between
    # machines.
    side = along.real * offset.imag - along.imag * offset.real
    ahead = along.real * offset.real + along.imag * offset.imag
    length = np.sqrt(along.real**2 + along.imag**2)
    reach = 2 * SNAP_DEGREES * length
    is_shared = (z == start) | (z == end)
    lies_on = (abs(side) <= reach) & (-reach <= ahead) & (ahead <= length**2 + reach) & ~is_shared
    cross = (side[0] * side[1] < 0) & (side[2] * side[3] < 0)
    return cross, is_shared.any(axis=0), np.where(lies_on & (length > 0), ends, -1)
