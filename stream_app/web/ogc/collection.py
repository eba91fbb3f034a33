"""What the routes need of a collection, and the collections that `FeatureSource` serves."""

from contextlib import suppress
from dataclasses import replace

from ...archive.reading.served import ServedHistory
from ...core.formats.codecs import from_json, to_json
from ...core.result import results_role
from ...ways_out.geometry_kinds import KINDS, Kind
from ...ways_out.property_types import column_type
from ...ways_out.revision import JsonLine
from ...ways_out.view.box import Box
from ...ways_out.view.queries import Queries
from ..paging import FeaturePage
from ..parameters import state_key
from ..past import NotOwnArchive, Unarchived
from ..question import ALWAYS, Question
from ..responses import Refusal
from ..source import FeatureSource

Types = dict[str, list[str]]  # For each column, the JSON Schema types of its values. TIME stands for a time.
TIME = "date-time"

_KINDS_OF_RESULTS: dict[str, tuple[Kind, ...]] = {"visits": (), "trips": ("points", "lines")}
_SAMPLED_ITEMS = 10
_NO_ARCHIVE = (
    "This server has no archive, so these are only the current features whose time is exactly that one. "
    "For the map as it was, start it with --archive, or with --archive-path."
)


class Collection:
    id: str
    title: str
    description: str
    own_columns: Types
    kinds: tuple[Kind, ...] = tuple(KINDS)  # It has a `KindCollection` for each of these.
    kind: Kind | None = None

    def __init__(self, source: FeatureSource) -> None:
        self._source = source

    async def why_absent(self) -> str | None:
        """None if this server has the collection."""
        return None

    async def extent(self) -> Box | None:
        """None if the extent is not known."""
        return None

    async def property_types(self) -> Types:
        """The types that `state` has shown. They also serve for the archive, which does not list its properties."""
        return await self._source.present.read(Queries.property_types)

    async def columns(self) -> Types:
        """If a property has the name of one of the collection's own columns, that column has the types of both."""
        types = await self.property_types()
        own = {name: list(dict.fromkeys(kinds + types.get(name, []))) for name, kinds in self.own_columns.items()}
        return own | {name: kinds for name, kinds in types.items() if name not in own}

    async def page(self, question: Question, limit: int) -> FeaturePage:
        return await self._source.page(question, limit)

    async def one(self, question: Question, item_id: str) -> FeaturePage:
        """A page with that item, or an empty page."""
        return await self.page(replace(question, id=item_id), 1)


class FeaturesCollection(Collection):
    id, title = "features", "Features"
    description = (
        "The current features. An interval in `datetime` selects those whose `observed_at` is in it. So does an "
        "instant, unless the server has an archive: it then gives the features as they were at that instant."
    )
    own_columns = {"feature_id": ["string"], "observed_at": [TIME], "revision": ["integer"]}  # noqa: RUF012

    async def extent(self) -> Box | None:
        with suppress(Refusal):  # `/collections` must still list the others while the features cannot be read.
            return await self._source.present.read(Queries.extent)
        return None

    async def page(self, question: Question, limit: int) -> FeaturePage:
        try:
            return await super().page(question, limit)
        except NotOwnArchive:
            raise
        except Unarchived:
            return replace(await super().page(replace(question, time=None), limit), warnings=[_NO_ARCHIVE])


class ResultsCollection(FeaturesCollection):
    def __init__(self, source: FeatureSource, reducer: str) -> None:
        super().__init__(source)
        self.id, self.title = results_role(reducer), f"Results of {reducer}"
        self.description = "A reducer's current results. `datetime` selects them by `observed_at`."
        self.kinds = _KINDS_OF_RESULTS.get(reducer, self.kinds)

    async def page(self, question: Question, limit: int) -> FeaturePage:
        return await self._source.page(replace(question, subject="results", time=None), limit)


class TimelinesCollection(Collection):
    id, title = "timelines", "Timelines"
    description = (
        "Every state that a feature has had, from `valid_from` up to but not including `valid_until`. `datetime` "
        "selects those that held at some moment of it, so an instant gives the map as it was."
    )
    own_columns = {"feature_id": ["string"], "observed_at": [TIME], "valid_from": [TIME], "valid_until": [TIME]}  # noqa: RUF012

    async def why_absent(self) -> str | None:
        try:
            await self._source.past.look_up(ServedHistory.erasure_stamp)  # The cheapest call that opens the archive.
        except Refusal as refusal:  # An archive that exists but cannot be read is listed. Its items give the error.
            if isinstance(refusal, Unarchived):
                return f"`{self.id}` needs an archive. {refusal.message}"
        return None

    async def page(self, question: Question, limit: int) -> FeaturePage:
        # A property with the name of one of the collection's columns hides that column from the filters.
        hidden = await self.property_types() if question.equal or question.predicate else {}
        feature_id = None if "feature_id" in hidden else question.required_id()
        if question.predicate and question.span_ns == ALWAYS and not hidden.keys() & {"valid_from", "valid_until"}:
            # The archive is read only for the span in which a matching entry must hold.
            end_ns, start_ns = question.predicate.limits("valid_from", "valid_until")
            question = replace(question, span_ns=(max(min(end_ns - 1, start_ns), ALWAYS[0]), start_ns))
        return await super().page(replace(question, subject="states", id=feature_id), limit)

    async def one(self, question: Question, item_id: str) -> FeaturePage:
        try:
            feature_id, since_ns = state_key(item_id)
        except Refusal:
            return FeaturePage([])
        at_start = Question("states", feature_id, span_ns=(since_ns, since_ns), is_ogc=True, kind=question.kind)
        page = await super().page(at_start, 1)
        return replace(page, items=[item for item in page.items if item.id == item_id])


class KindCollection(Collection):
    """Another collection's points, lines or polygons, as a layer that a GIS can draw."""

    def __init__(self, whole: Collection, kind: Kind) -> None:
        self.whole, self.kind, self.own_columns = whole, kind, whole.own_columns
        self.id, self.title = f"{whole.id}_{kind}", f"{whole.title}: {kind}"
        self.description = f"The {kind} of `{whole.id}`, each item's as one Multi{KINDS[kind]}."

    async def why_absent(self) -> str | None:
        return await self.whole.why_absent()

    async def extent(self) -> Box | None:
        return await self.whole.extent()

    async def property_types(self) -> Types:
        return await self.whole.property_types()

    async def page(self, question: Question, limit: int) -> FeaturePage:
        page = await self.whole.page(replace(question, kind=self.kind), limit)
        if question.after or not page.items:
            return page
        columns = await self.columns()
        first = [_with_every_column(item, columns) for item in page.items[:_SAMPLED_ITEMS]]
        return replace(page, items=first + page.items[_SAMPLED_ITEMS:])

    async def one(self, question: Question, item_id: str) -> FeaturePage:
        return await self.whole.one(replace(question, kind=self.kind), item_id)


def _with_every_column(item: JsonLine, columns: Types) -> JsonLine:
    """A QGIS that reads no schema takes the columns and their types from the first items."""
    feature = from_json(item.json)
    properties = dict.fromkeys(columns) | feature["properties"]
    for name, value in properties.items():
        if type(value) is int and column_type(columns.get(name, [])) == "number":
            properties[name] = float(value)
    return JsonLine(item.id, to_json(feature | {"properties": properties}))
