"""Reads Parquet and GeoParquet with Arrow, since the GDAL in pyogrio's wheels has no driver for them."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..ingester import InputRecord
from ..mapping.fields import Fields
from .arrow import BATCH_ROWS, InputLayer, numbered_records, rows_of
from .sources import ReadContext
from .streams import Unreadable, needs_gis

# GeoArrow's encodings, which nest lists of {x, y} as GeoJSON nests positions.
_KINDS = {kind.lower(): kind for one in ("Point", "LineString", "Polygon") for kind in (one, f"Multi{one}")}
# A table with all of these columns is from the archive, even if another program has rewritten it.
_ARCHIVE_COLUMNS = {"observed_at", "observed_nanos", "resolution", "replaces"}


class _GeometryColumn(NamedTuple):
    column: str | None = None
    crs: str | None = None
    kind: str | None = None  # None for WKB.
    index_column: str | None = None  # The column with each row's bounding box, which is not a property.


def read_parquet(context: ReadContext) -> Iterator[list[InputRecord]]:
    with needs_gis():
        import pyarrow
        import pyarrow.parquet
    try:
        with pyarrow.parquet.ParquetFile(context.source.as_file(".parquet"), page_checksum_verification=True) as file:
            geometry = _geometry(file)
            left_out = (geometry.index_column, "__index_level_0__")  # The second is the row index that pandas adds.
            columns = [name for name in file.schema_arrow.names if name not in left_out]
            batches = (_rows(batch.select(columns), geometry) for batch in file.iter_batches(BATCH_ROWS))
            yield from numbered_records(InputLayer(batches, geometry.crs), context.settings.crs_epsg)
    except (pyarrow.ArrowException, OSError, ValueError, LookupError, TypeError, OverflowError) as error:
        cause = str(error).strip().rstrip(".")[:200]
        raise Unreadable(f"cannot be read as Parquet ({cause}): check that it is whole.") from None


def _geometry(file: Any) -> _GeometryColumn:
    metadata = file.metadata.metadata or {}
    if b"geo" in metadata:
        geo = json.loads(metadata[b"geo"])
        column = geo["columns"][geo["primary_column"]]
        crs = column.get("crs", "OGC:CRS84")  # Null means unknown.
        box = column["covering"]["bbox"]["xmin"][0] if "covering" in column else None
        kind = None if column["encoding"] == "WKB" else _KINDS[column["encoding"]]
        return _GeometryColumn(geo["primary_column"], json.dumps(crs) if isinstance(crs, dict) else crs, kind, box)
    for column in map(file.schema.column, range(len(file.schema))):  # Look for Parquet's native geometry types.
        if (described := json.loads(column.logical_type.to_json())).get("Type") in ("Geometry", "Geography"):
            crs = described.get("crs") or "OGC:CRS84"
            if crs.startswith("projjson:"):
                crs = metadata[crs.removeprefix("projjson:").encode()].decode()
            return _GeometryColumn(column.path, crs.replace("srid:", "EPSG:"))
    return _GeometryColumn()


def _rows(batch: Any, geometry: _GeometryColumn) -> list[Fields]:
    import pyarrow.compute

    if _ARCHIVE_COLUMNS.issubset(batch.schema.names):
        batch = _as_events(batch)
    for at, field in enumerate(batch.schema):
        # Convert to text, since Python's datetime would lose the nanoseconds.
        if pyarrow.types.is_timestamp(field.type):
            text = pyarrow.compute.replace_substring(batch.column(at).cast("string"), " ", "T")
            text = pyarrow.compute.replace_substring_regex(text, r"\.0+($|[Z+-])", r"\1")
            batch = batch.set_column(at, field.name, text)
    rows = rows_of(batch, geometry.column)
    for row in rows if geometry.kind else ():
        if "geometry" in row:
            row["geometry"] = {"type": geometry.kind, "coordinates": _coordinates(row["geometry"])}
    return rows


def _as_events(batch: Any) -> Any:
    """The archive's rows with an event's members: its time in one column, and its rule as `resolution_hint`."""
    import pyarrow.compute

    nanos = batch["observed_nanos"].cast("int64").cast(pyarrow.duration("ns"))
    times = pyarrow.compute.add(batch["observed_at"].cast(pyarrow.timestamp("ns", "UTC")), nanos)
    batch = batch.set_column(batch.schema.get_field_index("observed_at"), "observed_at", times)
    return batch.drop_columns(["observed_nanos"]).rename_columns({"resolution": "resolution_hint"})


def _coordinates(value: Any) -> list[Any]:
    if isinstance(value, list):
        return list(map(_coordinates, value))
    return [value[axis] for axis in "xyz" if axis in value and value[axis] == value[axis]]  # An empty point is NaN.
