"""The cost of testing a geometry against fences, in the steps of `geometry/budget.py`.

A point, or the line between two fixes, is never rejected. Its cost grows only with the fences, which have their own
limits.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import shapely

from ..faults import InvalidEvent, Reason
from ..geometry import budget
from ..geometry.edges import CROWDED, Edges
from ..geometry.shapes import Shape, simple_parts

_FREE_POSITIONS = 2
_FENCE_STEPS = 2500  # For each fence, since GEOS may have to parse it first.
_POSITION_STEPS = 15
_CLOSE_PAIR_STEPS = 4
_DISTANCE_STEPS = 12_000
_PAIRS_IN_A_STEP = 2
# Up to this many pairs of positions, every pair is charged: a search for the close ones would cost more than the test.
_PAIRS_MAX = 20_000_000
_MANY = "so many fences or positions"


@contextmanager
def within_budget() -> Iterator[None]:
    """Gives the enclosed work a budget. Finding a revision's fences has one, and measuring its margins has another."""
    try:
        with budget.for_one_record():
            yield
    except budget.TooComplex as error:
        message = f"The geometry cannot be tested against the fences in its bounds, since {error}"
        raise InvalidEvent(Reason.TOO_LARGE, f"{message}: simplify it or them, or split it into features.") from None


def spend_on_fences(shape: Shape, count: int) -> None:
    if shapely.get_num_coordinates(shape) > _FREE_POSITIONS:
        budget.spend(count * _FENCE_STEPS, _MANY)


def spend_on_meeting(shape: Shape, outlines: list[Shape]) -> None:
    own, theirs = int(shapely.get_num_coordinates(shape)), int(shapely.get_num_coordinates(outlines).sum())
    if own <= _FREE_POSITIONS:
        return
    if own * theirs <= _PAIRS_MAX:
        budget.spend(own * theirs // _PAIRS_IN_A_STEP, _MANY)
        return
    budget.spend((own + theirs) * _POSITION_STEPS, _MANY)
    paths = _paths(shape)
    # GEOS tests each path's first position against each fence, and each test reads the whole fence.
    budget.spend(len(paths) * (theirs + 10 * len(outlines)) // _PAIRS_IN_A_STEP, "so many parts")
    for pairs, _ in Edges(np.concatenate((paths, _paths(outlines)))).close_pairs():
        budget.spend(len(pairs) * _CLOSE_PAIR_STEPS, CROWDED)


def spend_on_distance(shape: Shape, fence: Shape) -> None:
    own, theirs = shapely.get_num_coordinates([shape, fence]).tolist()
    if own > _FREE_POSITIONS:
        budget.spend(_DISTANCE_STEPS + (own + theirs) * _POSITION_STEPS + own * theirs, _MANY)


def _paths(shapes: Shape) -> Shape:
    """The rings, lines and points of a shape or of an array of shapes."""
    parts = simple_parts(shapes)
    return np.concatenate((shapely.get_rings(parts), parts[shapely.get_dimensions(parts) < 2]))
