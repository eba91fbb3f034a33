"""Reading the feed's pages from its topic. Only committed records are read, so every server serves the same pages."""

import threading
from collections.abc import Iterable, Iterator
from email.utils import formatdate
from functools import cache, lru_cache
from hashlib import blake2b

import msgspec
from confluent_kafka import Message

from ...errors import StreamAppError
from ...kafka.cluster import Cluster
from ...kafka.reading import PositionLost, read_records
from ...settings import Settings
from ..elected_writer import CHECKPOINT_KEY, CopyCheckpoint, last_checkpoint
from .erasures import ErasedLines
from .writer import DELETE, FILLER, Chunk, FeedHead


class PageGone(Exception):
    """The page is past retention, or from before the feed started over. The consumer must load a new dump."""


class NoSuchPage(Exception):
    """No server has ever linked to this page."""


class FeedStarting(StreamAppError):
    """The writer has not yet copied the features that exist."""


class FeedExtent(msgspec.Struct, frozen=True):
    """The feed topic's start offset and last checkpoint, at one moment."""

    start: int
    offset: int  # The offset of `checkpoint`.
    checkpoint: CopyCheckpoint
    head: FeedHead


class FeedPage(msgspec.Struct, frozen=True):
    boundary: str  # A digest of the entities, so it occurs in none of them, and also serves as the ETag.
    body: bytes
    time_s: int
    previous: int | None = None
    next: int | None = None


def http_date(time_s: int) -> str:
    return formatdate(time_s, usegmt=True)


def entity_headers(time_s: int) -> bytes:
    return b"Content-Type: application/json\r\nLast-Modified: %b\r\n" % http_date(time_s).encode()


def multipart(entities: Iterable[tuple[bytes, bytes]]) -> tuple[str, bytes]:
    """The boundary and the body of a multipart message. Each entity is a pair of header lines and content."""
    parts = [b"\r\n%bContent-Length: %d\r\n\r\n%b\r\n" % (head, len(content), content) for head, content in entities]
    boundary = blake2b(b"".join(parts), digest_size=16).hexdigest()
    return boundary, f"--{boundary}".encode().join([b"", *parts, b"--"])


class FeedPages:
    """The methods block, and may be called from several threads."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.topic = settings, settings.topic("feed")
        self.cluster = cache(lambda: Cluster(settings))
        self._erasures, self._erasures_lock = ErasedLines(), threading.Lock()
        self._erased_at = "", -1  # A chain, and the offset of its last chunk whose erasures have been read.
        self._read = lru_cache(maxsize=16)(self._read_page)
        self._last = lru_cache(maxsize=1)(
            lambda topic_id, start, end: last_checkpoint(settings, self.topic, start, end)
        )

    def extent(self) -> FeedExtent:
        cluster = self.cluster()
        if topic := cluster.find_topic(self.topic):
            start, end = cluster.offset_range(topic, 0, stable=True)
            if found := self._last(topic.id, start, end):
                return FeedExtent(start, *found, FeedHead.of(found[1]))
        raise FeedStarting("The feed has not begun: try again shortly, and see the server's log if this lasts.")

    def page(self, wanted: tuple[str, int] | None) -> tuple[str, int, FeedPage]:
        """The chain, number and content of the wanted page. None asks for the newest page."""
        extent = self.extent()
        newest = extent.head.page
        assert newest is not None
        chain, number = wanted or (extent.head.chain, newest)
        if wanted is None and newest < extent.start:
            raise StreamAppError("The feed's writer has been away: try again shortly.")
        if chain != extent.head.chain or number < extent.start:
            raise PageGone
        if number > newest:
            raise NoSuchPage
        self.erasures(extent)
        page = self._read(chain, number, extent.offset if number == newest else None, self._erased_at[1])
        if page.previous is not None and page.previous < extent.start:
            page = msgspec.structs.replace(page, previous=None)
        return chain, number, page

    def records(self, start: int, end: int) -> Iterator[Message]:
        try:
            yield from read_records(self._settings, self.topic, {0: start}, {0: end})
        except PositionLost:
            raise PageGone from None

    def erasures(self, extent: FeedExtent) -> ErasedLines:
        """The erasures in the feed up to this extent, and perhaps later ones."""
        chain, newest = extent.head.chain, extent.head.erased
        with self._erasures_lock:
            known, offset = self._erased_at[1] if self._erased_at[0] == chain else -1, newest
            while isinstance(offset, int) and offset > known and offset >= extent.start:
                (message,) = self.records(offset, offset + 1)
                self._erasures.note(entry[1:] for entry in (message.value() or b"").split(b"\n"))
                offset = msgspec.json.decode(message.key() or b"", type=Chunk).erased_before
            self._erased_at = chain, max(known, newest if isinstance(newest, int) else -1)
        return self._erasures

    def _read_page(self, chain: str, number: int, end: int | None, erased_at: int) -> FeedPage:
        """`end` is None for a sealed page, which ends where the next begins. `erased_at` only keys the cache."""
        entities: list[tuple[bytes, bytes]] = []
        previous, following, time_s = None, None, 0
        for message in self.records(number, self.extent().offset if end is None else end):
            offset, key = message.offset(), message.key() or b""
            chunk = None if key == CHECKPOINT_KEY else msgspec.json.decode(key, type=Chunk)
            if not entities:
                if offset != number or chunk is None or not chunk.opens or chunk.chain != chain:
                    raise NoSuchPage
                previous = chunk.previous
            elif chunk is None:
                continue
            elif chunk.opens:
                following = offset
                break
            time_s, common = chunk.time_s, entity_headers(chunk.time_s)
            for index, entry in enumerate((message.value() or b"").split(b"\n")):
                line = self._erasures.shown(entry[1:])
                entry = FILLER if line is None else entry[:1] + line
                operation = "DELETE" if entry.startswith(DELETE) else "PUT"
                own = f"Content-ID: {chain}-{offset}-{index}@{self._settings.name}\r\n"
                entities.append((common + f"{own}Operation-Type: http-equiv={operation}\r\n".encode(), entry[1:]))
        if not entities:
            raise NoSuchPage
        if end is None and following is None:
            raise StreamAppError("Kafka gave only a part of the page: try again.")
        return FeedPage(*multipart(entities), time_s, previous, following)
