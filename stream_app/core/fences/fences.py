"""A partition's fences: kept in the table, changed by records of the log, and looked up for many events at once."""

from typing import Final

import msgspec

from ..event import Event, Location
from ..faults import as_fault
from ..formats.codecs import NULL
from ..geometry.points import point_of
from ..geometry.shapes import to_shape
from ..state.features import Features
from ..state.stored import FENCE, Change, Checkpoint, Table, pack, unpack
from .extents import Extents
from .fence import Fence, check_room
from .index import Area, FenceIndex
from .work import within_budget

_decoder: Final = msgspec.msgpack.Decoder(Fence)
_NONE: Final[list[str]] = []


class Fences:
    def __init__(self, table: Table, features: Features, checkpoint: Checkpoint) -> None:
        self.areas: dict[str, Area] = {}
        self.extents: Extents | None = None  # Built when a fence first changes, and kept current from then on.
        self._features, self._checkpoint = features, checkpoint
        self._changes: dict[bytes, bytes | None] = {}
        self._removed: Fence | None = None  # Its exits still need its properties.
        self._edition = 0  # It rises with each change, which voids the locations that were found before.
        self._size = 0
        for _, value in table.scan(FENCE):
            fence = unpack(_decoder, value)
            if fence.geometry == NULL:
                self._removed = fence
            else:
                self.areas[fence.id] = Area(fence)
                self._size += fence.size
        self.index = FenceIndex(self.areas)

    def change(self, fence: Fence) -> bool:
        """Add, replace or remove one. Returns whether that moves any boundary. May raise InvalidEvent."""
        old, new = self.areas.get(fence.id), None if fence.geometry == NULL else Area(fence)
        has_moved = old is None or new is None or not old.has_boundary_of(new)
        if new is None:
            if old is None:
                return False
            fence = self._removed = Fence(fence.id, NULL, old.properties)
            del self.areas[fence.id]
        elif old is not None and not has_moved and (old.digest, old.properties) == (new.digest, new.properties):
            return False
        else:
            check_room(len(self.areas) + (old is None), self._size + new.size - (0 if old is None else old.size))
            self.areas[fence.id] = new
        for area, sign in (old, -1), (new, 1):
            if area is not None:
                self._size += sign * area.size
                self._checkpoint.fences_digest ^= area.digest
        self._checkpoint.fences = len(self.areas)
        self._changes[FENCE + fence.id.encode()] = pack(fence)
        if has_moved:
            self.index.on_change(fence.id)
            self._edition += 1
        return has_moved

    def on_settled(self) -> None:
        """The last change has given all of its crossings."""
        if self._removed is not None:
            self._changes[FENCE + self._removed.id.encode()] = None
            self._removed = None

    def properties_of(self, fence_id: str) -> bytes:
        area, removed = self.areas.get(fence_id), self._removed
        if area is not None:
            return area.properties
        return removed.properties if removed is not None and removed.id == fence_id else NULL

    def locate_ahead(self, events: list[Event]) -> None:
        """Find the fences of these events' points in one call, so that `location_of` has them at hand."""
        try:
            self._locate_points(events)
        except Exception as error:
            as_fault(error)  # Each is tried again alone, and so only the one at fault is dead-lettered.

    def _locate_points(self, events: list[Event]) -> None:
        chosen: list[Location] = []
        for event in events:
            if event.location is None or event.location.edition != self._edition:
                point = point_of(event.geometry)
                if point is not None:
                    event.location = Location(-1, _NONE, point[0], point[1], point[0], point[1])
                    chosen.append(event.location)
        if chosen and self.areas:
            found, fence_ids = self.index.meeting_points([one.west for one in chosen], [one.south for one in chosen])
            for at, fence_id in zip(found, fence_ids):  # noqa: B905 (mypyc compiles zip only without `strict`)
                one = chosen[at]
                if one.fence_ids:
                    one.fence_ids.append(fence_id)
                else:
                    one.fence_ids = [fence_id]
        for one in chosen:
            if len(one.fence_ids) > 1:
                one.fence_ids.sort()
            one.edition = self._edition

    def location_of(self, state: Event) -> Location | None:
        """None if its geometry is null or empty."""
        if state.location is None or state.location.edition != self._edition:
            state.location = None
            self._locate_points([state])
        location, state.location = state.location, None
        if location is not None or state.geometry == NULL:
            return location
        shape = to_shape(state.geometry)
        if shape.is_empty:
            return None
        west, south, east, north = shape.bounds
        with within_budget():
            fence_ids = self.index.meeting(shape)
        return Location(self._edition, fence_ids, west, south, east, north)

    def concerned_by(self, fence_id: str) -> list[str]:
        """The features that are in this fence or may now be, in the order of their ids."""
        extents, area = self.extents or self._read_extents(), self.areas.get(fence_id)
        near = set() if area is None else extents.meeting(*area.bounds)
        return sorted(near | extents.staying_in(fence_id))

    def flush(self, changes: list[Change]) -> None:
        changes += self._changes.items()
        self._changes.clear()

    def _read_extents(self) -> Extents:
        extents = Extents()
        for feature in self._features.all_shown():
            geometry = NULL if feature.current is None else feature.current.geometry
            point = point_of(geometry)
            if point is not None:
                extents.put(feature.id, point[0], point[1], point[0], point[1])
            elif geometry != NULL:
                west, south, east, north = to_shape(geometry).bounds
                extents.put(feature.id, west, south, east, north)
            if feature.tracking is not None and feature.tracking.stays:
                for fence_id in feature.tracking.stays:
                    extents.enter(feature.id, fence_id)
        self.extents = extents
        return extents
