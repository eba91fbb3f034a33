"""Drops the new rows that the archive already has.

An event that is sent again is dropped, unless a worker would apply it again. A worker does so after a reset of the
feature, or, with `ties = "last"`, after another event with the same time and version.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..files.arrivals import STORED_ARRIVAL, arrivals_of, by_feature, resets_among, stored_resets, with_arrivals
from ..files.catalog import Catalog
from ..files.errors import DamagedArchive
from ..files.ids import IdFilter
from ..files.parquet import StoredFile, read_rows
from ..files.progress import RECENT, ArchiveProgress, DataFile
from ..files.rows import IDENTITY, times_ns, times_us

_COLUMNS = [*IDENTITY, *STORED_ARRIVAL]
_OP = IDENTITY.index("op")


class Repeats:
    def __init__(self, catalog: Catalog, own: ArchiveProgress, new: pa.Table) -> None:
        """`new` has all the rows that will be checked. `own` must list no recent files."""
        self._catalog, self._own, self._ranks = catalog, own, catalog.log_ranks()
        self._by_last_arrival = own.rules is not None and own.rules.ties == "last"
        ids = IdFilter(pc.unique(new["id"]).to_pylist())
        resets = list(resets_among(new, self._ranks[own.log], "" if own.topic else own.log))
        for file in self._files(lambda file: file.may_have_resets()):
            with self._unless_foreign_damage(file):
                resets += stored_resets(catalog, [file], ids)
        self._resets = {name: [one.arrival for one in found] for name, found in by_feature(resets).items()}

    def dropped_from(self, rows: pa.Table, last_file: pa.Table, last_name: str) -> pa.Table:
        """The rows that repeat neither a stored row nor an earlier one of `rows`.

        `last_file` is the content of the file `last_name`, which the caller has already read. Other files are read
        here.
        """
        rank, times = self._ranks[self._own.log], rows["observed_at"].combine_chunks()
        last_file = last_file.select(_COLUMNS)
        stored = [with_arrivals(last_file.filter(pc.is_in(last_file["observed_at"], times)), rank)]
        stored += self._possible_repeats(rows, last_name)
        both = pa.concat_tables([*stored, with_arrivals(rows.select(_COLUMNS), rank)])
        both = both.append_column("index", pa.array(np.arange(len(rows) - len(both), len(rows))))
        keys = list(IDENTITY)
        if self._resets or self._by_last_arrival:
            both, keys = both.append_column("turn", pa.array(self._turns(both))), [*keys, "turn"]
        firsts = np.asarray(both.group_by(keys, use_threads=False).aggregate([("index", "min")])["index_min"])
        return rows.take(np.sort(firsts[firsts >= 0]))

    def _possible_repeats(self, rows: pa.Table, except_name: str) -> Iterator[pa.Table]:
        micros = times_us(rows)
        first_us, last_us = micros.min(), micros.max()
        for file in self._files(lambda file: file.first_us <= last_us and first_us <= file.last_us):
            is_near = (file.listed.first_us <= micros) & (micros <= file.listed.last_us)
            if file.name != except_name and is_near.any():
                near = rows.select(["id", "observed_at"]).filter(is_near)
                with self._unless_foreign_damage(file):
                    found = read_rows(
                        self._catalog.storage, file, _COLUMNS, IdFilter(pc.unique(near["id"]).to_pylist())
                    )
                    found = found.filter(pc.is_in(found["observed_at"], near["observed_at"].combine_chunks()))
                    yield with_arrivals(found, self._ranks[file.progress.log])

    def _files(self, is_wanted: Callable[[DataFile], bool]) -> list[StoredFile]:
        """The day files to compare with. Another log's recent rows are left to its own writer, which drops repeats."""
        partitions = self._catalog.sharing_features(self._own)
        return [
            StoredFile(one, file) for one in partitions for file in one.files if is_wanted(file) and file.day != RECENT
        ]

    def _unless_foreign_damage(self, file: StoredFile) -> AbstractContextManager[object]:
        """Ignore damage to another log's file, which would stop every partition. At worst a row is stored twice."""
        return nullcontext() if file.progress is self._own else suppress(DamagedArchive)

    def _turns(self, rows: pa.Table) -> np.ndarray:
        """A number for each row. Two copies of an event get different numbers only if a worker would apply both."""
        turns, times, ids = np.zeros(len(rows), np.int64), times_ns(rows), rows["id"]
        _, group, counts = np.unique(times, return_inverse=True, return_counts=True)
        may_differ = counts[group] > 1
        if not self._by_last_arrival:
            may_differ &= np.asarray(pc.is_in(ids, pa.array(list(self._resets), pa.string())))
        indexes = np.flatnonzero(may_differ)
        some = rows.take(indexes)
        instants = zip(some["id"].to_pylist(), times[indexes].tolist(), some["version"].to_pylist(), strict=True)
        contents = zip(*some.select(IDENTITY).to_pydict().values(), strict=True)
        ordered = sorted(
            ((name, time_ns, version or 0), arrival, index, content)
            for (name, time_ns, version), arrival, index, content in zip(
                instants, arrivals_of(some), indexes.tolist(), contents, strict=True
            )
        )
        for (feature_id, _, _), of_instant in groupby(ordered, lambda row: row[0]):
            resets, turn, reset_turn = self._resets.get(feature_id, []), 0, 0
            before: tuple[int, Sequence[object] | None] | None = None
            for _, arrival, index, content in of_instant:
                now = bisect_right(resets, arrival), content if self._by_last_arrival else None
                if content[_OP] == "reset":
                    turns[index] = reset_turn = now[0] if arrival in resets else reset_turn
                else:
                    turn, before = turn + (now != before), now
                    turns[index] = turn
        return turns
