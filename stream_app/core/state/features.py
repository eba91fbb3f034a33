"""A partition's features in memory: read from the table together, written back together, and kept within a bound."""

from collections.abc import Container
from typing import Final, final

import msgspec
from mypy_extensions import mypyc_attr

from ..event import Event, from_stored
from ..formats.codecs import NULL
from ..formats.messages import feature_json
from .stored import FEATURE, Change, StoredFeature, Table, pack, unpack

# What a feature takes in memory beyond its stored bytes.
_OVERHEAD_BYTES: Final = 450
# A feature with held events will soon be needed again, so it is kept past the bound, unless it is larger than this.
_SMALL_BYTES: Final = 4096
# The cache is emptied once it has turned away this many times its bound, or silent features would fill it for good.
_TURNOVER: Final = 32

_decoder: Final = msgspec.msgpack.Decoder(StoredFeature)


@final
@mypyc_attr(acyclic=True)
class Feature:
    __slots__ = ("current", "edits", "id", "is_changed", "links", "recent", "recent_keys", "revision", "stored_size")

    def __init__(self, feature_id: str) -> None:
        self.id = feature_id
        self.revision = 0
        self.current: Event | None = None  # What was last published. None before the first event and after a reset.
        self.recent = b""  # A 4-byte checksum for each of the last revisions.
        self.recent_keys = b""  # The same for their idempotency keys.
        self.edits: list[Event] | None = None  # What `current` is folded from, in order. None if it is one event.
        self.links: dict[str, int] | None = None  # Each feature that it refers to, and the page that lists it there.
        self.stored_size = 0  # 0 while the table does not have it.
        self.is_changed = False

    def json(self) -> bytes:
        return NULL if self.current is None else feature_json(self.current, self.revision)

    def read(self, value: bytes) -> None:
        stored = unpack(_decoder, value)
        current, edits = stored.current, stored.edits
        self.current = None if current is None else from_stored(current)
        self.edits = None if edits is None else [from_stored(edit) for edit in edits]
        self.revision, self.links = stored.revision, stored.links
        self.recent, self.recent_keys = stored.recent, stored.recent_keys
        self.stored_size = len(value)

    def write(self) -> bytes:
        current = None if self.current is None else self.current.stored()
        edits = None if self.edits is None else [edit.stored() for edit in self.edits]
        value = pack(StoredFeature(self.revision, current, self.recent, self.recent_keys, edits, self.links))
        self.stored_size, self.is_changed = len(value), False
        return value


@final
class Features:
    """Past the bound it forgets the features that were just used, and not the oldest. Most fleets report in turn, so
    the oldest is the next to be needed.
    """

    def __init__(self, table: Table, bytes_max: int) -> None:
        self.bytes_max = bytes_max
        self.changed: list[Feature] = []  # In this batch.
        self.large_bytes = 0  # Of the large features that this batch has read.
        self._table = table
        self._cached: dict[str, Feature] = {}
        self._read: list[Feature] = []  # In this batch.
        self._bytes = self._forgotten_bytes = 0

    def load(self, feature_ids: list[str]) -> None:
        """Read those that are not in memory, in one call to the table."""
        missing: list[Feature] = []
        for feature_id in feature_ids:
            if feature_id not in self._cached:
                feature = self._cached[feature_id] = Feature(feature_id)
                missing.append(feature)
        if not missing:
            return
        values = list(self._table.get_many([FEATURE + feature.id.encode() for feature in missing]))
        for index, feature in enumerate(missing):
            value = values[index]
            if value is not None:
                feature.read(value)
            self._bytes += _OVERHEAD_BYTES + feature.stored_size
            if feature.stored_size > _SMALL_BYTES:
                self.large_bytes += feature.stored_size
        self._read += missing

    def get(self, feature_id: str) -> Feature:
        feature = self._cached.get(feature_id)
        if feature is None:
            self.load([feature_id])
            return self._cached[feature_id]
        return feature

    def mark_changed(self, feature: Feature) -> None:
        if not feature.is_changed:
            feature.is_changed = True
            self.changed.append(feature)

    def flush(self, changes: list[Change], held: Container[str]) -> None:
        """Add the changed features to `changes`, and get back within the bound. `held` are those with held events."""
        for feature in self.changed:
            self._bytes -= feature.stored_size
            changes.append((FEATURE + feature.id.encode(), feature.write()))
            self._bytes += feature.stored_size
        for feature in self.changed + self._read:
            is_in_the_way = self._bytes > self.bytes_max or not feature.stored_size
            if is_in_the_way and (feature.stored_size > _SMALL_BYTES or feature.id not in held):
                self._forget(feature.id)
        if self._forgotten_bytes > _TURNOVER * self.bytes_max:
            for feature_id in [feature_id for feature_id in self._cached if feature_id not in held]:
                self._forget(feature_id)
            self._forgotten_bytes = 0
        self.changed, self._read, self.large_bytes = [], [], 0

    def _forget(self, feature_id: str) -> None:
        feature = self._cached.pop(feature_id, None)
        if feature is not None:
            self._bytes -= _OVERHEAD_BYTES + feature.stored_size
            self._forgotten_bytes += _OVERHEAD_BYTES + feature.stored_size
