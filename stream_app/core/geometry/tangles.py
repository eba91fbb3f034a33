"""A bound on the work of a repair or a merge: n edges can cross n² times, and GEOS cannot be interrupted."""

from typing import Any

import numpy as np
import shapely

CROSSINGS_MAX = 10_000
# Pairs of edges whose boxes overlap, which GEOS must test even if they do not cross.
_PAIRS_FREE = 1_000_000
_PAIRS_PER_EDGE = 30

TOO_TANGLED = f"its edges cross or crowd each other more than {CROSSINGS_MAX:,} times"


def is_tangled(first: Any, second: Any) -> bool:
    """Whether the edges of one shape cross the other's too often. Pass one shape twice for its own crossings."""
    allowed = CROSSINGS_MAX * (2 if first is second else 1)
    if int(shapely.get_num_coordinates(first)) * int(shapely.get_num_coordinates(second)) <= allowed:
        return False
    a, b = _edges(first), _edges(second)
    if not len(a) or not len(b):
        return False
    tree, lines = shapely.STRtree(shapely.linestrings(b)), shapely.linestrings(a)
    pairs_left = _PAIRS_FREE + _PAIRS_PER_EDGE * (len(a) + len(b))
    step = max(1, _PAIRS_FREE // len(b))
    for start in range(0, len(a), step):
        own, other = tree.query(lines[start : start + step])
        p, q = a[own + start], b[other]
        allowed -= int(np.count_nonzero(_straddles(p, q) & _straddles(q, p)))
        pairs_left -= len(own)
        if allowed < 0 or pairs_left < 0:
            return True
    return False


def _edges(shape: Any) -> Any:
    """An array of [start, end] positions."""
    parts = shapely.get_parts(shape)
    paths = shapely.get_rings(parts) if shapely.get_dimensions(shape) == 2 else parts
    xy, path = shapely.get_coordinates(paths, return_index=True)
    return np.stack((xy[:-1], xy[1:]), axis=1)[path[:-1] == path[1:]]


def _straddles(edges: Any, others: Any) -> Any:
    """Whether the ends of each other edge lie on opposite sides of its edge's line."""
    along, to_ends = edges[:, 1:] - edges[:, :1], others - edges[:, :1]
    sides = along[..., 0] * to_ends[..., 1] - along[..., 1] * to_ends[..., 0]
    return sides[:, 0] * sides[:, 1] < 0
