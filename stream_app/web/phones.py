"""The routes to which phone apps send their fixes.

Each app sends its oldest fix again until it gets a 2xx status, and holds the later ones back meanwhile. So a fix that
can never be accepted is dead-lettered and answered with 200. An error status is only for a fault that can pass.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web

from ..core.faults import InvalidEvent, Reason
from ..core.formats.codecs import from_json
from ..kafka.clients import now_ms
from ..settings import Settings
from ..text import instant_ms
from ..ways_in import phones
from ..ways_in.ingester import InputRecord
from .access import KEY, basic_login
from .posts import POSTS
from .responses import NO_STORE, json_response


def setup(app: web.Application, settings: Settings) -> None:
    app.router.add_get(phones.OSMAND, _osmand, allow_head=False)
    app.router.add_post(phones.OSMAND, _osmand)
    app.router.add_post(phones.OWNTRACKS, _owntracks)


async def _osmand(request: web.Request) -> web.Response:
    def items(body: bytes) -> list[InputRecord]:
        if body.lstrip().startswith((b"{", b"[")):
            return _of_json(body, phones.from_osmand_json)
        given = [*request.query.items(), *parse_qsl(body.decode(errors="replace").strip())]
        record = phones.from_osmand_parameters((one for one in given if one[0] != KEY), instant_ms(now_ms()) or "")
        return [InputRecord(0, None, decoded=record)]

    await _write(request, phones.OSMAND, items)
    return web.Response(headers=NO_STORE)  # Some devices would take a body for a command.


async def _owntracks(request: web.Request) -> web.Response:
    user = request.headers.get("X-Limit-U") or request.query.get("u") or basic_login(request)[0]
    device = request.headers.get("X-Limit-D") or request.query.get("d")

    def items(body: bytes) -> list[InputRecord]:
        # The app posts an empty body when its user removes a friend.
        return _of_json(body, lambda message: phones.from_owntracks(message, user, device)) if body.strip() else []

    await _write(request, phones.OWNTRACKS, items)
    return json_response([], headers=NO_STORE)  # The app expects a list of the messages that are for it.


async def _write(request: web.Request, route: str, items: Callable[[bytes], list[InputRecord]]) -> None:
    posts = request.app[POSTS]
    with posts.pending(request):
        body = await posts.body_of(request)
        await posts.write(route, lambda: items(body), len(body))


def _of_json(body: bytes, records_of: Callable[[dict[str, Any]], list[phones.PhoneRecord]]) -> list[InputRecord]:
    try:
        if not isinstance(message := from_json(body), dict):
            raise ValueError("it is no object")
        return [InputRecord(index, None, decoded=record) for index, record in enumerate(records_of(message))]
    except InvalidEvent as fault:
        return [InputRecord(0, body, decoded=fault)]
    except (ValueError, RecursionError) as error:
        not_json = InvalidEvent(Reason.BAD_JSON, f"The post is not the app's JSON ({error}): check the app's settings.")
        return [InputRecord(0, body, decoded=not_json)]
