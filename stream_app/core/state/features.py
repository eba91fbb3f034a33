"""The features that a batch is working on, read from the table together and written back together."""

from collections.abc import Container, Iterable

import msgspec

from ..faults import CorruptState
from .stored import FEATURE, Change, Feature, Table, pack

# A feature with held events stays in memory between batches, unless it is larger than this.
_KEPT_BYTES_MAX = 4096

_decode = msgspec.msgpack.Decoder(Feature).decode


class Features:
    def __init__(self, table: Table) -> None:
        self._table = table
        self.loaded: dict[str, Feature] = {}
        self.changed: dict[str, Feature] = {}
        self.loaded_bytes = 0
        self._fresh: list[str] = []
        self._large: list[str] = []

    def load(self, feature_ids: Iterable[str]) -> None:
        loaded = self.loaded
        missing = [feature_id for feature_id in feature_ids if feature_id not in loaded]
        if not missing:
            return
        self._fresh += missing
        values = self._table.get_many([FEATURE + feature_id.encode() for feature_id in missing])
        try:
            for feature_id, value in zip(missing, values, strict=True):
                if value is None:
                    loaded[feature_id] = Feature()
                    continue
                loaded[feature_id] = _decode(value)
                if len(value) > _KEPT_BYTES_MAX:
                    self._large.append(feature_id)
                    self.loaded_bytes += len(value)
        except ValueError as error:
            raise CorruptState(f"unreadable feature: {error}") from None

    def get(self, feature_id: str) -> Feature:
        self.load((feature_id,))
        return self.loaded[feature_id]

    def flush(self, changes: list[Change], *, waiting: Container[str]) -> None:
        """Add the changed features to `changes`, and forget all but those with events waiting."""
        forget = self.loaded.pop
        for feature_id, feature in self.changed.items():
            value = pack(feature)
            changes.append((FEATURE + feature_id.encode(), value))
            if feature_id not in waiting or len(value) > _KEPT_BYTES_MAX:
                forget(feature_id, None)
        for feature_id in self._fresh:
            if feature_id not in waiting:
                forget(feature_id, None)
        for feature_id in self._large:
            forget(feature_id, None)
        self.changed.clear()
        self._fresh, self._large, self.loaded_bytes = [], [], 0
