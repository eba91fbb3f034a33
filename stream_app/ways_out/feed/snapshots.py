"""Snapshots: the features as they were at a checkpoint of the feed.

A snapshot is named by its checkpoint's offset and is a function of `state` up to there, so any server can give any
of its pages. A page is a range of the ids' digests. Each server keeps a temporary index of recent revisions for this,
from the first request on.
"""

import sqlite3
import threading
from hashlib import blake2b

import msgspec
from confluent_kafka import Message

from ...errors import StreamAppError
from ...kafka.clients import now_ms
from ...kafka.reading import Offsets, PositionLost, read
from ...settings import Settings
from ..elected_writer import CHECKPOINT_KEY, checkpoint_of, records
from .pages import Extent, Gone, Page, Pages, Unknown, entity_headers, multipart
from .writer import Head

# How long a snapshot can be read once the features have moved on.
KEPT_MS = 3_600_000
_PAGE_BYTES_MAX = 16_000_000  # Not counting a page's last feature. It is twice what `feed_page_size` allows.
_DIGEST_MAX = 2**56 - 1

_SCHEMA = """
    PRAGMA journal_mode = OFF;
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


class Index(msgspec.Struct, frozen=True):
    chain: str
    number: int
    time_s: int  # Of the last entry of the feed that it covers.
    pages: list[tuple[int, int]]  # The first and last digest of each.


class Snapshots:
    """Blocks, and serves one call at a time."""

    def __init__(self, settings: Settings, pages: Pages) -> None:
        self._settings, self._pages = settings, pages
        self._lock = threading.Lock()
        self._history: _History | None = None

    def newest(self) -> Index:
        with self._lock:
            extent = self._pages.extent()
            if not extent.checkpoint.caught_up:
                raise StreamAppError("The feed is catching up: try again shortly.")
            ranges = self._caught_up(extent).ranges(extent.checkpoint.position.offsets, self._settings.feed_page_size)
        return Index(extent.head.chain, extent.offset, extent.head.time_s, ranges)

    def page(self, chain: str, number: int, first: int, last: int) -> Page:
        with self._lock:
            extent = self._pages.extent()
            if chain != extent.head.chain or number < extent.start:
                raise Gone
            if number > extent.offset or last > _DIGEST_MAX:
                raise Unknown
            checkpoint = extent.checkpoint
            if number != extent.offset:
                try:
                    found = list(records(self._settings, self._pages.topic, number, number + 1))
                except PositionLost:
                    raise Gone from None
                if not found or found[0].key() != CHECKPOINT_KEY:
                    raise Unknown
                checkpoint = checkpoint_of(found[0])
            head = Head.of(checkpoint)
            if head.chain != chain or first > last:
                raise Unknown
            cut = checkpoint.position.offsets
            try:
                erasures = self._pages.erasures(extent)
            except PositionLost:
                raise Gone from None
            history = self._caught_up(extent, cut)
            features = list(filter(None, map(erasures.shown, history.features(cut, first, last))))
        if not features:  # An erasure may have taken the page's only feature.
            raise Gone if isinstance(extent.head.erased, int) else Unknown
        headers = entity_headers(head.time_s)
        return Page(*multipart((headers, feature) for feature in features), head.time_s)

    def _caught_up(self, extent: Extent, needed: Offsets | None = None) -> "_History":
        """The index, read at least as far as `needed`, or as the feed."""
        position, history = extent.checkpoint.position, self._history
        state = self._pages.cluster().topic("state")
        if state.id != position.topic_id:
            raise StreamAppError("The feed is about to start over: try again shortly.")
        began_ms, deletes_kept_ms = now_ms(), state.tombstones_kept_ms
        if history is None or history.chain != extent.head.chain or began_ms - history.as_of_ms > deletes_kept_ms // 2:
            history = _History(extent.head.chain, self._pages.cluster().start_offsets(state), began_ms)
        self._history = None  # If the reading below fails, the half-updated index is dropped.
        if any(history.offsets[partition] < end for partition, end in (needed or position.offsets).items()):
            try:
                for messages in read(self._settings, state.name, history.offsets, position.offsets):
                    history.add(messages)
            except sqlite3.OperationalError as error:
                raise StreamAppError(f"Cannot write a temporary file ({error}): make room, or set TMPDIR.") from None
            history.offsets, history.as_of_ms = position.offsets, max(history.as_of_ms, position.as_of_ms)
        self._history = history
        return history


class _History:
    """Each feature's last revision and those that were replaced lately, on disk."""

    def __init__(self, chain: str, offsets: Offsets, as_of_ms: int) -> None:
        self.chain, self.offsets, self.as_of_ms = chain, offsets, as_of_ms
        self._forgotten: Offsets = {}  # A snapshot at or before these offsets needs a revision that is deleted.
        self._database = sqlite3.connect("", check_same_thread=False)  # No name: private, and removed however we end.
        self._database.executescript(_SCHEMA)

    def add(self, messages: list[Message]) -> None:
        execute = self._database.execute
        for message in messages:
            key, value, offset = message.key() or b"", message.value(), message.offset()
            digest = int.from_bytes(blake2b(key, digest_size=7).digest())
            execute(
                "UPDATE revisions SET until = ?, until_ms = ? WHERE digest = ? AND id = ? AND until IS NULL",
                (offset, message.timestamp()[1], digest, key),
            )
            if value is None and ("cause", b"erased") in (message.headers() or ()):
                execute("DELETE FROM revisions WHERE digest = ? AND id = ?", (digest, key))
            elif value is not None:
                row = (digest, key, message.partition(), offset, len(value), value)
                execute("INSERT INTO revisions VALUES (?, ?, ?, ?, NULL, NULL, ?, ?)", row)
        old = (now_ms() - KEPT_MS,)
        for partition, until in execute("SELECT part, until FROM revisions WHERE until_ms < ?", old):
            self._forgotten[partition] = max(until, self._forgotten.get(partition, 0))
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
                raise Unknown
            features.append(feature)
            size += len(feature)
        return features

    def _select(self, columns: str, cut: Offsets, first: int, last: int) -> sqlite3.Cursor:
        if any(cut[partition] <= offset for partition, offset in self._forgotten.items()):
            raise Gone
        self._database.executemany("REPLACE INTO cut VALUES (?, ?)", cut.items())
        return self._database.execute(f"SELECT {columns} {_AT_CUT}", (first, last))
