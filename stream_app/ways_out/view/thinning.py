"""Sampling the features of a crowded box. The sample is stable from one request to the next."""

from itertools import product
from math import ceil, isqrt, log2

from .box import Box, sides
from .queries import IN_BOX, Queries, in_box_values

_RANKS = 2**32
# A pseudo-random rank from the row number. Multiples of the golden ratio spread evenly, whatever the order of arrival.
_RANK = f"(number % {_RANKS // 2} * 2654435761 % {_RANKS})"


def numbers_in(queries: Queries, box: Box, limit: int) -> tuple[list[int], bool]:
    """The row numbers of at most `limit` features whose bounds intersect the box, and whether any were left out.

    A sample has the features of lowest rank, and one feature for each grid cell that would otherwise be empty. So
    clusters keep their shape, and isolated features stay visible. The isolated ones come first, then the rest by rank.
    """
    is_thinned = queries.count_in(box, limit + 1) > limit
    # The sampled fraction is rounded to a power of √2, so that it does not change with each added or deleted feature.
    share = 2 ** -(ceil(2 * log2(queries.count_in(box) / (limit * 2 / 3))) / 2) if is_thinned else 1
    lone, ranked = [], []
    for side in sides(box):
        source = f"SELECT * FROM bounds WHERE {_RANK} < {share * _RANKS} AND {IN_BOX}"
        rows = queries.rows(f"{_RANK}, number, west, south", source, *in_box_values(side))
        ranked += rows
        if is_thinned:
            lone += _of_empty_cells(queries, side, isqrt(limit // 3 // len(sides(box))), [row[2:] for row in rows])
    return list(dict.fromkeys(lone + [row[1] for row in sorted(ranked)]))[:limit], is_thinned


def _of_empty_cells(queries: Queries, box: Box, across: int, corners: list[list[float]]) -> list[int]:
    """For each cell with none of `corners`, the feature of lowest rank whose south-west corner is in that cell."""
    west, south, east, north = box
    if not across or west == east or south == north:
        return []
    width, height = (east - west) / across, (north - south) / across
    taken = {((x - west) // width, (y - south) // height) for x, y in corners}
    empty = [x * across + y for x, y in product(range(across), repeat=2) if (x, y) not in taken]
    source = f"""
        SELECT (
            SELECT number FROM bounds WHERE west BETWEEN x AND x + ?3 AND south BETWEEN y AND y + ?4
            ORDER BY {_RANK} LIMIT 1
        ) AS number
        FROM (SELECT ?1 + value / {across} * ?3 AS x, ?2 + value % {across} * ?4 AS y FROM json_each(?5))
    """
    return [number for (number,) in queries.rows("number", source, west, south, width, height, str(empty)) if number]
