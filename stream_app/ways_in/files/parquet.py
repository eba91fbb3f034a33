"""Parquet and GeoParquet. The GDAL of pyogrio's wheels has no driver for them, so Arrow reads them itself."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..ingester import InputRecord
from ..mapping.fields import Fields
from .arrow import BATCH_ROWS, Numbering, rows_of
from .sources import Reading
from .streams import Unreadable, needs_gis

# GeoArrow's encodings, which nest lists of {x, y} as GeoJSON nests positions.
_KINDS = {kind.lower(): kind for one in ("Point", "LineString", "Polygon") for kind in (one, f"Multi{one}")}


class _Geometry(NamedTuple):
    column: str | None = None
    crs: str | None = None
    kind: str | None = None  # None for WKB.
    index_column: str | None = None  # Each row's box, which is no property.


def read_parquet(reading: Reading) -> Iterator[list[InputRecord]]:
    with needs_gis():
        import pyarrow
        import pyarrow.parquet
    try:
        with pyarrow.parquet.ParquetFile(reading.source.as_file(".parquet"), page_checksum_verification=True) as file:
            geometry = _geometry(file)
            left_out = (geometry.index_column, "__index_level_0__")  # The second is a data frame's row number.
            columns = [name for name in file.schema_arrow.names if name not in left_out]
            batches = (_rows(batch.select(columns), geometry) for batch in file.iter_batches(BATCH_ROWS))
            yield from Numbering(reading.settings.crs_epsg).records(batches, geometry.crs)
    except (pyarrow.ArrowException, OSError, ValueError, LookupError, TypeError, OverflowError) as error:
        cause = str(error).strip().rstrip(".")[:200]
        raise Unreadable(f"cannot be read as Parquet ({cause}): check that it is whole.") from None


def _geometry(file: Any) -> _Geometry:
    metadata = file.metadata.metadata or {}
    if b"geo" in metadata:
        geo = json.loads(metadata[b"geo"])
        column = geo["columns"][geo["primary_column"]]
        crs = column.get("crs", "OGC:CRS84")  # Null means unknown.
        box = column["covering"]["bbox"]["xmin"][0] if "covering" in column else None
        kind = None if column["encoding"] == "WKB" else _KINDS[column["encoding"]]
        return _Geometry(geo["primary_column"], json.dumps(crs) if isinstance(crs, dict) else crs, kind, box)
    for column in map(file.schema.column, range(len(file.schema))):  # Parquet's own types of geometry.
        if (described := json.loads(column.logical_type.to_json())).get("Type") in ("Geometry", "Geography"):
            crs = described.get("crs") or "OGC:CRS84"
            if crs.startswith("projjson:"):
                crs = metadata[crs.removeprefix("projjson:").encode()].decode()
            return _Geometry(column.path, crs.replace("srid:", "EPSG:"))
    return _Geometry()


def _rows(batch: Any, geometry: _Geometry) -> list[Fields]:
    import pyarrow.compute

    for at, field in enumerate(batch.schema):
        if pyarrow.types.is_timestamp(field.type):  # As text, since a datetime has no nanoseconds.
            text = pyarrow.compute.replace_substring(batch.column(at).cast("string"), " ", "T")
            text = pyarrow.compute.replace_substring_regex(text, r"\.0+($|[Z+-])", r"\1")
            batch = batch.set_column(at, field.name, text)
    rows = rows_of(batch, geometry.column)
    for row in rows if geometry.kind else ():
        if "geometry" in row:
            row["geometry"] = {"type": geometry.kind, "coordinates": _coordinates(row["geometry"])}
    return rows


def _coordinates(value: Any) -> list[Any]:
    if isinstance(value, list):
        return list(map(_coordinates, value))
    return [value[axis] for axis in "xyz" if axis in value and value[axis] == value[axis]]  # An empty point is NaN.
