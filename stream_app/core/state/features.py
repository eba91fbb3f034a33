"""A partition's features in memory: read from the table together, written back together, and kept within a bound."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Final

import msgspec
from mypy_extensions import mypyc_attr

from ..event import DELETE, Event, from_stored
from ..formats.codecs import NULL
from ..formats.messages import feature_json
from .stored import FEATURE, Change, Erased, StoredFeature, Table, Tracking, pack, unpack

# What a feature takes in memory beyond its stored bytes.
_OVERHEAD_BYTES: Final = 500
# A feature with held events will soon be needed again, so it is kept past the bound, unless it is larger than this.
_SMALL_BYTES: Final = 4096
# The cache is emptied once it has turned away this many times its bound, or silent features would fill it for good.
_TURNOVER: Final = 32

_decoder: Final = msgspec.msgpack.Decoder(StoredFeature)


@mypyc_attr(acyclic=True)
class Feature:
    __slots__ = (
        "current", "edits", "held", "id", "is_changed", "is_in_batch", "links", "recent", "recent_keys", "revision",
        "stored_size", "tracking",
    )  # fmt: skip

    def __init__(self, feature_id: str, held: list[Event]) -> None:
        self.id = feature_id
        self.held = held  # Its held events, as a heap in the total order. They are stored apart from it.
        self.revision = 0
        self.current: Event | None = None  # What was last published. None at first, and after a reset or an erasure.
        self.recent = b""  # A 4-byte checksum for each of the last revisions.
        self.recent_keys = b""  # The same for their idempotency keys.
        self.edits: list[Event] | None = None  # What `current` is folded from, in order. None if it is one event.
        self.links: dict[str, int] | None = None  # Each feature that it refers to, and the page that lists it there.
        self.tracking: Tracking | None = None
        self.stored_size = 0  # 0 while the table does not have it.
        self.is_changed = False
        self.is_in_batch = True  # Whether this batch has read or changed it.

    def shown(self) -> Event | None:
        """Its state, unless it is deleted or has expired."""
        state = self.current
        return None if state is None or state.op >= DELETE or self.is_expired() else state

    def is_expired(self) -> bool:
        return self.tracking is not None and self.tracking.is_expired

    def erased(self) -> Erased | None:
        return None if self.tracking is None else self.tracking.erased

    def set_state(self, state: Event | None, is_expired: bool) -> None:
        self.current = state
        if self.tracking is not None:
            self.tracking.is_expired = is_expired

    def tracked(self) -> Tracking:
        if self.tracking is None:
            self.tracking = Tracking()
        return self.tracking

    def json(self) -> bytes:
        return NULL if self.current is None else feature_json(self.current, self.revision)

    def read(self, value: bytes) -> None:
        stored = unpack(_decoder, value)
        current, edits = stored.current, stored.edits
        self.current = None if current is None else from_stored(current)
        self.edits = None if edits is None else [from_stored(edit) for edit in edits]
        self.revision, self.links, self.tracking = stored.revision, stored.links, stored.tracking
        self.recent, self.recent_keys = stored.recent, stored.recent_keys
        self.stored_size = len(value)

    def write(self) -> bytes:
        current = None if self.current is None else self.current.stored()
        edits = None if self.edits is None else [edit.stored() for edit in self.edits]
        stored = StoredFeature(self.revision, current, self.recent, self.recent_keys, edits, self.links, self.tracking)
        value = pack(stored)
        self.stored_size, self.is_changed = len(value), False
        return value


class Features:
    """Past the bound it forgets the features that were just used, and not the oldest. Most fleets report in turn, so
    the oldest is the next to be needed.
    """

    def __init__(self, table: Table, bytes_max: int) -> None:
        self._bytes_max = bytes_max
        self.changed = 0  # How many this batch has changed.
        self.large_bytes = 0  # Of the large features that this batch has read.
        self._table = table
        self._cached: dict[str, Feature] = {}
        self._held_apart: dict[str, list[Event]] = {}  # The held events of features that are not in memory.
        self._batch: list[Feature] = []
        self._kept: deque[tuple[list[Event], int]] = deque()
        self._bytes = self._forgotten_bytes = self._kept_bytes = 0

    def load(self, feature_ids: list[str]) -> None:
        """Read those that are not in memory, in one call to the table."""
        missing: list[Feature] = []
        for feature_id in feature_ids:
            if feature_id not in self._cached:
                feature = self._cached[feature_id] = Feature(feature_id, self._held_apart.pop(feature_id, []))
                missing.append(feature)
        if not missing:
            return
        values = self._table.get_many([FEATURE + feature.id.encode() for feature in missing])
        for feature, value in zip(missing, values):  # noqa: B905 (mypyc compiles zip only without `strict`)
            if value is not None:
                feature.read(value)
            self._bytes += _OVERHEAD_BYTES + feature.stored_size
            if feature.stored_size > _SMALL_BYTES:
                self.large_bytes += feature.stored_size
        self._batch += missing

    def get(self, feature_id: str) -> Feature:
        feature = self._cached.get(feature_id)
        if feature is None:
            self.load([feature_id])
            return self._cached[feature_id]
        return feature

    def ids_after(self, after: str, count: int) -> list[str]:
        """The next features' ids in their order, with those that are new in this batch."""
        rows = islice(self._table.scan(FEATURE, FEATURE + after.encode() + b"\0"), count)
        new = [feature.id for feature in self._batch if feature.is_changed and not feature.stored_size]
        return sorted([key[1:].decode() for key, _ in rows] + [one for one in new if one > after])[:count]

    def all_shown(self) -> Iterator[Feature]:
        """Each feature that is neither deleted nor expired, in no order. The cache does not keep them."""
        for key, value in self._table.scan(FEATURE):
            feature_id = key[1:].decode()
            if feature_id not in self._cached:
                feature = Feature(feature_id, [])
                feature.read(value)
                if feature.shown() is not None:
                    yield feature
        for feature in self._cached.values():
            if feature.shown() is not None:
                yield feature

    def held_of(self, feature_id: str) -> list[Event]:
        """A feature's `held`, without reading the feature."""
        feature = self._cached.get(feature_id)
        return self._held_apart.setdefault(feature_id, []) if feature is None else feature.held

    def keep_awhile(self, events: list[Event]) -> None:
        """Use the room that is left under the bound to free events in the order in which they were made.

        Freed as they are replaced, they would scatter the allocator's free blocks, which costs a tenth of the speed.
        """
        size = sum([event.size + 100 for event in events]) + 100
        self._kept.append((events, size))
        self._kept_bytes += size
        while self._kept and self._kept_bytes > min(self._bytes, self._bytes_max - self._bytes):
            self._kept_bytes -= self._kept.popleft()[1]

    def mark_changed(self, feature: Feature) -> None:
        if not feature.is_changed:
            feature.is_changed = True
            self.changed += 1
            if not feature.is_in_batch:
                feature.is_in_batch = True
                self._batch.append(feature)

    def flush(self, changes: list[Change]) -> None:
        """Add the changed features to `changes`, and get back within the bound."""
        while self._batch:
            feature = self._batch.pop()
            feature.is_in_batch = False
            if feature.is_changed:
                self._bytes -= feature.stored_size
                changes.append((FEATURE + feature.id.encode(), feature.write()))
                self._bytes += feature.stored_size
            if self._bytes > self._bytes_max or not feature.stored_size:
                self._forget(feature)
        if self._forgotten_bytes > _TURNOVER * self._bytes_max:
            self._forget_all()
        self.changed = self.large_bytes = 0

    def set_bound(self, bytes_max: int) -> None:
        """Call it between batches."""
        if bytes_max < min(self._bytes_max, self._bytes):
            self._forget_all()
        self._bytes_max = bytes_max

    def _forget_all(self) -> None:
        for feature in list(self._cached.values()):
            if not feature.is_in_batch:
                self._forget(feature)
        self._forgotten_bytes = 0

    def _forget(self, feature: Feature) -> None:
        if feature.held and feature.stored_size <= _SMALL_BYTES:
            return
        del self._cached[feature.id]
        if feature.held:
            self._held_apart[feature.id] = feature.held
        self._bytes -= _OVERHEAD_BYTES + feature.stored_size
        self._forgotten_bytes += _OVERHEAD_BYTES + feature.stored_size
