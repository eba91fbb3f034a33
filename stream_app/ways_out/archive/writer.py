"""Adds one partition's events to the archive.

New rows never get a file of their own beside a small one: they are joined to their day's last file, which is replaced
whole. So no row is ever in two files, and a program that reads `day=*/*.parquet` needs to know nothing else.

A row that the archive has already is dropped. That is all the recovery there is: after a crash, or beside a second
writer, records are read again from the stored position and change nothing.

An erasure is first stored in the progress, and then its rows are taken out of the files. The next commit goes on with
what a crash leaves of that.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ...core.event import Erasure, Event, Repaired
from ...core.formats.codecs import to_json
from ...core.formats.parse import Parser
from ...core.formats.times import NS_PER_MS
from ...core.records import LogPartition, Record
from ...core.rules import MIB, Rules
from ...errors import UsageError
from .catalog import DAY_US, Catalog, DataFile, Progress, day_text, with_room
from .erasure import files_with_erased, reaches_ns, without_erased
from .parquet import StoredFile, encode, read_rows, read_whole
from .rows import IDENTITY, SCHEMA, times_us, to_table
from .storage import Overtaken

# A file is full once its rows take this much memory. It is about 150,000 points.
FILE_BYTES = 24 * MIB
_SLICE = 1024
_ORDER = ("id", "observed_at", "observed_nanos")


def begin_log(catalog: Catalog, log: str, topic: str | None, partitions: int, now_ms: int) -> Catalog:
    """Give each partition of a log its progress, if it has none. Files that have lost theirs are listed again."""
    storage, begun = catalog.storage, catalog.of_log(log)
    if len(begun) == partitions:
        return catalog
    names, began_ms = storage.names(""), min((one.began_ms for one in begun.values()), default=now_ms)
    for number in set(range(partitions)) - set(begun):
        progress = Progress(log=log, topic=topic, partition=number, partitions=partitions, began_ms=began_ms)
        found = [read_whole(storage, progress, *place, columns=[]) for place in progress.own_files(names)]
        progress.files = [one[1] for one in found if one]
        with suppress(Overtaken):
            storage.replace(progress.name, to_json(progress), None)
    return Catalog.load(storage)


def check_order(catalog: Catalog, rules: Rules) -> None:
    """All of an archive's events are folded in one order."""
    stored = catalog.rules()
    for name in ("order_by", "ties"):
        if stored is not None and (was := getattr(stored, name)) != getattr(rules, name):
            raise UsageError(
                f'The archive at {catalog.storage.location} was made with {name} = "{was}", and these events have '
                f'"{getattr(rules, name)}": give them another `archive_path`.'
            )


class PartitionWriter:
    """Once one of its methods has raised, load the catalog again and make a new one."""

    def __init__(self, catalog: Catalog, progress: Progress, owns: Callable[[str], bool] | None = None) -> None:
        """`owns` says whether a feature belongs to this partition. The workers forward the events of any other."""
        self.progress = progress
        self.added = 0
        self._catalog, self._storage, self._owns = catalog, catalog.storage, owns
        self._version: str | None = catalog.versions[progress.name]
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = 0
        self._parser: Parser | None = None
        self._erased = catalog.erased()
        self._erasures: dict[str, Record] = {}  # Those that were taken since the last commit.

    @property
    def is_full(self) -> bool:
        """Whether it is time to commit: once the rows would fill a file even if a quarter of them are repeats."""
        return self._waiting_bytes >= FILE_BYTES * 4 // 3

    def take(self, records: Sequence[Record], rules: Rules) -> None:
        """Keep the events among these records. Give a negative offset to one that is not from the log."""
        if self._parser is None or self._parser.rules != rules:
            check_order(self._catalog, rules)
            self._parser, self.progress.rules = Parser(rules), with_room(rules, self.progress.rules)
        for start in range(0, len(records), _SLICE):
            chosen, events, appended_ms = records[start : start + _SLICE], [], []
            for record, item in zip(chosen, self._parser.parse(chosen), strict=True):
                event = item.event if isinstance(item, Repaired) else item
                if isinstance(event, Event) and (self._owns is None or self._owns(event.feature_id)):
                    events.append(event)
                    appended_ms.append(record.timestamp)
                elif isinstance(event, Erasure) and (self._owns is None or self._owns(event.feature_id)):
                    self._erasures[event.feature_id] = record
            if events:
                self.add(to_table(events, appended_ms, self.progress.partition))

    def add(self, rows: pa.Table) -> None:
        self._waiting.append(rows)
        self._waiting_bytes += rows.nbytes

    def erase(self, erased: Mapping[str, int]) -> None:
        """From the next commit on, keep no event of these features that is dated at or before its time."""
        for feature_id, until_ns in erased.items():
            if until_ns > self._erased.get(feature_id, until_ns - 1):
                self._erased[feature_id] = self.progress.erased[feature_id] = until_ns
                self.progress.erasing.append(feature_id)

    def commit(self) -> None:
        """Write what was taken, and then `progress`. Raises Overtaken if another writer has moved it meanwhile."""
        erasures, self._erasures = self._erasures, {}
        self.erase({feature_id: record.timestamp * NS_PER_MS for feature_id, record in erasures.items()})
        self._write_waiting()
        if erasures:
            self.erase(reaches_ns(self._catalog, self.progress, erasures))
        self._store_progress()
        if self.progress.erasing:
            self._remove_rows({feature_id: self._erased[feature_id] for feature_id in self.progress.erasing})
            self.progress.erasing = []
            self._store_progress()

    def _write_waiting(self) -> None:
        rows, self._waiting, self._waiting_bytes = pa.concat_tables(self._waiting or [SCHEMA.empty_table()]), [], 0
        rows = without_erased(rows, self._erased) if self._erased else rows
        if len(rows):
            days = times_us(rows) // DAY_US
            order = np.argsort(days, kind="stable")
            numbers, starts = np.unique(days[order], return_index=True)
            for number, indexes in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
                self._add_to_day(day_text(number), rows if len(numbers) == 1 else rows.take(indexes))

    def _store_progress(self) -> None:
        try:
            self._version = self._storage.replace(self.progress.name, to_json(self.progress), self._version)
        except Overtaken:
            # The other writer may have erased rows that this one has just written again.
            if missed := dict(Catalog.load(self._storage).erased().items() - self._erased.items()):
                self._remove_rows(missed)
            raise

    def _remove_rows(self, erased: Mapping[str, int]) -> None:
        """A file that is left with no row stays, empty. Another log's progress needs no word of a newer file."""
        for file in files_with_erased(self._catalog, self.progress, erased):
            writer = self if file.progress is self.progress else PartitionWriter(self._catalog, file.progress)
            while found := read_whole(self._storage, file.progress, file.listed.day, file.listed.number):
                with suppress(Overtaken):
                    writer._write(without_erased(found[0], erased), *found[1:])
                    break

    def rewrite(self, file: DataFile, keep: Callable[[pa.Table], pa.Table]) -> None:
        """Leave in a file only the rows that `keep` returns, and commit. A file with none left is removed."""
        found = read_whole(self._storage, self.progress, file.day, file.number)
        assert found is not None
        (rows, file, version), name = found, self.progress.name_of(file.day, file.number)
        kept = keep(rows)
        # An empty file is written first, so that a crash leaves neither the rows nor a listed file missing.
        written = self._write(kept, file, version) if len(kept) < len(rows) else version
        if not len(kept):
            self._unlist(file)
            self.commit()
            self._storage.replace(name, None, written)

    def _add_to_day(self, day: str, rows: pa.Table) -> None:
        last = max((file for file in self.progress.files if file.day == day), key=lambda f: f.number, default=None)
        number = 0 if last is None else last.number + last.full
        while True:
            with suppress(Overtaken):
                # A writer that died, or a second one, may have left more than the progress lists.
                found = read_whole(self._storage, self.progress, day, number)
                stored, file, version = found or (SCHEMA.empty_table(), DataFile(day, number, 0, 0, 0, False), None)
                if found:
                    self._list(file)
                if file.full:
                    number += 1
                    continue
                new = _without_repeats(rows, [stored.select(IDENTITY), *self._twins_elsewhere(file, rows)])
                if len(new):
                    joined = _sorted(pa.concat_tables([stored, new]))
                    self._write(joined, replace(file, full=joined.nbytes >= FILE_BYTES), version)
                self.added += len(new)
                return

    def _twins_elsewhere(self, last: DataFile, rows: pa.Table) -> Iterable[pa.Table]:
        """From the day's full files and those of other logs, the rows that these could repeat."""
        micros, own = times_us(rows), self.progress
        for progress in [own, *(one for one in self._catalog.partitions if one.log != own.log)]:
            for file in progress.files:
                if file.day == last.day and not (progress is own and file.number == last.number):
                    near = rows.select(["id", "observed_at"]).filter(
                        (file.first_us <= micros) & (micros <= file.last_us)
                    )
                    if len(near):
                        ids = pc.unique(near["id"]).to_pylist()
                        found = read_rows(self._storage, StoredFile(progress, file), IDENTITY, ids)
                        yield found.filter(pc.is_in(found["observed_at"], near["observed_at"].combine_chunks()))

    def _write(self, rows: pa.Table, file: DataFile, version: str | None) -> str | None:
        file = replace(file, generation=file.generation + 1)
        if len(rows):
            file = replace(file, first_us=int(times_us(rows).min()), last_us=int(times_us(rows).max()))
        content, file = encode(rows, file)
        version = self._storage.replace(self.progress.name_of(file.day, file.number), content, version)
        self._list(file)
        return version

    def _list(self, file: DataFile) -> None:
        self._unlist(file)
        self.progress.files.append(file)

    def _unlist(self, file: DataFile) -> None:
        self.progress.files = [one for one in self.progress.files if (one.day, one.number) != (file.day, file.number)]


def owner_test(place: LogPartition) -> Callable[[str], bool]:
    return lru_cache(100_000)(lambda feature_id: place.partition_of(feature_id) == place.partition)


def _sorted(rows: pa.Table) -> pa.Table:
    """Arrow sorts one chunk faster than several. Only the keys are joined for that, which saves a copy of the rows."""
    keys = rows.select(_ORDER).combine_chunks()
    return rows.take(pc.sort_indices(keys, [(name, "ascending") for name in _ORDER]))


def _without_repeats(rows: pa.Table, stored: list[pa.Table]) -> pa.Table:
    """The rows that repeat neither a stored row nor an earlier one of their own."""
    both = pa.concat_tables([*stored, rows.select(IDENTITY)])
    both = both.append_column("index", pa.array(np.arange(len(rows) - len(both), len(rows))))
    firsts = np.asarray(both.group_by(IDENTITY, use_threads=False).aggregate([("index", "min")])["index_min"])
    return rows.take(np.sort(firsts[firsts >= 0]))
