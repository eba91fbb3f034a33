"""Which features a request asks for, when and where. Each family of routes parses its parameters into a `Question`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from ..cancellation import until_cancelled
from ..core.faults import InvalidEvent
from ..core.fences.area import Area, Subject
from ..core.fences.index import meets
from ..core.formats.codecs import from_json, to_json
from ..core.formats.times import EARLIEST_NS, LATEST_NS
from ..core.reducing.revisions import read_revision
from ..ways_out.columns import with_columns
from ..ways_out.geometry_kinds import Kind, part_of
from ..ways_out.line_filter import EVERY_LINE, LineFilter, values_of
from ..ways_out.revision import JsonLine
from ..ways_out.view.box import Box, meeting
from .cql2 import Predicate
from .paging import FeaturePage
from .responses import Refusal

ALWAYS = (EARLIEST_NS, LATEST_NS)


@dataclass(frozen=True)
class Question:
    """`subject` says what the items are:

    - "features": the current features whose `observed_at` is in `span_ns`, or the features as they were at `time`.
    - "results": a reducer's current results, likewise.
    - "timeline": one feature's entries, including deletes, that begin from `time` to `until`.
    - "states": the entries, without deletes, that held at some moment of `span_ns`. An item's id is `ID@VALID_FROM`.
    """

    subject: Literal["features", "results", "timeline", "states"] = "features"
    id: str | None = None  # Only this feature.
    after: str = ""  # Only the items after the one with this id.
    # These four are text, as `History` parses it.
    time: str | None = None
    until: str | None = None
    known_at: str | None = None
    max_age: str | None = None
    span_ns: tuple[int, int] = ALWAYS  # Both ends are included. A span that ends before it begins selects nothing.
    box: Box | None = None
    when: LineFilter = EVERY_LINE
    # These two are only for the current features.
    fence: Area | None = None  # Only the features inside this fence. `inside` sets it.
    near: tuple[float, float] | None = None  # The features come by their distance from here, and not by id.
    # OGC API's rules: an item has its id and times among its properties, and one with no geometry is in every box.
    # The filters after this one apply only with it.
    is_ogc: bool = False
    heights: tuple[float, float] | None = None
    equal: tuple[tuple[str, str], ...] = ()  # A column's name, and the text of the value that the column must have.
    predicate: Predicate | None = None
    kind: Kind | None = None  # Only the parts of each geometry that are of this kind, and the features that have any.

    @property
    def is_filtered(self) -> bool:
        """Whether more than the id, the times and the kind of geometry narrow the items."""
        return bool(self.box or self.when.text or self.equal or self.predicate)

    def inside(self, fence: Area) -> "Question":
        west, south, east, north = fence.bounds
        return replace(self, fence=fence, box=(west, max(south, -90), east, min(north, 90)))

    def required_id(self) -> str | None:
        """The one value that the filters allow in the column `feature_id`, if they allow only one."""
        by_predicate = self.predicate.required_text("feature_id") if self.predicate else None
        return dict(self.equal).get("feature_id", by_predicate)

    def continued(self, page: FeaturePage) -> "Question | None":
        """The question for the page after this one, or None after the last page."""
        if page.following is None or self.near:
            return None
        if self.subject == "timeline":
            return replace(self, time=from_json(page.following.json)["valid_from"])
        return replace(self, after=page.items[-1].id)

    def select(self, features: Iterable[JsonLine], *, in_box: bool = False) -> Iterable[JsonLine]:
        """Apply every filter but the id and the times. Pass `in_box` if each whole geometry meets the box already."""
        if self.kind:
            features, in_box = _parts_of(features, self.kind), False
        if self.box and not in_box:
            features = meeting(self.box, until_cancelled(features), with_unplaced=self.is_ogc)
        if self.when.text:
            features = (one for one in until_cancelled(features) if self.when.holds(values_of(from_json(one.json))))
        if (fence := self.fence) is not None:
            features = (one for one in until_cancelled(features) if is_inside(one, fence))
        return self._ogc_items(features) if self.is_ogc else features

    def _ogc_items(self, features: Iterable[JsonLine]) -> Iterator[JsonLine]:
        wanted = [(name, meanings(text)) for name, text in self.equal]
        for one in until_cancelled(features):
            feature = with_columns(from_json(one.json))
            has_values = all(feature["properties"].get(name) in values for name, values in wanted)
            has_values = has_values and (self.predicate is None or bool(self.predicate.holds(feature["properties"])))
            if has_values and (self.heights is None or _reaches(feature["geometry"], *self.heights)):
                yield JsonLine(one.id, to_json(feature | {"id": one.id}))


def is_inside(revision: JsonLine, fence: Area) -> bool:
    """Whether the revision is in the fence and in its scope, by the rules of the core, with no margin."""
    state = read_revision(None, revision.json, None).event
    try:
        return fence.applies_to(Subject(state, state.observed_ns)) and meets(fence, state)
    except InvalidEvent as fault:
        raise Refusal(422, f"{revision.id} cannot be tested against the fence {fence.id}. {fault.message}") from None


def _parts_of(features: Iterable[JsonLine], kind: Kind) -> Iterator[JsonLine]:
    for one in until_cancelled(features):
        feature = from_json(one.json)
        if (part := part_of(feature["geometry"], kind)) is not None:
            yield JsonLine(one.id, to_json(feature | {"geometry": part}))


def meanings(text: str) -> list[object]:
    """The values that a filter matches: its text, and any number or boolean that it spells. GDAL writes true as 1."""
    values: list[object] = [text]
    with suppress(ValueError, OverflowError, RecursionError):
        if isinstance(value := from_json(text), int | float):
            values += [kind(value) for kind in (int, bool, float) if kind(value) == value]
    return values


def _reaches(geometry: dict[str, Any] | None, lowest: float, highest: float) -> bool:
    """A geometry with no heights is at every height."""
    heights = list(_heights(geometry))
    return not heights or (min(heights) <= highest and max(heights) >= lowest)


def _heights(part: Any) -> Iterator[float]:
    if isinstance(part, dict):
        part = part.get("coordinates", part.get("geometries"))
    if part and isinstance(part[0], list | dict):
        for inner in part:
            yield from _heights(inner)
    elif part:
        yield from part[2:3]
