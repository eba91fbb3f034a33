"""Arrow batches, as GDAL and Parquet give them, to input records with their coordinate system."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from ...core.faults import InvalidEvent
from ...core.formats.codecs import from_json
from ..ingester import InputRecord
from ..mapping.crs import Crs, read_crs
from ..mapping.fields import Fields
from ..mapping.geometries import read_geometry
from .streams import Unreadable

BATCH_ROWS = 1000
# Dates become ISO 8601, bytes base64 and NaN null, as they would be in JSON.
_encode = msgspec.json.Encoder(decimal_format="number").encode


class Layer(NamedTuple):
    batches: Iterable[list[Fields]]
    crs: str | None
    key: str | None = None  # The column of the row's number.


def rows_of(batch: Any, geometry_column: str | None) -> list[Fields]:
    """Rows of JSON's types. One that has a geometry has it as `geometry`."""
    rows = batch.to_pylist(maps_as_pydicts="lossy")
    geometries = [row.pop(geometry_column, None) for row in rows]
    pairs = zip(from_json(_encode(rows)), geometries, strict=True)
    return [row if geometry is None else row | {"geometry": geometry} for row, geometry in pairs]


class Numbering:
    """Makes input records of a file's rows, and counts them."""

    def __init__(self, crs_setting: int | None) -> None:
        self.count = 0
        self._setting = crs_setting

    def records(self, batches: Iterable[list[Fields]], definition: str | None) -> Iterator[list[InputRecord]]:
        crs = self._crs(definition)
        for rows in batches:
            yield [_record(number, row, crs) for number, row in enumerate(rows, self.count + 1)]
            self.count += len(rows)

    def _crs(self, definition: str | None) -> Crs:
        try:
            crs = read_crs(definition) if definition else Crs(None)
        except InvalidEvent as fault:
            if self._setting is None:
                raise Unreadable(f"cannot be placed. {fault.message}") from None
            return Crs(None)
        # The setting names a system that the file only describes.
        return Crs(None) if crs.to_degrees and self._setting else crs


def _record(number: int, row: Fields, crs: Crs) -> InputRecord:
    record = InputRecord(number, None, decoded=row, crs_epsg=crs.epsg)
    if crs.to_degrees and "geometry" in row:
        try:
            row["geometry"] = crs.apply(read_geometry(row["geometry"])[0])
        except InvalidEvent as fault:
            record.value, record.decoded = _encode(row), fault.with_traceback(None)
    return record
