"""Finds what an erasure covers in the archive's files."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from ...core.formats.times import NS_PER_MS
from ...core.records import Record
from .arrays import numbers_of
from .catalog import Catalog, DataFile, Progress
from .parquet import StoredFile, read_rows
from .rows import times_ns

_TIME = ("id", "observed_at", "observed_nanos")


def without_erased(rows: pa.Table, erased: Mapping[str, int]) -> pa.Table:
    """`erased` has, by id, the time up to which rows go."""
    pairs = zip(rows["id"].to_pylist(), times_ns(rows).tolist(), strict=True)
    return rows.filter(np.array([one not in erased or time_ns > erased[one] for one, time_ns in pairs], bool))


def reaches_ns(catalog: Catalog, own: Progress, erasures: Mapping[str, Record]) -> dict[str, int]:
    """As in the core: an erasure's append time, or the time of an earlier record's event that is dated after it."""
    reaches = {feature_id: record.timestamp * NS_PER_MS for feature_id, record in erasures.items()}
    first_us = min(reaches.values()) // 1000
    for progress in _sharing_features(catalog, own):
        for file in (file for file in progress.files if file.last_us >= first_us):
            columns = [*_TIME, "appended_at", "log_offset"]
            rows = read_rows(catalog.storage, StoredFile(progress, file), columns, list(erasures))
            appended_ms = numbers_of(rows["appended_at"].cast(pa.int64())).tolist()
            ids, offsets = rows["id"].to_pylist(), rows["log_offset"].to_pylist()
            for feature_id, time_ns, at_ms, offset in zip(
                ids, times_ns(rows).tolist(), appended_ms, offsets, strict=True
            ):
                record = erasures[feature_id]
                is_of_the_log = progress is own and offset is not None
                if offset < record.offset if is_of_the_log else at_ms <= record.timestamp:
                    reaches[feature_id] = max(reaches[feature_id], time_ns)
    return reaches


def files_with_erased(catalog: Catalog, own: Progress, erased: Mapping[str, int]) -> Iterator[StoredFile]:
    """It goes by the files' names, since a writer that died may have left one that no progress lists."""
    names = catalog.storage.names("")
    for progress in _sharing_features(catalog, own):
        listed = {(file.day, file.number): file for file in progress.files}
        for place in progress.own_files(names):
            file = StoredFile(progress, listed.get(place) or DataFile(*place, 0, 0, 0, False))
            rows = read_rows(catalog.storage, file, _TIME, list(erased))
            if len(without_erased(rows, erased)) < len(rows):
                yield file


def _sharing_features(catalog: Catalog, own: Progress) -> list[Progress]:
    """Another log may have had its features on any partition."""
    return [own, *(one for one in catalog.partitions if one.log != own.log)]
