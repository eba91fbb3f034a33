"""The fences that the workers have stored, for the routes that show them or ask what is in them."""

import math
import threading
import time
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter

from aiohttp import web
from confluent_kafka import KafkaException

from ..core.fences.area import Area, shared_area
from ..core.fences.fence import Fence
from ..core.formats.codecs import from_json
from ..core.geometry.globe import box_around
from ..errors import StreamAppError
from ..instance.fences import stored_fences
from ..kafka.clients import explain
from ..kafka.cluster import Cluster
from ..settings import Settings
from ..ways_out.property_types import note_column_types
from ..ways_out.view.box import Box, sides
from .pool import Pool
from .responses import Refusal
from .source import SOURCE

_FRESH_S = 2.0
id_of = attrgetter("id")


@dataclass(frozen=True)
class StoredFences:
    digest: tuple[int, int] = (0, 0)  # The count and the digest of the fences, as a checkpoint has them.
    fences: list[Fence] = field(default_factory=list)  # In the order of their ids.
    types: dict[str, list[str]] = field(default_factory=dict)

    def with_id(self, fence_id: str) -> Fence | None:
        at = bisect_left(self.fences, fence_id, key=id_of)
        return self.fences[at] if at < len(self.fences) and self.fences[at].id == fence_id else None

    def area(self, fence_id: str) -> Area:
        if (fence := self.with_id(fence_id)) is None:
            raise Refusal(404, "There is no fence with this id: /collections/fences/items lists them.")
        return shared_area(fence)


class FenceReader:
    def __init__(self, connected: Callable[[], Cluster], pool: Pool) -> None:
        self.pool, self._connected = pool, connected
        self._cached, self._checked_at = StoredFences(), -math.inf
        self._fault: str | None = None
        self._checking = threading.Lock()

    async def current(self) -> StoredFences:
        if self._is_due():
            await self.pool.run(self._refresh)
        if self._fault is not None:
            raise Refusal(503, self._fault, {"Retry-After": "2"})
        return self._cached

    def _is_due(self) -> bool:
        return time.monotonic() - self._checked_at > _FRESH_S

    def _refresh(self) -> None:
        """The result is cached even if the caller has left, so a client that timed out gets the fences on a retry."""
        with self._checking:
            if self._is_due():
                try:
                    self._cached, self._fault = self._read(), None
                except (StreamAppError, KafkaException) as error:
                    self._fault = f"The fences cannot be read. {explain(error)}"
                self._checked_at = time.monotonic()

    def _read(self) -> StoredFences:
        """Every partition has all the fences. Reading them scans one changelog partition, so it needs a new digest."""
        cluster = self._connected()
        checkpoints = cluster.checkpoints()
        if not checkpoints or not (first := checkpoints[min(checkpoints)]).fences:
            return StoredFences()
        if (digest := (first.fences, first.fences_digest)) == self._cached.digest:
            return self._cached
        cached = StoredFences(digest, sorted(stored_fences(cluster, min(checkpoints)).values(), key=id_of))
        for fence in cached.fences:
            note_column_types(cached.types, [from_json(fence.properties) or {}])
        return cached


FENCES = web.AppKey("fences", FenceReader)


def setup(app: web.Application, settings: Settings) -> None:
    pool = Pool(app, "requests for fences", threads=2, requests_max=256)
    app[FENCES] = FenceReader(app[SOURCE].present.poller.connected, pool)


def is_near(fence: Fence, box: Box) -> bool:
    """Whether the fence's bounds, with any radius, intersect the box."""
    west, south, east, north = box_around(*fence.bounds[:2], fence.radius_m) if fence.radius_m else fence.bounds
    return south <= box[3] and north >= box[1] and any(east >= side[0] and west <= side[2] for side in sides(box))
