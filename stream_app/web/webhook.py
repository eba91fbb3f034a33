"""The webhook. A post is answered only once Kafka has acknowledged all of it, dead letters included."""

import asyncio
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.resources import files
from itertools import islice
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from ..core.faults import InvalidEvent, shown
from ..core.formats.codecs import to_json
from ..settings import Settings
from ..text import instant
from ..ways_in.async_producer import ACKNOWLEDGE_S, AsyncEventProducer, NotWritten, RecordPosition
from ..ways_in.event_producer import Outgoing, routed
from ..ways_in.files.json_lines import is_one_value, opens_document
from ..ways_in.ingester import Ingester, InputRecord, MappedRecord, TooMany
from .access import SIGNATURE, WEBHOOK, Access, Refusal, unauthorised
from .snapshot_posts import SNAPSHOT_RECORDS_MAX, SnapshotPosts

RECORDS_MAX = 10_000
# What a waiting post costs beyond its body.
_POST_OVERHEAD = 4096
# A longer post is mapped on one of a few threads, so that a geometry which is slow to check holds up no other post.
_INLINE_MAX, _THREADS = 8 * 1024, 4
_BODY_S = 30

_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


def setup(app: web.Application, settings: Settings) -> None:
    webhook = Webhook(settings)
    description = files(__package__).joinpath("openapi.json").read_bytes()

    async def describe(request: web.Request) -> web.Response:
        return web.Response(body=description, content_type="application/json")

    app.cleanup_ctx.append(webhook.running)
    app.router.add_post(WEBHOOK, webhook.post)
    app.router.add_get("/openapi.json", describe)


class _Ingesters(threading.local):
    """Each thread has its own, since an ingester keeps state while it checks a batch."""

    def __init__(self, settings: Settings) -> None:
        self.by_name = {name: Ingester(settings, name) for name in (None, *settings.mappings)}


class Webhook:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._access = Access(settings)
        self._ingesters = _Ingesters(settings)
        self._snapshots = SnapshotPosts(settings, _index_of)
        self._size_max, self._pending_max = int(settings.max_record_size), int(settings.max_pending_size)
        self._pending = 0  # Bytes of the posts that have no answer yet.
        self._writing = 0
        self._away = False

    async def running(self, app: web.Application) -> AsyncIterator[None]:
        self._producer = AsyncEventProducer(self._settings)
        with ThreadPoolExecutor(_THREADS, "mapping") as self._threads, self._snapshots.thread:
            yield

    async def post(self, request: web.Request) -> web.Response:
        size = request.content_length
        if size is not None and size > self._size_max:
            raise self._too_large()
        # While Kafka is away one post at a time finds out whether it is back, and the rest are told at once.
        if self._away and self._writing:
            raise _unavailable("it is away")
        cost = _POST_OVERHEAD + (self._size_max if size is None or "Content-Encoding" in request.headers else size)
        if self._pending and self._pending + cost > self._pending_max:
            raise _busy()
        self._pending += cost
        try:
            return await self._take(request)
        finally:
            self._pending -= cost

    async def _take(self, request: web.Request) -> web.Response:
        try:
            body = await (request.read() if request.content.is_eof() else asyncio.wait_for(request.read(), _BODY_S))
        except web.HTTPRequestEntityTooLarge:
            raise self._too_large() from None
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {_BODY_S} s: send it again.") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise Refusal(
                400, "The body is cut short, or does not match its Content-Encoding: send it again."
            ) from None
        if not self._access.may_post(request, body):
            raise unauthorised(f"{SIGNATURE} must be sha256= and the body's HMAC in hex: check the secret.")
        name = request.query.get("mapping") if request.query_string else None
        if name not in self._ingesters.by_name:
            raise Refusal(404, f"There is no mapping {shown(name)}: add [mappings.NAME] to the settings file.")
        if name in self._snapshots.mappings:
            return await self._take_snapshot(name, request, body)
        if request.query_string and request.query.get("snapshot") == "true":
            raise Refusal(400, "Only the server's settings make a post a snapshot: set `snapshot` in its mapping.")
        try:
            if len(body) <= _INLINE_MAX:
                admitted, records = self._admit(name, request, body)
            else:
                loop = asyncio.get_running_loop()
                admitted, records = await loop.run_in_executor(self._threads, self._admit, name, request, body)
        except TooMany:
            raise Refusal(413, f"The post has more than {RECORDS_MAX:,} records: send them in several.") from None
        self._writing += 1
        try:
            positions = await self._producer.write(records)
        except BufferError:
            raise _busy() from None
        except NotWritten as error:
            self._away = True
            raise _unavailable(str(error)) from None
        finally:
            self._writing -= 1
        self._away = False
        return self._answer(admitted, positions)

    async def _take_snapshot(self, name: str | None, request: web.Request, body: bytes) -> web.Response:
        items = partial(_items, request, body, SNAPSHOT_RECORDS_MAX)
        try:
            admitted, comparison = await self._snapshots.take(name, request.query.get("source"), items)
        except TooMany:
            raise Refusal(413, f"The snapshot has more than {SNAPSHOT_RECORDS_MAX:,} records: use `send`.") from None
        except NotWritten as error:
            raise _unavailable(str(error)) from None
        taken = [one for one in admitted if one.key is not None and comparison.head is not None]
        rejected = [_rejection(one, one.fault) for one in admitted if one.fault is not None]
        answer = {
            "accepted": [_index_of(one) | {"feature_id": (one.key or b"").decode()} for one in taken],
            "rejected": rejected,
            "snapshot": {"time": instant(comparison.time_ns), **comparison.counts()},
            **({"error": f"The snapshot deletes nothing. {comparison.problem}"} if comparison.problem else {}),
        }
        status = 422 if rejected else 409 if comparison.problem else 202
        return web.Response(body=to_json(answer), status=status, content_type="application/json")

    def _admit(self, name: str | None, request: web.Request, body: bytes) -> tuple[list[MappedRecord], list[Outgoing]]:
        ingester, target = self._ingesters.by_name[name], self._producer.target
        admitted = ingester.admit(_items(request, body, RECORDS_MAX), RECORDS_MAX)
        records: list[Outgoing] = []
        for mapped in admitted:
            if mapped.fault is not None:
                key, letter, _ = ingester.letter(mapped, "webhook", _index_of(mapped))
                records.append((target.dead_letters, key, letter, -1))
            else:
                records += routed(target.topic, mapped.key, mapped.value)
        return admitted, records

    def _answer(self, admitted: list[MappedRecord], positions: list[RecordPosition]) -> web.Response:
        accepted, rejected, remaining = [], [], iter(positions)
        for mapped in admitted:
            entry = _index_of(mapped)
            if mapped.fault is not None:
                next(remaining)
                rejected.append(_rejection(mapped, mapped.fault))
                continue
            if mapped.key is None:
                entry["offsets"] = [offset for _, offset in islice(remaining, self._producer.target.partitions)]
            else:
                entry["feature_id"] = mapped.key.decode()
                entry["partition"], entry["offset"] = next(remaining)
            accepted.append(entry)
        body = to_json({"accepted": accepted, "rejected": rejected})
        return web.Response(body=body, status=422 if rejected else 202, content_type="application/json")

    def _too_large(self) -> Refusal:
        return Refusal(413, f"The post is past {self._size_max:,} bytes: split it, or raise `max_record_size`.")


def _items(request: web.Request, body: bytes, count_max: int) -> list[InputRecord]:
    is_one_event = "ce-specversion" in request.headers and body.lstrip().startswith(b"[")
    items = [InputRecord(0, body)] if is_one_event else _split(body, count_max)
    if "ce-specversion" in request.headers:  # A CloudEvent, whose content type says whether these headers count.
        headers = [("content-type", request.headers.get("content-type", "").encode(errors="replace"))] + [
            (f"ce_{name[3:].lower()}", unquote_to_bytes(value.encode(errors="replace")))
            for name, value in request.headers.items()
            if name.lower().startswith("ce-")
        ]
        for item in items:
            item.headers = headers
    return items


def _split(body: bytes, count_max: int) -> list[InputRecord]:
    """The members of an array, the lines of JSON Lines, or else the whole body. Offsets count them from 0."""
    text = body.removeprefix(b"\xef\xbb\xbf").strip()
    values = [text]
    if text.startswith(b"["):
        with suppress(ValueError, RecursionError):
            values = _split_array(text)  # type: ignore[assignment]
    elif b"\n" in text and not is_one_value(text) and not opens_document(text[: text.index(b"\n")]):
        values = [line for line in text.split(b"\n") if line.strip()]
    if len(values) > count_max:
        raise TooMany
    return [InputRecord(index, bytes(value)) for index, value in enumerate(values)]


def _index_of(mapped: MappedRecord) -> dict[str, Any]:
    """A record's place in its post; or, for one of a collection, its place there and the collection's as `part`."""
    if mapped.index is None:
        return {"index": mapped.item.offset}
    return {"index": mapped.index, "part": mapped.item.offset}


def _rejection(mapped: MappedRecord, fault: InvalidEvent) -> dict[str, Any]:
    return _index_of(mapped) | {"reason": fault.reason, "message": fault.message}


def _busy() -> Refusal:
    return Refusal(429, "Too many posts are waiting for Kafka: send this one again shortly.", {"Retry-After": "1"})


def _unavailable(why: str) -> Refusal:
    message = f"Kafka did not acknowledge the post ({why}): send all of it again, which is safe."
    return Refusal(503, message, {"Retry-After": str(ACKNOWLEDGE_S)})
