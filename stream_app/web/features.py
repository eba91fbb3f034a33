"""`/features`, `/features/{id}` and `/features/{id}/history`: features as `state` and the archive have them.

Each route refuses a parameter that it does not know, so a question about the past never gets the present for an answer.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from aiohttp import web

from ..operate.history.answers import Answer, Entry
from ..operate.history.history import History
from ..settings import Settings
from ..ways_out.revision import Revision
from ..ways_out.view.queries import Selection
from .access import Refusal
from .paging import GEOJSON, box_of, check_names, collection, ends_of, first_page, limit_of, time_of
from .past import PAST, headers_of, members_of
from .present import PRESENT

_SUFFIX = "/history"
_OF_THE_PAST = ("datetime", "known_at", "max_age")


def setup(app: web.Application, settings: Settings) -> None:
    app.router.add_get("/features", _features)
    app.router.add_get(r"/features/{id:[\s\S]+}", _feature_or_timeline)


async def _features(request: web.Request) -> web.Response:
    if request.query.keys() & _OF_THE_PAST:
        return await request.app[PAST].read(partial(_features_then, request))
    check_names(request, "datetime", "bbox", "limit", "after")
    limit, selection, after = limit_of(request), Selection(box_of(request)), request.query.get("after", "")
    page, following = await request.app[PRESENT].read(
        lambda queries: first_page(queries.select(selection, after, limit + 1), limit)
    )
    return _page(request, page, following and {"after": page[-1].id})


async def _feature_or_timeline(request: web.Request) -> web.Response:
    if request.match_info["id"] == "history" or not request.rel_url.raw_path.endswith(_SUFFIX):
        return await _feature(request)
    try:
        return await request.app[PAST].read(partial(_timeline, request))
    except Refusal as refusal:
        if refusal.status != 404 or request.query:
            raise
        try:  # An id may itself end in "/history".
            return await _feature(request)
        except Refusal:
            raise refusal from None


async def _feature(request: web.Request) -> web.Response:
    if request.query.keys() & _OF_THE_PAST:
        return await request.app[PAST].read(partial(_feature_then, request))
    if request.query.keys() - {"_"}:  # jQuery adds `_` to get past caches.
        check_names(request, "datetime")
    revision = await request.app[PRESENT].read(lambda queries: queries.get(request.match_info["id"]))
    if revision is None:
        raise Refusal(404, "No feature has this id now: `stream-app explain ID` says why.")
    return web.Response(body=revision.json, content_type=GEOJSON)


def _features_then(request: web.Request, history: History) -> web.Response:
    check_names(request, *_OF_THE_PAST, "bbox", "limit", "after")
    answer = history.as_of(**_instant(request), bbox=box_of(request), after=request.query.get("after", ""))
    page, following = first_page(answer, limit_of(request))
    return _page(request, page, following and {"after": page[-1].id}, answer)


def _feature_then(request: web.Request, history: History) -> web.Response:
    check_names(request, *_OF_THE_PAST)
    answer = history.as_of(**_instant(request), ids=[request.match_info["id"]])
    for entry in answer:
        return web.Response(body=entry.json, content_type=GEOJSON, headers=headers_of(answer))
    raise Refusal(404, "The archive has no feature that had this id at that time.", headers_of(answer))


def _timeline(request: web.Request, history: History) -> web.Response:
    check_names(request, "datetime", "known_at", "limit")
    if len(ends := ends_of(request.query.get("datetime", "../.."))) != 2:
        raise Refusal(400, "A timeline's `datetime` is an interval: write SINCE/UNTIL, with .. for an open end.")
    feature_id, (since, until) = request.match_info["id"].removesuffix(_SUFFIX), ends
    answer = history.timeline(feature_id, since=since, until=until, known_at=time_of(request, "known_at"))
    page, following = first_page(answer, limit_of(request))
    if not page and not request.query.keys() - {"limit"}:
        raise Refusal(404, "The archive has no event with this id.", headers_of(answer))
    rest = following and {"datetime": f"{following.__geo_interface__['valid_from']}/{until or '..'}"}
    return _page(request, page, rest, answer)


def _instant(request: web.Request) -> dict[str, Any]:
    time = time_of(request, "datetime")
    if time is None or "/" in time:
        raise Refusal(400, "Give `datetime` one time. For an interval, ask /features/{id}/history.")
    return {"time": time, "known_at": time_of(request, "known_at"), "max_age": request.query.get("max_age")}


def _page(
    request: web.Request, page: Sequence[Revision | Entry], rest: Any, answer: Answer[Entry] | None = None
) -> web.Response:
    """`rest` has the parameters that differ for the next page, if there is one."""
    links = [{"rel": "next", "href": str(request.rel_url.update_query(rest))}] if rest else []
    members, headers = (members_of(answer), headers_of(answer)) if answer else ({}, {})
    return collection((feature.json for feature in page), {"links": links, **members}, headers)
