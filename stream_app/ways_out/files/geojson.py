"""Writing a GeoJSON FeatureCollection, with the id and times among the properties, where GDAL looks for columns."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from ...core.formats.codecs import from_json, to_json
from ..printing import write_features
from .layer import CROSSINGS, TRACKS, OutputLayer


def write_geojson(layer: OutputLayer, path: Path) -> None:
    lines: Iterator[bytes] = map(bytes.rstrip, chain.from_iterable(layer.lines("Writing")))
    content = layer.content
    with path.open("wb") as file:
        if content is CROSSINGS:
            lines = (to_json(_with_members(from_json(line))) for line in lines)
        if content.has_geometry:
            write_features(lines, file, lines=False, for_gis=content is not TRACKS)
            return
        rows = (content.rows_of([from_json(line)]) for line in lines)
        features = (
            to_json({"type": "Feature", "geometry": None, "properties": properties | members})
            for (members,), (properties,), _ in rows
        )
        write_features(features, file, lines=False, for_gis=False)


def _with_members(crossing: dict[str, Any]) -> dict[str, Any]:
    (members,), (properties,), _ = CROSSINGS.rows_of([dict(crossing)])
    return crossing | {"properties": members | properties}
