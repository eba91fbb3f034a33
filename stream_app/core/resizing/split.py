"""An old partition's table, as parcels for the new partitions."""

from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec

from ..engine import Engine
from ..event import StoredEvent, from_stored
from ..expiry import is_on
from ..faults import IncompatibleState
from ..records import LogPartition
from ..state import stored
from ..state.stored import FEATURE, FENCE, TARGET, Checkpoint, StoredFeature, Table, Target, Tracking, pack, unpack
from .parcels import CLOCK_MS, Addressed, FeatureRow, FenceRow, HeldEvent, View, Watch

_FEATURES_AT_ONCE = 64
# The first bytes of the keys that are carried, or made again from what is. `!` is the setup, the checkpoint and the
# runtime's own.
_KNOWN = b"".join([
    b"!", FEATURE, FENCE, TARGET, stored.SEGMENT, stored.GONE, stored.WATCHERS, stored.PAGE, stored.SILENCE_TIMER,
    stored.END_TIMER,
])  # fmt: skip
_TIE_SIGNS = {"content": 0, "first": -1, "last": 1}

_features, _targets = msgspec.msgpack.Decoder(StoredFeature), msgspec.msgpack.Decoder(Target)


def disagreement(checkpoints: Sequence[Checkpoint]) -> str | None:
    """What the partitions differ in, if that keeps their features from sharing a partition."""
    first = checkpoints[0]
    if any(one.rules != first.rules for one in checkpoints):
        return "settings"
    if any((one.fences, one.fences_digest) != (first.fences, first.fences_digest) for one in checkpoints):
        return "fences"
    return None


def quiet_ms(engine: Engine, until_ms: int) -> int:
    """How far its log clock lags, if no record came before this append time. It stops short of whatever is due."""
    append_ms, due_ms = engine.checkpoint.append_ms, engine.due_in_ms()
    lag_ms = 0 if append_ms is None else until_ms - append_ms
    return max(0, lag_ms if due_ms is None else min(lag_ms, due_ms - 1))


class Split:
    def __init__(self, table: Table, engine: Engine, quiet_ms: int, new_log: LogPartition) -> None:
        self._table, self._engine, self._new_log = table, engine, new_log
        checkpoint, rules = engine.checkpoint, engine.setup.history[-1][1]
        self._shift_ms = CLOCK_MS - checkpoint.clock_ms - quiet_ms
        # Arrivals count from 0 again, so those of the past become negative. Each feature's keep their order.
        self._read = checkpoint.counts.read
        self._precedence_shift = _TIE_SIGNS[rules.ties] * self._read
        self._silent_from_ms: int | None = None  # No silence counts from before this. None while expiry is off.
        if is_on(rules):
            self._silent_from_ms = checkpoint.expiry.began_ms + self._shift_ms if checkpoint.expiry else CLOCK_MS
        self._watched: set[tuple[str, int]] = set()

    def parcels(self) -> Iterator[Addressed]:
        """A `View` comes before the features that were published with it."""
        table, engine, new_log = self._table, self._engine, self._new_log
        for first in set(range(256)) - set(_KNOWN):
            for key, _ in table.scan(bytes([first])):
                raise IncompatibleState(f"The stored state has a key that cannot be resized, {key!r}: upgrade.")
        if engine.place.partition == 0:
            for row in table.scan(FENCE):
                yield from ((number, FenceRow(*row)) for number in range(new_log.partitions))
        for event in engine.held.between(0, self._read):
            yield new_log.partition_of(event.feature_id), HeldEvent(self._shifted(event.stored()))
        rows = table.scan(FEATURE)
        while chosen := list(islice(rows, _FEATURES_AT_ONCE)):
            yield from self._features(chosen)
            engine.process([])  # The end of a batch frees what was read.

    def _features(self, rows: list[tuple[bytes, bytes]]) -> list[Addressed]:
        engine, parcels = self._engine, list[Addressed]()
        ids = [key[1:].decode() for key, _ in rows]
        engine.features.load(ids)
        for feature_id, (key, value) in zip(ids, rows, strict=True):
            number, feature = self._new_log.partition_of(feature_id), unpack(_features, value)
            _, revision, headers = engine.last_revision(feature_id) or (None, None, None)
            if feature.current is not None:
                feature.current = self._shifted(feature.current)
            if feature.edits is not None:
                feature.edits = [self._shifted(edit) for edit in feature.edits]
            if revision is not None and self._silent_from_ms is not None and feature.tracking is None:
                feature.tracking = Tracking()
            timer = -1 if feature.tracking is None else self._shift_clocks(feature.tracking)
            linked_in = engine.place.partition if feature.links else None
            for target in feature.links or ():
                parcels += self._watch(target, number)
            row = FeatureRow(key, pack(feature), revision, list(headers) if headers else None, timer, linked_in)
            parcels.append((number, row))
        return parcels

    def _shifted(self, as_stored: StoredEvent) -> StoredEvent:
        event = from_stored(as_stored)
        event.arrival -= self._read
        event.precedence -= self._precedence_shift
        event.held_since_ms += self._shift_ms
        return event.stored()

    def _shift_clocks(self, tracking: Tracking) -> int:
        """Returns its timer. That of a feature's own end is odd, and is on the append time."""
        tracking.applied_ms = max(tracking.applied_ms + self._shift_ms, self._silent_from_ms or 0)
        if tracking.timer >= 0 and tracking.timer % 2 == 0:
            tracking.timer += 2 * self._shift_ms
        return tracking.timer

    def _watch(self, target: str, number: int) -> list[Addressed]:
        if (target, number) in self._watched:
            return []
        self._watched.add((target, number))
        (value,) = self._table.get_many([TARGET + target.encode()])
        known = View(target, unpack(_targets, value or b"").view, self._engine.place.partition)
        return [(number, known), (self._new_log.partition_of(target), Watch(target, number))]
