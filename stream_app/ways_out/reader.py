"""`read_revisions`, and the bookmarks that it shares with `read_crossings`."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from typing import Self, TypeVar

import msgspec

from ..errors import StreamAppError, UsageError
from ..kafka.cluster import Cluster
from ..kafka.reading import format_offsets
from ..kafka.topics import Topic, role_with
from ..settings import Settings
from . import following
from .following import StatePosition, Steps
from .revision import Revision, revision_parts

_BOOKMARK = "bookmark-1:"

R = TypeVar("R", bound=Revision)
_Callback = Callable[[], object]


class Bookmarked(Iterator[R]):
    """Yields the records of some steps one by one, and tracks the position after the last one that it yielded."""

    _kind: type[R]

    def __init__(self, steps: Steps, position: StatePosition, on_start_over: _Callback | None = None) -> None:
        self._position = position
        self._offsets = dict(position.offsets)
        self._revisions = self._read(steps, on_start_over)

    @property
    def bookmark(self) -> str:
        """Text to store with your work. Passed as `start`, it resumes after the last record that was returned."""
        position = msgspec.structs.replace(self._position, offsets=self._offsets)
        return _BOOKMARK + msgspec.json.encode(position).decode()

    def __next__(self) -> R:
        return next(self._revisions)

    def close(self) -> None:
        self._revisions.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read(self, steps: Steps, on_start_over: _Callback | None) -> Generator[R, None, None]:
        with closing(steps):
            for step in steps:
                if step.start_over:
                    if on_start_over is None:
                        raise StreamAppError(f'{step.start_over}: drop your copy and read from "start".')
                    on_start_over()
                for message in step.messages:
                    revision = self._kind(*revision_parts(message))
                    self._offsets[revision.partition] = revision.offset + 1
                    yield revision
                self._position, self._offsets = step.position, dict(step.position.offsets)


class Revisions(Bookmarked[Revision]):
    """The iterator that `read_revisions` returns. To stop before its end, close it or use `with`."""

    _kind = Revision


def read_revisions(
    settings: Settings | None = None,
    *,
    start: str | datetime | Mapping[int, int] = "start",
    follow: bool = False,
    results: str | None = None,
    on_start_over: Callable[[], object] | None = None,
) -> Revisions:
    """Read committed revisions, each feature's in order. Without `follow`, stop after those that exist now.

    `start` is "start", "end", the time at which revisions were written, the next offset by partition, or a bookmark. A
    reader that may have missed a delete calls `on_start_over` and reads from the start, or raises if that is None.
    With `results`, it reads the revisions of that reducer's results, and not those of the features.
    """
    cluster, role = Cluster(settings or Settings.load()), role_with(results)
    position = start_position(cluster, cluster.topic(role), start)
    steps = following.follow(cluster, position, role=role, until_caught_up=not follow)
    return Revisions(steps, position, on_start_over)


def start_position(cluster: Cluster, topic: Topic, start: str | datetime | Mapping[int, int]) -> StatePosition:
    if isinstance(start, str) and start.startswith(_BOOKMARK):
        try:
            return msgspec.json.decode(start.removeprefix(_BOOKMARK), type=StatePosition)
        except msgspec.DecodeError:
            raise UsageError("The bookmark is damaged: give the whole text of `bookmark`.") from None
    if isinstance(start, Mapping):
        start = format_offsets(dict(start)) or "start"
    place = start.isoformat() if isinstance(start, datetime) else start
    return StatePosition.at(cluster, topic, place)
