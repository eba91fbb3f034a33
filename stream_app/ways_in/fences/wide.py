"""Fences with an edge that spans more than 180 degrees, which may or may not cross the antimeridian."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

from ...core.faults import InvalidEvent
from ...core.fences.fence import Fence
from ...core.formats.codecs import from_json
from ...core.formats.parse import Parser
from ...settings import Settings
from ..files import AmbiguousInput
from .records import checked_fence

# A shape that is wider or taller than this, even when it crosses the antimeridian, may be meant to go the long way.
_VAST_DEGREES = 90


class FenceChecker:
    """Makes fences as `checked_fence` does, but takes no guess at which way round the globe a vast one goes."""

    def __init__(self, settings: Settings) -> None:
        self._parser = Parser(settings.rules)
        self._flat_parser = Parser(settings.model_copy(update={"split_antimeridian": False}).rules)
        self._splits = settings.split_antimeridian
        self._is_decided = "split_antimeridian" in settings.model_fields_set

    def fence(self, fence_id: object, feature: Mapping[str, Any], file: str) -> Fence:
        fence = checked_fence(self._parser, fence_id, feature)
        west, south, east, north = fence.bounds
        if east - west <= 180:
            return fence
        if not self._splits:
            return self._with_short_edges(fence)
        spans = [] if self._is_decided else self._spans_as_drawn(feature)
        if spans and (360 - min(spans) > _VAST_DEGREES or north - south > _VAST_DEGREES):
            raise AmbiguousInput(
                f"{file} has a fence with an edge that spans {min(spans):g} degrees of longitude: set "
                "--no-split-antimeridian if it is that wide, or --split-antimeridian if it crosses the antimeridian."
            )
        return fence

    def _spans_as_drawn(self, feature: Mapping[str, Any]) -> list[float]:
        with suppress(InvalidEvent):  # The shape is valid only if it crosses.
            return list(_long_spans(checked_fence(self._flat_parser, "drawn", feature)))
        return []

    def _with_short_edges(self, fence: Fence) -> Fence:
        """A worker applies its own `split_antimeridian` to a fence, so the fence must have no edge to split."""
        import shapely

        if not any(_long_spans(fence)):
            return fence
        shape = shapely.segmentize(shapely.from_geojson(fence.geometry), 170)
        feature = {"geometry": from_json(shapely.to_geojson(shape)), "properties": from_json(fence.properties)}
        feature |= {} if fence.scope is None else fence.scope.members()
        return checked_fence(self._parser, fence.id, feature)


def _long_spans(fence: Fence) -> Iterator[float]:
    geometry = from_json(fence.geometry)
    polygons = [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]
    spans = (abs(end[0] - start[0]) for rings in polygons for ring in rings for start, end in pairwise(ring))
    return (span for span in spans if 180 < span < 360)
