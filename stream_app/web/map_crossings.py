"""The latest crossings, for the map's list. The route is the page's own, and may change with it."""

import threading
import time
from typing import Any

from aiohttp import web
from confluent_kafka import KafkaException, Message

from ..core.formats.codecs import to_json
from ..kafka import clients
from ..kafka.cluster import Cluster
from ..kafka.erasures import Erasures, stored_erasures
from ..kafka.reading import Offsets, read
from ..settings import Settings
from ..ways_out.crossings import Crossing
from ..ways_out.revision import revision_parts
from .present import PRESENT

_LISTED = 50
_OFFSETS_MAX = 4 * _LISTED  # Read of each partition at a time. A transaction's marker takes an offset too.
_EVERY_S, _WITH_NO_TOPIC_EVERY_S = 0.9, 5.0
_ERASURES_EVERY_S = 5.0


def setup(app: web.Application, settings: Settings) -> None:
    app.router.add_get("/map/crossings", _LatestCrossings(settings).answer)


class _LatestCrossings:
    """A request gets what was last read, and starts the next reading. So Kafka is read only while a page is open."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topic_id: str | None = None
        self._reached: Offsets = {}
        self._rows: list[dict[str, Any]] = []  # The newest first.
        self._fault: str | None = None
        self._erased: Erasures = {}
        self._erasure_counts: dict[int, int] = {}  # By partition, when `_erased` was read.
        self._due_at = self._erasures_due_at = 0.0

    async def answer(self, request: web.Request) -> web.Response:
        cluster = request.app[PRESENT].poller.cluster
        if cluster is not None and time.monotonic() >= self._due_at:
            self._due_at = float("inf")
            threading.Thread(target=self._refresh, args=[cluster], name="map-crossings", daemon=True).start()
        return web.Response(
            body=to_json({"crossings": self._rows, "fault": self._fault}), content_type="application/json"
        )

    def _refresh(self, cluster: Cluster) -> None:
        began_at = time.monotonic()
        try:
            self._read(cluster)
            self._fault = None
        except Exception as error:
            # An instance with no fences may have no right to this topic. If Kafka is away, the verdict says where.
            is_away = isinstance(error, KafkaException) and not clients.is_forbidden(error)
            cause = "Kafka does not answer." if is_away else clients.explain(error)
            self._fault = self._topic_id and f"The list of crossings has stopped. {cause}"
        finally:
            self._due_at = began_at + (_EVERY_S if self._topic_id else _WITH_NO_TOPIC_EVERY_S)

    def _read(self, cluster: Cluster) -> None:
        topic = cluster.find_topic(self._settings.topic("crossings"))
        if (topic_id := topic.id if topic else None) != self._topic_id:
            self._topic_id, self._reached, self._rows = topic_id, {}, []
        if topic is None:
            return
        rows, ends = list(self._rows), cluster.end_offsets(topic, stable=True)
        if ends != self._reached:
            kept = cluster.start_offsets(topic)
            starts = {n: max(kept[n], self._reached.get(n, 0), end - _OFFSETS_MAX) for n, end in ends.items()}
            rows += [_row(message) for batch in read(self._settings, topic.name, starts, ends) for message in batch]
        erased = self._erasures(cluster) if rows else {}
        rows = [row for row in rows if row["id"] not in erased or row["revision"] > erased[row["id"]].revision]
        self._rows, self._reached = sorted(rows, key=lambda row: row["key"], reverse=True)[:_LISTED], ends

    def _erasures(self, cluster: Cluster) -> Erasures:
        """The topic keeps an erased feature's crossings, and the map must not show them."""
        if time.monotonic() >= self._erasures_due_at:
            counts = {number: checkpoint.erasures for number, checkpoint in cluster.checkpoints().items()}
            if changed := [number for number, count in counts.items() if count != self._erasure_counts.get(number, 0)]:
                self._erased |= stored_erasures(cluster, changed)
            self._erasure_counts, self._erasures_due_at = counts, time.monotonic() + _ERASURES_EVERY_S
        return self._erased


def _row(message: Message) -> dict[str, Any]:
    crossing = Crossing(*revision_parts(message))
    name = crossing.fence_properties.get("name")
    return {
        "key": f"{message.timestamp()[1]:015}-{crossing.partition}-{crossing.offset:020}",  # It sorts as they came.
        "id": crossing.id,
        "revision": crossing.revision,
        "fence": name if name and isinstance(name, str) else crossing.fence_id,
        "crossing": crossing.kind,
        "cause": crossing.cause,
        "observed_at": crossing.__geo_interface__["observed_at"],
    }
