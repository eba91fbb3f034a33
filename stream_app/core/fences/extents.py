"""Where a partition's features are, so that a fence that changes finds those that it concerns without reading all."""

from array import array
from math import nan

import numpy as np


class Extents:
    def __init__(self) -> None:
        self._slots: dict[str, int] = {}
        self._ids: list[str] = []
        self._bounds = array("d")  # West, south, east and north for each slot.
        self._staying: dict[str, set[str]] = {}  # For each fence, the features that are in it.

    def put(self, feature_id: str, west: float, south: float, east: float, north: float) -> None:
        bounds, slot = self._bounds, self._slots.get(feature_id, -1)
        if slot < 0:
            self._slots[feature_id] = len(self._ids)
            self._ids.append(feature_id)
            bounds.extend((west, south, east, north))
        else:
            at = 4 * slot
            bounds[at], bounds[at + 1], bounds[at + 2], bounds[at + 3] = west, south, east, north

    def drop(self, feature_id: str) -> None:
        if feature_id in self._slots:
            self.put(feature_id, nan, nan, nan, nan)

    def enter(self, feature_id: str, fence_id: str) -> None:
        self._staying.setdefault(fence_id, set()).add(feature_id)

    def exit(self, feature_id: str, fence_id: str) -> None:
        staying = self._staying[fence_id]
        staying.discard(feature_id)
        if not staying:
            del self._staying[fence_id]

    def staying_in(self, fence_id: str) -> set[str]:
        return self._staying.get(fence_id, set())

    def meeting(self, west: float, south: float, east: float, north: float) -> set[str]:
        """The features whose bounds meet this box."""
        bounds = np.frombuffer(self._bounds).reshape(-1, 4)
        slots = np.flatnonzero((bounds[:, 0] <= east) & (bounds[:, 2] >= west))
        slots = slots[(bounds[slots, 1] <= north) & (bounds[slots, 3] >= south)]
        return {self._ids[slot] for slot in slots.tolist()}
