"""The Python reader: revisions one after another, from a place or a bookmark."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from typing import Self, TypeVar

import msgspec

from ..errors import StreamAppError, UsageError
from ..kafka.clients import now_ms
from ..kafka.cluster import Cluster
from ..kafka.reading import format_offsets
from ..kafka.topics import Topic
from ..settings import Settings
from . import following
from .following import StatePosition, Step
from .revision import Revision, revision_parts

_BOOKMARK = "bookmark-1:"

R = TypeVar("R", bound=Revision)


class Bookmarked(Iterator[R]):
    _kind: type[R]

    def __init__(
        self, steps: Generator[Step, None, None], position: StatePosition, on_start_over: Callable[[], object] | None
    ) -> None:
        self._position = position
        self._offsets = dict(position.offsets)
        self._revisions = self._read(steps, on_start_over)

    @property
    def bookmark(self) -> str:
        """Text to store with your work. Given as `start`, it resumes after the last one that was returned."""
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

    def _read(
        self, steps: Generator[Step, None, None], on_start_over: Callable[[], object] | None
    ) -> Generator[R, None, None]:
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
    """What `read_revisions` returns. Close it, or use `with`, to stop before its end."""

    _kind = Revision


def read_revisions(
    settings: Settings | None = None,
    *,
    start: str | datetime | Mapping[int, int] = "start",
    follow: bool = False,
    on_start_over: Callable[[], object] | None = None,
) -> Revisions:
    """Committed revisions, each feature's in order. It ends after those that exist now, unless `follow` is set.

    `start` is "start", "end", the time at which revisions were written, the next offset by partition, or a bookmark.
    A reader that may have missed a delete calls `on_start_over` and reads from the start. With no callback it raises.
    """
    cluster = Cluster(settings or Settings.load())
    position = start_position(cluster, cluster.topic("state"), start)
    return Revisions(following.follow(cluster, position, until_caught_up=not follow), position, on_start_over)


def start_position(cluster: Cluster, topic: Topic, start: str | datetime | Mapping[int, int]) -> StatePosition:
    if isinstance(start, str) and start.startswith(_BOOKMARK):
        try:
            return msgspec.json.decode(start.removeprefix(_BOOKMARK), type=StatePosition)
        except msgspec.DecodeError:
            raise UsageError("The bookmark is damaged: give the whole text of `bookmark`.") from None
    if isinstance(start, Mapping):
        start = format_offsets(dict(start)) or "start"
    place = start.isoformat() if isinstance(start, datetime) else start
    return StatePosition(topic.id, cluster.resolve_offsets(topic, place), now_ms())
