"""The map's private route for its list of the latest crossings."""

import time
from typing import Any

from aiohttp import web
from confluent_kafka import KafkaException, Message

from ..kafka import clients
from ..kafka.cluster import Cluster
from ..kafka.reading import Offsets, read_records
from ..operate.status.inspection import FAULTS
from ..settings import Settings
from ..ways_out.crossings import Crossing
from ..ways_out.revision import revision_parts
from ..ways_out.view.box import bounds_of, geometry_of
from .map import fence_name
from .pool import Pool
from .present import CurrentFeatureReader
from .responses import json_response
from .source import SOURCE

_LISTED = 50
_OFFSETS_MAX = 4 * _LISTED  # The most offsets read from a partition at a time. Transaction markers use offsets too.
_EVERY_S, _WITH_NO_TOPIC_EVERY_S = 0.9, 5.0


def setup(app: web.Application, settings: Settings) -> None:
    pool = Pool(app, "requests for crossings", threads=1, requests_max=256)
    app.router.add_get("/map/crossings", _LatestCrossings(app[SOURCE].present, pool).answer)


class _LatestCrossings:
    """Kafka is read only while a browser asks, and all browsers share a result for about a second."""

    def __init__(self, present: CurrentFeatureReader, pool: Pool) -> None:
        self._present, self._pool = present, pool
        self._topic_id: str | None = None
        self._reached: Offsets = {}
        self._rows: list[dict[str, Any]] = []  # The newest first.
        self._fault: str | None = None
        self._due_at = 0.0

    async def answer(self, request: web.Request) -> web.Response:
        await self._pool.run(self._refresh)
        rows = [] if self._fault else self._rows  # After a failure, cached rows may be of a feature erased since.
        return json_response({"crossings": rows, "fault": self._fault})

    def _refresh(self) -> None:
        if (began_at := time.monotonic()) < self._due_at:
            return
        try:
            self._read(self._present.poller.connected())
            self._fault = None
        except FAULTS as error:
            # Without fences, the login may be denied this topic, so a failure is shown only once the topic was seen. If
            # Kafka is unreachable, the page's status line has the details.
            is_away = isinstance(error, KafkaException) and not clients.is_forbidden(error)
            cause = "Kafka does not answer." if is_away else clients.explain(error)
            self._fault = self._topic_id and f"The list of crossings has stopped. {cause}"
            began_at = time.monotonic()  # Cache the failure too, so that the waiting requests do not each repeat it.
        self._due_at = began_at + (_EVERY_S if self._topic_id else _WITH_NO_TOPIC_EVERY_S)

    def _read(self, cluster: Cluster) -> None:
        topic = cluster.topic_if_any("crossings")
        if (topic_id := topic.id if topic else None) != self._topic_id:
            self._topic_id, self._reached, self._rows = topic_id, {}, []
        if topic is None:
            return
        rows, ends = list(self._rows), cluster.end_offsets(topic, stable=True)
        if ends != self._reached:
            kept = cluster.start_offsets(topic)
            starts = {n: max(kept[n], self._reached.get(n, 0), end - _OFFSETS_MAX) for n, end in ends.items()}
            rows += map(_row, read_records(cluster.settings, topic.name, starts, ends))
        # The topic still has erased features' crossings.
        erased = self._present.erasures.current(cluster) if rows else {}
        rows = [row for row in rows if row["id"] not in erased or row["revision"] > erased[row["id"]].revision]
        self._rows, self._reached = sorted(rows, key=lambda row: row["key"], reverse=True)[:_LISTED], ends


def _row(message: Message) -> dict[str, Any]:
    crossing = Crossing(*revision_parts(message))
    return {
        # A unique key that sorts by arrival.
        "key": f"{message.timestamp()[1]:015}-{crossing.partition}-{crossing.offset:020}",
        "id": crossing.id,
        "revision": crossing.revision,
        "fence": fence_name(crossing.fence_id, crossing.fence_properties),
        "crossing": crossing.kind,
        "cause": crossing.cause,
        "observed_at": crossing.__geo_interface__["observed_at"],
        "changed_at": crossing.__geo_interface__.get("changed_at"),
        "bbox": bounds_of(geometry_of(crossing.json)) or None,
    }
