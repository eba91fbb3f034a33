"""Adds one partition's events to the archive.

A *commit* writes new rows to the recent files. A *flush* moves those rows to the day files, and stores the progress.

A flush drops each row that the archive already has, and no other recovery is needed. After a crash, or alongside a
second writer, records are read again from the stored position and add nothing.

An erasure is first recorded in the progress, and then its rows are removed from the files. If a crash interrupts that,
the next flush finishes it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import pyarrow as pa
from msgspec.structs import replace

from ...batches import by_size
from ...core.event import Erasure
from ...core.fences.fence import Fence
from ...core.formats.parse import Parser, event_of
from ...core.records import Record
from ...core.rules import Rules
from ...errors import UsageError
from ..files.catalog import Catalog, with_largest_record_size
from ..files.erased import ErasedRows
from ..files.errors import DamagedArchive, WriteConflict
from ..files.progress import RECENT, ArchiveProgress
from ..files.rows import SCHEMA, to_table
from . import days
from .erasure import remove_erased
from .recent import RecentFiles

_SLICE_BYTES = 384 * 1024
# A flush is postponed by one commit for every `_ROWS_PER_COMMIT` rows that it would rewrite, up to a limit.
_ROWS_PER_COMMIT, _FLUSH_WAIT_MS_MAX = 100, 1_800_000
# Each flush rewrites the whole progress, in which a file's entry takes as many bytes as this many rows.
_ROWS_PER_ENTRY = 5


def begin_log(catalog: Catalog, log: str, topic: str | None, partitions: int, now_ms: int) -> Catalog:
    """Create the progress of each partition of a log, unless it has one that was not rebuilt from file names alone."""
    known = catalog.of_log(log)
    begun = {number: one for number, one in known.items() if one.partitions}
    if len(begun) == partitions:
        return catalog
    after_the_others_ms = max([now_ms, *(one.began_ms + 1 for one in catalog.partitions)])
    began_ms = min((one.began_ms for one in begun.values()), default=after_the_others_ms)
    for number in set(range(partitions)) - set(begun):
        progress = known.get(number) or ArchiveProgress.blank(log, number)
        with suppress(WriteConflict):
            catalog.store(replace(progress, topic=topic, partitions=partitions, began_ms=began_ms))
    return Catalog.load(catalog.storage)


def check_order(catalog: Catalog, rules: Rules) -> None:
    """Raises if these rules order events differently from the archive's, since all are folded in one order."""
    stored = catalog.rules()
    for name in ("order_by", "ties"):
        if stored is not None and (was := getattr(stored, name)) != getattr(rules, name):
            raise UsageError(
                f'The archive at {catalog.storage.location} was made with {name} = "{was}", and these events have '
                f'"{getattr(rules, name)}": give them another `archive_path`.'
            )


class PartitionWriter:
    """After any method has raised, discard the writer, load the catalog again and make a new one."""

    def __init__(
        self, catalog: Catalog, progress: ArchiveProgress, owns: Callable[[str], bool] = lambda _: True
    ) -> None:
        """`owns` says whether a feature belongs to this partition. The workers forward the events of any other."""
        self.progress = progress
        self.added = 0
        self.fences: list[Fence] = []  # The changes that `take` has read, for the caller to archive and clear.
        self.day_files = days.DayFiles(catalog, progress)
        self._catalog, self._owns, self._recent = catalog, owns, RecentFiles(catalog, progress)
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = 0
        self._parser: Parser | None = None
        self._erased = catalog.erased()
        self._has_new_rules = False

    @property
    def is_full(self) -> bool:
        """Whether to flush now, because the buffered rows would fill a file even if a quarter of them are repeats."""
        return self._waiting_bytes >= days.FILE_BYTES * 4 // 3

    def use_rules(self, rules: Rules, appended_ms: int) -> Parser:
        """Record the rules for the records from this append time on, and return their parser."""
        if self._parser is None or self._parser.rules != rules:
            check_order(self._catalog, rules)
            progress, self._parser = self.progress, Parser(rules)
            if (widened := with_largest_record_size(rules, progress.rules)) != progress.rules:
                progress.rules, progress.rules_since_ms, self._has_new_rules = widened, appended_ms, True
        return self._parser

    def take(self, records: Sequence[Record], rules: Rules) -> dict[str, Record]:
        """Buffer the events among these records. Returns the erasures by feature id, to be passed to `erase`."""
        erasures = {}
        for chosen in by_size(records, lambda record: len(record.value or b""), _SLICE_BYTES):
            events, appended_ms = [], []
            for record, item in zip(chosen, self.use_rules(rules, chosen[0].timestamp).parse(chosen), strict=True):
                if (event := event_of(item)) is not None and self._owns(event.feature_id):
                    events.append(event)
                    appended_ms.append(record.timestamp)
                elif isinstance(item, Fence):
                    self.fences.append(replace(item, topic=self.progress.log, offset=record.offset))
                elif isinstance(item, Erasure) and self._owns(item.feature_id):
                    erasures[item.feature_id] = record
            if events:
                self.add(to_table(events, appended_ms, self.progress.partition))
        return erasures

    def add(self, rows: pa.Table) -> None:
        self._waiting.append(rows)
        self._waiting_bytes += rows.nbytes
        if self._waiting_bytes >= 2 * days.FILE_BYTES:  # One batch of large records may be many files' worth.
            self.flush()

    def erase(self, feature_id: str, until_ns: int, appended_ms: int, offset: int) -> None:
        """Have the next flush erase the feature's events dated up to `until_ns`, and all from before `offset`."""
        progress = self.progress
        self._erased[feature_id] = progress.erased[feature_id] = max(until_ns, self._erased.get(feature_id, until_ns))
        progress.erasing_before[feature_id] = max(
            (appended_ms, offset), progress.erasing_before.get(feature_id, (0, 0))
        )
        progress.erasing.append(feature_id)

    def commit(self, every_ms: int) -> None:
        """Store the buffered rows and the position. `every_ms` is how often the caller commits.

        Raises WriteConflict if another writer has changed the position.
        """
        if self._is_flush_due(every_ms):
            self.flush()
        else:
            self._recent.add(self._take_waiting([]))

    def flush(self) -> None:
        """Like `commit`, but moves all rows to the day files, and stores the whole progress."""
        progress = self.progress
        if len(rows := self._take_waiting(self._recent.take_all())):
            self.added += self.day_files.add(rows)
        self._store_progress()
        if progress.erasing:
            erased = {feature_id: self._erased[feature_id] for feature_id in progress.erasing}
            remove_erased(ErasedRows(erased, progress.erasing_before), self._catalog, progress)
            progress.erasing, progress.erasing_before = [], {}
            self._store_progress()

    def describe_files(self) -> None:
        """Complete the entries of the files that format 1 wrote, or of which only the names are known."""
        undescribed = [file for file in self.progress.files if file.rows is None]
        for file in undescribed:
            with suppress(DamagedArchive):  # The damage is reported when a query or a flush needs the file.
                self.day_files.describe(file)
        if sum(file.rows is None for file in self.progress.files) < len(undescribed):
            self.flush()

    def _is_flush_due(self, every_ms: int) -> bool:
        progress, recent = self.progress, self.progress.files_of(RECENT)
        if progress.erasing or self._has_new_rules:
            return True
        size = self._waiting_bytes + sum(file.size for file in recent)
        stored = [file for file in progress.files if file.day != RECENT]
        rewritten = _ROWS_PER_ENTRY * len(stored) + (
            max(stored, key=lambda one: one.appended_ms).rows or 0 if stored else 0
        )
        wait_ms = min(every_ms * (rewritten // _ROWS_PER_COMMIT), _FLUSH_WAIT_MS_MAX)
        has_waited = (progress.read_until_ms or 0) - progress.flushed_ms >= wait_ms
        return size >= days.FILE_BYTES // 2 or (size > 0 and has_waited)

    def _take_waiting(self, recent: list[pa.Table]) -> pa.Table:
        rows = pa.concat_tables([SCHEMA.empty_table(), *recent, *self._waiting])
        self._waiting, self._waiting_bytes = [], 0
        return ErasedRows(self._erased, self.progress.erasing_before).dropped_from(rows)

    def _store_progress(self) -> None:
        progress = self.progress
        progress.flushes, progress.flushed_ms = progress.flushes + 1, progress.read_until_ms or 0
        try:
            self._catalog.store(progress)
        except WriteConflict:
            # The other writer may have erased rows that this one has just written again.
            if missed := dict(Catalog.load(self._catalog.storage).erased().items() - self._erased.items()):
                remove_erased(ErasedRows(missed, {}), self._catalog, progress)
            raise
        self._has_new_rules = False
        self._recent.remove_flushed()
