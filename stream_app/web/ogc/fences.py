"""The collection `fences`: the fences that the workers have stored."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import replace

import shapely
from msgspec import Raw

from ...core.fences.fence import Fence
from ...core.formats.codecs import to_json
from ...core.geometry.globe import widened
from ...ways_out.revision import JsonLine
from ..fences import FenceReader, id_of, is_near
from ..paging import FeaturePage, first_page
from ..question import Question
from ..source import FeatureSource
from .collection import Collection, Types


class FencesCollection(Collection):
    id, title, kinds = "fences", "Fences", ("polygons",)
    description = "The areas whose crossings are reported. A circle is a point with a `radius` in metres."
    own_columns = {"feature_id": ["string"]}  # noqa: RUF012

    def __init__(self, source: FeatureSource, reader: FenceReader) -> None:
        super().__init__(source)
        self._reader = reader

    async def property_types(self) -> Types:
        return (await self._reader.current()).types

    async def page(self, question: Question, limit: int) -> FeaturePage:
        fences = (await self._reader.current()).fences
        later = fences[bisect_right(fences, question.after, key=id_of) :]
        page = await self._reader.pool.run(lambda: first_page(question.select(_candidates(question, later)), limit))
        return page if question.is_filtered else replace(page, total=len(fences))


def _candidates(question: Question, fences: list[Fence]) -> Iterable[JsonLine]:
    """The fences that have the question's id, if it has one, and whose bounds intersect its box, as Features."""
    for fence in fences:
        if question.id in (None, fence.id) and (question.box is None or is_near(fence, question.box)):
            members = fence.members()
            if fence.radius_m and question.kind:
                circle = widened(shapely.Point(fence.bounds[:2]), fence.radius_m)
                members["geometry"] = Raw(shapely.to_geojson(circle).encode())
            yield JsonLine(fence.id, to_json({"type": "Feature", "id": fence.id} | members))
