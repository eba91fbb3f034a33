"""Sending what one poll has fetched: as a snapshot, or else as ordinary events."""

import logging
from contextlib import suppress
from functools import cache, cached_property

from ...errors import TransientError
from ...settings import Settings
from ..event_producer import EventProducer
from ..ingester import Ingester
from ..sending import FileReader
from ..snapshots.documents import PAGE_DOUBT, is_page
from ..snapshots.layer import Head
from ..snapshots.mapping import SnapshotMapping
from ..snapshots.reading import Part, SnapshotReader
from ..snapshots.stored import StoredLayer
from . import gtfs
from .fetching import Page
from .paging import Fetched

log = logging.getLogger(__name__)

# Why the layer may differ from the feed, if it may; and whether all that was read was taken.
Sent = tuple[str | None, bool]


class Feeder:
    def __init__(self, settings: Settings, host: str, source: str | None) -> None:
        self._settings, self._host, self._source = settings, host, source
        # These last from poll to poll, so that a warning about the mapping is given once.
        self._mapping = cache(
            lambda is_gtfs: SnapshotMapping(gtfs.with_gtfs_mapping(settings) if is_gtfs else settings, log.warning)
        )
        self._ingester = self._mapping(False).ingester if settings.snapshot else Ingester(settings)
        self._left: Head | None = None
        self._has_hinted = False

    def layer_is_as_left(self) -> bool:
        if self._left is None:
            return True
        self._layer.refresh()
        head = self._layer.head
        return head is not None and head.is_whole and head.fingerprint == self._left.fingerprint

    def send(self, fetched: Fetched, fetched_ms: int, producer: EventProducer) -> Sent:
        first = fetched.pages[0]
        feed = gtfs.rewrite_as_json(first, self._host) if gtfs.is_gtfs(first) else None
        settings = self._settings if feed else _with_charset(self._settings, first)
        parts = [
            Part(page.path, self._host + f", page {number}" * (len(fetched.pages) > 1))
            for number, page in enumerate(fetched.pages, 1)
        ]
        if not (feed or settings.snapshot):
            return self._send_events(parts, fetched.is_followed, settings, producer)
        mapping = self._mapping(feed is not None)
        reader = SnapshotReader((), settings, "poll", self._source, mapping=mapping, tell=log.warning)
        if feed and feed.time_ns and settings.snapshot_time == "now":
            time_ns = mapping.time.checked(self._host, feed.time_ns)
        else:
            time_ns = reader.time_of(parts[0], first.name, fetched_ms)
        snapshot = mapping.begin(self._layer, time_ns)
        for part in parts:
            _, document = reader.read_into(
                snapshot, part, producer.write_letter, aliases=feed.entity_ids if feed else ()
            )
            if part is parts[-1] and not fetched.is_followed and is_page(document):
                snapshot.doubt = PAGE_DOUBT
        producer.flush()
        snapshot.doubt = fetched.doubt or snapshot.doubt
        if feed and feed.replaced is not None:
            snapshot.limit_to(feed.replaced)
        elif reader.rejected and not snapshot.rows:
            raise _all_refused(reader)
        if feed and feed.entity_ids and not (snapshot.rows or reader.rejected):
            log.warning("%s has no vehicle positions: it may be a feed of trip updates or alerts.", self._host)
        comparison = self._layer.commit(snapshot, mapping.max_shrink)
        self._left = comparison.head
        level = logging.WARNING if comparison.problem else logging.INFO if comparison.events else logging.DEBUG
        log.log(level, "%s", comparison)
        return comparison.problem, reader.is_clean and not comparison.problem

    @cached_property
    def _layer(self) -> StoredLayer:
        return StoredLayer(self._settings, self._source)

    def _send_events(self, parts: list[Part], is_followed: bool, settings: Settings, producer: EventProducer) -> Sent:
        if not self._has_hinted:
            self._has_hinted = True
            log.info("A feature that leaves the feed stays. If each poll has the whole layer, add --snapshot.")
        reader = FileReader((), settings, "poll", self._source, ingester=self._ingester, tell=log.warning)
        try:
            for part in parts:
                file = part.open(settings, self._ingester.mapper)
                file.is_page = is_followed
                for batch in file.batches():
                    producer.write_all(reader.accepted(reader.admit(file, batch, producer.write_letter)))
        finally:
            producer.flush()
        if reader.rejected and not reader.events:
            raise _all_refused(reader)
        log.info("Sent %s.", reader.summary())
        return None, reader.is_clean


def _all_refused(reader: FileReader) -> TransientError:
    reason, _ = reader.reasons.most_common(1)[0]
    remedy = (
        "add --snapshot, or set --time-field" if reason == "missing_time" else "the log and the dead letters say why"
    )
    return TransientError(f"Every record was refused, most as {reason}: {remedy}.")


def _with_charset(settings: Settings, page: Page) -> Settings:
    """A table is in the encoding that its server names, unless `encoding` is set. JSON is UTF-8 whatever is named."""
    if page.charset and page.path.suffix in (".csv", ".tsv") and settings.encoding == "utf-8":
        with suppress(LookupError):
            "".encode(page.charset)
            return settings.model_copy(update={"encoding": page.charset})
    return settings
