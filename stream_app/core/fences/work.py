"""The bound on testing a geometry against fences.

A point, or the step between two, is never refused: its work grows only with the fences, which have their own limit.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import shapely

from ..faults import InvalidEvent, Reason
from ..geometry import budget
from ..geometry.edges import Edges
from ..geometry.shapes import Shape

_FREE_POSITIONS = 2
_FENCE_STEPS = 2500  # GEOS may have to read it first.
_POSITION_STEPS = 15
_CLOSE_PAIR_STEPS = 4
_DISTANCE_STEPS = 12_000
_PAIRS_IN_A_STEP = 2
# Up to so many pairs of positions, each is paid for: a search for the close ones would cost more than GEOS.
_PAIRS_MAX = 20_000_000
_MANY = "so many fences or positions"


@contextmanager
def within_budget() -> Iterator[None]:
    """Finding a revision's fences has one budget, and measuring its margins another."""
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
    # GEOS asks of each path's first position whether it is in each fence, and reads all of the fence to tell.
    budget.spend(len(paths) * (theirs + 10 * len(outlines)) // _PAIRS_IN_A_STEP, "so many parts")
    for pairs, _ in Edges(np.concatenate((paths, _paths(outlines)))).close_pairs():
        budget.spend(len(pairs) * _CLOSE_PAIR_STEPS, "so many edges close to each other")


def spend_on_distance(shape: Shape, fence: Shape) -> None:
    own, theirs = shapely.get_num_coordinates([shape, fence]).tolist()
    if own > _FREE_POSITIONS:
        budget.spend(_DISTANCE_STEPS + (own + theirs) * _POSITION_STEPS + own * theirs, _MANY)


def _paths(shapes: Shape) -> Shape:
    """Their rings, lines and points."""
    parts = shapely.get_parts(shapes)
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts = shapely.get_parts(parts)
    return np.concatenate((shapely.get_rings(parts), parts[shapely.get_dimensions(parts) < 2]))
