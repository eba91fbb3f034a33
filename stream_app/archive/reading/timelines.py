"""The one reader of the archive: the features' states over a range of time, across all of its logs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from itertools import islice

import pyarrow as pa

from ...core.formats.times import EARLIEST_NS, LATEST_NS
from ...errors import UsageError
from ...kafka.clients import partition_of
from ...text import instant, instant_ms
from ..files.arrivals import ARRIVAL
from ..files.catalog import Catalog
from ..files.errors import DamagedArchive
from ..files.ids import IdFilter
from ..files.parquet import StoredFile, held_in_memory, stored_files
from ..files.progress import RECENT, ArchiveProgress, gap_warnings
from .folding import State, fold
from .query import Query
from .scanner import Scanner

_RANGE_TABLES = "CREATE TABLE since (id TEXT, ms BIGINT); CREATE TABLE ranges (id TEXT, first BIGINT, last BIGINT)"
_ADD_RANGES = """
    INSERT INTO ranges SELECT id, min(time), max(time) FROM step LEFT JOIN since USING (id)
    WHERE ms IS NULL OR appended_ms >= ms GROUP BY id"""


class Timelines:
    def __init__(
        self,
        catalog: Catalog,
        ids: Collection[str] | None = None,
        known_ms: int | None = None,
        only: Callable[[ArchiveProgress], bool] = lambda _: True,
    ) -> None:
        """Reads the features in `ids` or all, as known at `known_ms`, from the partitions that `only` accepts."""
        self.catalog, self.ids, self.known_ms, self._only = catalog, ids, known_ms, only

    @property
    def kept_from_ns(self) -> int:
        kept_from_us = self.catalog.kept_from_us()
        return EARLIEST_NS if kept_from_us is None else kept_from_us * 1000

    @property
    def first_state_ns(self) -> int:
        """The earliest time with known states. Retention keeps those of the nanosecond before the first kept day."""
        return max(EARLIEST_NS, self.kept_from_ns - 1)

    def warnings(self) -> list[str]:
        partitions = self._partitions(self.ids)
        return gap_warnings(partitions) + [
            f"A `run` that began at {instant_ms(one.began_ms)} has not ended, so some of its events may be missing: "
            "if it was killed, repeat it."
            for one in partitions
            if one.topic is None and one.read_until_ms is None and one.files and not one.is_rebuilt
        ]

    def check_kept(self, time_ns: int) -> None:
        if time_ns < self.kept_from_ns:
            raise UsageError(
                f"`archive_retention` has removed what was before {instant(self.kept_from_ns)}: ask about a later time."
            )

    def files(self, ids: Collection[str] | None) -> list[StoredFile]:
        """The files that may have rows of these features. Recent files are read at once, since a flush removes them."""
        while True:
            try:
                files, storage = stored_files(self._partitions(ids)), self.catalog.storage
                return [held_in_memory(storage, one) if one.listed.day == RECENT else one for one in files]
            except DamagedArchive as error:
                self._reload_catalog(error)

    def states(
        self,
        since_ns: int,
        until_ns: int,
        *,
        ids: Collection[str] | None = None,
        after: str = "",
        active_since_ns: int = EARLIEST_NS,
        with_ends: bool = False,
        with_next: bool = False,
    ) -> Iterator[State]:
        """Each feature's state at `since_ns` and its later states up to and including `until_ns`, by id and time.

        Only ids that sort after `after` are read, and features with no event from `active_since_ns` on may be omitted.
        A feature's last state has its end only `with_ends`, and `with_next` adds the state that follows it. If
        retention or a flush removes a file while the query runs, the query restarts for the remaining ids.
        """
        ids, is_done = ids or self.ids, False
        while not is_done:
            files = self.files(ids)
            if since_ns < self.first_state_ns:
                self.check_kept(since_ns)
            with closing(Query(self.catalog, files, IdFilter(ids, after), self.known_ms)) as query:
                ranges = self._ranges(query, files, since_ns, until_ns, active_since_ns, with_ends or with_next)
                for last, with_later_events in ranges:
                    yield from self._states_in(query, since_ns, until_ns, with_later_events, with_next)
                    after, is_done = last or "", last is None

    def time_ranges(self, appended_ms: Mapping[str, int] | None = None) -> dict[str, tuple[int, int]]:
        """By id, the first and last event time. With `appended_ms`, only of its ids' events appended since then."""
        ids, oldest_ms = appended_ms or self.ids, min((appended_ms or {"": 0}).values())
        while True:
            files = [one for one in self.files(ids) if one.listed.rows is None or one.listed.appended_ms >= oldest_ms]
            with closing(Scanner(self.catalog, files, self.known_ms)) as scanner:
                scanner.sql.execute(_RANGE_TABLES)
                if appended_ms:
                    scanner.load("since", pa.table({"id": list(appended_ms), "ms": list(appended_ms.values())}))
                try:
                    scanner.scan(_ADD_RANGES, scanner.between(EARLIEST_NS, LATEST_NS), IdFilter(ids), ARRIVAL[:1])
                except DamagedArchive as error:
                    self._reload_catalog(error)
                    continue
                rows = scanner.sql.sql("SELECT id, min(first), max(last) FROM ranges GROUP BY id").fetchall()
                return {feature_id: (first_ns, last_ns) for feature_id, first_ns, last_ns in rows}

    def _ranges(
        self, query: Query, files: list[StoredFile], since_ns: int, until_ns: int, active_since_ns: int, with_ends: bool
    ) -> Iterator[tuple[str | None, set[str]]]:
        """Each range's last id, and its features with later events. Ends early if the catalog had to be reloaded."""
        catalog = self.catalog
        try:
            if active_since_ns > EARLIEST_NS:
                query.keep_active_between(active_since_ns, until_ns)
            query.note_resets(files, until_ns)
            for ids, last in query.ranges(since_ns, until_ns):
                with_later_events = query.choose_next(ids, until_ns) if with_ends and until_ns < LATEST_NS else set()
                if (now := Catalog.load(catalog.storage)).kept_from_us() != catalog.kept_from_us():
                    self.catalog = now
                    return
                yield last, with_later_events
        except DamagedArchive as error:
            self._reload_catalog(error)

    def _states_in(
        self, query: Query, since_ns: int, until_ns: int, with_later_events: set[str], with_next: bool
    ) -> Iterator[State]:
        for state in fold(query.events(since_ns), query.rules):
            if state.until_ns is not None and state.until_ns <= since_ns:
                continue
            if state.since_ns > until_ns:
                yield from [state] if with_next else []
            elif state.until_ns is None and state.event.feature_id in with_later_events:  # The core rejected those.
                yield from islice(self.states(until_ns, LATEST_NS, ids=[state.event.feature_id]), 1 + with_next)
            else:
                yield state

    def _reload_catalog(self, error: DamagedArchive) -> None:
        """Reload the catalog after a file could not be read. Raises `error` unless that file is no longer listed."""
        self.catalog = Catalog.load(self.catalog.storage)
        if any(file.name == error.file for file in stored_files(self.catalog.partitions)):
            raise error

    def _partitions(self, ids: Collection[str] | None) -> list[ArchiveProgress]:
        partitions = list(filter(self._only, self.catalog.partitions))
        if ids is None:
            return partitions
        counts = {one.partitions for one in partitions} - {0}
        places = {(count, partition_of(feature_id.encode(), count)) for count in counts for feature_id in ids}
        return [one for one in partitions if not one.partitions or (one.partitions, one.partition) in places]
