"""Answers as Arrow tables."""

from typing import Any

import msgspec
import pyarrow as pa

from ...core.formats.codecs import to_json
from ...core.formats.times import parse_time
from ...core.geometry.structure import decode_geometry
from ...core.geometry.wkb import to_wkb

_TIME = pa.timestamp("ns", "UTC")
_WKB = {"ARROW:extension:name": "geoarrow.wkb", "ARROW:extension:metadata": '{"crs":"OGC:CRS84"}'}
ENTRY = pa.schema([
    ("id", pa.string()),
    ("observed_at", _TIME),
    ("valid_from", _TIME),
    ("valid_until", _TIME),
    ("deleted", pa.bool_()),
    pa.field("geometry", pa.binary(), metadata=_WKB),
    ("properties", pa.string()),
    ("version", pa.int64()),
    ("source", pa.string()),
    ("version_vector", pa.string()),
])  # fmt: skip
VISIT = pa.schema([
    ("id", pa.string()), ("fence", pa.string()), ("entered_at", _TIME), ("exited_at", _TIME), ("seconds", pa.float64()),
    ("entered_by", _TIME), ("seconds_in_range", pa.float64()), ("fence_properties", pa.string()),
])  # fmt: skip
RESULT = pa.schema([
    ("id", pa.string()), ("feature_id", pa.string()), *map(ENTRY.field, ("observed_at", "geometry", "properties")),
])  # fmt: skip
_JSON = ("properties", "version_vector", "fence_properties")
_TIMES = [field.name for field in (*ENTRY, *VISIT) if field.type == _TIME]


def answer_table(schema: pa.Schema, lines: list[bytes]) -> pa.Table:
    """A member that the schema does not name is left out."""
    return pa.Table.from_pylist(list(map(_row, lines)), schema)


def _row(line: bytes) -> dict[str, Any]:
    row: dict[str, Any] = msgspec.json.decode(line)
    row["deleted"] = row.get("op") == "delete"
    if row.get("geometry"):
        row["geometry"] = to_wkb(decode_geometry(to_json(row["geometry"])))[0]
    row |= {name: to_json(row[name]) for name in _JSON if row.get(name) is not None}
    return row | {name: parse_time(row[name]) for name in _TIMES if row.get(name)}
