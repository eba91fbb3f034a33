"""`History`, the public interface to the archive. The commands and the HTTP routes use it too."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date, timedelta, tzinfo
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from numpy import integer

from ...core.faults import InvalidEvent
from ...core.formats.times import EARLIEST_NS, LATEST_NS, NS_PER_MS, parse_time
from ...errors import UsageError
from ...kafka.clients import now_ms
from ...settings import Settings
from ...settings.kinds import span_ns
from ...text import counted, is_feature_id
from ...ways_out.entry import Entry, feature_entry
from ...ways_out.view.box import meeting, parse_box
from .. import require_extra
from ..files.catalog import Catalog, check_name
from ..files.storage import open_storage
from .answers import Answer, ReducerResult, T, Visit, is_alive, timeline_entry
from .folding import State

if TYPE_CHECKING:
    from ...core.reducing.fence_history import FenceHistory
    from ...reducers.api import Reducer
    from ...ways_in.fences.files import FenceFiles
    from .timelines import Timelines

Time = date | str | int | float
_Path = str | os.PathLike[str]


class History:
    """Queries the archive, without a broker. Each query sees the archive as it is at that moment.

    A time is a datetime, a date, ISO 8601 text, an epoch number or "now". A time with no zone is in `timezone`. With
    `known_at`, a query counts only the events that were appended by that time.
    """

    def __init__(self, archive: Settings | _Path | None = None) -> None:
        """`archive` is the settings, or an `archive_path`. By default the settings are loaded as for a command."""
        require_extra()
        if not isinstance(archive, Settings):
            archive = Settings.load() if archive is None else Settings.load(archive_path=archive)
        self._settings, self._storage = archive, open_storage(archive.archive_path)

    def timeline(
        self,
        id: str | int | None = None,
        *,
        since: Time | None = None,
        until: Time | None = None,
        known_at: Time | None = None,
    ) -> Answer[Entry]:
        """A feature's entries from `since` to `until`, both included. With no id, every feature's, in id order."""
        timelines = self._timelines(None if id is None else [id], known_at)
        since_ns, until_ns = self._range(timelines, since, until)

        def read() -> Iterator[Entry]:
            states = timelines.states(since_ns, until_ns, with_ends=True)
            return (timeline_entry(state) for state in states if state.since_ns >= since_ns)

        return answer_from(Entry, read, timelines)

    def as_of(
        self,
        time: Time,
        *,
        known_at: Time | None = None,
        max_age: timedelta | str | None = None,
        bbox: Sequence[float] | str | None = None,
        ids: Sequence[str | int] | None = None,
        after: str = "",
    ) -> Answer[Entry]:
        """The features that existed at this time, in id order: those in `ids`, or all that sort after `after`.

        `max_age` omits a feature whose last event was more than that long before `time`. `bbox` is west, south, east
        and north. As of "now", events from a sender whose clock is slightly ahead count too, as they do in `state`.
        """
        timelines, time_ns = self._timelines(ids, known_at), self._time_ns(time)
        oldest_ns = EARLIEST_NS if max_age is None else time_ns - span_ns(max_age)
        time_ns = LATEST_NS if time == "now" else time_ns
        timelines.check_kept(time_ns)
        box = None if bbox is None else parse_box(bbox if isinstance(bbox, str) else ",".join(map(str, bbox)))

        def is_shown(state: State) -> bool:
            return is_alive(state) and state.since_ns >= oldest_ns

        def read() -> Iterator[Entry]:
            states = filter(is_shown, timelines.states(time_ns, time_ns, after=after, active_since_ns=oldest_ns))
            entries = (feature_entry(state.event) for state in states)
            return entries if box is None else meeting(box, entries)

        return answer_from(Entry, read, timelines)

    def visits(
        self,
        fences: "_Path | Sequence[_Path] | FenceFiles | None" = None,
        ids: Sequence[str | int] | None = None,
        *,
        since: Time | None = None,
        until: Time | None = None,
        known_at: Time | None = None,
    ) -> Answer[Visit]:
        """The stays that overlap the range, sorted by id and then by entry.

        They are in the fences of these files, or else in the instance's fences as those were at the time. A stay has
        its true time of entry, even if that is before `since`. An exit after `until` is not reported.
        """
        from .visits import StayFinder

        timelines = self._timelines(ids, known_at)
        span = self._range(timelines, since, until)
        answer = answer_from(Visit, lambda: finder.stays(*span), timelines)
        history = self._fences(fences, timelines, answer, is_needed=True)
        finder = StayFinder(timelines, history, self._settings, answer)
        return answer

    def results(
        self,
        reducer: "str | Reducer[Any]",
        ids: Sequence[str | int] | None = None,
        *,
        known_at: Time | None = None,
        fences: "_Path | Sequence[_Path] | FenceFiles | None" = None,
    ) -> Answer[ReducerResult]:
        """A reducer's results, from one pass over each whole timeline. They are sorted by feature and then by key.

        `reducer` is a name from `reducers`, "visits", "trips", MODULE:FUNCTION, or the reducer itself.
        """
        from ...reducers.loading import logic_of, rules_for
        from .passes import results_of

        timelines = self._timelines(ids, known_at)
        answer = answer_from(ReducerResult, lambda: results_of(timelines, logic, answer), timelines)
        history = self._fences(fences, timelines, answer, is_needed=reducer == "visits")
        logic = logic_of(reducer, self._settings, rules_for(self._settings, timelines.catalog.rules()), history)
        return answer

    def _fences(
        self,
        files: "_Path | Sequence[_Path] | FenceFiles | None",
        timelines: "Timelines",
        answer: Answer[Any],
        *,
        is_needed: bool,
    ) -> "FenceHistory":
        from ...core.reducing.fence_history import FenceHistory
        from ...ways_in.fences.files import FenceFiles, read_fences
        from ..files.fences import ArchivedFences

        if files is None:
            changes = ArchivedFences(self._storage).read_new() if is_needed else []
            if is_needed and not changes:
                raise UsageError("The archive has no fence: give files of them with --fences, or run `fences load`.")
            return FenceHistory(
                one for one in changes if timelines.known_ms is None or one.set_ms <= timelines.known_ms
            )
        if not is_needed:
            raise UsageError("Only `visits` uses fences: leave them out.")
        if not isinstance(files, FenceFiles):
            names = [files] if isinstance(files, str | os.PathLike) else files
            files = read_fences([os.fspath(name) for name in names], self._settings)
        if not files.fences:
            raise UsageError("The files have no fence: give polygons, or points with a `radius` in metres.")
        if files.rejected:
            answer.warnings.append(f"The answer leaves out {counted(files.rejected, 'rejected fence')}.")
        return FenceHistory(replace(fence, set_ms=0) for fence in files.fences)

    def _timelines(self, ids: Sequence[str | int] | None, known_at: Time | None) -> "Timelines":
        from .timelines import Timelines  # Imported late, since `import stream_app` must work without the extra.

        if isinstance(ids, str | int):
            raise UsageError(
                f"`ids` is the {'text' if isinstance(ids, str) else 'number'} {ids!r}: give a list of ids."
            )
        given = [] if ids is None else list(ids)
        if not all(is_feature_id(int(one) if isinstance(one, integer) else one) for one in given):
            raise UsageError("An id is wrong: give an integer, or UTF-8 text of 1 to 1024 characters.")
        known_ms = None if known_at is None else self._time_ns(known_at) // NS_PER_MS
        return Timelines(self._catalog(), None if ids is None else set(map(str, given)), known_ms)

    def _catalog(self) -> Catalog:
        catalog = Catalog.load(self._storage)
        check_name(catalog, self._settings)
        return catalog

    def _time_ns(self, time: Time) -> int:
        return instant_ns(time, self._settings)

    def _range(self, timelines: "Timelines", since: Time | None, until: Time | None) -> tuple[int, int]:
        since_ns = timelines.kept_from_ns if since is None else self._time_ns(since)
        until_ns = LATEST_NS if until is None else self._time_ns(until)
        timelines.check_kept(min(since_ns, until_ns))
        if until_ns < since_ns:
            raise UsageError("`until` is before `since`: swap them.")
        return since_ns, until_ns


def instant_ns(time: Time, settings: Settings) -> int:
    return now_ms() * NS_PER_MS if time == "now" else clamped_time_ns(time, settings.rules.zone)


def clamped_time_ns(time: Time, zone: tzinfo) -> int:
    """A time that a user asks about, moved into the range that an event's time can have."""
    try:
        time_ns = parse_time(time.isoformat() if isinstance(time, date) else time, zone)
    except InvalidEvent as fault:
        raise UsageError(fault.message.replace("send ISO", "give ISO")) from None
    return min(max(time_ns, EARLIEST_NS), LATEST_NS)


def unknown_ids(history: History, ids: Collection[str]) -> list[str]:
    """The ids among these of which the archive has no event at any time."""
    states = history._timelines(list(ids), None).states(LATEST_NS, LATEST_NS) if ids else ()
    return sorted(set(ids) - {state.event.feature_id for state in states})


def answer_from(kind: type[T], read: Callable[[], Iterator[T]], timelines: "Timelines") -> Answer[T]:
    return Answer(kind, read, timelines.catalog.read_until_ms(), timelines.warnings())
