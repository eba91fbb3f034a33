"""A page of features: how it is filled, and how it is sent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from aiohttp import web

from ..archive.reading.answers import Answer
from ..cancellation import raise_if_cancelled
from ..core.formats.codecs import to_json
from ..ways_out.entry import Entry
from ..ways_out.revision import JsonLine
from .responses import GEOJSON

LIMIT, LIMIT_MAX = 1000, 10_000
PAGE_BYTES = 8 * 1024 * 1024  # A page ends once it is larger than this, whatever its limit.


@dataclass(frozen=True)
class FeaturePage:
    items: list[JsonLine]
    following: JsonLine | None = None  # The first item of the next page. None on the last page.
    total: int | None = None  # The number of items on all pages, if that is known without reading them.
    archived: Answer[Entry] | None = None  # The archive's answer, if the items are from the archive.
    warnings: list[str] = field(default_factory=list)
    stream_position: str | None = None  # For current features: the event id from which `/stream` continues them.

    def headers(self) -> dict[str, str]:
        """How far the archive or the view has read, and what the answer lacks."""
        headers = {"Archive-Warning": " ".join(self.warnings)} if self.warnings else {}
        if self.archived and self.archived.read_until:
            headers["Archive-Read-Until"] = to_json(self.archived.read_until).decode()[1:-1]
        if self.stream_position:
            headers["Stream-Position"] = self.stream_position
        return headers

    def members(self) -> dict[str, object]:
        """The archive's facts of `headers`, as members of a FeatureCollection."""
        if self.archived:
            return {"read_until": self.archived.read_until, "warnings": self.warnings}
        return {"warnings": self.warnings} if self.warnings else {}

    def response(self, members: Mapping[str, object], headers: dict[str, str]) -> web.Response:
        """The items as a FeatureCollection. `members` must not be empty."""
        features = b",".join(item.json for item in self.items)
        body = b'{"type":"FeatureCollection","features":[%b],%b' % (features, to_json(members)[1:])
        return web.Response(body=body, content_type=GEOJSON, headers=headers)


def first_page(features: Iterable[JsonLine], limit: int) -> FeaturePage:
    items: list[JsonLine] = []
    size = 0
    for feature in features:
        raise_if_cancelled()
        if len(items) == limit or size > PAGE_BYTES:
            return FeaturePage(items, feature)
        items.append(feature)
        size += len(feature.json)
    return FeaturePage(items)
