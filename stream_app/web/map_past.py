"""The map's private routes that read the archive: the slider's range, and a feature's track, stays and trips."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aiohttp import web

from ..archive.reading.served import ServedHistory
from ..cancellation import until_cancelled
from ..core.formats.codecs import from_json
from ..core.formats.times import NS_PER_MS, parse_time
from ..errors import UsageError
from ..operate.explain.recent import recent_stale_times
from ..operate.status.inspection import FAULTS
from ..settings import Settings
from ..text import instant
from ..ways_out.entry import Entry
from .paging import PAGE_BYTES
from .past import NotOwnArchive, Unarchived
from .responses import json_response
from .source import SOURCE

_FIXES_MAX, _RESULTS_MAX = 20_000, 20
# A fix that arrived after a newer one is marked as late if a worker found it stale, or if it came this much later. So
# the marks do not depend on today's `max_wait`, and those of an upload outlast the retention of `audit`.
_LATE_MS = 60_000


def setup(app: web.Application, settings: Settings) -> None:
    app.router.add_get("/map/past", partial(_answer, _range))
    app.router.add_get("/map/past/track", partial(_answer, _track))
    app.router.add_get("/map/past/results", partial(_answer, _results))


async def _answer(read: Callable[[ServedHistory, web.Request], object], request: web.Request) -> web.Response:
    """A missing archive is not an error here, because the page then explains how to get one."""
    try:
        return await request.app[SOURCE].past.read(lambda history: json_response(read(history, request)))
    except NotOwnArchive as refusal:
        return json_response({"no_archive": True, "why": refusal.message})
    except Unarchived:
        return json_response({"no_archive": True})


def _range(history: ServedHistory, request: web.Request) -> object:
    """`range` has the times of the first and the last event in milliseconds, or is None for an empty archive."""
    ends_ms, warnings = history.extent()
    return {"range": ends_ms, "warnings": warnings}


def _track(history: ServedHistory, request: web.Request) -> object:
    """The last fixes, oldest first. Each has its time in milliseconds, its geometry, and whether it arrived late."""
    feature_id = request.query.get("id", "")
    late_ms = history.lateness_ms(feature_id, last=_FIXES_MAX + 1)
    is_cut = len(late_ms) > _FIXES_MAX
    entries: deque[Entry] = deque()
    size = 0
    for entry in history.timeline(feature_id, since=instant(sorted(late_ms)[1]) if is_cut else None):
        entries.append(entry)
        size += len(entry.json)
        while size > PAGE_BYTES and len(entries) > 1:
            size, is_cut = size - len(entries.popleft().json), True
    overtaken = {time_ns: ms for time_ns, ms in late_ms.items() if ms is not None}
    late = {time_ns for time_ns, ms in overtaken.items() if ms >= _LATE_MS}
    if len(late) < len(overtaken):
        with suppress(*FAULTS):  # The track is still shown while Kafka is away.
            late |= overtaken.keys() & recent_stale_times(request.app[SOURCE].present.poller.connected(), feature_id)
    times = (parse_time(entry.__geo_interface__["valid_from"]) for entry in entries)
    # Times are rounded up, so that the map as of a fix's time has that fix.
    fixes = [(-(-ns // NS_PER_MS), entry.geometry, ns in late) for ns, entry in zip(times, entries, strict=True)]
    return {"fixes": fixes, "cut": is_cut}


def _results(history: ServedHistory, request: web.Request) -> object:
    """The feature's last stays and trips, the latest first. They come from the archive, so `reduce` need not run."""
    ids, stays = [request.query.get("id", "")], deque[object]()
    with suppress(UsageError):  # The archive has no fence.
        stays = deque((from_json(one.json) for one in until_cancelled(history.visits(ids=ids))), _RESULTS_MAX)
    trips = [one.properties for one in until_cancelled(history.results("trips", ids))]
    trips.sort(key=lambda one: parse_time(one["start"]), reverse=True)
    return {"stays": list(reversed(stays)), "trips": trips[:_RESULTS_MAX]}
