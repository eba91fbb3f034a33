"""The webhook, which takes events, punctuations and snapshots."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec
from aiohttp import web

from ..core.faults import InvalidEvent, shown
from ..settings import Settings
from ..text import instant
from ..ways_in.async_producer import RecordPosition
from ..ways_in.files.json_lines import is_one_value, opens_document
from ..ways_in.ingester import InputRecord, MappedRecord, TooMany
from .access import SIGNATURE, WEBHOOK, Access, unauthorised
from .posts import POSTS, RECORDS_MAX, EventPosts, index_of
from .responses import Refusal, json_response
from .snapshot_posts import SNAPSHOT_RECORDS_MAX, SnapshotPosts

_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


def setup(app: web.Application, settings: Settings) -> None:
    webhook = Webhook(settings, app[POSTS])
    app.cleanup_ctx.append(webhook.running)
    app.router.add_post(WEBHOOK, webhook.post)


class Webhook:
    def __init__(self, settings: Settings, posts: EventPosts) -> None:
        self._posts, self._mappings = posts, settings.mappings
        self._access = Access(settings)
        self._snapshots = SnapshotPosts(settings)

    async def running(self, app: web.Application) -> AsyncIterator[None]:
        with self._snapshots.thread:
            yield

    async def post(self, request: web.Request) -> web.Response:
        with self._posts.pending(request):
            body = await self._posts.body_of(request)
            if not self._access.may_post(request, body):
                raise unauthorised(f"{SIGNATURE} must be sha256= and the body's HMAC in hex: check the secret.")
            name = request.query.get("mapping") if request.query_string else None
            if name is not None and name not in self._mappings:
                raise Refusal(404, f"There is no mapping {shown(name)}: add [mappings.NAME] to the settings file.")
            if name in self._snapshots.mappings:
                return await self._take_snapshot(name, request, body)
            if request.query_string and request.query.get("snapshot") == "true":
                raise Refusal(400, "Only the server's settings make a post a snapshot: set `snapshot` in its mapping.")
            return self._answer(*await self._posts.write(name, partial(_items, request, body, RECORDS_MAX), len(body)))

    async def _take_snapshot(self, name: str | None, request: web.Request, body: bytes) -> web.Response:
        items = partial(_items, request, body, SNAPSHOT_RECORDS_MAX)
        try:
            admitted, comparison = await self._snapshots.take(name, request.query.get("source"), items)
        except TooMany:
            raise Refusal(413, f"The snapshot has more than {SNAPSHOT_RECORDS_MAX:,} records: use `send`.") from None
        taken = [one for one in admitted if one.key is not None and comparison.head is not None]
        rejected = [_rejection(one, one.fault) for one in admitted if one.fault is not None]
        answer = {
            "accepted": [index_of(one) | {"feature_id": (one.key or b"").decode()} for one in taken],
            "rejected": rejected,
            "snapshot": {"time": instant(comparison.time_ns), **comparison.counts()},
            **({"error": f"The snapshot deletes nothing. {comparison.problem}"} if comparison.problem else {}),
            **({"warning": comparison.question} if comparison.question else {}),
        }
        return json_response(answer, 422 if rejected else 409 if comparison.problem else 202)

    def _answer(self, admitted: list[MappedRecord], positions: list[RecordPosition]) -> web.Response:
        accepted, rejected, remaining = [], [], iter(positions)
        for mapped in admitted:
            entry = index_of(mapped)
            if mapped.fault is not None:
                next(remaining)
                rejected.append(_rejection(mapped, mapped.fault))
                continue
            if mapped.key is None:
                entry["offsets"] = [offset for _, offset in islice(remaining, self._posts.partitions)]
            else:
                entry["feature_id"] = mapped.key.decode()
                entry["partition"], entry["offset"] = next(remaining)
            accepted.append(entry)
        return json_response({"accepted": accepted, "rejected": rejected}, 422 if rejected else 202)


def _items(request: web.Request, body: bytes, count_max: int) -> list[InputRecord]:
    is_one_event = "ce-specversion" in request.headers and body.lstrip().startswith(b"[")
    items = [InputRecord(0, body)] if is_one_event else _split(body, count_max)
    if "ce-specversion" in request.headers:  # A CloudEvent. Its content type decides whether these headers apply.
        headers = [("content-type", request.headers.get("content-type", "").encode(errors="replace"))] + [
            (f"ce_{name[3:].lower()}", unquote_to_bytes(value.encode(errors="replace")))
            for name, value in request.headers.items()
            if name.lower().startswith("ce-")
        ]
        for item in items:
            item.headers = headers
    return items


def _split(body: bytes, count_max: int) -> list[InputRecord]:
    """The elements of an array, the lines of JSON Lines, or else the whole body. Their offsets count from 0."""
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


def _rejection(mapped: MappedRecord, fault: InvalidEvent) -> dict[str, Any]:
    return index_of(mapped) | {"reason": fault.reason, "message": fault.message}
