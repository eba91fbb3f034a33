"""Applies `archive_retention`. Of older days, it keeps only the rows that later states are folded from."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.formats.times import EARLIEST_NS
from ..files.catalog import Catalog
from ..files.parquet import stored_files
from ..files.progress import DAY_US, RECENT, ArchiveProgress
from ..files.rows import times_ns
from ..files.storage import remove
from ..reading.query import Query
from .writer import PartitionWriter


def trim(catalog: Catalog, progress: ArchiveProgress, oldest_ms: int) -> None:
    """Trim the whole days before this time. This does nothing until a further whole day can be trimmed."""
    kept_from_us = oldest_ms * 1000 // DAY_US * DAY_US
    is_done = progress.kept_from_us is not None and progress.kept_from_us >= kept_from_us
    if is_done or all(file.first_us >= kept_from_us for file in progress.files):
        return
    # Queries must refuse these days before any row is removed. Rows that a crash leaves are trimmed with the next day.
    writer = PartitionWriter(catalog, progress)
    progress.kept_from_us = kept_from_us
    writer.flush()
    sharing = [file for file in stored_files(catalog.sharing_features(progress)) if file.listed.day != RECENT]
    with closing(Query(catalog, stored_files([progress]))) as query:
        query.note_resets(sharing)
        needed_from = query.first_times_needed(kept_from_us * 1000 - 1)

    def needed(rows: pa.Table) -> pa.Table:
        firsts = np.array([needed_from.get(feature_id, EARLIEST_NS) for feature_id in rows["id"].to_pylist()], np.int64)
        return rows.filter((times_ns(rows) >= firsts) | np.asarray(pc.equal(rows["op"], "reset")))

    # A file is emptied, then unlisted, then removed. So a crash leaves neither its rows nor a listed file that is
    # missing.
    old = [file for file in progress.files if file.first_us < kept_from_us]
    emptied = [file for file in old if not writer.day_files.rewrite(file, needed)]
    for file in emptied:
        progress.unlist(file)
    writer.flush()
    for file in emptied:
        remove(catalog.storage, progress.name_of(file.day, file.number))
