"""The past over HTTP: `datetime` on the routes of features, and `/features/{id}/history`. And `serve --archive`."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ..core.formats.codecs import to_json
from ..errors import StreamAppError, UsageError
from ..kafka.clients import DEADLINE_S
from ..operate.history.answers import Answer, Entry
from ..operate.history.history import History
from ..settings import Settings
from ..ways_out.archive import require_extra
from ..ways_out.archive.catalog import NoArchive
from .access import Refusal
from .changes import ANSWER_BYTES

log = logging.getLogger("stream_app.archive")

_GEOJSON = "application/geo+json"
_SUFFIX = "/history"
_LIMIT, _LIMIT_MAX = 1000, 10_000
_THREADS, _WAITING_MAX = 2, 32
_OF_THE_PAST = ("datetime", "known_at", "max_age")


def setup(app: web.Application, settings: Settings) -> None:
    routes = _Routes(settings)
    app.middlewares.append(routes.past_or_present)
    app.on_cleanup.append(routes.close)
    if settings.archive:
        require_extra()
        archiving = _Archiving(settings)
        app.cleanup_ctx.append(archiving.running)
        app.router.add_get("/metrics", archiving.metrics)


class _Archiving:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def running(self, app: web.Application) -> AsyncIterator[None]:
        from ..ways_out.archive.archiver import Archiver

        self._archiver = await asyncio.to_thread(Archiver, self._settings)
        # The server must go on taking events, so no fault ends this archiver: it says why, and tries again.
        thread = threading.Thread(target=self._archiver.follow, kwargs={"gives_up": False}, name="archive", daemon=True)
        thread.start()
        yield
        self._archiver.stop.set()
        await asyncio.to_thread(thread.join, DEADLINE_S)

    async def metrics(self, request: web.Request) -> web.Response:
        from ..ways_out.archive.metrics import registry_of

        return web.Response(
            body=generate_latest(registry_of(self._archiver)), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )


class _Routes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._history: History | None = None
        self._threads, self._waiting = ThreadPoolExecutor(_THREADS, "history"), 0

    async def close(self, app: web.Application) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    @web.middleware
    async def past_or_present(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """The handlers of `/features` know only the present, so a question about the past never reaches them."""
        resource = request.match_info.route.resource
        if resource is None or resource.canonical not in ("/features", "/features/{id}"):
            return await handler(request)
        feature_id = request.match_info.get("id")
        if feature_id not in (None, "history") and request.rel_url.raw_path.endswith(_SUFFIX):
            try:
                return await self._answer(self._timeline, request)
            except Refusal as refusal:
                if refusal.status != 404 or request.query:
                    raise
                try:  # An id may itself end in "/history".
                    return await handler(request)
                except Refusal:
                    raise refusal from None
        if any(name in request.query for name in _OF_THE_PAST):
            return await self._answer(self._features if feature_id is None else self._feature, request)
        _check_names(request, "datetime", *(("bbox", "limit", "after") if feature_id is None else ("_",)))
        return await handler(request)

    async def _answer(self, work: Callable[[History, web.Request], web.Response], request: web.Request) -> web.Response:
        def run() -> web.Response:
            self._history = self._history or History(self._settings)
            return work(self._history, request)

        try:
            require_extra()
        except StreamAppError as error:
            raise Refusal(404, str(error)) from None
        if self._waiting >= _WAITING_MAX:
            raise Refusal(
                503, "Too many questions about the past are waiting: try again shortly.", {"Retry-After": "1"}
            )
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, run)
        except NoArchive:
            raise Refusal(404, "This server has no archive: start it with --archive, or with --archive-path.") from None
        except UsageError as error:
            raise Refusal(400, str(error)) from None
        except (StreamAppError, OSError) as error:
            log.warning("%s", error)
            raise Refusal(503, str(error), {"Retry-After": "5"}) from None
        finally:
            self._waiting -= 1

    def _features(self, history: History, request: web.Request) -> web.Response:
        query = request.query
        _check_names(request, *_OF_THE_PAST, "bbox", "limit", "after")
        answer = history.as_of(**_instant(request), bbox=query.get("bbox"), after=query.get("after", ""))
        page, following = _first_page(answer, _limit(request))
        return _collection(request, answer, page, following and {"after": page[-1].id})

    def _feature(self, history: History, request: web.Request) -> web.Response:
        _check_names(request, *_OF_THE_PAST)
        answer = history.as_of(**_instant(request), ids=[request.match_info["id"]])
        found, headers = list(answer), _headers(answer)
        if not found:
            raise Refusal(404, "The archive has no feature that had this id at that time.", headers)
        return web.Response(body=found[0].json, content_type=_GEOJSON, headers=headers)

    def _timeline(self, history: History, request: web.Request) -> web.Response:
        _check_names(request, "datetime", "known_at", "limit")
        ends = request.query.get("datetime", "../..").split("/")
        if len(ends) != 2:
            raise Refusal(400, "A timeline's `datetime` is an interval: write SINCE/UNTIL, with .. for an open end.")
        since, until = (None if end in ("", "..") else _with_plus(end) for end in ends)
        feature_id = request.match_info["id"].removesuffix(_SUFFIX)
        answer = history.timeline(feature_id, since=since, until=until, known_at=_known_at(request))
        page, following = _first_page(answer, _limit(request))
        if not page and not request.query.keys() - {"limit"}:
            raise Refusal(404, "The archive has no event with this id.", _headers(answer))
        rest = following and {"datetime": f"{following.__geo_interface__['valid_from']}/{until or '..'}"}
        return _collection(request, answer, page, rest)


def _check_names(request: web.Request, *known: str) -> None:
    if unknown := sorted(set(request.query) - set(known)):
        raise Refusal(400, f"Unknown parameter {unknown[0]!r}: use {', '.join(name for name in known if name != '_')}.")


def _with_plus(time: str) -> str:
    """A query string turns the + of a zone's offset into a space."""
    return time.replace(" ", "+") if "T" in time else time


def _known_at(request: web.Request) -> str | None:
    return _with_plus(request.query["known_at"]) if "known_at" in request.query else None


def _instant(request: web.Request) -> dict[str, Any]:
    time = request.query.get("datetime")
    if time is None or "/" in time:
        raise Refusal(400, "Give `datetime` one time. For an interval, ask /features/{id}/history.")
    return {"time": _with_plus(time), "known_at": _known_at(request), "max_age": request.query.get("max_age")}


def _limit(request: web.Request) -> int:
    limit = request.query.get("limit", str(_LIMIT))
    if not (limit.isdecimal() and len(limit) < 9 and 1 <= int(limit) <= _LIMIT_MAX):
        raise Refusal(400, f"`limit` is wrong: give a whole number from 1 to {_LIMIT_MAX}.")
    return int(limit)


def _first_page(entries: Iterable[Entry], limit: int) -> tuple[list[Entry], Entry | None]:
    """The entries that fit on one page, and the one that follows them."""
    page: list[Entry] = []
    size = 0
    for entry in entries:
        if len(page) == limit or size > ANSWER_BYTES:
            return page, entry
        page.append(entry)
        size += len(entry.json)
    return page, None


def _collection(request: web.Request, answer: Answer[Entry], page: list[Entry], rest: Any) -> web.Response:
    links = [{"rel": "next", "href": str(request.rel_url.update_query(rest))}] if rest else []
    more = to_json({"links": links, "read_until": answer.read_until, "warnings": answer.warnings})
    body = b'{"type":"FeatureCollection","features":[%b],%b' % (b",".join(entry.json for entry in page), more[1:])
    return web.Response(body=body, content_type=_GEOJSON, headers=_headers(answer))


def _headers(answer: Answer[Entry]) -> dict[str, str]:
    headers = {"Archive-Warning": " ".join(answer.warnings)} if answer.warnings else {}
    return headers | ({"Archive-Read-Until": to_json(answer.read_until).decode()[1:-1]} if answer.read_until else {})
