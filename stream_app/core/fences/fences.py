"""A partition's fences. Records of the log change them, and the table stores them."""

from ..formats.codecs import NULL
from ..formats.times import NS_PER_MS
from ..state.features import FeatureCache
from ..state.stored import FENCE, Change, Checkpoint, Table, pack
from .area import Area, shared_area
from .extents import Extents
from .fence import Fence, check_room, stored_fence
from .index import FenceIndex, shape_of


class Fences:
    def __init__(self, table: Table, checkpoint: Checkpoint) -> None:
        self.areas: dict[str, Area] = {}
        self.extents: Extents | None = None  # Built at the first change of a fence, and updated from then on.
        self._checkpoint = checkpoint
        self._changes: dict[bytes, bytes | None] = {}
        self._removed: Fence | None = None  # A removed fence, while its exits still need its properties.
        self.index = FenceIndex()
        self._size = 0
        for _, value in table.scan(FENCE):
            fence = stored_fence(value)
            if fence.geometry == NULL:
                self._removed = fence
            else:
                area = shared_area(fence)
                self.areas[area.id] = area
                self.index.add(area)
                self._size += area.size

    def change(self, fence: Fence) -> bool:
        """Add, replace or remove a fence. Returns whether a boundary has changed. May raise InvalidEvent."""
        old, new = self.areas.get(fence.id), None if fence.geometry == NULL else shared_area(fence)
        has_moved = old is None or new is None or not old.has_boundary_of(new)
        if new is None:
            if old is None:
                return False
            fence = self._removed = Fence(fence.id, NULL, old.properties)
            del self.areas[fence.id]
        elif old is not None and old.content() == new.content():
            return False
        else:
            check_room(len(self.areas) + (old is None), self._size + new.size - (0 if old is None else old.size))
            self.areas[new.id] = new
        for area, sign in (old, -1), (new, 1):
            if area is not None:
                self._size += sign * area.size
                self._checkpoint.fences_digest ^= area.digest
        self._checkpoint.fences = len(self.areas)
        self._changes[FENCE + fence.id.encode()] = pack(fence)
        if old is not None:
            self.index.remove(old)
        if new is not None:
            self.index.add(new)
        return has_moved

    @property
    def changed_ns(self) -> int:
        """While the crossings of a change are found: the append time of the change's record."""
        return (self._checkpoint.append_ms or 0) * NS_PER_MS

    def end_change(self) -> None:
        """Call this once all the crossings of the last change are published."""
        if self._removed is not None:
            self._changes[FENCE + self._removed.id.encode()] = None
            self._removed = None

    def properties_of(self, fence_id: str) -> bytes:
        area, removed = self.areas.get(fence_id), self._removed
        if area is not None:
            return area.properties
        return removed.properties if removed is not None and removed.id == fence_id else NULL

    def affected_by(self, fence_id: str, features: FeatureCache) -> list[str]:
        """The sorted ids of the features that were in this fence, or whose bounds now meet it."""
        extents, area = self.extents or self._read_extents(features), self.areas.get(fence_id)
        near = set() if area is None else extents.meeting(*area.bounds)
        return sorted(near | extents.staying_in(fence_id))

    def flush(self, changes: list[Change]) -> None:
        changes += self._changes.items()
        self._changes.clear()

    def _read_extents(self, features: FeatureCache) -> Extents:
        extents = Extents()
        for feature in features.all_live():
            state = feature.current
            extents.put(feature.id, state, None if state is None else shape_of(state))
            if feature.tracking is not None and feature.tracking.stays:
                for fence_id in feature.tracking.stays:
                    extents.enter(feature.id, fence_id)
        self.extents = extents
        return extents
