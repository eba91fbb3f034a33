"""Pages from the archive, and the collection `timelines`."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC
from itertools import dropwhile

from ...core.faults import InvalidEvent
from ...core.formats.parse import to_feature_id
from ...core.formats.times import EARLIEST_NS, format_time
from ...operate.history.answers import Answer, Entry, is_alive, timeline_entry
from ...operate.history.history import History
from ...settings import Settings
from ...ways_out.archive.catalog import Catalog
from ...ways_out.archive.storage import open_storage
from ...ways_out.revision import Revision
from ...ways_out.view.queries import Queries
from ..access import Refusal
from ..paging import LIMIT_MAX, first_page
from ..past import Past, Unarchived
from ..present import Present
from .collection import TIME, Collection, Page, Types
from .question import Question, time_ns

_READERS_KEPT, _KEPT_S = 4, 60.0
_FIRST_IDS, _MORE_IDS = 16, 8  # Timelines are read for this many features, then this many times as many, and so on.

# It is given the question, the id of the one item that is wanted if any, and that of the item to begin after.
Source = Callable[[History, Question, str | None, str], tuple[Answer[Entry], Iterator[Revision]]]


@dataclass(frozen=True)
class _Rest:
    page: Page
    read_at: float


class ArchivePages:
    """A query takes about as long for ten items as for thousands, and GDAL asks for ten at a time. So a query for a
    later page reads ahead, and the next pages come from what it read. A first page is always read anew.
    """

    def __init__(self, past: Past) -> None:
        self._past = past
        self._rests: dict[tuple[Source, Question, str], _Rest] = {}  # The one that was last used is last.

    async def page(self, source: Source, question: Question, only: str | None, after: str, limit: int) -> Page:
        def read(history: History) -> _Rest:
            answer, features = source(history, question, only, after)
            is_empty = question.span_ns[1] < question.span_ns[0]
            items, following = first_page(question.items(() if is_empty else features), LIMIT_MAX if after else limit)
            return _Rest(Page(items, following is not None, None, answer), time.monotonic())

        rest = self._rests.pop((source, question, after), None)
        if rest is None or time.monotonic() - rest.read_at > _KEPT_S:
            rest = await self._past.read(read)
        items, later = rest.page.items[:limit], rest.page.items[limit:]
        if later:
            self._rests[source, question, items[-1].id] = replace(rest, page=replace(rest.page, items=later))
            self._rests = dict(list(self._rests.items())[-_READERS_KEPT:])
        return replace(rest.page, items=items, has_more=rest.page.has_more or bool(later))


def features_at(
    history: History, question: Question, only: str | None, after: str
) -> tuple[Answer[Entry], Iterator[Revision]]:
    answer = history.as_of(_text(question.span_ns[0]), ids=_ids(only), after=after)
    return answer, (Revision(entry.id, entry.json, False, -1, -1) for entry in answer)


class Timelines(Collection):
    id, title = "timelines", "Timelines"
    description = (
        "Every state that a feature has had, from `valid_from` up to but not including `valid_until`. `datetime` "
        "selects those that held at some moment of it, so an instant gives the map as it was."
    )
    own_columns = {"feature_id": ["string"], "observed_at": [TIME], "valid_from": [TIME], "valid_until": [TIME]}  # noqa: RUF012

    def __init__(self, settings: Settings, present: Present, past: Past, archive: ArchivePages) -> None:
        self._settings, self._present, self._past, self._archive = settings, present, past, archive

    async def exists(self) -> bool:
        try:
            await self._past.read(lambda _: Catalog.load(open_storage(self._settings.archive_path)))
        except Refusal as refusal:  # An archive that cannot be read is listed, and its items say what is wrong.
            return not isinstance(refusal, Unarchived)
        return True

    async def property_types(self) -> Types:
        """The archive does not list its properties, so these are the ones that `state` has shown."""
        return await self._present.read(Queries.property_types)

    async def page(self, question: Question, after: str, limit: int) -> Page:
        feature_id = dict(question.equal).get("feature_id")
        if feature_id is not None and "feature_id" in await self.property_types():
            feature_id = None
        return await self._archive.page(self._states, question, feature_id, after, limit)

    async def one(self, question: Question, item_id: str) -> Page:
        try:
            feature_id, since_ns = _parts(item_id)
        except Refusal:
            return Page([])
        page = await self._archive.page(self._states, Question(span_ns=(since_ns, since_ns)), feature_id, "", 1)
        return replace(page, items=[item for item in page.items if item.id == item_id])

    def _states(
        self, history: History, question: Question, only: str | None, after: str
    ) -> tuple[Answer[Entry], Iterator[Revision]]:
        """Unlike `history.timeline`, it has the state that began before the span, and no entry for a delete."""
        from ...operate.history.timelines import Timelines  # It needs the extra.

        timelines = Timelines(open_storage(self._settings.archive_path), _ids(only))
        since_ns, until_ns = question.span_ns
        since_ns = timelines.kept_from_ns if since_ns == EARLIEST_NS else since_ns
        timelines.check_kept(min(since_ns, until_ns))
        last = _parts(after) if after else ("", EARLIEST_NS)

        def read() -> Iterator[Revision]:
            ids, count = [name for name in _ids_in(timelines.catalog, only) if name >= last[0]], _FIRST_IDS
            while ids:
                some, ids, count = ids[:count], ids[count:], count * _MORE_IDS
                states = filter(is_alive, timelines.states(since_ns, until_ns, ids=set(some), with_ends=True))
                for state in dropwhile(lambda state: (state.event.feature_id, state.since_ns) <= last, states):
                    item_id = f"{state.event.feature_id}@{_text(state.since_ns)}"
                    yield Revision(item_id, timeline_entry(state).json, False, -1, -1)

        return Answer(Entry, lambda: iter(()), timelines.catalog.read_until_ms(), timelines.warnings()), read()


def _ids_in(catalog: Catalog, only: str | None) -> list[str]:
    from ...ways_out.archive.parquet import StoredFile, read_ids

    if (ids := _ids(only)) is not None:
        return ids
    found: set[str] = set()
    for file in (StoredFile(one, file) for one in catalog.partitions for file in one.files):
        found.update(read_ids(catalog.storage, file).to_pylist())
    return sorted(found)


def _ids(only: str | None) -> list[str] | None:
    try:
        return None if only is None else [to_feature_id(only)]
    except InvalidEvent:
        return []


def _parts(item_id: str) -> tuple[str, int]:
    """An item's id is its feature's, an @ and its `valid_from`."""
    feature_id, _, since = item_id.rpartition("@")
    if not feature_id:
        raise Refusal(400, "`after` is wrong: follow the `next` link.")
    return feature_id, time_ns(since, UTC)


def _text(ns: int) -> str:
    return format_time(ns).decode()
