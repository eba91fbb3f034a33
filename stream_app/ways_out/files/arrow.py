"""A layer as Arrow batches, and those as GeoParquet 1.1."""

from collections.abc import Callable, Iterator
from math import nan
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.formats.codecs import to_json
from ...core.formats.times import parse_time
from ..archive.wkb import to_wkb
from .columns import Column
from .layer import Layer

_TYPES = {
    "string": pa.string(), "integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_(), "json": pa.json_()
}  # fmt: skip
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_BBOX = pa.struct([(side, pa.float64()) for side in _SIDES])


class Batches:
    """The layer's columns, and then `geometry` as WKB and perhaps `bbox`."""

    def __init__(
        self, layer: Layer, time_field: pa.Field, time_of: Callable[[str], object], *, with_bbox: bool
    ) -> None:
        self._layer, self._time_of, self._with_bbox = layer, time_of, with_bbox
        fields = [
            time_field.with_name(name) if kind == "time" else (name, _TYPES[kind]) for name, kind, *_ in layer.columns
        ]
        if layer.content.has_geometry:
            fields += [("geometry", pa.binary()), *[("bbox", _BBOX)] * with_bbox]
        self.schema = pa.schema(fields)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for values, geometries in self._layer.batches():
            columns = [self._fitted(column, one) for column, one in zip(self._layer.columns, values, strict=True)]
            if self._layer.content.has_geometry:
                encoded = [None if geometry is None else to_wkb(geometry) for geometry in geometries]
                columns.append([one and one[0] for one in encoded])
                if self._with_bbox:
                    columns.append([one and (one[1] or (nan,) * 4) for one in encoded])
            arrays = [pa.array(one, field.type) for one, field in zip(columns, self.schema, strict=True)]
            yield pa.record_batch(arrays, schema=self.schema)

    def _fitted(self, column: Column, values: list[Any]) -> list[Any]:
        if column.type != "time":
            return values
        return [None if text is None else self._time_of(text) for text in values]


def write_geoparquet(layer: Layer, path: Path) -> None:
    # Spark reads no nanoseconds, so they are used only where a time has them.
    unit, unit_ns = ("ns", 1) if layer.has_nanoseconds else ("us", 1000)
    time_field = pa.field("", pa.timestamp(unit, "UTC"))
    batches = Batches(layer, time_field, lambda text: parse_time(text) // unit_ns, with_bbox=True)
    covering = {"bbox": {side: ["bbox", side] for side in _SIDES}}
    geometry = {"encoding": "WKB", "geometry_types": layer.geometry_types, "covering": covering}
    geo = to_json({"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": geometry}})
    schema = batches.schema.with_metadata({b"geo": geo} if layer.content.has_geometry else {})
    with path.open("wb") as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)
