"""The collection `fences`: those that the workers have taken in."""

import asyncio
import math
import time
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from confluent_kafka import KafkaException
from msgspec import Raw

from ...core.fences.fence import Fence
from ...core.formats.codecs import from_json, to_json
from ...errors import StreamAppError
from ...kafka.clients import explain
from ...kafka.cluster import Cluster
from ...kafka.fences import stored_fences
from ...settings import Settings
from ...ways_out.property_types import note_column_types
from ...ways_out.revision import Revision
from ...ways_out.view.box import sides
from ..access import Refusal
from ..paging import first_page
from .collection import Collection, Page, Types
from .question import Question

_FRESH_S = 2.0
_id_of = attrgetter("id")


@dataclass(frozen=True)
class _Copy:
    digest: tuple[int, int] = (0, 0)  # As the checkpoints have it.
    fences: list[Fence] = field(default_factory=list)  # In the order of their ids.
    types: Types = field(default_factory=dict)


class Fences(Collection):
    id, title = "fences", "Fences"
    description = "The areas whose crossings are reported. A circle is a point with a `radius` in metres."
    own_columns = {"feature_id": ["string"]}  # noqa: RUF012

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cluster: Cluster | None = None
        self._copy, self._checked_at = _Copy(), -math.inf
        self._fault: str | None = None
        self._checking = asyncio.Lock()

    async def property_types(self) -> Types:
        return (await self._current()).types

    async def page(self, question: Question, after: str, limit: int) -> Page:
        fences = (await self._current()).fences
        later = fences[bisect_right(fences, after, key=_id_of) :]
        items, following = await asyncio.to_thread(first_page, question.items(_near(question, later)), limit)
        return Page(items, following is not None, None if question.box or question.equal else len(fences))

    async def one(self, question: Question, item_id: str) -> Page:
        found = [fence for fence in (await self._current()).fences if fence.id == item_id]
        return Page(list(question.items(_near(question, found))))

    async def _current(self) -> _Copy:
        async with self._checking:
            if time.monotonic() - self._checked_at > _FRESH_S:
                try:
                    self._copy, self._fault = await asyncio.to_thread(self._read), None
                except (StreamAppError, KafkaException) as error:
                    self._fault = f"The fences cannot be read. {explain(error)}"
                self._checked_at = time.monotonic()
        if self._fault is not None:
            raise Refusal(503, self._fault, {"Retry-After": "2"})
        return self._copy

    def _read(self) -> _Copy:
        """Every partition has all the fences. Reading them takes a pass over its changelog, so only after a change."""
        cluster = self._cluster = self._cluster or Cluster(self._settings)
        checkpoints = cluster.checkpoints()
        if not checkpoints or not (first := checkpoints[min(checkpoints)]).fences:
            return _Copy()
        if (digest := (first.fences, first.fences_digest)) == self._copy.digest:
            return self._copy
        copy = _Copy(digest, sorted(stored_fences(cluster, min(checkpoints)).values(), key=_id_of))
        for fence in copy.fences:
            note_column_types(copy.types, [from_json(fence.properties) or {}])
        return copy


def _near(question: Question, fences: list[Fence]) -> Iterable[Revision]:
    """As Features, those whose bounds meet the box."""
    boxes = sides(question.box or (-180, -90, 180, 90))
    for fence in fences:
        west, south, east, north = fence.bounds
        if any(east >= box[0] and north >= box[1] and west <= box[2] and south <= box[3] for box in boxes):
            members = {"geometry": Raw(fence.geometry), "properties": Raw(fence.properties)}
            yield Revision(fence.id, to_json({"type": "Feature", "id": fence.id} | members), False, -1, -1)
