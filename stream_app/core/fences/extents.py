"""The bounds of a partition's features, so that a changed fence finds the features it affects without reading all."""

from math import isnan, nan

import numpy as np
from librt.vecs import extend, vec

from ..event import Event
from ..geometry.shapes import Shape


class Extents:
    def __init__(self) -> None:
        self._slots: dict[str, int] = {}
        self._ids: list[str] = []
        self._free: list[int] = []  # The slots that features with no bounds have left.
        self._bounds = vec[float]()  # West, south, east and north for each slot.
        self._staying: dict[str, set[str]] = {}  # For each fence, the features that are in it.

    def put(self, feature_id: str, state: Event | None, shape: Shape) -> None:
        """Record the bounds of a state, given with its `index.shape_of`. A feature with none meets no box."""
        west = south = east = north = nan
        if shape is not None:
            west, south, east, north = shape.bounds
        elif state is not None and state.is_point():
            west, south, east, north = state.lon, state.lat, state.lon, state.lat
        if isnan(west) and feature_id not in self._slots:
            return
        bounds, slot = self._bounds, self._slots.get(feature_id, -1)
        if isnan(west):
            self._free.append(self._slots.pop(feature_id))
        elif slot < 0 and self._free:
            slot = self._slots[feature_id] = self._free.pop()
            self._ids[slot] = feature_id
        if slot < 0:
            self._slots[feature_id] = len(self._ids)
            self._ids.append(feature_id)
            self._bounds = extend(bounds, [west, south, east, north])
        else:
            at = 4 * slot
            bounds[at], bounds[at + 1], bounds[at + 2], bounds[at + 3] = west, south, east, north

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
        bounds = np.asarray(self._bounds).reshape(-1, 4)
        slots = np.flatnonzero((bounds[:, 0] <= east) & (bounds[:, 2] >= west))
        slots = slots[(bounds[slots, 1] <= north) & (bounds[slots, 3] >= south)]
        return {self._ids[slot] for slot in slots.tolist()}
