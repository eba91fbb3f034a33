"""Splits an old partition's table into resize rows for the new partitions."""

from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec

from ..engine import Engine
from ..event import StoredEvent, from_stored
from ..expiry import is_on
from ..faults import IncompatibleState
from ..records import LogPartition
from ..state import stored
from ..state.features import feature_decoder
from ..state.stored import FEATURE, FENCE, TARGET, Checkpoint, Table, Target, Tracking, pack, unpack
from .rows import CLOCK_MS, Addressed, FeatureRow, FenceRow, HeldEvent, ViewRow, Watch

_FEATURES_AT_ONCE = 64
# The first bytes of the keys that are carried over or rebuilt. `!` starts the setup, the checkpoint and the runtime's
# own keys.
_KNOWN = b"".join([
    b"!", FEATURE, FENCE, TARGET, stored.SEGMENT, stored.GONE, stored.WATCHERS, stored.PAGE, stored.SILENCE_TIMER,
    stored.END_TIMER, stored.DEATH_TIMER,
])  # fmt: skip

_targets = msgspec.msgpack.Decoder(Target)


def disagreement(checkpoints: Sequence[Checkpoint]) -> str | None:
    """Whether the partitions differ in "settings" or in "fences", so that their features cannot share a partition."""
    first = checkpoints[0]
    if any(one.rules != first.rules for one in checkpoints):
        return "settings"
    if any((one.fences, one.fences_digest) != (first.fences, first.fences_digest) for one in checkpoints):
        return "fences"
    return None


def quiet_ms(engine: Engine, until_ms: int) -> int:
    """How far the log clock lags if no record came before `until_ms`, capped just before the next thing that is due."""
    append_ms, due_ms = engine.checkpoint.append_ms, engine.due_in_ms()
    lag_ms = 0 if append_ms is None else until_ms - append_ms
    return max(0, lag_ms if due_ms is None else min(lag_ms, due_ms - 1))


class TableSplitter:
    def __init__(self, table: Table, engine: Engine, quiet_ms: int, new_log: LogPartition) -> None:
        self._table, self._engine, self._new_log = table, engine, new_log
        checkpoint, rules = engine.checkpoint, engine.setup.history[-1][1]
        self._shift_ms = CLOCK_MS - checkpoint.clock_ms - quiet_ms
        # Arrivals count from 0 again, so past arrivals become negative. Each feature's arrivals keep their order.
        self._read = checkpoint.counts.read
        self._precedence_shift = rules.tie_sign * self._read
        # Silence is never counted from before this time. None while expiry is off.
        self._silent_from_ms: int | None = None
        if is_on(rules):
            self._silent_from_ms = checkpoint.expiry.began_ms + self._shift_ms if checkpoint.expiry else CLOCK_MS
        self._watched: set[tuple[str, int]] = set()

    def rows(self) -> Iterator[Addressed]:
        """Yield each row with its new partition. A `ViewRow` comes before the features that were published with it."""
        table, engine, new_log = self._table, self._engine, self._new_log
        for first in set(range(256)) - set(_KNOWN):
            for key, _ in table.scan(bytes([first])):
                raise IncompatibleState(f"The stored state has a key that cannot be resized, {key!r}: upgrade.")
        if engine.place.partition == 0:
            for row in table.scan(FENCE):
                yield from ((number, FenceRow(*row)) for number in range(new_log.partitions))
        for event in engine.held.between(0, self._read):
            yield new_log.partition_of(event.feature_id), HeldEvent(self._shifted(event.stored()))
        features = table.scan(FEATURE)
        while chosen := list(islice(features, _FEATURES_AT_ONCE)):
            yield from self._features(chosen)
            engine.process([])  # Ending a batch evicts the features that were loaded.

    def _features(self, rows: list[tuple[bytes, bytes]]) -> list[Addressed]:
        engine, addressed = self._engine, list[Addressed]()
        ids = [key[1:].decode() for key, _ in rows]
        engine.features.load(ids)
        for feature_id, (key, value) in zip(ids, rows, strict=True):
            number, feature = self._new_log.partition_of(feature_id), unpack(feature_decoder, value)
            _, revision, headers = engine.last_revision(feature_id) or (None, None, None)
            if feature.current is not None:
                feature.current = self._shifted(feature.current)
            if feature.edits is not None:
                feature.edits = [self._shifted(edit) for edit in feature.edits]
            if revision is not None and self._silent_from_ms is not None and feature.tracking is None:
                feature.tracking = Tracking()
            timers = (-1, -1) if feature.tracking is None else self._shift_clocks(feature.tracking)
            linked_in = engine.place.partition if feature.links else None
            for target in feature.links or ():
                addressed += self._watch(target, number)
            row = FeatureRow(key, pack(feature), revision, list(headers) if headers else None, *timers, linked_in)
            addressed.append((number, row))
        return addressed

    def _shifted(self, as_stored: StoredEvent) -> StoredEvent:
        event = from_stored(as_stored)
        event.arrival -= self._read
        event.precedence -= self._precedence_shift
        event.held_since_ms += self._shift_ms
        return event.stored()

    def _shift_clocks(self, tracking: Tracking) -> tuple[int, int]:
        """Shift a feature's log clock times, and return its timers. An odd timer is on the append time, so it stays."""
        tracking.applied_ms = max(tracking.applied_ms + self._shift_ms, self._silent_from_ms or 0)
        if tracking.timer >= 0 and tracking.timer % 2 == 0:
            tracking.timer += 2 * self._shift_ms
        if tracking.died_ms >= 0:
            tracking.died_ms += self._shift_ms
        return tracking.timer, tracking.died_ms

    def _watch(self, target: str, number: int) -> list[Addressed]:
        if (target, number) in self._watched:
            return []
        self._watched.add((target, number))
        (value,) = self._table.get_many([TARGET + target.encode()])
        known = ViewRow(target, unpack(_targets, value or b"").view, self._engine.place.partition)
        return [(number, known), (self._new_log.partition_of(target), Watch(target, number))]
