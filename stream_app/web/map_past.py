"""The archive as the map needs it: its range, the features at a time, and a track. The routes are the page's own."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import partial
from itertools import islice, takewhile
from typing import Any
from zlib import crc32

from aiohttp import web

from ..core.formats.codecs import to_json
from ..core.formats.times import NS_PER_MS, parse_time
from ..operate.history.answers import Entry
from ..operate.history.history import History
from ..settings import Settings
from ..text import instant
from ..ways_in.mapping.fields import as_text
from ..ways_out.archive.catalog import Catalog, gap_warnings
from ..ways_out.archive.storage import open_storage
from .paging import ANSWER_BYTES, limit_of
from .past import PAST, Unarchived

_FEATURES_MAX = 25_000
_FIXES_MAX = 20_000
# Where `max_wait` is "never", a fix counts as late if it came this long after a newer one.
_LATE_MS = 5000

_Work = Callable[[History, web.Request], object]


def setup(app: web.Application, settings: Settings) -> None:
    routes = _Routes(settings)
    app.router.add_get("/map/past", partial(_answer_if_archived, routes.range))
    app.router.add_get("/map/past/track", partial(_answer_if_archived, routes.track))
    app.router.add_get("/map/past/features", partial(_answer, routes.features))
    app.router.add_get("/map/past/feature", partial(_answer, routes.feature))


async def _answer(work: _Work, request: web.Request) -> web.Response:
    def read(history: History) -> bytes:
        # The browser may have given up while this request waited.
        return b"" if request.transport is None else to_json(work(history, request))

    return web.Response(body=await request.app[PAST].read(read), content_type="application/json")


async def _answer_if_archived(work: _Work, request: web.Request) -> web.Response:
    """To have no archive is no error here: the page says how to get one."""
    try:
        return await _answer(work, request)
    except Unarchived:
        return web.json_response({"no_archive": True})


class _Routes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def range(self, history: History, request: web.Request) -> object:
        """The times of the first and the last event in milliseconds, or None while there is none."""
        catalog = Catalog.load(open_storage(self._settings.archive_path))
        files = [file for one in catalog.partitions for file in one.files]
        ends_us = [min(file.first_us for file in files), max(file.last_us for file in files)] if files else []
        kept_us = catalog.kept_from_us()
        ends_ms = [-(-(end if kept_us is None else max(end, kept_us)) // 1000) for end in ends_us]
        return {"range": ends_ms or None, "warnings": gap_warnings(catalog.partitions)}

    def features(self, history: History, request: web.Request) -> object:
        """As a fresh answer of `/map/changes`. The sample is of the least hashes, so it holds still as time plays."""
        query, limit = request.query, limit_of(request, most=_FEATURES_MAX)
        found = history.as_of(query.get("time", ""), max_age=self._max_age(), bbox=query.get("bbox"))
        wanted = takewhile(lambda _: request.transport is not None, found)  # Until the browser gives up.
        sample = heapq.nsmallest(limit + 1, wanted, key=lambda entry: crc32(entry.id.encode()))
        shown = list(_within_bytes(islice(sample, limit)))
        rows = [(entry.id, entry.geometry, entry.properties.get(query.get("property", ""))) for entry in shown]
        return {"fresh": True, "thinned": len(shown) < len(sample), "changes": rows}

    def feature(self, history: History, request: web.Request) -> object:
        """As `/map/feature`, with no revision."""
        query = request.query
        for entry in history.as_of(query.get("time", ""), max_age=self._max_age(), ids=[query.get("id", "")]):
            shown = [(name, as_text(value)) for name, value in entry.properties.items()]
            return {
                "observed_at": entry.__geo_interface__["observed_at"],
                "geometry": entry.geometry,
                "properties": shown,
            }
        return None

    def track(self, history: History, request: web.Request) -> object:
        """The last fixes, oldest first: each is its time in milliseconds, its geometry, and whether it came late."""
        from ..operate.history.lateness import lateness_ms  # These need the extra.
        from ..operate.history.timelines import Timelines

        feature_id = request.query.get("id", "")
        timelines = Timelines(open_storage(self._settings.archive_path))
        late_ms = lateness_ms(timelines, feature_id, last=_FIXES_MAX + 1)
        is_cut = len(late_ms) > _FIXES_MAX
        entries: deque[Entry] = deque()
        size = 0
        for entry in history.timeline(feature_id, since=instant(sorted(late_ms)[1]) if is_cut else None):
            entries.append(entry)
            size += len(entry.json)
            while size > ANSWER_BYTES and len(entries) > 1:
                size, is_cut = size - len(entries.popleft().json), True
        wait_ms = (timelines.catalog.rules() or self._settings.rules).max_wait_ms
        fixes: list[Any] = []
        for entry in entries:
            time_ns = parse_time(entry.__geo_interface__["valid_from"])
            late = late_ms.get(time_ns)
            is_late = late is not None and late >= (_LATE_MS if wait_ms is None else wait_ms)
            fixes.append((time_ns // NS_PER_MS, entry.geometry, is_late))
        return {"fixes": fixes, "cut": is_cut}

    def _max_age(self) -> timedelta | None:
        """The archive knows no expiry, so this leaves out what the live map would have dropped by then."""
        after_ms = self._settings.rules.expire_after_ms
        return timedelta(milliseconds=after_ms) if after_ms else None


def _within_bytes(entries: Iterable[Entry]) -> Iterator[Entry]:
    size = 0
    for entry in entries:
        if size > ANSWER_BYTES:
            return
        size += len(entry.json)
        yield entry
