"""`/features`, `/features/{id}` and `/features/{id}/history`: features exactly as `state` and the archive have them.

Each route refuses unknown parameters, so a misspelt question about the past is never answered with the present.
"""

from dataclasses import replace
from datetime import tzinfo
from functools import partial

from aiohttp import web

from ..settings import Settings
from .fences import FENCES
from .paging import FeaturePage
from .parameters import box_of, check_names, conditions_of, ends_of, limit_of, lon_lat_of, time_of
from .question import Question
from .responses import GEOJSON, Refusal
from .source import SOURCE

_SUFFIX = "/history"
_OF_THE_PAST = ("datetime", "known_at", "max_age")
_NEAREST = 10


def setup(app: web.Application, settings: Settings) -> None:
    app.router.add_get("/features", partial(_features, settings.rules.zone))
    app.router.add_get(r"/features/{id:[\s\S]+}", _feature_or_timeline)


async def _features(zone: tzinfo, request: web.Request) -> web.Response:
    query = request.query
    question = _when(request, "bbox", "near", "fence", "when", "limit", "after")
    question = replace(question, box=box_of(query.get("bbox")), after=query.get("after", ""))
    if "when" in query:
        question = replace(question, when=conditions_of(request, zone))
    places = query.keys() & {"bbox", "near", "fence"}
    if len(places) > 1 or (places - {"bbox"} and question.time is not None) or query.keys() >= {"near", "after"}:
        raise Refusal(400, "`near` and `fence` go with no other place and no `datetime`, and `near` has no pages.")
    if "near" in query:
        question = replace(question, near=lon_lat_of(query["near"]))
    if "fence" in query:
        question = question.inside((await request.app[FENCES].current()).area(query["fence"]))
    page = await request.app[SOURCE].page(question, limit_of(request, _NEAREST) if question.near else limit_of(request))
    rest = question.continued(page)
    return _collection(request, page, {"after": rest.after} if rest else None)


async def _feature_or_timeline(request: web.Request) -> web.Response:
    if request.match_info["id"] == "history" or not request.rel_url.raw_path.endswith(_SUFFIX):
        return await _feature(request)
    try:
        return await _timeline(request)
    except Refusal as refusal:
        if refusal.status != 404 or request.query:
            raise
        try:  # An id may itself end in "/history".
            return await _feature(request)
        except Refusal:
            raise refusal from None


async def _feature(request: web.Request) -> web.Response:
    question = _when(request) if request.query.keys() - {"_"} else Question()  # jQuery adds `_` to bypass caches.
    page = await request.app[SOURCE].page(replace(question, id=request.match_info["id"]))
    if page.items:
        return web.Response(body=page.items[0].json, content_type=GEOJSON, headers=page.headers())
    if page.archived:
        raise Refusal(404, "The archive has no feature that had this id at that time.", page.headers())
    raise Refusal(404, "No feature has this id now: `stream-app explain ID` says why.")


async def _timeline(request: web.Request) -> web.Response:
    check_names(request, "datetime", "known_at", "limit")
    if len(ends := ends_of(request.query.get("datetime", "../.."))) != 2:
        raise Refusal(400, "A timeline's `datetime` is an interval: write SINCE/UNTIL, with .. for an open end.")
    feature_id = request.match_info["id"].removesuffix(_SUFFIX)
    question = Question("timeline", feature_id, time=ends[0], until=ends[1], known_at=time_of(request, "known_at"))
    page = await request.app[SOURCE].page(question, limit_of(request))
    if not page.items and not request.query.keys() - {"limit"}:
        raise Refusal(404, "The archive has no event with this id.", page.headers())
    rest = question.continued(page)
    return _collection(request, page, {"datetime": f"{rest.time}/{rest.until or '..'}"} if rest else None)


def _when(request: web.Request, *other_names: str) -> Question:
    """A question about the present, or about the past time in the request. It refuses unknown parameters."""
    if not request.query.keys() & _OF_THE_PAST:
        check_names(request, "datetime", *other_names)
        return Question()
    check_names(request, *_OF_THE_PAST, *other_names)
    time = time_of(request, "datetime")
    if time is None or "/" in time:
        raise Refusal(400, "Give `datetime` one time. For an interval, ask /features/{id}/history.")
    return Question(time=time, known_at=time_of(request, "known_at"), max_age=request.query.get("max_age"))


def _collection(request: web.Request, page: FeaturePage, next_query: dict[str, str] | None) -> web.Response:
    """`next_query` has the parameters that differ in the link to the next page."""
    links = [{"rel": "next", "href": str(request.rel_url.update_query(next_query))}] if next_query else []
    return page.response({"links": links, **page.members()}, page.headers())
