"""Dumps: the features as they were at a checkpoint of the feed. The protocol, and its route, call one a snapshot.

A dump is named by its checkpoint's offset and depends only on `state` up to that checkpoint, so any server can serve
any of its pages. A page is a range of digests of feature ids. From its first request for a dump on, each server keeps a
temporary index of recent revisions.
"""

import sqlite3
import threading
from hashlib import blake2b

import msgspec
from confluent_kafka import Message

from ...errors import StreamAppError
from ...kafka.clients import now_ms
from ...kafka.reading import Offsets, read
from ...settings import Settings
from ..elected_writer import CHECKPOINT_KEY, checkpoint_of
from ..following.erasures import is_erasure
from ..revision import line_of
from ..temporary import explaining_full_disk, temporary_database
from .pages import FeedExtent, FeedPage, FeedPages, FeedStarting, NoSuchPage, PageGone, entity_headers, multipart
from .writer import FeedHead

# How long a dump stays readable after one of its revisions was replaced.
KEPT_MS = 3_600_000
_PAGE_BYTES_MAX = 16_000_000  # Twice the largest `feed_page_size`. A page's last feature may exceed it.
_DIGEST_MAX = 2**56 - 1

_SCHEMA = """
    PRAGMA secure_delete = ON;
    -- `until` is the offset of the revision that replaced this one. Deletes have no row.
    CREATE TABLE revisions (digest, id, part, since, until, until_ms, size, json);
    CREATE INDEX by_feature ON revisions (digest, id, until);
    CREATE INDEX by_age ON revisions (until_ms) WHERE until_ms NOT NULL;
    CREATE TABLE cut (part INTEGER PRIMARY KEY, at);
"""
_AT_CUT = """
    FROM revisions CROSS JOIN cut USING (part)
    WHERE digest BETWEEN ? AND ? AND since < at AND (until IS NULL OR until >= at) ORDER BY digest, id
"""


class DumpIndex(msgspec.Struct, frozen=True):
    chain: str
    number: int
    time_s: int  # The time of the last feed entry that the dump includes.
    pages: list[tuple[int, int]]  # The first and the last digest of each page.


class FeedDumps:
    """The methods block, and run one at a time."""

    def __init__(self, settings: Settings, pages: FeedPages) -> None:
        self._settings, self._pages = settings, pages
        self._lock = threading.Lock()
        self._recent: _RecentRevisions | None = None

    def newest(self) -> DumpIndex:
        with self._lock:
            extent = self._pages.extent()
            if not extent.checkpoint.caught_up:
                raise FeedStarting("The feed is catching up: try again shortly.")
            ranges = self._caught_up(extent).ranges(extent.checkpoint.position.offsets, self._settings.feed_page_size)
        return DumpIndex(extent.head.chain, extent.offset, extent.head.time_s, ranges)

    def page(self, chain: str, number: int, first: int, last: int) -> FeedPage:
        with self._lock:
            extent = self._pages.extent()
            if chain != extent.head.chain or number < extent.start:
                raise PageGone
            if number > extent.offset or last > _DIGEST_MAX:
                raise NoSuchPage
            checkpoint = extent.checkpoint
            if number != extent.offset:
                found = list(self._pages.records(number, number + 1))
                if not found or found[0].key() != CHECKPOINT_KEY:
                    raise NoSuchPage
                checkpoint = checkpoint_of(found[0])
            head = FeedHead.of(checkpoint)
            if head.chain != chain or first > last:
                raise NoSuchPage
            cut, erasures = checkpoint.position.offsets, self._pages.erasures(extent)
            recent = self._caught_up(extent, cut)
            features = list(filter(None, map(erasures.shown, recent.features(cut, first, last))))
        if not features:  # An erasure may have taken the page's only feature.
            raise PageGone if isinstance(extent.head.erased, int) else NoSuchPage
        headers = entity_headers(head.time_s)
        return FeedPage(*multipart((headers, feature) for feature in features), head.time_s)

    def _caught_up(self, extent: FeedExtent, needed: Offsets | None = None) -> "_RecentRevisions":
        """The index of recent revisions, read up to `needed`, or by default up to the feed's last checkpoint."""
        position, recent = extent.checkpoint.position, self._recent
        state = self._pages.cluster().topic("state")
        if state.id != position.topic_id:
            raise StreamAppError("The feed is about to start over: try again shortly.")
        began_ms, deletes_kept_ms = now_ms(), state.tombstones_kept_ms
        if recent is None or recent.chain != extent.head.chain or began_ms - recent.as_of_ms > deletes_kept_ms // 2:
            recent = _RecentRevisions(extent.head.chain, self._pages.cluster().start_offsets(state), began_ms)
        self._recent = None  # If the reading below fails, the half-updated index is dropped.
        if any(recent.offsets[partition] < end for partition, end in (needed or position.offsets).items()):
            with explaining_full_disk():
                for messages in read(self._settings, state.name, recent.offsets, position.offsets):
                    recent.add(messages)
            recent.offsets, recent.as_of_ms = position.offsets, max(recent.as_of_ms, position.as_of_ms)
        self._recent = recent
        return recent


class _RecentRevisions:
    """A temporary file with each feature's last revision, and the revisions replaced within `KEPT_MS`.

    A `cut` is the position of a dump: the next offset in each partition of `state`.
    """

    def __init__(self, chain: str, offsets: Offsets, as_of_ms: int) -> None:
        self.chain, self.offsets, self.as_of_ms = chain, offsets, as_of_ms
        self._evicted: Offsets = {}  # A dump at or before these offsets would need a revision that has been evicted.
        self._database = temporary_database(_SCHEMA)

    def add(self, messages: list[Message]) -> None:
        execute = self._database.execute
        for message in messages:
            key, value, offset = message.key() or b"", message.value(), message.offset()
            digest = int.from_bytes(blake2b(key, digest_size=7).digest())
            execute(
                "UPDATE revisions SET until = ?, until_ms = ? WHERE digest = ? AND id = ? AND until IS NULL",
                (offset, message.timestamp()[1], digest, key),
            )
            if value is None and is_erasure(line_of(message)):
                execute("DELETE FROM revisions WHERE digest = ? AND id = ?", (digest, key))
            elif value is not None:
                row = (digest, key, message.partition(), offset, len(value), value)
                execute("INSERT INTO revisions VALUES (?, ?, ?, ?, NULL, NULL, ?, ?)", row)
        old = (now_ms() - KEPT_MS,)
        for partition, until in execute("SELECT part, until FROM revisions WHERE until_ms < ?", old):
            self._evicted[partition] = max(until, self._evicted.get(partition, 0))
        execute("DELETE FROM revisions WHERE until_ms < ?", old)

    def ranges(self, cut: Offsets, page_bytes: int) -> list[tuple[int, int]]:
        ranges: list[tuple[int, int]] = []
        filled = 0
        for digest, size in self._select("digest, size", cut, 0, _DIGEST_MAX):
            if ranges and (filled + size <= page_bytes or digest == ranges[-1][1]):
                ranges[-1], filled = (ranges[-1][0], digest), filled + size
            else:
                ranges.append((digest, digest))
                filled = size
        return ranges

    def features(self, cut: Offsets, first: int, last: int) -> list[bytes]:
        features, size = [], 0
        for (feature,) in self._select("json", cut, first, last):
            if size > _PAGE_BYTES_MAX:
                raise NoSuchPage
            features.append(feature)
            size += len(feature)
        return features

    def _select(self, columns: str, cut: Offsets, first: int, last: int) -> sqlite3.Cursor:
        if any(cut[partition] <= offset for partition, offset in self._evicted.items()):
            raise PageGone
        self._database.executemany("REPLACE INTO cut VALUES (?, ?)", cut.items())
        return self._database.execute(f"SELECT {columns} {_AT_CUT}", (first, last))
