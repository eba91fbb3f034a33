"""Answers as Arrow tables."""

from typing import Any

import msgspec
import pyarrow as pa

from ...core.formats.codecs import to_json
from ...core.formats.times import parse_time
from ...core.geometry.structure import decode_geometry
from ...ways_out.archive.wkb import to_wkb

_TIME = pa.timestamp("ns", "UTC")
_WKB = {"ARROW:extension:name": "geoarrow.wkb", "ARROW:extension:metadata": '{"crs":"OGC:CRS84"}'}
_ENTRY = pa.schema([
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
_VISIT = pa.schema([
    ("id", pa.string()), ("fence", pa.string()), ("entered_at", _TIME), ("exited_at", _TIME), ("seconds", pa.float64())
])  # fmt: skip
_TIMES = [field.name for field in (*_ENTRY, *_VISIT) if field.type == _TIME]


def entry_table(lines: list[bytes]) -> pa.Table:
    rows = [_row(line) for line in lines]
    for row in rows:
        row["deleted"] = row.get("op") == "delete"
        row["geometry"] = row["geometry"] and to_wkb(decode_geometry(to_json(row["geometry"])))[0]
        row |= {name: to_json(row[name]) for name in ("properties", "version_vector") if row.get(name) is not None}
    return pa.Table.from_pylist(rows, _ENTRY)


def visit_table(lines: list[bytes]) -> pa.Table:
    return pa.Table.from_pylist([_row(line) for line in lines], _VISIT)


def _row(line: bytes) -> dict[str, Any]:
    row: dict[str, Any] = msgspec.json.decode(line)
    return row | {name: parse_time(row[name]) for name in _TIMES if row.get(name)}
