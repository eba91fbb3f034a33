"""Converts Arrow batches, from GDAL or Parquet, to input records with their coordinate system."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...core.faults import InvalidEvent
from ...core.formats.codecs import from_json
from ..ingester import InputRecord
from ..mapping.crs import Crs, read_crs
from ..mapping.fields import Fields
from ..mapping.geometries import read_geometry
from ..records import encode_typed
from .streams import Unreadable

BATCH_ROWS = 1000
_PLAIN_TYPES = ("double", "string", "large_string", "binary", "large_binary")
_WHOLE_TYPES = ("bool", "int16", "int32", "int64")


class InputLayer(NamedTuple):
    batches: Iterable[list[Fields]]
    crs: str | None
    key: str | None = None  # The name of the column with GDAL's row number (FID).


def rows_of(batch: Any, geometry_column: str | None) -> list[Fields]:
    """The batch's rows with JSON's types. The geometry column is renamed to `geometry`."""
    columns = dict(zip(batch.schema.names, map(_values, batch.columns), strict=True))
    geometries = columns.pop(geometry_column, None) or [None] * len(batch)
    names, cells = list(columns), from_json(encode_typed(list(columns.values())))
    rows = [dict(zip([*names, "geometry"], row, strict=True)) for row in zip(*cells, geometries, strict=True)]
    for at in (at for at, geometry in enumerate(geometries) if geometry is None):
        rows[at] = dict(zip(names, (column[at] for column in cells), strict=True))
    return rows


def _values(column: Any) -> list[Any]:
    """NumPy converts plain columns far faster than Arrow does. It would turn integers with a null into floats."""
    is_plain = str(column.type) in _PLAIN_TYPES or (str(column.type) in _WHOLE_TYPES and not column.null_count)
    values: list[Any] = (
        column.to_numpy(zero_copy_only=False).tolist() if is_plain else column.to_pylist(maps_as_pydicts="lossy")
    )
    return values


def numbered_records(layer: InputLayer, crs_setting: int | None) -> Iterator[list[InputRecord]]:
    """Turn a layer's rows into input records, which are numbered from 1."""
    crs, count = _crs(layer.crs, crs_setting), 0
    for rows in layer.batches:
        yield [_record(number, row, crs) for number, row in enumerate(rows, count + 1)]
        count += len(rows)


def _crs(definition: str | None, setting: int | None) -> Crs:
    try:
        crs = read_crs(definition) if definition else Crs(None)
    except InvalidEvent as fault:
        if setting is None:
            raise Unreadable(f"has an unusable CRS. {fault.message}") from None
        return Crs(None)
    # If the file's CRS has no EPSG code, the setting `crs_epsg` overrides it.
    return Crs(None) if crs.to_degrees and setting else crs


def _record(number: int, row: Fields, crs: Crs) -> InputRecord:
    record = InputRecord(number, None, decoded=row, crs_epsg=crs.epsg)
    if crs.to_degrees and "geometry" in row:
        try:
            row["geometry"] = crs.apply(read_geometry(row["geometry"])[0])
        except InvalidEvent as fault:
            record.value, record.decoded = encode_typed(row), fault.with_traceback(None)
    return record
