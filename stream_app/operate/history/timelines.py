"""The states in an archive, as it stood at one moment."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing

from ...core.formats.times import EARLIEST_NS, LATEST_NS
from ...errors import UsageError
from ...kafka.clients import partition_of
from ...text import instant
from ...ways_out.archive.catalog import Catalog, Damaged, Progress, gap_warnings
from ...ways_out.archive.folding import State, fold
from ...ways_out.archive.query import Query
from ...ways_out.archive.storage import Storage


class Timelines:
    def __init__(self, storage: Storage, ids: Collection[str] | None = None, known_ms: int | None = None) -> None:
        """Of these features or of all, from the events that were appended by `known_ms`."""
        self.catalog, self.ids, self._known_ms = Catalog.load(storage), ids, known_ms
        self.catalog.check_whole()

    @property
    def kept_from_ns(self) -> int:
        kept_from_us = self.catalog.kept_from_us()
        return EARLIEST_NS if kept_from_us is None else kept_from_us * 1000

    def warnings(self) -> list[str]:
        partitions = self.partitions(self.ids)
        warnings = gap_warnings(partitions)
        if any(one.topic is None and one.read_until_ms is None for one in partitions):
            warnings.append("A `run` that wrote to the archive has not ended, so some of its events may be missing.")
        return warnings

    def check_kept(self, time_ns: int) -> None:
        if time_ns < self.kept_from_ns:
            raise UsageError(
                f"`archive_retention` has removed what was before {instant(self.kept_from_ns)}: ask about a later time."
            )

    def states(
        self,
        since_ns: int,
        until_ns: int,
        *,
        ids: Collection[str] | None = None,
        after: str = "",
        with_ends: bool = False,
    ) -> Iterator[State]:
        """By id and time: each feature's state at `since_ns`, and its later ones up to and including `until_ns`.

        A feature's last state has its `until_ns` only `with_ends`. Only ids that sort after `after` are given.
        """
        with closing(self._query(ids or self.ids, since_ns, until_ns)) as query:
            going_on = query.choose_next(until_ns) if with_ends and until_ns < LATEST_NS else set()
            for state in fold(query.events(after), query.rules):
                if state.since_ns > until_ns or (state.until_ns is not None and state.until_ns <= since_ns):
                    continue
                if state.until_ns is None and state.event.feature_id in going_on:  # The core refused its next event.
                    yield next(self.states(until_ns, LATEST_NS, ids=[state.event.feature_id]))
                else:
                    yield state

    def _query(self, ids: Collection[str] | None, since_ns: int, until_ns: int) -> Query:
        """If retention trims the archive meanwhile, the files may lack what the catalog listed. It then asks again."""
        while True:
            before, damage = self.catalog, None
            with ExitStack() as stack:
                query = stack.enter_context(closing(Query(before, self.partitions(ids), ids, self._known_ms)))
                try:
                    query.choose(None if since_ns == EARLIEST_NS else since_ns, until_ns)
                except Damaged as error:
                    damage = error
                now = Catalog.load(before.storage)
                if now.kept_from_us() == before.kept_from_us() and _listed(before) <= _listed(now):
                    if damage is not None:
                        raise damage
                    stack.pop_all()
                    return query
            self.catalog = now
            self.check_kept(since_ns)

    def partitions(self, ids: Collection[str] | None) -> list[Progress]:
        if ids is None:
            return self.catalog.partitions
        counts = {one.partitions for one in self.catalog.partitions}
        places = {(count, partition_of(feature_id.encode(), count)) for count in counts for feature_id in ids}
        return [one for one in self.catalog.partitions if (one.partitions, one.partition) in places]


def _listed(catalog: Catalog) -> set[str]:
    return {one.name_of(file.day, file.number) for one in catalog.partitions for file in one.files}
