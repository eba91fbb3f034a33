"""Splitting at the antimeridian: paths are cut where they cross it, and a polygon's pieces are closed along it.

The tests compare the results with those of the `antimeridian` library, which is too slow for a long coastline.
"""

import math
from itertools import pairwise

import numpy as np
import shapely

from . import budget
from .edges import Edges
from .structure import LineString, MultiLineString, MultiPolygon, Path, Polygon, Position, Simple

CROSSINGS_MAX = 200

_SAME_DEGREES = 1e-8  # Neighbours that are this close are one position.
_POSITION_STEPS = 30
_PIECE_STEPS = 300


def crossings(path: Path) -> int:
    return sum(180 < abs(end[0] - start[0]) < 360 for start, end in pairwise(path))


def split(geometry: Simple) -> MultiLineString | MultiPolygon:
    """Lines, or polygons with closed rings, cut where they cross. Edges are straight in longitude and latitude."""
    if isinstance(geometry, LineString | MultiLineString):
        lines = [geometry.coordinates] if isinstance(geometry, LineString) else geometry.coordinates
        _spend(lines)
        return MultiLineString([piece for line in lines for piece in _cut(line) or [line]])
    assert isinstance(geometry, Polygon | MultiPolygon)
    polygons = [geometry.coordinates] if isinstance(geometry, Polygon) else geometry.coordinates
    if _spend([ring for rings in polygons for ring in rings]) > CROSSINGS_MAX:
        raise budget.TooComplex(f"it has more than {CROSSINGS_MAX} crossings of the antimeridian")
    return MultiPolygon([piece for rings in polygons for piece in _split_polygon(rings)])


def _spend(paths: list[Path]) -> int:
    """Charge for splitting these paths. Returns how often they cross the antimeridian."""
    count = sum(map(crossings, paths))
    steps = sum(map(len, paths)) * _POSITION_STEPS + (len(paths) + count) * _PIECE_STEPS
    budget.spend(steps, "so much to split at the antimeridian")
    return count


def _split_polygon(rings: list[Path]) -> list[list[Path]]:
    """Whatever its winding, a ring encloses the side without the poles. A ring around a pole encloses its left side."""
    shell, *holes = rings
    turns, area = _winding(shell) if any(map(crossings, rings)) else (0, 0.0)
    shell = _on_one_side(shell[::-1] if area < 0 and not turns else shell)
    arcs = _cut(shell)
    if not arcs:
        shell = _distinct(shell)
        shell[-1] = shell[0]
        return [[shell, *holes]] if len(shell) >= 4 else []
    whole_holes = []
    for hole in holes:
        if crossings(hole):
            hole_turns, hole_area = _winding(hole)
            arcs += _cut(hole[::-1] if (hole_turns == turns if hole_turns else hole_area > 0) else hole)
        else:
            whole_holes.append(hole)
    return _with_holes(_joined([arc for arc in arcs if any(at[:2] != arc[0][:2] for at in arc)]), whole_holes)


def _winding(ring: Path) -> tuple[int, float]:
    """How often a ring goes east around the globe, and its area: positive if it runs counter-clockwise."""
    x, y = np.unwrap([position[0] for position in ring], period=360), np.array([position[1] for position in ring])
    x, y = x - x[0], y - y[0]
    return round(x[-1] / 360), math.fsum(x[:-1] * y[1:] - x[1:] * y[:-1]) / 2


def _on_one_side(ring: Path) -> Path:
    """A position on the antimeridian takes the sign of the one before it, if that is on it too."""
    if all(math.isclose(abs(position[0]), 180) for position in ring):
        return ring
    moved: Path = []
    for x, *rest in ring:
        if math.isclose(abs(x), 180):
            x, before = math.copysign(180, x), (moved or ring)[-1][0]
            x = -x if abs(rest[0]) != 90 and abs(before + x) <= 0.0018 else x
        else:
            # This only rounds. It must stay, or a replay would not give the digits that were published.
            x = (x + 180) % 360 - 180
        moved.append([x, *rest])
    return moved


def _distinct(path: Path) -> Path:
    kept = path[:1]
    for position in path:
        last = kept[-1]
        if abs(position[0] - last[0]) > _SAME_DEGREES or abs(position[1] - last[1]) > _SAME_DEGREES:
            kept.append(position)
    return kept


def _cut(path: Path) -> list[Path]:
    """The parts of a path between its crossings of the antimeridian. Empty if it does not cross."""
    path = _distinct(path)
    arcs = [[path[0]]]
    for start, end in pairwise(path):
        if 180 < abs(end[0] - start[0]) < 360:
            side, rest = math.copysign(180, start[0] - end[0]), _crossing(*sorted((start, end)))
            arcs[-1].append([side, *rest])
            arcs.append([[-side, *rest]])
        arcs[-1].append(end)
    if len(arcs) > 1 and path[-1][:2] == path[0][:2]:
        return [arcs[-1][:-1] + arcs[0], *arcs[1:-1]]
    return arcs if len(arcs) > 1 else []


def _crossing(east: Position, west: Position) -> list[float]:
    """The latitude, and the height if there is one, at which an edge crosses. `east` has the negative longitude."""
    if east[0] == -180 or west[0] == 180:
        return (east if east[0] == -180 else west)[1:]
    latitude = round(east[1] + (east[0] + 180) * (west[1] - east[1]) / (east[0] + 360 - west[0]), 7)
    share = (180 - west[0]) / (east[0] + 360 - west[0])
    return [latitude, *(a * (1 - share) + b * share for a, b in zip(west[2:], east[2:], strict=True))]


def _joined(arcs: list[Path]) -> list[Path]:
    """Join arcs into rings. With the area on the left, an arc continues north along 180°, or south along -180°."""
    following: dict[int, int] = {}
    over_the_pole: dict[float, list[int]] = {}
    unreached: dict[float, list[int]] = {}
    for side in 180.0, -180.0:
        stops = [(arc[-1][1] * side, False, index) for index, arc in enumerate(arcs) if arc[-1][0] == side]
        stops += [(arc[0][1] * side, True, index) for index, arc in enumerate(arcs) if arc[0][0] == side]
        ends, starts = over_the_pole.setdefault(side, []), unreached.setdefault(side, [])
        for _, is_start, index in sorted(stops):
            if is_start and ends:
                following[ends.pop()] = index
            else:
                (starts if is_start else ends).append(index)
        while ends and starts:  # The ring crosses itself, and this lobe runs the other way.
            following[ends.pop(0)] = starts.pop()
    for side, ends in over_the_pole.items():
        for end, start in zip(reversed(ends), unreached[-side], strict=False):
            following[end] = start
            arcs[end] += [[x, side / 2, *arcs[end][-1][2:]] for x in (side, -side)]
    rings = []
    for first in reversed(range(len(arcs))):
        ring, index = [], first
        while index in following:
            ring += arcs[index]
            index = following.pop(index)
        rings.append(ring if ring[:1] == ring[-1:] else [*ring, ring[0]])
    return [ring for ring in rings if len(ring) >= 4]


def _with_holes(shells: list[Path], holes: list[Path]) -> list[list[Path]]:
    """Assign each hole to its shell. A hole outside all shells goes to the first, and `repair` then deals with it."""
    polygons = [[shell] for shell in shells]
    if not (shells and holes):
        return polygons
    firsts = np.array([hole[0][:2] for hole in holes])
    owners = np.zeros(len(holes), int)
    for index, shell in enumerate(shells[1:], 1):
        ring = shapely.linearrings(shell)
        budget.spend(Edges(np.array([ring])).level_with(firsts[:, 1]).sum() + 10 * len(holes), "so many holes")
        area = shapely.polygons(ring)
        shapely.prepare(area)
        owners[shapely.intersects_xy(area, firsts)] = index
    for hole, owner in zip(holes, owners.tolist(), strict=True):
        polygons[owner].append(hole)
    return polygons
