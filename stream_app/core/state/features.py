"""A partition's features in memory. They are read from the table and written back in batches."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final, cast

import msgspec
from mypy_extensions import mypyc_attr

from ..event import DELETE, RESET, Event, empty_event, from_stored, total_size
from ..formats.codecs import NULL
from ..formats.messages import feature_json
from .stored import FEATURE, Census, Change, Erased, StoredFeature, Table, Tracking, pack, unpack

# The memory that a feature takes on top of its stored bytes.
_OVERHEAD_BYTES: Final = 500
# A feature with held events will soon be needed again, so it is never evicted unless it is larger than this.
_SMALL_BYTES: Final = 4096
# The cache is cleared once it has evicted this many times its limit. Otherwise features that have gone silent would
# occupy it for ever.
_TURNOVER: Final = 32
_SWEEP_STEP: Final = 512

feature_decoder: Final = msgspec.msgpack.Decoder(StoredFeature)


@mypyc_attr(acyclic=True)
class Feature:
    __slots__ = (
        "current", "edits", "held", "id", "is_changed", "is_evicted", "is_in_batch", "links", "recent", "recent_keys",
        "revision", "stored_size", "tracking", "was_living",
    )  # fmt: skip

    def __init__(self, feature_id: str, held: list[Event]) -> None:
        self.id = feature_id
        self.held = held  # A heap in the total order. `segments.py` stores these events.
        self.revision = 0
        self.current: Event | None = None  # The last published state. None at first, and after a reset or an erasure.
        self.recent = b""  # A 4-byte checksum for each of the last revisions.
        self.recent_keys = b""  # The same for their idempotency keys.
        self.edits: list[Event] | None = None  # The edits behind `current`. None if it is a single event.
        self.links: dict[str, int] | None = None  # By target id: the page of referrers that lists this feature.
        self.tracking: Tracking | None = None
        self.stored_size = 0  # 0 while the feature has no row in the table.
        self.was_living = False  # Whether its row has a living feature.
        self.is_changed = self.is_evicted = False
        self.is_in_batch = True  # Whether the present batch has loaded or changed the feature.

    def live_state(self) -> Event | None:
        """The feature's state, or None if it is deleted or has expired."""
        state = self.current
        return None if state is None or state.op >= DELETE or self.is_expired() else state

    def last_state(self) -> Event | None:
        """`current`, or the reset that cleared it. None if there is neither, or if format 1 stored that reset."""
        if self.current is None and self.tracking is not None and self.tracking.reset_ns is not None:
            return empty_event(self.id, RESET, self.tracking.reset_ns)
        return self.current

    def is_expired(self) -> bool:
        return self.tracking is not None and self.tracking.is_expired

    def erased(self) -> Erased | None:
        return None if self.tracking is None else self.tracking.erased

    def before_tie(self) -> tuple[int, bytes] | None:
        return None if self.tracking is None else self.tracking.before_tie

    def set_state(self, state: Event | None, is_expired: bool) -> None:
        self.current = state
        if self.tracking is not None:
            self.tracking.is_expired = is_expired

    def tracked(self) -> Tracking:
        """The feature's `tracking`, which is created if there is none."""
        if self.tracking is None:
            self.tracking = Tracking()
        return self.tracking

    def clear(self, erased: Erased | None) -> None:
        """Drop the feature's state and past. Only a feature with an erasure keeps a row, and its revision number."""
        self.current, self.edits, self.recent, self.recent_keys = None, None, b"", b""
        self.tracking = None if erased is None else Tracking(erased=erased)
        if erased is None:
            self.revision = 0

    def json(self) -> bytes:
        return NULL if self.current is None else feature_json(self.current, self.revision)

    def read(self, value: bytes) -> None:
        stored = unpack(feature_decoder, value)
        current, edits = stored.current, stored.edits
        self.current = None if current is None else from_stored(current)
        self.edits = None if edits is None else [from_stored(edit) for edit in edits]
        self.revision, self.links, self.tracking = stored.revision, stored.links, stored.tracking
        self.recent, self.recent_keys = stored.recent, stored.recent_keys
        self.stored_size, self.was_living = len(value), self.live_state() is not None

    def write(self) -> bytes | None:
        """The feature's row, or None if there is nothing to store."""
        self.is_changed, self.was_living = False, self.live_state() is not None
        if self.revision == 0 and self.tracking is None:
            self.stored_size = 0
            return None
        current = None if self.current is None else self.current.stored()
        edits = None if self.edits is None else [edit.stored() for edit in self.edits]
        stored = StoredFeature(self.revision, current, self.recent, self.recent_keys, edits, self.links, self.tracking)
        value = pack(stored)
        self.stored_size = len(value)
        return value


def census_of(rows: Iterable[tuple[bytes, bytes]]) -> Census:
    """Count the rows of features."""
    living = count = size = 0
    for key, value in rows:
        stored = unpack(feature_decoder, value)
        is_expired = stored.tracking is not None and stored.tracking.is_expired
        living += stored.current is not None and not is_expired and from_stored(stored.current).op < DELETE
        count, size = count + 1, size + len(key) + len(value)
    return Census(living, count - living, size)


def prefetch(events: list[Event]) -> int:
    """Read the memory that admitting or settling these events will need. The result is of no use.

    In so short a loop, the processor waits for the cache misses of many events at once, and not for one after another.
    """
    total = 0
    for event in events:
        feature = cast("Feature | None", event.feature)
        if feature is not None:
            total += len(event.geometry) + len(event.properties) + len(feature.id) + len(feature.recent)
            total += 0 if feature.current is None else feature.current.op + len(feature.current.resolution)
            total += feature.held[0].op if feature.held else 0
    return total


class FeatureCache:
    """A cache of features. When full, it evicts the most recently used.

    Most fleets report in turn, so the least recently used feature is the next to be needed.
    """

    def __init__(self, table: Table, bytes_max: int, census: Census | None = None) -> None:
        """`census` is that of the table, and `flush` keeps it current."""
        self._bytes_max, self._census = bytes_max, census or Census()
        self.changed = 0  # How many features the present batch has changed.
        self.large_bytes = 0  # The stored size of the large features that the present batch has loaded.
        self._table = table
        self._cached: dict[str, Feature] = {}
        self._held_of_evicted: dict[str, list[Event]] = {}  # Held events stay in memory when their feature does not.
        self._batch: list[Feature] = []
        self._unfreed: deque[tuple[list[Event], int]] = deque()
        self._bytes = self._evicted_bytes = self._unfreed_bytes = 0

    def load(self, feature_ids: list[str]) -> None:
        """Load the features that are not cached, in one call to the table."""
        missing: list[Feature] = []
        for feature_id in feature_ids:
            if feature_id not in self._cached:
                feature = self._cached[feature_id] = Feature(feature_id, self._held_of_evicted.pop(feature_id, []))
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

    def feature_of(self, event: Event) -> Feature:
        feature = cast("Feature | None", event.feature)
        return self.get(event.feature_id) if feature is None or feature.is_evicted else feature

    def attach(self, events: list[Event]) -> None:
        """Load the features of these events, and point each event to its own."""
        missing: list[Event] = []
        for event in events:
            event.feature = self._cached.get(event.feature_id)
            if event.feature is None:
                missing.append(event)
        self.load([event.feature_id for event in missing])
        for event in missing:
            event.feature = self._cached[event.feature_id]
        prefetch(events)

    def next_after(self, after: str) -> tuple[list[Feature], str | None]:
        """One step of a sweep: the next few features by id, stored or not, and the next `after`, or None at the end."""
        rows = islice(self._table.scan(FEATURE, FEATURE + after.encode() + b"\0"), _SWEEP_STEP)
        new = [feature.id for feature in self._batch if feature.is_changed and not feature.stored_size]
        ids = sorted([key[1:].decode() for key, _ in rows] + [one for one in new if one > after])[:_SWEEP_STEP]
        self.load(ids)
        return [self.get(feature_id) for feature_id in ids], ids[-1] if len(ids) == _SWEEP_STEP else None

    def all_live(self) -> Iterator[Feature]:
        """Every feature that is neither deleted nor expired, in no order. This adds nothing to the cache."""
        for key, value in self._table.scan(FEATURE):
            feature_id = key[1:].decode()
            if feature_id not in self._cached:
                feature = Feature(feature_id, [])
                feature.read(value)
                if feature.live_state() is not None:
                    yield feature
        for feature in self._cached.values():
            if feature.live_state() is not None:
                yield feature

    def held_beside(self, event: Event) -> list[Event]:
        """The heap of the held events of this event's feature, without loading the feature."""
        feature = cast("Feature | None", event.feature)
        if feature is None or feature.is_evicted:
            feature = self._cached.get(event.feature_id)
        return self._held_of_evicted.setdefault(event.feature_id, []) if feature is None else feature.held

    def delay_freeing(self, events: list[Event]) -> None:
        """Keep events alive in the cache's spare room, so that they are freed in the order of their allocation.

        Freeing each when it is replaced would fragment the allocator's free lists, which costs a tenth of the speed.
        """
        size = total_size(events) + 100 * len(events) + 100
        self._unfreed.append((events, size))
        self._unfreed_bytes += size
        while self._unfreed and self._unfreed_bytes > min(self._bytes, self._bytes_max - self._bytes):
            self._unfreed_bytes -= self._unfreed.popleft()[1]

    def mark_changed(self, feature: Feature) -> None:
        if not feature.is_changed:
            feature.is_changed = True
            self.changed += 1
            if not feature.is_in_batch:
                feature.is_in_batch = True
                self._batch.append(feature)

    def flush(self, changes: list[Change]) -> None:
        """Append the changed features to `changes`, and evict features until the cache is within its limit."""
        living = count = size = 0
        while self._batch:
            feature = self._batch.pop()
            feature.is_in_batch = False
            if feature.is_changed:
                size_before, was_living = feature.stored_size, feature.was_living
                key, value = FEATURE + feature.id.encode(), feature.write()
                changes.append((key, value))
                added = int(feature.stored_size > 0) - int(size_before > 0)
                living, count = living + int(feature.was_living) - int(was_living), count + added
                size += feature.stored_size - size_before + added * len(key)
                self._bytes += feature.stored_size - size_before
            if self._bytes > self._bytes_max or not feature.stored_size:
                self._evict(feature)
        if self._evicted_bytes > _TURNOVER * self._bytes_max:
            self._evict_all()
        self.changed = self.large_bytes = 0
        census = self._census
        census.living, census.dead, census.size = (
            census.living + living,
            census.dead + count - living,
            census.size + size,
        )

    def set_bound(self, bytes_max: int) -> None:
        """Change the cache's limit. Call this only between batches."""
        if bytes_max < min(self._bytes_max, self._bytes):
            self._evict_all()
        self._bytes_max = bytes_max

    def _evict_all(self) -> None:
        for feature in list(self._cached.values()):
            if not feature.is_in_batch:
                self._evict(feature)
        self._evicted_bytes = 0

    def _evict(self, feature: Feature) -> None:
        if feature.held and feature.stored_size <= _SMALL_BYTES:
            return
        del self._cached[feature.id]
        feature.is_evicted = True
        if feature.held:
            self._held_of_evicted[feature.id] = feature.held
            for event in feature.held:
                event.feature = None
        self._bytes -= _OVERHEAD_BYTES + feature.stored_size
        self._evicted_bytes += _OVERHEAD_BYTES + feature.stored_size
