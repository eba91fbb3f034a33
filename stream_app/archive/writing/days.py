"""One partition's day files, under `day=…`. Other programs read these too.

New rows are added to their day's last file, which is then replaced atomically. So no row is ever in two files, and a
program can read `day=*/*.parquet` without knowing anything else about the archive.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from ...core.rules import MIB
from ..files.catalog import Catalog
from ..files.errors import WriteConflict
from ..files.parquet import described, encode, read_whole
from ..files.progress import DAY_US, MIXED, ArchiveProgress, DataFile, day_text
from ..files.rows import SCHEMA, by_id_and_time, times_us
from .repeats import Repeats

# A file is full once its rows take this much memory, which is about 150,000 points.
FILE_BYTES = 24 * MIB
# A file is also full once adding to it has rewritten more than `_OLD_ROWS_PER_NEW` old rows for each new one, not
# counting the first `_FREE_ROWS`. This limits write amplification.
_OLD_ROWS_PER_NEW, _FREE_ROWS = 3, 30_000
# A file's overhead equals some hundred rows. So if one flush starts more than `_THIN_DAYS_MAX` days with fewer than
# `_THIN_ROWS` rows each, those days share a file.
_THIN_DAYS_MAX, _THIN_ROWS = 64, 100


class DayFiles:
    """Each method updates `progress.files`. The caller must then store the progress."""

    def __init__(self, catalog: Catalog, progress: ArchiveProgress) -> None:
        self._catalog, self._storage, self._progress = catalog, catalog.storage, progress

    def add(self, rows: pa.Table) -> int:
        """Add the rows to their days' files, without repeats. Returns how many rows were new."""
        days = times_us(rows) // DAY_US
        order = np.argsort(days, kind="stable")
        numbers, starts = np.unique(days[order], return_index=True)
        indexes = dict(zip(map(day_text, numbers.tolist()), np.split(order, starts[1:]), strict=True))
        self._list_orphaned_files([*indexes, MIXED])
        begun = {file.day for file in self._progress.files}
        thin = [day for day, found in indexes.items() if len(found) < _THIN_ROWS and day not in begun]
        if len(thin) > _THIN_DAYS_MAX:
            indexes[MIXED] = np.sort(np.concatenate([indexes.pop(day) for day in thin]))
        repeats, free_rows = Repeats(self._catalog, self._progress, rows), _FREE_ROWS // len(indexes)
        return sum(
            self._add_to_day(day, rows if len(indexes) == 1 else rows.take(found), repeats, free_rows)
            for day, found in indexes.items()
        )

    def rewrite(self, file: DataFile, keep: Callable[[pa.Table], pa.Table]) -> int:
        """Rewrite a file with only the rows that `keep` returns. Returns how many rows remain."""
        while found := read_whole(self._storage, self._progress, file.day, file.number):
            with suppress(WriteConflict):
                kept = keep(found[0])
                if len(kept) < len(found[0]):
                    self._write(kept, *found[1:])
                return len(kept)
        return 0

    def describe(self, file: DataFile) -> None:
        """Complete the entry of a file that format 1 wrote, or of which only the name is known."""
        if found := read_whole(self._storage, self._progress, file.day, file.number):
            self._progress.relist(described(found[1], found[0]))

    def _list_orphaned_files(self, days: list[str]) -> None:
        """List the files that a crashed writer left unlisted, since they may already have the rows to be added."""
        last = {file.day: file.number for file in sorted(self._progress.files, key=lambda file: file.number)}
        for day in days:
            number = last.get(day, 0)
            while found := read_whole(self._storage, self._progress, day, number, columns=[]):
                self._list_if_newer(found[1])
                if not found[1].full:
                    break
                number += 1

    def _add_to_day(self, day: str, rows: pa.Table, repeats: Repeats, free_rows: int) -> int:
        last = max(self._progress.files_of(day), key=lambda file: file.number, default=None)
        number = 0 if last is None else last.number + last.full
        while True:
            with suppress(WriteConflict):
                # A second writer may have written more than the progress lists.
                found = read_whole(self._storage, self._progress, day, number)
                stored, file, version = found or (SCHEMA.empty_table(), DataFile(day, number, 0, 0, 0, False), None)
                if found:
                    self._list_if_newer(file)
                if file.full:
                    number += 1
                    continue
                new = repeats.dropped_from(rows, stored, self._progress.name_of(day, number))
                if len(new):
                    joined = by_id_and_time(pa.concat_tables([stored, new]))
                    is_costly = len(stored) > _OLD_ROWS_PER_NEW * len(new) + free_rows
                    self._write(joined, replace(file, full=is_costly or joined.nbytes >= FILE_BYTES), version)
                return len(new)

    def _list_if_newer(self, file: DataFile) -> None:
        listed = (one.generation for one in self._progress.files_of(file.day) if one.number == file.number)
        if file.generation > next(listed, 0):
            self._progress.relist(file)

    def _write(self, rows: pa.Table, file: DataFile, version: str | None) -> None:
        content, file = encode(rows, replace(file, generation=file.generation + 1))
        self._storage.replace(self._progress.name_of(file.day, file.number), content, version)
        self._progress.relist(file)
