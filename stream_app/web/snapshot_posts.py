"""Posts to the webhook that are snapshots. One thread takes them in turn, since each waits for its transactions."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

from confluent_kafka import KafkaException

from ..errors import StreamAppError, UsageError
from ..kafka.clients import describe, now_ms
from ..kafka.deliveries import ConfirmedWriter
from ..settings import Settings
from ..text import instant
from ..ways_in.async_producer import NotWritten
from ..ways_in.ingester import InputRecord, MappedRecord
from ..ways_in.snapshots import checked_source
from ..ways_in.snapshots.documents import PAGE_DOUBT, content_of, is_page
from ..ways_in.snapshots.layer import Comparison
from ..ways_in.snapshots.mapping import SnapshotMapping
from ..ways_in.snapshots.stored import StoredLayer
from .access import Refusal

log = logging.getLogger(__name__)

# A snapshot cannot be split, so it may have more records than another post.
SNAPSHOT_RECORDS_MAX = 100_000
# Each holds clients and a temporary file. Any other layer is read from Kafka again.
_LAYERS_KEPT = 16

PlaceOf = Callable[[MappedRecord], dict[str, Any]]


class SnapshotPosts:
    def __init__(self, settings: Settings, place_of: PlaceOf) -> None:
        self.mappings = {
            name: SnapshotMapping(settings, log.warning, name)
            for name in (None, *settings.mappings)
            if (settings if name is None else settings.mappings[name]).snapshot
        }
        self.thread = ThreadPoolExecutor(1, "snapshots")
        self._layer = lru_cache(_LAYERS_KEPT)(partial(StoredLayer, settings))
        self._letters, self._place_of = ConfirmedWriter(settings, settings.topic("dead-letter")), place_of

    async def take(
        self, name: str | None, source: str | None, items: Callable[[], list[InputRecord]]
    ) -> tuple[list[MappedRecord], Comparison]:
        """A named mapping's layer is its own, unless the post names a source."""
        try:
            source = checked_source(name if source is None else source)
        except UsageError as error:
            raise Refusal(400, str(error)) from None
        try:
            return await asyncio.wrap_future(self.thread.submit(self._take, self.mappings[name], source, items))
        except (KafkaException, StreamAppError) as error:
            raise NotWritten(describe(error)) from None

    def _take(
        self, mapping: SnapshotMapping, source: str | None, split: Callable[[], list[InputRecord]]
    ) -> tuple[list[MappedRecord], Comparison]:
        items = split()
        document = content_of(items[0]) if items else None
        try:
            time_ns = mapping.time.of("The post", "", lambda: document, now_ms())
        except StreamAppError as error:
            raise Refusal(400, str(error)) from None
        admitted = mapping.ingester.admit(items, SNAPSHOT_RECORDS_MAX)
        dated = {"snapshot": instant(time_ns)}
        if refused := [one for one in admitted if one.fault is not None]:
            self._letters.write(mapping.ingester.letter(one, "webhook", self._place_of(one) | dated) for one in refused)
        layer = self._layer(source)
        snapshot = mapping.begin(layer, time_ns)
        snapshot.add(admitted)
        snapshot.doubt = PAGE_DOUBT if is_page(document) else snapshot.doubt
        return admitted, layer.commit(snapshot, mapping.max_shrink)
