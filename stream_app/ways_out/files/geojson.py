"""A FeatureCollection, with the id and the times among the properties, where GDAL looks for columns."""

from itertools import chain
from pathlib import Path

from ...core.formats.codecs import from_json, to_json
from ..printing import write_features
from .layer import TRACKS, Layer


def write_geojson(layer: Layer, path: Path) -> None:
    lines, content = map(bytes.rstrip, chain.from_iterable(layer.lines("Writing"))), layer.content
    with path.open("wb") as file:
        if content.has_geometry:
            write_features(lines, file, lines=False, for_gis=content is not TRACKS)
            return
        rows = (content.row_of(from_json(line)) for line in lines)
        features = (to_json({"type": "Feature", "geometry": None, "properties": row.members}) for row in rows)
        write_features(features, file, lines=False, for_gis=False)
