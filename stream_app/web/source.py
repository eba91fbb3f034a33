"""The one source behind `/features`, OGC API and the map. It answers a `Question` from the view or from the archive."""

import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from aiohttp import web

from ..archive.reading.answers import Answer
from ..archive.reading.served import ServedHistory
from ..core.formats.codecs import from_json, to_json
from ..core.formats.times import parse_time
from ..core.result import results_role
from ..settings import Settings
from ..settings.reducers import reducer_name
from ..text import is_feature_id
from ..ways_out.columns import OWN_COLUMNS
from ..ways_out.entry import Entry
from ..ways_out.revision import JsonLine
from ..ways_out.view.nearest import nearest
from ..ways_out.view.queries import Queries, Selection
from .paging import LIMIT_MAX, FeaturePage, first_page
from .parameters import state_key
from .past import ArchiveReader
from .present import CurrentFeatureReader
from .question import ALWAYS, Question, meanings
from .stream.positions import event_id

_CACHED_MAX, _CACHED_S = 4, 60.0


@dataclass(frozen=True)
class _ReadAhead:
    page: FeaturePage
    read_at: float
    erasure_stamp: Hashable  # Taken before the page was read. Once the archive's stamp differs, the page is evicted.


class FeatureSource:
    """A query of the archive takes about as long for ten items as for thousands, and GDAL asks for ten at a time.

    So the query for any page but the first reads ahead, and the following pages come from a cache.
    """

    def __init__(self, present: CurrentFeatureReader, past: ArchiveReader) -> None:
        self.present, self.past = present, past
        self._cache: dict[Question, _ReadAhead] = {}  # By the question that will ask for it. The oldest is first.

    async def page(self, question: Question, limit: int = 1) -> FeaturePage:
        if question.subject in ("features", "results") and question.time is None:
            return await self.present.read(partial(_current_page, question, limit))
        self._cache = {key: one for key, one in self._cache.items() if time.monotonic() - one.read_at <= _CACHED_S}
        read = self._cache.pop(question, None)
        if read is None or not await self._can_fill_page(read, limit):
            is_later_page = read is not None or question.after != ""
            read = await self.past.read(partial(_read_archive, question, limit, is_later_page))
        items, rest = read.page.items[:limit], read.page.items[limit:]
        page = replace(read.page, items=items, following=rest[0] if rest else read.page.following)
        # An empty rest is cached too, because nothing else marks a question for a timeline as one for a later page.
        if continued := question.continued(page):
            self._cache[continued] = replace(read, page=replace(read.page, items=rest))
            self._cache = dict(list(self._cache.items())[-_CACHED_MAX:])
        return page

    async def _can_fill_page(self, read: _ReadAhead, limit: int) -> bool:
        has_enough = len(read.page.items) >= limit or read.page.following is None
        return has_enough and read.erasure_stamp == await self.past.look_up(ServedHistory.erasure_stamp)


SOURCE = web.AppKey("source", FeatureSource)
RESULTS = web.AppKey("results", dict[str, FeatureSource])  # By the reducer's name.


def setup(app: web.Application, settings: Settings) -> None:
    app[SOURCE] = FeatureSource(CurrentFeatureReader(app, settings), ArchiveReader(app, settings))
    app[RESULTS] = {
        name: FeatureSource(CurrentFeatureReader(app, settings, results_role(name)), app[SOURCE].past)
        for name in map(reducer_name, settings.reducers)
    }


def ask_archive(history: ServedHistory, question: Question) -> tuple[Answer[Entry], Iterable[JsonLine]]:
    """The archive's answer, and the items of it that the question selects. They are read as the caller takes them."""
    ids = None if question.id is None else [question.id]
    if ids and question.is_ogc and not is_feature_id(ids[0]):
        ids = []  # `History` would refuse it, but for OGC API an impossible id only matches nothing.
    entries: Iterable[JsonLine]
    if question.subject == "timeline":
        since, until = question.time, question.until
        entries = answer = history.timeline(question.id, since=since, until=until, known_at=question.known_at)
    elif question.subject == "states":
        answer = history.held_during(*question.span_ns, ids, state_key(question.after) if question.after else ("", 0))
        entries = (JsonLine(f"{one.id}@{one.__geo_interface__['valid_from']}", one.json) for one in answer)
    else:
        entries = answer = history.as_of(
            question.time or "", known_at=question.known_at, max_age=question.max_age, ids=ids, after=question.after
        )
    return answer, question.select(entries if question.span_ns[0] <= question.span_ns[1] else ())


def _read_archive(question: Question, limit: int, reads_ahead: bool, history: ServedHistory) -> _ReadAhead:
    stamp = history.erasure_stamp() if reads_ahead else None
    answer, items = ask_archive(history, question)
    page = first_page(items, LIMIT_MAX if reads_ahead else limit)
    return _ReadAhead(replace(page, archived=answer, warnings=answer.warnings), time.monotonic(), stamp)


def _current_page(question: Question, limit: int, queries: Queries) -> FeaturePage:
    position = queries.position()
    return replace(_select_current(question, limit, queries), stream_position=event_id(position) if position else None)


def _select_current(question: Question, limit: int, queries: Queries) -> FeaturePage:
    if question.near:
        ranked = (
            JsonLine(one.id, b'%b,"distance":%b}' % (one.json[:-1], to_json(round(metres, 2))))
            for metres, one in nearest(queries, *question.near)
        )
        return first_page(islice(question.select(ranked), limit), limit)
    span_ns, only = None if question.span_ns == ALWAYS else question.span_ns, question.id
    if only is None and question.subject == "features" and (required := question.required_id()) is not None:
        only = None if "feature_id" in queries.property_types() else required
    if only is not None:
        found = [one for one in queries.with_ids([only]) if one.id > question.after and _is_within(one, span_ns)]
        return first_page(question.select(found), limit)
    # SQLite narrows the features to those that have each value's text somewhere, and `select` then tests exactly.
    texts = [
        [text, *(to_json(value).decode() for value in meanings(text)[1:])]
        for name, text in question.equal
        if name not in OWN_COLUMNS
    ]
    selection = Selection(question.box, question.is_ogc and not question.kind, span_ns, texts, question.kind)
    features = queries.select(selection, question.after, limit + 1)
    page = first_page(question.select(features, in_box=True), limit)
    if question.is_filtered or span_ns:
        return page
    return replace(page, total=queries.count_of(question.kind) if question.kind else queries.count)


def _is_within(feature: JsonLine, span_ns: tuple[int, int] | None) -> bool:
    return span_ns is None or span_ns[0] <= parse_time(from_json(feature.json)["observed_at"]) <= span_ns[1]
