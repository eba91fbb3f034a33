"""What the routes that take events share. A post is answered only once Kafka has all of it, dead letters included."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ..settings import Settings
from ..ways_in.async_producer import ACKNOWLEDGE_S, AsyncEventProducer, NotWritten, RecordPosition
from ..ways_in.event_producer import Outgoing, routed
from ..ways_in.ingester import Ingester, InputRecord, MappedRecord, TooMany
from .responses import Refusal

RECORDS_MAX = 10_000
BODY_TIMEOUT_S = 30
# The bytes that a pending post counts for, in addition to its body.
_POST_OVERHEAD = 4096
# A larger post is mapped on one of a few threads, so that a geometry that is slow to validate delays no other post.
_INLINE_MAX, _THREADS = 8 * 1024, 4


class _Ingesters(threading.local):
    """Each thread has its own ingesters, because an ingester keeps state while it checks a batch."""

    def __init__(self, settings: Settings) -> None:
        self.named = cache(partial(Ingester, settings))
        for name in (None, *settings.mappings):  # A wrong mapping must fail when the server starts.
            self.named(name)


class EventPosts:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._ingesters = _Ingesters(settings)
        self._size_max, self._pending_max = int(settings.max_record_size), int(settings.max_pending_size)
        self._pending = 0  # The total bytes of the posts that have no response yet.
        self._writing = 0
        self._away = False

    async def running(self, app: web.Application) -> AsyncIterator[None]:
        self._producer = AsyncEventProducer(self._settings)
        with ThreadPoolExecutor(_THREADS, "mapping") as self._threads:
            yield

    @property
    def partitions(self) -> int:
        return self._producer.target.partitions

    @contextmanager
    def pending(self, request: web.Request) -> Iterator[None]:
        """Count the post against `max_pending_size` until it is answered, or refuse it before its body is read."""
        size = request.content_length if request.body_exists else 0
        if size is not None and size > self._size_max:
            raise self._too_large()
        # While Kafka is unreachable, one post at a time probes it, and the others get 503 at once.
        if self._away and self._writing:
            raise unavailable("it is away")
        cost = _POST_OVERHEAD + (self._size_max if size is None or "Content-Encoding" in request.headers else size)
        if self._pending and self._pending + cost > self._pending_max:
            raise _busy()
        self._pending += cost
        try:
            yield
        finally:
            self._pending -= cost

    async def body_of(self, request: web.Request) -> bytes:
        try:
            body = await (
                request.read() if request.content.is_eof() else asyncio.wait_for(request.read(), BODY_TIMEOUT_S)
            )
        except web.HTTPRequestEntityTooLarge:
            raise self._too_large() from None
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {BODY_TIMEOUT_S} s: send it again.") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise Refusal(
                400, "The body is cut short, or does not match its Content-Encoding: send it again."
            ) from None
        if len(body) > self._size_max:  # The server's own limit is the highest among its instances.
            raise self._too_large()
        return body

    async def write(
        self, mapping: str | None, items: Callable[[], list[InputRecord]], size: int
    ) -> tuple[list[MappedRecord], list[RecordPosition]]:
        """Map the records of a post of `size` bytes, and write their events and dead letters."""
        try:
            if size <= _INLINE_MAX:
                admitted, records = self._admit(mapping, items)
            else:
                loop = asyncio.get_running_loop()
                admitted, records = await loop.run_in_executor(self._threads, self._admit, mapping, items)
        except TooMany:
            raise Refusal(413, f"The post has more than {RECORDS_MAX:,} records: send them in several.") from None
        self._writing += 1
        try:
            positions = await self._producer.write(records)
        except BufferError:
            raise _busy() from None
        except NotWritten as error:
            self._away = True
            raise unavailable(str(error)) from None
        finally:
            self._writing -= 1
        self._away = False
        return admitted, positions

    def _admit(
        self, mapping: str | None, items: Callable[[], list[InputRecord]]
    ) -> tuple[list[MappedRecord], list[Outgoing]]:
        ingester, target = self._ingesters.named(mapping), self._producer.target
        admitted = ingester.admit(items(), RECORDS_MAX)
        records: list[Outgoing] = []
        for mapped in admitted:
            if mapped.fault is not None:
                key, letter, _ = ingester.letter(mapped, "webhook", index_of(mapped))
                records.append((target.dead_letters, key, letter, -1))
            else:
                records += routed(target.topic, mapped.key, mapped.value)
        return admitted, records

    def _too_large(self) -> Refusal:
        return Refusal(413, f"The post is past {self._size_max:,} bytes: split it, or raise `max_record_size`.")


POSTS = web.AppKey("posts", EventPosts)


def setup(app: web.Application, settings: Settings) -> None:
    app[POSTS] = EventPosts(settings)
    app.cleanup_ctx.append(app[POSTS].running)


def index_of(mapped: MappedRecord) -> dict[str, Any]:
    """A record's `index` in its post. In a FeatureCollection, it is the index there, and `part` is the collection's."""
    if mapped.index is None:
        return {"index": mapped.item.offset}
    return {"index": mapped.index, "part": mapped.item.offset}


def unavailable(why: str) -> Refusal:
    message = f"Kafka did not acknowledge the post ({why}): send all of it again, which is safe."
    return Refusal(503, message, {"Retry-After": str(ACKNOWLEDGE_S)})


def _busy() -> Refusal:
    return Refusal(429, "Too many posts are waiting for Kafka: send this one again shortly.", {"Retry-After": "1"})
