"""Converts events to rows and back. This is part of the archive's format, and docs/history.md lists the columns.

Spark must be able to read the types, so there are no nanosecond timestamps or unsigned integers, and JSON is plain
text.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.event import NO_EXTRAS, OP_NAMES, OP_NUMBERS, Event, Extras, checksum_of
from ...core.formats.codecs import NULL, from_json, to_json
from ...core.geometry.structure import decode_geometries
from ...core.geometry.wkb import from_wkb
from ...ways_out.files.geoparquet import bbox_array, bbox_type, wkb_and_bounds

TIME = pa.timestamp("us", "UTC")
SCHEMA = pa.schema([
    ("id", pa.string()),
    ("observed_at", TIME),
    ("observed_nanos", pa.int16()),
    ("appended_at", pa.timestamp("ms", "UTC")),
    ("op", pa.string()),
    ("geometry", pa.binary()),
    ("bbox", bbox_type(pa.float32())),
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
TIME_COLUMNS = ("id", "observed_at", "observed_nanos")
# What `to_events` takes after a row's id and its time in nanoseconds.
CONTENT = ("op", "geometry", "properties", "version", "source", "idempotency_key", "resolution", "version_vector")
# Two rows that are equal in these columns are one event that was sent twice.
IDENTITY = (*TIME_COLUMNS, *(c for c in CONTENT if c != "idempotency_key"))

# A bbox is widened to multiples of this, about 100 m, to compress well. An exact one would be a quarter of a point's
# row.
_GRID_DEGREES = 2**-10


def to_table(events: list[Event], append_times_ms: list[int], partition: int) -> pa.Table:
    """The events as rows. A negative offset is stored as null."""
    geometries = decode_geometries(b"[%b]" % b",".join([event.geometry for event in events]))
    wkb, bounds = wkb_and_bounds(geometries)
    micros, nanos = np.divmod(np.array([event.observed_ns for event in events], np.int64), 1000)
    offsets = np.array([event.offset for event in events], np.int64)
    columns = [
        [event.feature_id for event in events],
        micros,
        nanos.astype(np.int16),
        append_times_ms,
        [OP_NAMES[event.op] for event in events],
        wkb,
        bbox_column(bounds, wkb.is_null()),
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
    """`bounds` has a row each for west, south, east and north. It has NaN for an empty geometry."""
    cells = bounds / _GRID_DEGREES
    sides = np.concatenate([np.floor(cells[:2]), np.ceil(cells[2:])]) * _GRID_DEGREES
    return bbox_array(sides.astype(np.float32), is_null)


def times_us(rows: pa.Table) -> np.ndarray:
    return np.asarray(rows["observed_at"].cast(pa.int64()))


def appended_ms(rows: pa.Table) -> np.ndarray:
    return np.asarray(rows["appended_at"].cast(pa.int64()))


def times_ns(rows: pa.Table) -> np.ndarray:
    times: np.ndarray = times_us(rows) * 1000 + np.asarray(rows["observed_nanos"])
    return times


def to_events(rows: Iterable[tuple[Any, ...]], *, by_version: bool) -> list[Event]:
    """The events as the parser first made them, except that each one's offset is its index."""
    events: list[Event] = []
    for feature_id, time_ns, op, wkb, text, version, source, key, resolution, vector in rows:
        geometry, properties = NULL if wkb is None else to_json(from_wkb(wkb)), NULL if text is None else text.encode()
        content = geometry + properties
        extras: Extras = version is not None, source, key, resolution, vector and from_json(vector)
        event = Event(
            feature_id, (version or 0) if by_version else time_ns, time_ns, version or 0, OP_NUMBERS[op], geometry,
            properties, len(events), len(content), None if extras == NO_EXTRAS else extras,
        )  # fmt: skip
        event.checksum = checksum_of(event, content)
        events.append(event)
    return events


def by_id_and_time(rows: pa.Table) -> pa.Table:
    """Sort the rows as a file stores them. The keys are first joined into one chunk, which Arrow sorts faster."""
    keys = rows.select(TIME_COLUMNS).combine_chunks()
    return rows.take(pc.sort_indices(keys, [(name, "ascending") for name in TIME_COLUMNS]))
