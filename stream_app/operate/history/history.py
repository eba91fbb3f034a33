"""`History`: the public way to ask the archive. The commands and the routes call it too."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date, timedelta
from typing import TYPE_CHECKING

from numpy import integer

from ...core.faults import InvalidEvent
from ...core.formats.parse import to_feature_id
from ...core.formats.times import EARLIEST_NS, LATEST_NS, NS_PER_MS, parse_time
from ...errors import UsageError
from ...kafka.clients import now_ms
from ...settings import Settings
from ...settings.kinds import duration_ms
from ...text import counted
from ...ways_out.archive import require_extra
from ...ways_out.archive.folding import State
from ...ways_out.archive.storage import open_storage
from ...ways_out.revision import Revision
from ...ways_out.view.box import meeting, parse_box
from .answers import Answer, Entry, T, Visit, feature_entry, is_alive, timeline_entry

if TYPE_CHECKING:
    from ...ways_in.fences.files import FenceFiles
    from .timelines import Timelines

Time = date | str | int | float
_Path = str | os.PathLike[str]


class History:
    """Answers from the archive alone, with no broker. Each question sees the archive as it then is.

    A time is a datetime, a date, ISO 8601, an epoch number or "now". One with no zone is in `timezone`.
    With `known_at`, only the events that were appended by then count.
    """

    def __init__(self, archive: Settings | _Path | None = None) -> None:
        """Takes the settings, or an `archive_path`. By default it loads the settings."""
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

        return _answer(Entry, read, timelines)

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
        """The features that lived at this time, in id order: those of `ids`, or all whose ids sort after `after`.

        `max_age` leaves out one whose last event was longer ago than that. `bbox` is west, south, east and north.
        """
        timelines, time_ns = self._timelines(ids, known_at), self._time_ns(time)
        timelines.check_kept(time_ns)
        oldest_ns = EARLIEST_NS if max_age is None else time_ns - span_ns(max_age)
        box = None if bbox is None else parse_box(bbox if isinstance(bbox, str) else ",".join(map(str, bbox)))

        def is_shown(state: State) -> bool:
            return is_alive(state) and state.since_ns >= oldest_ns

        def read() -> Iterator[Entry]:
            states = filter(is_shown, timelines.states(time_ns, time_ns, after=after))
            entries = (feature_entry(state.event) for state in states)
            if box is None:
                return entries
            found = meeting(box, (Revision(entry.id, entry.json, False, -1, -1) for entry in entries))
            return (Entry(one.id, one.json) for one in found)

        return _answer(Entry, read, timelines)

    def visits(
        self,
        fences: "_Path | Sequence[_Path] | FenceFiles",
        ids: Sequence[str | int] | None = None,
        *,
        since: Time | None = None,
        until: Time | None = None,
        known_at: Time | None = None,
    ) -> Answer[Visit]:
        """The stays in the fences of these files that reach into the range, by id and then by entry.

        A stay has its true entry, also one before `since`. An exit after `until` is not known.
        """
        from ...ways_in.fences.files import FenceFiles, read_fences
        from .visits import visits

        timelines, settings = self._timelines(ids, known_at), self._settings
        since_ns, until_ns = self._range(timelines, since, until)
        files = [fences] if isinstance(fences, str | os.PathLike) else fences
        found = files if isinstance(files, FenceFiles) else read_fences([os.fspath(one) for one in files], settings)
        if not found.fences:
            raise UsageError("The files have no fence: give polygons, or points with a `radius` in metres.")
        stored = None if "fence_margin" in settings.model_fields_set else timelines.catalog.rules()
        margin_m = (stored or settings.rules).fence_margin_m
        answer = _answer(Visit, lambda: visits(timelines, found.fences, margin_m, since_ns, until_ns), timelines)
        if found.rejected:
            answer.warnings.append(f"The answer leaves out {counted(found.rejected, 'rejected fence')}.")
        return answer

    def _timelines(self, ids: Sequence[str | int] | None, known_at: Time | None) -> "Timelines":
        from .timelines import Timelines  # It needs the extra, and `import stream_app` must not.

        if isinstance(ids, str | int):
            raise UsageError(
                f"`ids` is the {'text' if isinstance(ids, str) else 'number'} {ids!r}: give a list of ids."
            )
        try:
            chosen = (
                None if ids is None else {to_feature_id(int(one) if isinstance(one, integer) else one) for one in ids}
            )
            "".join(chosen or ()).encode()
        except (InvalidEvent, UnicodeError):
            raise UsageError("An id is wrong: give an integer, or UTF-8 text of 1 to 1024 characters.") from None
        return Timelines(self._storage, chosen, None if known_at is None else self._time_ns(known_at) // NS_PER_MS)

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
    if time == "now":
        return now_ms() * NS_PER_MS
    try:
        time_ns = parse_time(time.isoformat() if isinstance(time, date) else time, settings.rules.zone)
    except InvalidEvent as fault:
        raise UsageError(fault.message.replace("send ISO", "give ISO")) from None
    return min(max(time_ns, EARLIEST_NS), LATEST_NS)


def unknown_ids(history: History, ids: Collection[str]) -> list[str]:
    """Those of which the archive has no event, at any time."""
    states = history._timelines(list(ids), None).states(LATEST_NS, LATEST_NS) if ids else ()
    return sorted(set(ids) - {state.event.feature_id for state in states})


def span_ns(span: timedelta | str) -> int:
    if isinstance(span, timedelta) and span < timedelta(0):
        raise UsageError(f"{span!r} is no length of time: it is negative.")
    try:
        return (
            span // timedelta(microseconds=1) * 1000 if isinstance(span, timedelta) else duration_ms(span) * NS_PER_MS
        )
    except ValueError as error:
        raise UsageError(f"{span!r} is no length of time: {error}.") from None


def _answer(kind: type[T], read: Callable[[], Iterator[T]], timelines: "Timelines") -> Answer[T]:
    return Answer(kind, read, timelines.catalog.read_until_ms(), timelines.warnings())
