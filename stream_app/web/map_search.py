"""The map's private route for its search, among the features and the fences."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from aiohttp import web
from msgspec import Struct

from ..cancellation import until_cancelled
from ..core.fences.fence import Fence
from ..core.formats.codecs import from_json
from ..settings import Settings
from ..ways_in.mapping.fields import as_text
from ..ways_out.view.queries import Queries
from .fences import FENCES
from .parameters import limit_of
from .responses import Refusal, json_response
from .source import SOURCE

_MATCHES, _MATCHES_MAX, _MATCH_CHARACTERS = 20, 2000, 200


class _Match(Struct):
    id: str
    is_fence: bool
    is_whole: bool  # Whether the id or the value is the very text, and does not merely contain it.
    property: str | None = None  # None if the id matches.
    value: str | None = None


def setup(app: web.Application, settings: Settings) -> None:
    searching = asyncio.Semaphore(1)  # One search at a time, because each may scan every feature.

    async def search(request: web.Request) -> web.Response:
        text, limit = request.query.get("text", ""), limit_of(request, _MATCHES, _MATCHES_MAX)
        fences, found = list[Fence](), list[_Match]()
        with suppress(Refusal):  # The map says elsewhere that the fences cannot be read.
            fences = (await app[FENCES].current()).fences
        if text:
            async with searching:
                found = await app[SOURCE].present.read(lambda queries: _search(queries, fences, text, limit + 1))
        return json_response({"matches": found[:limit], "more": len(found) > limit})

    app.router.add_get("/map/search", search)


def _search(queries: Queries, fences: list[Fence], text: str, limit: int) -> list[_Match]:
    """The feature with this exact id comes first, then the other whole matches, then ids, and then values."""
    folded, found = text.casefold(), dict[str, _Match]()
    stages = (queries.search(text, limit, where) for where in ("whole", "ids", "values"))
    for feature in chain(queries.with_ids([text]), chain.from_iterable(stages)):
        if feature.id not in found and (match := _match(feature.id, feature.properties, folded, is_fence=False)):
            found[feature.id] = match
        if len(found) >= limit:
            break
    matches = [*found.values(), *_fence_matches(fences, folded)]
    return sorted(matches, key=lambda one: (one.id != text, not one.is_whole, one.property is not None))[:limit]


def _fence_matches(fences: Iterable[Fence], folded: str) -> Iterator[_Match]:
    for fence in until_cancelled(fences):
        if match := _match(fence.id, from_json(fence.properties) or {}, folded, is_fence=True):
            yield match


def _match(item_id: str, properties: dict[str, Any], folded: str, *, is_fence: bool) -> _Match | None:
    texts = [(None, item_id), *((name, as_text(value)) for name, value in properties.items() if value is not None)]
    containing = [(name, text) for name, text in texts if folded in text.casefold()]
    if not containing:
        return None
    name, text = min(containing, key=lambda one: one[1].casefold() != folded)
    at = text.casefold().find(folded)
    start = 0 if at + len(folded) <= _MATCH_CHARACTERS else max(0, at - 20)
    value = None if name is None else text[start : start + _MATCH_CHARACTERS]
    return _Match(item_id, is_fence, text.casefold() == folded, name, value)
