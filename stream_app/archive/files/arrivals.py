"""The order in which rows arrived, which decides what a reset removes.

From a reset's time on, a feature's state counts only the events that arrived after that reset.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...cancellation import raise_if_cancelled
from .catalog import Catalog
from .ids import IdFilter
from .parquet import StoredFile, read_rows
from .rows import TIME_COLUMNS, appended_ms, times_ns

# The columns that `with_arrivals` reads, and those that it adds.
STORED_ARRIVAL, ARRIVAL = ("appended_at", "log_offset"), ("appended_ms", "log_rank", "place")
RESET_COLUMNS = (*TIME_COLUMNS, "op", "version", *STORED_ARRIVAL)

Arrival = tuple[int, int, int]  # The append time, the log's rank among the logs, and the offset or -1.


class Reset(NamedTuple):
    arrival: Arrival
    time_ns: int
    version: int
    run: str  # The log's name if it is a call of `run`, and otherwise "".


def with_arrivals(rows: pa.Table, log_rank: int) -> pa.Table:
    offsets = np.asarray(pc.fill_null(rows["log_offset"], -1))
    for name, numbers in zip(ARRIVAL, (appended_ms(rows), np.full(len(rows), log_rank), offsets), strict=True):
        rows = rows.append_column(name, pa.array(numbers))
    return rows


def arrivals_of(rows: pa.Table) -> Iterator[Arrival]:
    return zip(*(rows[name].to_pylist() for name in ARRIVAL), strict=True)


def resets_among(rows: pa.Table, log_rank: int, run: str) -> Iterator[tuple[str, Reset]]:
    """The resets in these rows, each with its feature's id. The rows must have the `RESET_COLUMNS`."""
    rows = rows.select(RESET_COLUMNS)
    rows = with_arrivals(rows.filter(pc.equal(rows["op"], "reset")), log_rank)
    columns = rows["id"].to_pylist(), arrivals_of(rows), times_ns(rows).tolist(), rows["version"].to_pylist()
    for feature_id, arrival, time_ns, version in zip(*columns, strict=True):
        yield feature_id, Reset(arrival, time_ns, version or 0, run)


def stored_resets(catalog: Catalog, files: Iterable[StoredFile], ids: IdFilter) -> Iterator[tuple[str, Reset]]:
    ranks = catalog.log_ranks()
    for file in files:
        if file.listed.may_have_resets():
            raise_if_cancelled()
            rows, progress = read_rows(catalog.storage, file, RESET_COLUMNS, ids), file.progress
            yield from resets_among(rows, ranks[progress.log], "" if progress.topic else progress.log)


def by_feature(resets: Iterable[tuple[str, Reset]]) -> dict[str, list[Reset]]:
    """Each feature's resets in arrival order, without redeliveries.

    Each call of `run` starts with no state, so its resets are never redeliveries of another log's.
    """
    found: defaultdict[str, dict[object, Reset]] = defaultdict(dict)
    for feature_id, reset in sorted(resets):
        found[feature_id].setdefault((reset.time_ns, reset.version, reset.run), reset)
    return {feature_id: list(distinct.values()) for feature_id, distinct in found.items()}


def in_force(resets: list[Reset]) -> list[Reset]:
    """A feature's resets, without those that a later arrival with the same or an earlier time overrides."""
    kept: list[Reset] = []
    for reset in resets:
        while kept and kept[-1].time_ns >= reset.time_ns:
            kept.pop()
        kept.append(reset)
    return kept
