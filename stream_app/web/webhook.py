"""The webhook. A post is answered only once Kafka has acknowledged all of it, dead letters included."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.resources import files
from itertools import islice
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from ..core.faults import shown
from ..core.formats.codecs import to_json
from ..settings import Settings
from ..ways_in.async_producer import ACKNOWLEDGE_S, AsyncEventProducer, NotWritten, RecordPosition
from ..ways_in.event_producer import Outgoing, routed
from ..ways_in.files.json_lines import is_one_value, opens_document
from ..ways_in.ingester import Ingester, InputRecord, MappedRecord, TooMany
from .access import SIGNATURE, WEBHOOK, Access, Refusal, unauthorised

RECORDS_MAX = 10_000
# What a waiting post costs beyond its body.
_POST_OVERHEAD = 4096
# A longer post is mapped on a thread, so that it holds up no other.
_INLINE_MAX = 32 * 1024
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


class Webhook:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._access = Access(settings)
        self._ingesters = {name: Ingester(settings, name) for name in (None, *settings.mappings)}
        self._size_max, self._pending_max = int(settings.max_record_size), int(settings.max_pending_size)
        self._pending = 0  # Bytes of the posts that have no answer yet.
        self._writing = 0
        self._away = False

    async def running(self, app: web.Application) -> AsyncIterator[None]:
        self._producer = AsyncEventProducer(self._settings)
        with ThreadPoolExecutor(1, "mapping") as self._thread:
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
        if (ingester := self._ingesters.get(name)) is None:
            raise Refusal(404, f"There is no mapping {shown(name)}: add [mappings.NAME] to the settings file.")
        try:
            if len(body) <= _INLINE_MAX:
                admitted, records = self._admit(ingester, request, body)
            else:
                loop = asyncio.get_running_loop()
                admitted, records = await loop.run_in_executor(self._thread, self._admit, ingester, request, body)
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

    def _admit(
        self, ingester: Ingester, request: web.Request, body: bytes
    ) -> tuple[list[MappedRecord], list[Outgoing]]:
        items = _split(body)
        if "ce-specversion" in request.headers:  # A CloudEvent in binary mode.
            names = [name for name in ("specversion", "subject", "time") if f"ce-{name}" in request.headers]
            for item in items:
                item.headers = [
                    (f"ce_{name}", unquote_to_bytes(request.headers[f"ce-{name}"].encode(errors="replace")))
                    for name in names
                ]
        admitted, target = ingester.admit(items, RECORDS_MAX), self._producer.target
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
                rejected.append(entry | {"reason": mapped.fault.reason, "message": mapped.fault.message})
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


def _split(body: bytes) -> list[InputRecord]:
    """The members of an array, the lines of JSON Lines, or else the whole body. Offsets count them from 0."""
    text = body.removeprefix(b"\xef\xbb\xbf").strip()
    values = [text]
    if text.startswith(b"["):
        with suppress(ValueError, RecursionError):
            values = _split_array(text)  # type: ignore[assignment]
    elif b"\n" in text and not is_one_value(text) and not opens_document(text[: text.index(b"\n")]):
        values = [line for line in text.split(b"\n") if line.strip()]
    if len(values) > RECORDS_MAX:
        raise TooMany
    return [InputRecord(index, bytes(value)) for index, value in enumerate(values)]


def _index_of(mapped: MappedRecord) -> dict[str, Any]:
    """A record's place in its post; or, for one of a collection, its place there and the collection's as `part`."""
    if mapped.index is None:
        return {"index": mapped.item.offset}
    return {"index": mapped.index, "part": mapped.item.offset}


def _busy() -> Refusal:
    return Refusal(429, "Too many posts are waiting for Kafka: send this one again shortly.", {"Retry-After": "1"})


def _unavailable(why: str) -> Refusal:
    message = f"Kafka did not acknowledge the post ({why}): send all of it again, which is safe."
    return Refusal(503, message, {"Retry-After": str(ACKNOWLEDGE_S)})
