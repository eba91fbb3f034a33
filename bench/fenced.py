"""A grid of fences, and a fleet that drives in and out of them."""

import math
import random
from collections.abc import Iterator
from itertools import count
from typing import Any

import orjson

CORNERS = 50
CROSSING_SHARE = 1 / 20
# A fence is a star in the middle of its cell, whose corners are between these two shares of the cell from the centre.
_NEAR, _FAR = 0.3, 0.45


class FencedFleet:
    """As a workload's `shape`, it gives each feature's position in turn. Each keeps moving within one cell."""

    def __init__(self, fences: int, features: int) -> None:
        self.count, self._side = fences, math.ceil(math.sqrt(fences))
        self._cells = random.Random(2).choices(range(fences), k=features)
        self._is_inside, self._turns = [False] * features, count()
        self.crossings = 0  # That the positions so far make.

    def __call__(self, rng: random.Random) -> dict[str, Any]:
        feature = next(self._turns) % len(self._cells)
        if rng.random() < CROSSING_SHARE:
            self._is_inside[feature] ^= True
            self.crossings += 1
        away = rng.uniform(0, 0.95 * _NEAR) if self._is_inside[feature] else rng.uniform(1.02 * _FAR, 0.5)
        return {"type": "Point", "coordinates": self._position(self._cells[feature], rng.uniform(0, math.tau), away)}

    def fences(self) -> Iterator[bytes]:
        rng = random.Random(3)
        for cell in range(self.count):
            ring = [self._position(cell, math.tau * n / CORNERS, rng.uniform(_NEAR, _FAR)) for n in range(CORNERS)]
            yield fence(f"f{cell}", ring)

    def _position(self, cell: int, angle: float, away: float) -> list[float]:
        row, column = divmod(cell, self._side)
        x, y = column + 0.5 + away * math.cos(angle), row + 0.5 + away * math.sin(angle)
        return [round(-74 + x / self._side, 6), round(40 + y / self._side, 6)]


def fence(fence_id: str, ring: list[list[float]]) -> bytes:
    geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
    return orjson.dumps({"fence": fence_id, "geometry": geometry, "properties": {"name": f"Site {fence_id}"}})
