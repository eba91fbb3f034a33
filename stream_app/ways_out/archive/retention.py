"""`archive_retention`: of the days before it, only the rows that later states are folded from are kept."""

from contextlib import closing

import numpy as np
import pyarrow as pa

from ...core.formats.times import EARLIEST_NS
from .catalog import DAY_US, Catalog, Progress
from .query import Query
from .rows import times_ns
from .writer import PartitionWriter


def trim(catalog: Catalog, progress: Progress, oldest_ms: int) -> None:
    """Trim the whole days before this time. It does nothing until another day is due."""
    kept_from_us = oldest_ms * 1000 // DAY_US * DAY_US
    old = [file for file in progress.files if file.last_us < kept_from_us]
    if not old or (progress.kept_from_us is not None and progress.kept_from_us >= kept_from_us):
        return
    with closing(Query(catalog, [progress])) as query:
        query.choose(kept_from_us * 1000 - 1, kept_from_us * 1000 - 1)
        needed_from = query.first_times()

    def needed(rows: pa.Table) -> pa.Table:
        firsts = np.array([needed_from.get(feature_id, EARLIEST_NS) for feature_id in rows["id"].to_pylist()], np.int64)
        return rows.filter(times_ns(rows) >= firsts)

    # Queries must refuse these days before the first row goes. What a crash leaves is trimmed with the next day.
    writer = PartitionWriter(catalog, progress)
    progress.kept_from_us = kept_from_us
    writer.commit()
    for file in old:
        writer.rewrite(file, needed)
    writer.commit()
