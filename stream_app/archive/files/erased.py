"""Which rows an erasure covers. Writers remove these rows from the files, and readers skip them until that is done."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrivals import STORED_ARRIVAL
from .catalog import Catalog
from .rows import TIME_COLUMNS, appended_ms, times_ns


class ErasedRows:
    """An erased feature's rows that are dated up to the erasure's time, and all its rows that arrived before it."""

    def __init__(self, until_ns: Mapping[str, int], before: Mapping[str, tuple[int, int]]) -> None:
        """Both are by feature id. `before` has the erasure's own append time and offset, where those are known."""
        self.until_ns, self._before = until_ns, before

    @classmethod
    def pending_in(cls, catalog: Catalog) -> "ErasedRows":
        """The erasures that a progress has recorded, but whose rows may still be in the files."""
        return cls(
            {feature_id: one.erased[feature_id] for one in catalog.partitions for feature_id in one.erasing},
            dict(pair for one in catalog.partitions for pair in one.erasing_before.items()),
        )

    def dropped_from(self, rows: pa.Table) -> pa.Table:
        if not self.until_ns:
            return rows
        indexes = np.flatnonzero(pc.is_in(rows["id"], pa.array(list(self.until_ns), pa.string())))
        some, is_kept = rows.select([*TIME_COLUMNS, *STORED_ARRIVAL]).take(indexes), np.ones(len(rows), bool)
        arrivals = zip(appended_ms(some).tolist(), pc.fill_null(some["log_offset"], -1).to_pylist(), strict=True)
        is_kept[indexes] = [
            time_ns > self.until_ns[feature_id] and arrival >= self._before.get(feature_id, arrival)
            for feature_id, time_ns, arrival in zip(
                some["id"].to_pylist(), times_ns(some).tolist(), arrivals, strict=True
            )
        ]
        return rows if is_kept.all() else rows.filter(is_kept)
