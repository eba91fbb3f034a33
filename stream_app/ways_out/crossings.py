"""The Python reader of `crossings`."""

from collections.abc import Generator, Mapping
from datetime import datetime
from itertools import chain
from typing import Any, Literal

from ..errors import StreamAppError
from ..kafka.cluster import Cluster
from ..kafka.reading import PositionLost, read
from ..kafka.topics import Topic
from ..settings import Settings
from .following import StatePosition, Step
from .reader import Bookmarked, start_position
from .revision import Revision


class Crossing(Revision):
    """A feature's revision, with the fence that it crossed."""

    __slots__ = ()

    @property
    def kind(self) -> Literal["enter", "exit", "dwell", "pass"]:
        kind: Literal["enter", "exit", "dwell", "pass"] = self.__geo_interface__["crossing"]
        return kind

    @property
    def cause(self) -> Literal["moved", "deleted", "expired", "fence_changed"]:
        cause: Literal["moved", "deleted", "expired", "fence_changed"] = self.__geo_interface__["cause"]
        return cause

    @property
    def fence_id(self) -> str:
        return str(self.__geo_interface__["fence"]["id"])

    @property
    def fence_properties(self) -> dict[str, Any]:
        return self.__geo_interface__["fence"]["properties"] or {}

    @property
    def entered_at(self) -> datetime | None:
        """When the stay began. None for a pass."""
        text = self.__geo_interface__["entered_at"]
        return text and datetime.fromisoformat(text)

    def __repr__(self) -> str:
        return f"<Crossing: {self.kind} of {self.fence_id!r} by {self.id!r}>"


class Crossings(Bookmarked[Crossing]):
    """What `read_crossings` returns. Close it, or use `with`, to stop before its end."""

    _kind = Crossing


def read_crossings(
    settings: Settings | None = None, *, start: str | datetime | Mapping[int, int] = "start", follow: bool = False
) -> Crossings:
    """Committed crossings, each feature's in order. It ends after those that exist now, unless `follow` is set.

    `start` is as for `read_revisions`. It raises if retention has removed crossings after that place.
    """
    cluster = Cluster(settings or Settings.load())
    topic = cluster.topic("crossings")
    position = start_position(cluster, topic, start)
    return Crossings(_steps(cluster, topic, position, follow), position, None)


def _steps(cluster: Cluster, topic: Topic, position: StatePosition, follow: bool) -> Generator[Step, None, None]:
    if position.topic_id != topic.id:
        raise StreamAppError(f'The bookmark is not of {topic.name} as it now is: read from "start".')
    offsets, ends = dict(position.offsets), None if follow else cluster.end_offsets(topic)
    batches = read(cluster.settings, topic.name, position.offsets, ends, reached=offsets)
    try:
        for messages in chain(batches, [[]]):
            yield Step(messages, StatePosition(topic.id, dict(offsets), position.as_of_ms), False)
    except PositionLost:
        raise StreamAppError(f'{topic.name} no longer has the next crossings: read the rest from "start".') from None
    finally:
        batches.close()
