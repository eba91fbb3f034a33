"""The Python reader of `crossings`."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from ..errors import StreamAppError
from ..kafka.cluster import Cluster
from ..kafka.reading import PositionLost
from ..settings import Settings
from .following import Steps, read_topic
from .reader import Bookmarked, start_position
from .revision import Revision


class Crossing(Revision):
    """A feature's revision, together with the fence that the feature crossed."""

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
        return self._time("entered_at")

    def __repr__(self) -> str:
        return f"<Crossing: {self.kind} of {self.fence_id!r} by {self.id!r}>"


class Crossings(Bookmarked[Crossing]):
    """The iterator that `read_crossings` returns. To stop before its end, close it or use `with`."""

    _kind = Crossing


def read_crossings(
    settings: Settings | None = None, *, start: str | datetime | Mapping[int, int] = "start", follow: bool = False
) -> Crossings:
    """Read committed crossings, each feature's in order. Without `follow`, stop after those that exist now.

    `start` is as for `read_revisions`. The iterator raises if retention has removed crossings after `start`.
    """
    cluster = Cluster(settings or Settings.load())
    topic = cluster.topic("crossings")
    position = start_position(cluster, topic, start)
    return Crossings(_explaining_loss(read_topic(cluster, "crossings", position, follow=follow), topic.name), position)


def _explaining_loss(steps: Steps, topic: str) -> Steps:
    try:
        yield from steps
    except PositionLost:
        raise StreamAppError(f'{topic} no longer has the next crossings: read the rest from "start".') from None
