"""Converts an output layer to Arrow batches, and writes those as GeoParquet 1.1."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ...batches import by_size
from .geoparquet import bbox_array, bbox_type, geo_metadata, wkb_and_bounds
from .layer import OutputLayer

_BATCH_BYTES = 16 * 2**20  # A batch becomes a row group of a Parquet file.
_TYPES = {
    "string": pa.string(), "integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_(), "json": pa.json_()
}  # fmt: skip


class Batches:
    """Record batches with the layer's columns, then `geometry` as WKB, and then `bbox` if that is asked for."""

    def __init__(
        self, layer: OutputLayer, time_field: pa.Field, times_of: Callable[[pa.Array], pa.Array], *, with_bbox: bool
    ) -> None:
        """`times_of` converts a column of ISO 8601 text to the type of `time_field`."""
        self._layer, self._times_of, self._with_bbox = layer, times_of, with_bbox
        fields = [
            time_field.with_name(name) if kind == "time" else (name, _TYPES[kind]) for name, kind, *_ in layer.columns
        ]
        if layer.content.has_geometry:
            fields.append(("geometry", pa.binary()))
            if with_bbox:
                fields.append(("bbox", bbox_type(pa.float64())))
        self.schema = pa.schema(fields)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return map(pa.concat_batches, by_size(self._parts(), pa.RecordBatch.get_total_buffer_size, _BATCH_BYTES))

    def _parts(self) -> Iterator[pa.RecordBatch]:
        for values, geometries in self._layer.batches():
            columns = zip(self._layer.columns, values, self.schema, strict=False)
            arrays = [
                self._times_of(pa.array(one, pa.string())) if column.type == "time" else pa.array(one, field.type)
                for column, one, field in columns
            ]
            if self._layer.content.has_geometry:
                wkb, bounds = wkb_and_bounds(geometries)
                arrays += [wkb, bbox_array(bounds, wkb.is_null())] if self._with_bbox else [wkb]
            yield pa.record_batch(arrays, schema=self.schema)


def write_geoparquet(layer: OutputLayer, path: Path) -> None:
    # Spark cannot read nanosecond timestamps, so they are used only if some time needs them.
    time_type = pa.timestamp("ns" if layer.has_nanoseconds else "us", "UTC")
    batches = Batches(layer, pa.field("", time_type), lambda texts: texts.cast(time_type), with_bbox=True)
    schema = batches.schema.with_metadata(geo_metadata(layer.geometry_types) if layer.content.has_geometry else {})
    with path.open("wb") as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)
