"""Sends the pages that one poll has fetched, either as a snapshot or as ordinary events."""

import logging
from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

from ...core.formats.times import NS_PER_MS
from ...errors import TransientError
from ...kafka.clients import now_ms
from ...settings import Settings
from ..event_producer import EventProducer
from ..files import gtfs
from ..ingester import Ingester
from ..sending import FileReader
from ..snapshots.diff import LayerHead
from ..snapshots.documents import PAGE_DOUBT, is_page
from ..snapshots.mapping import SnapshotMapping
from ..snapshots.reading import SnapshotFile, SnapshotReader
from ..snapshots.snapshot import Snapshot
from ..snapshots.stored import StoredLayer
from .headers import charset_settings, crs_settings
from .pages import Fetched

log = logging.getLogger(__name__)

_CrsSettings = tuple[tuple[str, object], ...]


class PollResult(NamedTuple):
    problem: str | None  # Why the layer may now differ from the feed.
    is_clean: bool  # Whether there was no problem, and no record was rejected.


class FeedSender:
    def __init__(self, settings: Settings, host: str, source: str | None) -> None:
        self._settings, self._host, self._source = settings, host, source
        # The mappings are kept between polls, so that each says its plan and its warnings only once.
        self._mapping, self._ingester = cache(self._new_mapping), cache(self._new_ingester)
        # Wrong settings are refused before the first poll.
        _ = self._mapping(False, ()) if settings.snapshot else self._ingester(())
        self._last_sent: tuple[Snapshot, LayerHead] | None = None  # The last snapshot, and the layer's head after it.
        self._is_waiting = self._has_hinted = False

    def is_layer_in_sync(self) -> bool:
        """False if a delete is pending, another writer has changed the layer, or the instance lacks an event."""
        if self._last_sent is None or self._is_waiting:
            return not self._is_waiting
        (snapshot, head), layer = self._last_sent, self._layer
        layer.refresh()
        if layer.head is None or not layer.head.is_whole or layer.head.fingerprint != head.fingerprint:
            return False
        layer.read_outcomes()
        dated_ns = max(head.dated_ns + NS_PER_MS, now_ms() * NS_PER_MS if snapshot.is_dated_now else 0)
        return layer.find_unapplied(snapshot, dated_ns) == (0, 0)

    def send(
        self, fetched: Fetched, fetched_ms: int, producer: EventProducer, is_confirmed: Callable[[], bool]
    ) -> PollResult:
        """`is_confirmed` is for `Snapshot.is_confirmed`."""
        first = fetched.pages[0]
        is_gtfs, crs = gtfs.is_gtfs(first.path), tuple(crs_settings(first, self._settings).items())
        settings = self._settings_for(is_gtfs, crs).model_copy(update=charset_settings(first, self._settings))
        parts = [
            SnapshotFile(page.path, f"{self._host}, page {number}" if len(fetched.pages) > 1 else self._host)
            for number, page in enumerate(fetched.pages, 1)
        ]
        if not (is_gtfs or settings.snapshot):
            is_clean = self._send_events(parts, fetched.is_followed, settings, self._ingester(crs), producer)
            return PollResult(None, is_clean)
        mapping = self._mapping(is_gtfs, crs)
        reader = SnapshotReader((), settings, "poll", self._source, mapping=mapping, report=log.warning)
        time_ns = reader.time_of(parts[0], first.name, fetched_ms)
        self._last_sent, snapshot = None, reader.begin(self._layer, time_ns, fetched_ms)
        snapshot.polled_ns, snapshot.is_confirmed = fetched_ms * NS_PER_MS, is_confirmed
        for part in parts:
            _, document = reader.read_into(snapshot, part, producer.write_letter)
            if part is parts[-1] and not fetched.is_followed and is_page(document):
                snapshot.doubt = PAGE_DOUBT
        producer.flush()
        snapshot.doubt = fetched.doubt or snapshot.doubt
        if reader.rejected and not (snapshot.rows or snapshot.is_update):
            raise _all_refused(reader)
        diff = self._layer.commit(snapshot, mapping.max_shrink)
        self._last_sent, self._is_waiting = None if diff.head is None else (snapshot, diff.head), diff.waiting > 0
        level = logging.WARNING if not diff.is_clean else logging.INFO if diff.events else logging.DEBUG
        log.log(level, "%s", diff)
        return PollResult(diff.problem, reader.is_clean and diff.is_clean)

    def _settings_for(self, is_gtfs: bool, crs: _CrsSettings) -> Settings:
        return gtfs.with_gtfs_mapping(self._settings) if is_gtfs else self._settings.model_copy(update=dict(crs))

    def _new_mapping(self, is_gtfs: bool, crs: _CrsSettings) -> SnapshotMapping:
        return SnapshotMapping(self._settings_for(is_gtfs, crs), log.warning)

    def _new_ingester(self, crs: _CrsSettings) -> Ingester:
        return Ingester(self._settings_for(False, crs))

    @cached_property
    def _layer(self) -> StoredLayer:
        return StoredLayer(self._settings, self._source)

    def _send_events(
        self,
        parts: list[SnapshotFile],
        is_followed: bool,
        settings: Settings,
        ingester: Ingester,
        producer: EventProducer,
    ) -> bool:
        """Returns whether every record was accepted."""
        if not self._has_hinted:
            self._has_hinted = True
            log.info("A feature that leaves the feed stays. If each poll has the whole layer, add --snapshot.")
        reader = FileReader((), settings, "poll", self._source, ingester=ingester, report=log.warning)
        try:
            for part in parts:
                file = part.open(settings, ingester.mapper)
                file.is_page = is_followed
                for records in reader.read(file, producer.write_letter):
                    producer.write_pairs((record.key, record.value) for record in records)
        finally:
            producer.flush()
        if reader.rejected and not reader.events:
            raise _all_refused(reader)
        log.info("Sent %s.", reader.summary())
        return reader.is_clean


def _all_refused(reader: FileReader) -> TransientError:
    reason, _ = reader.reasons.most_common(1)[0]
    remedy = (
        "add --snapshot, or set --time-field" if reason == "missing_time" else "the log and the dead letters say why"
    )
    return TransientError(f"Every record was refused, most as {reason}: {remedy}.")
