"""One partition's newest rows, which wait in small files until there are enough to add to the day files.

Adding rows every few seconds would rewrite each day file hundreds of times. Queries read the recent files too. These
may repeat rows of the day files, and they can be rebuilt from Kafka if they are lost.
"""

import secrets
from contextlib import suppress

import pyarrow as pa

from ..files.catalog import Catalog
from ..files.errors import DamagedArchive, WriteConflict
from ..files.parquet import StoredFile, encode, read_rows
from ..files.progress import RECENT, RECENT_FOLDER, ArchiveProgress, DataFile, RecentProgress
from ..files.rows import SCHEMA, by_id_and_time
from ..files.storage import remove

# This many files of one generation are merged into one of the next, which limits both the files and the rewriting.
_FILES_PER_MERGE = 6
# A file's number is the progress's `flushes` times this, plus a random part, so that two writers never use one name.
_NUMBERS_PER_FLUSH = 10**9


class RecentFiles:
    def __init__(self, catalog: Catalog, progress: ArchiveProgress) -> None:
        self._catalog, self._storage, self._progress = catalog, catalog.storage, progress

    def add(self, rows: pa.Table) -> None:
        """Store these rows, and then the position."""
        progress, merged, generation = self._progress, list[DataFile](), 1
        if not len(rows):
            self._store()
            return
        files = progress.files_of(RECENT)
        while len(peers := [one for one in files if one.generation == generation]) >= _FILES_PER_MERGE - 1:
            merged, generation = merged + peers, generation + 1
        number = progress.flushes * _NUMBERS_PER_FLUSH + secrets.randbelow(_NUMBERS_PER_FLUSH)
        rows = by_id_and_time(pa.concat_tables([*self._take(merged), rows]))
        content, file = encode(rows, DataFile(RECENT, number, generation, 0, 0, True))
        self._storage.replace(progress.name_of(RECENT, number), content, None)
        progress.relist(file)
        try:
            self._store()
        except WriteConflict:  # The other writer may have erased some of these rows.
            remove(self._storage, progress.name_of(RECENT, number))
            raise
        for old in merged:
            remove(self._storage, progress.name_of(RECENT, old.number))

    def take_all(self) -> list[pa.Table]:
        """Read all recent rows, and unlist their files. Call `remove_flushed` once the progress is stored."""
        return self._take(self._progress.files_of(RECENT))

    def remove_flushed(self) -> None:
        """Remove the files from before the last flush, including those that a crash has left unlisted."""
        progress = self._progress
        if progress.topic is None:  # A `run` writes no recent files.
            return
        # This makes the next commit of a second writer that has not seen the flush fail, and remove its file.
        with suppress(WriteConflict):
            self._store()
        prefix = progress.name_of(RECENT, 0).removesuffix("0.parquet")
        for name in self._storage.names(RECENT_FOLDER):
            number = name.removeprefix(prefix).removesuffix(".parquet")
            if number.isdecimal() and int(number) // _NUMBERS_PER_FLUSH < progress.flushes:
                remove(self._storage, name)

    def _take(self, files: list[DataFile]) -> list[pa.Table]:
        progress = self._progress
        try:
            tables = [read_rows(self._storage, StoredFile(progress, file), SCHEMA.names) for file in files]
        except DamagedArchive as error:
            # Deleting the recent record rewinds to the last flush, from which the log is read again. The delete fails
            # harmlessly if a second writer has changed the record.
            self._storage.replace(progress.recent_name, None, self._catalog.versions[progress.recent_name])
            raise WriteConflict(f"{self._storage.location}/{error.file}") from None
        for file in files:
            progress.unlist(file)
        return [table.cast(SCHEMA) for table in tables]

    def _store(self) -> None:
        one = self._progress
        recent = RecentProgress(one.flushes, one.position, one.last_record, one.read_until_ms, one.files_of(RECENT))
        self._catalog.write(one.recent_name, recent)
