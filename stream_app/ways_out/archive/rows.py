"""An event as a row, and back. With `catalog.py`, this is format 1 of the archive; docs/history.md lists the columns.

The types are those that Spark reads too: no nanosecond timestamps, no unsigned integers, and JSON as plain text.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from ...core.event import NO_EXTRAS, OP_NAMES, Event, Extras, checksum_of
from ...core.formats.codecs import NULL, from_json, to_json
from ...core.geometry.structure import Geometry
from .arrays import numbers_of
from .wkb import from_wkb, to_wkb

_SIDES = ("xmin", "ymin", "xmax", "ymax")
TIME = pa.timestamp("us", "UTC")
SCHEMA = pa.schema([
    ("id", pa.string()),
    ("observed_at", TIME),
    ("observed_nanos", pa.int16()),
    ("appended_at", pa.timestamp("ms", "UTC")),
    ("op", pa.string()),
    ("geometry", pa.binary()),
    ("bbox", pa.struct([(side, pa.float32()) for side in _SIDES])),
    ("properties", pa.string()),
    ("version", pa.int64()),
    ("source", pa.string()),
    ("idempotency_key", pa.string()),
    ("resolution", pa.string()),
    ("version_vector", pa.string()),
    ("replaces", pa.bool_()),
    ("log_partition", pa.int32()),
    ("log_offset", pa.int64()),
])  # fmt: skip
# What `to_events` takes after a row's id and its time in nanoseconds.
CONTENT = ("op", "geometry", "properties", "version", "source", "idempotency_key", "resolution", "version_vector")
# Rows that agree in these are one event that was sent twice.
IDENTITY = ("id", "observed_at", "observed_nanos", *(c for c in CONTENT if c != "idempotency_key"))

# A bbox is widened to multiples of this, about 100 m. Exact, it would be a quarter of a point's row.
_GRID_DEGREES = 2**-10
_NO_BOUNDS = (np.nan,) * 4
_OPS = {name: op for op, name in enumerate(OP_NAMES)}
_decode_geometries = msgspec.json.Decoder(list[Geometry | None]).decode


def to_table(events: list[Event], appended_ms: list[int], partition: int) -> pa.Table:
    """An event whose offset is negative did not come from the log."""
    geometries = _decode_geometries(b"[%b]" % b",".join([event.geometry for event in events]))
    encoded = [(None, None) if geometry is None else to_wkb(geometry) for geometry in geometries]
    bounds = np.fromiter(chain.from_iterable([bounds or _NO_BOUNDS for _, bounds in encoded]), np.float64)
    micros, nanos = np.divmod(np.array([event.observed_ns for event in events], np.int64), 1000)
    offsets = np.array([event.offset for event in events], np.int64)
    columns = [
        [event.feature_id for event in events],
        micros,
        nanos.astype(np.int16),
        appended_ms,
        [OP_NAMES[event.op] for event in events],
        [wkb for wkb, _ in encoded],
        bbox_column(bounds.reshape(-1, 4).T, pa.array([geometry is None for geometry in geometries])),
        [None if event.properties == NULL else event.properties for event in events],
        [event.version if event.versioned else None for event in events],
        [event.source for event in events],
        [event.idempotency_key for event in events],
        [event.resolution for event in events],
        [to_json(event.vector) if event.vector else None for event in events],
        [event.replaces() for event in events],
        np.full(len(events), partition, np.int32),
        pa.array(offsets, mask=offsets < 0),
    ]
    return pa.table(columns, schema=SCHEMA)


def bbox_column(bounds: np.ndarray, is_null: pa.Array | None = None) -> pa.Array:
    """From a row each for west, south, east and north, with NaN for an empty geometry."""
    cells = bounds / _GRID_DEGREES
    sides = np.concatenate([np.floor(cells[:2]), np.ceil(cells[2:])]) * _GRID_DEGREES
    return pa.StructArray.from_arrays(list(sides.astype(np.float32)), _SIDES, mask=is_null)


def times_us(rows: pa.Table) -> np.ndarray:
    return numbers_of(rows["observed_at"].cast(pa.int64()))


def times_ns(rows: pa.Table) -> np.ndarray:
    times: np.ndarray = times_us(rows) * 1000 + numbers_of(rows["observed_nanos"])
    return times


def to_events(rows: Iterable[tuple[Any, ...]], *, by_version: bool) -> list[Event]:
    """The events as the parser gave them. Each one's offset is its index."""
    events: list[Event] = []
    for feature_id, time_ns, op, wkb, text, version, source, key, resolution, vector in rows:
        geometry, properties = NULL if wkb is None else to_json(from_wkb(wkb)), NULL if text is None else text.encode()
        content = geometry + properties
        extras: Extras = version is not None, source, key, resolution, vector and from_json(vector)
        event = Event(
            feature_id, (version or 0) if by_version else time_ns, time_ns, version or 0, _OPS[op], geometry,
            properties, len(events), len(content), None if extras == NO_EXTRAS else extras,
        )  # fmt: skip
        event.checksum = checksum_of(event, content)
        events.append(event)
    return events
