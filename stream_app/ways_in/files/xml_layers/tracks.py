"""Names the feature of each track, and refuses a name that may stand for two features."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ....core.faults import InvalidEvent, shown
from ....core.formats.times import parse_time
from ...mapping.fields import Fields, placeholders
from ..sources import ReadContext
from ..streams import AmbiguousInput

# The names that apps and receivers give a track that the user has not named.
_DEFAULT_NAME = re.compile(
    r"(morning|lunch|afternoon|evening|night) [a-z -]*(ride|run|walk|hike|swim|ski|row|paddle|workout|activity)"
    r"|(new |current |my |untitled )?(track|activity|route|path)[ _#-]*\d*|active log[ \d]*|untitled|unnamed",
    re.IGNORECASE,
)


class RecordedTrack(NamedTuple):
    name: str | None
    first_time: str | None
    last_time: str | None
    first_position: Sequence[float]


class _Span(NamedTuple):
    file: str
    first_ns: int
    last_ns: int
    first_position: Sequence[float]


@lru_cache(maxsize=8)
def _spans_read_with(mapper: object) -> dict[str, list[_Span]]:
    """The tracks that a command has read, by name. All the files of a command share one mapper."""
    return {}


class TrackIds:
    def __init__(self, context: ReadContext) -> None:
        self._file, self._settings = context.name, context.settings
        self._earlier = _spans_read_with(context.mapper)
        self._id_fields = placeholders(self._settings.id_field or "id")
        self.wants_id = "id" in self._id_fields  # Whether the mapping reads the field `id`.

    def fields(self, tracks: Sequence[RecordedTrack]) -> list[Fields]:
        """For each of a file's tracks, the fields that its fixes get.

        `id` is the track's name, or else the file's. `file` and `track` are there only if `id_field` names them.
        """
        stem = Path(self._file.removesuffix(".gz")).stem
        names = [one.name or (stem if len(tracks) == 1 else f"{stem}-{n}") for n, one in enumerate(tracks, 1)]
        if not (self._settings.id_field or self._settings.fixed_id or self._settings.snapshot):
            self._check(zip(names, tracks, strict=True))
        wanted = {"id", *self._id_fields}
        every = ({"id": name, "file": self._file, "track": number} for number, name in enumerate(names, 1))
        return [{name: value for name, value in fields.items() if name in wanted} for fields in every]

    def _check(self, named: Iterable[tuple[str, RecordedTrack]]) -> None:
        for spans in self._earlier.values():  # A file that is read again, as `poll` does, replaces itself.
            spans[:] = [span for span in spans if span.file != self._file]
        for name, track in named:
            try:
                first_ns, last_ns = sorted(parse_time(time, UTC) for time in (track.first_time, track.last_time))
            except InvalidEvent:
                continue  # The mapping reports each fix that has no valid time.
            span, spans = _Span(self._file, first_ns, last_ns, track.first_position), self._earlier.setdefault(name, [])
            is_default = bool(_DEFAULT_NAME.fullmatch(name.strip()))
            if other := next((one for one in spans if _may_be_two(span, one, is_default)), None):
                where, apart = ("another", "'{file}-{track}'") if other.file == self._file else (other.file, "file")
                raise AmbiguousInput(
                    f"{self._file} has a track with the same name, {shown(name)}, as {where}, and they may be two "
                    f"features: set --id-field {apart} to keep them apart, or --id-field id if they are one."
                )
            spans.append(span)


def _may_be_two(one: _Span, other: _Span, has_default_name: bool) -> bool:
    """Tracks that start with the same fix are one recording, which was saved twice."""
    if (one.first_ns, one.first_position) == (other.first_ns, other.first_position):
        return False
    overlap = one.first_ns < other.last_ns and other.first_ns < one.last_ns
    return overlap or (has_default_name and one.file != other.file)
