"""Removes the rows that an erasure covers from the archive's files."""

from ..files.arrivals import STORED_ARRIVAL
from ..files.catalog import Catalog
from ..files.erased import ErasedRows
from ..files.ids import IdFilter
from ..files.parquet import StoredFile, read_rows
from ..files.progress import FILE_NAME, ArchiveProgress, DataFile
from ..files.rows import TIME_COLUMNS
from .days import DayFiles


def remove_erased(erased: ErasedRows, catalog: Catalog, own: ArchiveProgress) -> None:
    """Rewrite the day files of this partition and of every other log. A file that loses all its rows stays, empty.

    The files are found by listing the storage, since a writer that crashed may have left one that no progress lists.
    Another log's progress is not stored again: readers accept a file that is newer than its entry.
    """
    ids, columns = IdFilter(erased.until_ns), [*TIME_COLUMNS, *STORED_ARRIVAL]
    known = {(one.log, one.partition): one for one in [*catalog.partitions, own]}
    listed = {(*place, file.day, file.number): file for place, one in known.items() for file in one.files}
    for found in filter(None, map(FILE_NAME.fullmatch, catalog.storage.names(""))):
        log, partition, day, number = found["log"], int(found["partition"]), found["day"], int(found["number"])
        if log == own.log and partition != own.partition:
            continue
        progress = known.get((log, partition)) or ArchiveProgress.blank(log, partition)
        file = listed.get((log, partition, day, number)) or DataFile.known_by_name(day, number)
        rows = read_rows(catalog.storage, StoredFile(progress, file), columns, ids)
        if len(erased.dropped_from(rows)) < len(rows):
            DayFiles(catalog, progress).rewrite(file, erased.dropped_from)
