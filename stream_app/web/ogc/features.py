"""The collection `features`: those of now, or with an archive those of any instant."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ...core.formats.codecs import to_json
from ...core.formats.times import parse_time
from ...ways_out.revision import Revision
from ...ways_out.view.box import Box
from ...ways_out.view.queries import Queries, Selection
from ..access import Refusal
from ..paging import first_page
from ..past import Unarchived
from ..present import Present
from .archive import ArchivePages, features_at
from .collection import TIME, Collection, Page, Types
from .question import ALWAYS, Item, Question, meanings

_NO_ARCHIVE = (
    "This server has no archive, so these are only the current features whose time is exactly that one. "
    "For the map as it was, start it with --archive, or with --archive-path."
)


class Features(Collection):
    id, title = "features", "Features"
    description = (
        "The current features. An interval in `datetime` selects those whose `observed_at` is in it. So does an "
        "instant, unless the server has an archive: it then gives the features as they were at that instant."
    )
    own_columns = {"feature_id": ["string"], "observed_at": [TIME], "revision": ["integer"]}  # noqa: RUF012

    def __init__(self, present: Present, archive: ArchivePages) -> None:
        self._present, self._archive = present, archive

    async def extent(self) -> Box | None:
        with suppress(Refusal):  # The other collections must be listed also while the features cannot be read.
            return await self._present.read(Queries.extent)
        return None

    async def property_types(self) -> Types:
        return await self._present.read(Queries.property_types)

    async def page(self, question: Question, after: str, limit: int) -> Page:
        return await self._page(question, None, after, limit)

    async def one(self, question: Question, item_id: str) -> Page:
        return await self._page(question, item_id, "", 1)

    async def _page(self, question: Question, only: str | None, after: str, limit: int) -> Page:
        def read(queries: Queries) -> Page:
            items, following = first_page(self._current(queries, question, only, after, limit + 1), limit)
            return Page(items, following is not None, queries.count if question == Question() else None)

        if not question.is_instant:
            return await self._present.read(read)
        try:
            return await self._archive.page(features_at, question, only, after, limit)
        except Unarchived:
            return replace(await self._present.read(read), warnings=[_NO_ARCHIVE])

    def _current(
        self, queries: Queries, question: Question, only: str | None, after: str, expected: int
    ) -> Iterator[Item]:
        if only is None and "feature_id" not in queries.property_types():
            only = dict(question.equal).get("feature_id")
        if only is not None:
            return question.items(one for one in queries.with_ids([only]) if one.id > after and _in_span(one, question))
        values = [
            [text, *(to_json(value).decode() for value in meanings(text)[1:])]
            for name, text in question.equal
            if name not in self.own_columns
        ]
        span_ns = None if question.span_ns == ALWAYS else question.span_ns
        selection = Selection(question.box, with_unplaced=True, observed_ns=span_ns, containing=values)
        return question.items(queries.select(selection, after, expected), in_box=True)


def _in_span(feature: Revision, question: Question) -> bool:
    return question.span_ns[0] <= parse_time(feature.__geo_interface__["observed_at"]) <= question.span_ns[1]
