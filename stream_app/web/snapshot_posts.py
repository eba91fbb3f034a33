"""Webhook posts that are snapshots. One thread handles them in order, because each waits for its transactions."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

from confluent_kafka import KafkaException

from ..errors import StreamAppError, UsageError
from ..kafka.clients import describe, now_ms
from ..kafka.deliveries import ConfirmedWriter
from ..settings import Settings
from ..text import instant
from ..ways_in.ingester import InputRecord, MappedRecord
from ..ways_in.snapshots import checked_source
from ..ways_in.snapshots.diff import LayerDiff
from ..ways_in.snapshots.documents import PAGE_DOUBT, content_of, is_page
from ..ways_in.snapshots.mapping import SnapshotMapping
from ..ways_in.snapshots.stored import StoredLayer
from .posts import index_of, unavailable
from .responses import Refusal

log = logging.getLogger(__name__)

# A snapshot cannot be split into several posts, so its limit is higher than that of other posts.
SNAPSHOT_RECORDS_MAX = 100_000
# The size of the cache of layers. Each holds Kafka clients and a temporary file. An evicted layer is read again.
_LAYERS_KEPT = 16


class SnapshotPosts:
    def __init__(self, settings: Settings) -> None:
        self.mappings = {
            name: SnapshotMapping(settings, log.warning, name)
            for name in (None, *settings.mappings)
            if (settings if name is None else settings.mappings[name]).snapshot
        }
        self.thread = ThreadPoolExecutor(1, "snapshots")
        self._layer = lru_cache(_LAYERS_KEPT)(partial(StoredLayer, settings))
        self._letters = ConfirmedWriter(settings, settings.topic("dead-letter"))

    async def take(
        self, name: str | None, source: str | None, items: Callable[[], list[InputRecord]]
    ) -> tuple[list[MappedRecord], LayerDiff]:
        """Compare a snapshot with its layer, and write the differences. The layer is `source`, or else the mapping's
        name.
        """
        try:
            source = checked_source(name if source is None else source)
        except UsageError as error:
            raise Refusal(400, str(error)) from None
        try:
            return await asyncio.wrap_future(self.thread.submit(self._take, self.mappings[name], source, items))
        except (KafkaException, StreamAppError) as error:
            raise unavailable(describe(error)) from None

    def _take(
        self, mapping: SnapshotMapping, source: str | None, split: Callable[[], list[InputRecord]]
    ) -> tuple[list[MappedRecord], LayerDiff]:
        items = split()
        document = content_of(items[0]) if items else None
        try:
            time_ns = mapping.time.of("The post", "", lambda: document, now_ms())
        except StreamAppError as error:
            raise Refusal(400, str(error)) from None
        admitted = mapping.ingester.admit(items, SNAPSHOT_RECORDS_MAX)
        dated = {"snapshot": instant(time_ns)}
        if refused := [one for one in admitted if one.fault is not None]:
            self._letters.write(mapping.ingester.letter(one, "webhook", index_of(one) | dated) for one in refused)
        layer = self._layer(source)
        snapshot = mapping.begin(layer, time_ns)
        snapshot.add(admitted)
        snapshot.doubt = PAGE_DOUBT if is_page(document) else snapshot.doubt
        return admitted, layer.commit(snapshot, mapping.max_shrink)
