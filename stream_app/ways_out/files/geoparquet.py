"""The geometry columns and the `geo` metadata of GeoParquet 1.1, which `--output` and the archive both write."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from ...core.formats.codecs import to_json
from ...core.geometry.structure import Geometry, Point
from ...core.geometry.wkb import to_wkb

BBOX_SIDES = ("xmin", "ymin", "xmax", "ymax")
_NO_BOUNDS = (np.nan,) * 4
_POINT_HEAD = to_wkb(Point([0.0, 0.0]))[0][:-16]  # What comes before a point's two numbers.


def wkb_and_bounds(geometries: Sequence[Geometry | None]) -> tuple[pa.Array, np.ndarray]:
    """The `geometry` column, and the bounds with a row for each side. A null or empty geometry's bounds are NaN."""
    positions = [one.coordinates for one in geometries if type(one) is Point]
    if len(positions) == len(geometries) and set(map(len, positions)) == {2}:
        x, y = np.fromiter(chain.from_iterable(positions), np.float64).reshape(-1, 2).T
        return _wkb_of_points(x, y), np.stack([x, y, x, y])
    encoded = [(None, None) if geometry is None else to_wkb(geometry) for geometry in geometries]
    bounds = np.fromiter(chain.from_iterable([bounds or _NO_BOUNDS for _, bounds in encoded]), np.float64)
    return pa.array([wkb for wkb, _ in encoded], pa.binary()), bounds.reshape(-1, 4).T


def _wkb_of_points(x: np.ndarray, y: np.ndarray) -> pa.Array:
    records = np.empty(len(x), [("head", f"S{len(_POINT_HEAD)}"), ("x", "<f8"), ("y", "<f8")])
    records["head"], records["x"], records["y"] = _POINT_HEAD, x, y
    return pa.Array.from_buffers(pa.binary(records.itemsize), len(x), [None, pa.py_buffer(records.tobytes())]).cast(
        pa.binary()
    )


def bbox_type(number: pa.DataType) -> pa.DataType:
    return pa.struct([(side, number) for side in BBOX_SIDES])


def bbox_array(bounds: np.ndarray, is_null: pa.Array | None) -> pa.Array:
    return pa.StructArray.from_arrays(list(bounds), BBOX_SIDES, mask=is_null)


def geo_metadata(geometry_types: Sequence[str]) -> dict[bytes, bytes]:
    """For a schema with the columns `geometry` and `bbox`. An empty `geometry_types` allows any type."""
    covering = {"bbox": {side: ["bbox", side] for side in BBOX_SIDES}}
    geometry = {"encoding": "WKB", "geometry_types": geometry_types, "covering": covering}
    return {b"geo": to_json({"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": geometry}})}
