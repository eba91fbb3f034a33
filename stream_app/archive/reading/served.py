"""The queries that `serve` needs beyond the public `History`, so that no route has to know the archive's files."""

from collections.abc import Hashable, Iterator
from itertools import chain, dropwhile

from ...core.expiry import is_on
from ...core.formats.times import EARLIEST_NS
from ...core.rules import Rules
from ...ways_out.entry import Entry
from ..files.catalog import NoArchive, OtherArchive
from .answers import Answer, is_alive, timeline_entry
from .history import History, answer_from

__all__ = ["NoArchive", "OtherArchive", "ServedHistory"]


class ServedHistory(History):
    def erasure_stamp(self) -> Hashable:
        """A value that changes when the archive records an erasure, or is replaced by another. This reads no events."""
        catalog = self._catalog()
        return catalog.id, frozenset(catalog.erased().items())

    def extent(self) -> tuple[list[int] | None, list[str]]:
        """The times of the first and last event in milliseconds, or None if there is none; and the warnings of gaps."""
        catalog = self._catalog()
        files = [file for one in catalog.partitions for file in one.files if file.rows != 0]
        ends_us = [min(file.first_us for file in files), max(file.last_us for file in files)] if files else []
        kept_us = catalog.kept_from_us()
        ends_ms = [-(-(end if kept_us is None else max(end, kept_us)) // 1000) for end in ends_us]
        return ends_ms or None, catalog.gap_warnings()

    def expiry_rules(self) -> Rules:
        """The settings' rules if they have expiry, and otherwise the workers' newest, which the archive records."""
        own = self._settings.rules
        return own if is_on(own) else self._catalog().rules() or own

    def lateness_ms(self, feature_id: str, *, last: int) -> dict[int, int | None]:
        """The lateness of the first event at each of the feature's `last` event times, or None if it was not late."""
        from .lateness import lateness_ms  # Imported late, since it needs the extra.

        return lateness_ms(self._timelines(None, None), feature_id, last=last)

    def held_during(self, since_ns: int, until_ns: int, ids: list[str] | None, after: tuple[str, int]) -> Answer[Entry]:
        """The entries that applied at some moment of this span, without deletes, from `after` an id and a time on."""
        timelines = self._timelines(ids, None)
        since_ns = timelines.kept_from_ns if since_ns == EARLIEST_NS else since_ns
        timelines.check_kept(min(since_ns, until_ns))

        def read() -> Iterator[Entry]:
            is_begun = after[0] and (ids is None or after[0] in ids)
            rest = timelines.states(max(since_ns, min(after[1], until_ns)), until_ns, ids=[after[0]], with_ends=True)
            later = timelines.states(since_ns, until_ns, after=after[0], with_ends=True)
            states = chain(dropwhile(lambda state: state.since_ns <= after[1], rest) if is_begun else (), later)
            return map(timeline_entry, filter(is_alive, states))

        return answer_from(Entry, read, timelines)
