"""Which of a feature's archived events came after newer ones, and how long after."""

from collections.abc import Iterator

import pyarrow as pa

from ...ways_out.archive.arrays import numbers_of
from ...ways_out.archive.parquet import StoredFile, read_rows
from ...ways_out.archive.rows import times_ns
from .timelines import Timelines

_COLUMNS = ["id", "observed_at", "observed_nanos", "appended_at", "log_offset"]


def lateness_ms(timelines: Timelines, feature_id: str, *, last: int) -> dict[int, int | None]:
    """For the feature's `last` event times: how long after the first newer event that time's first event was appended.

    None if no newer event came before it.
    """
    found: dict[int, int | None] = {}
    first_newer: tuple[int, int] | None = None
    for negated_ns, arrival in sorted(_arrivals(timelines, feature_id, last)):
        if -negated_ns not in found and len(found) < last:
            is_late = first_newer is not None and first_newer < arrival
            found[-negated_ns] = arrival[0] - first_newer[0] if first_newer and is_late else None
            first_newer = min(first_newer or arrival, arrival)
    return found


def _arrivals(timelines: Timelines, feature_id: str, last: int) -> Iterator[tuple[int, tuple[int, int]]]:
    """Each event's negated time, with its append time and offset: of the last days, until they have enough times."""
    files = [StoredFile(one, file) for one in timelines.partitions([feature_id]) for file in one.files]
    times: set[int] = set()
    day = None
    for file in sorted(files, key=lambda file: file.listed.day, reverse=True):
        if len(times) >= last and file.listed.day != day:
            return
        day, rows = file.listed.day, read_rows(timelines.catalog.storage, file, _COLUMNS, [feature_id])
        observed = times_ns(rows).tolist()
        appended = numbers_of(rows["appended_at"].cast(pa.int64())).tolist()
        times.update(observed)
        for time_ns, appended_ms, offset in zip(observed, appended, rows["log_offset"].to_pylist(), strict=True):
            yield -time_ns, (appended_ms, offset or 0)
