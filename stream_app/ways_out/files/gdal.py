"""GeoPackage and FlatGeobuf, through GDAL."""

import re
import warnings
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import pyarrow as pa
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from .arrow import Batches, geometry_types
from .layer import Layer


def write_geopackage(layer: Layer, path: Path, name: str) -> None:
    name = re.sub(r"\W+", "_", name)
    is_reserved = re.match(r"_?$|gpkg|sqlite_|rtree_", name, re.IGNORECASE)
    # Version 1.4 has nothing that this needs, and GDAL before 3.7 warns of it.
    _write(layer, path, "layer_" + name if is_reserved else name, "GPKG", "Unknown", VERSION="1.2")


def write_flatgeobuf(layer: Layer, path: Path, name: str) -> None:
    # A file with an index can have no feature that lacks a position.
    is_indexed = layer.count > 0 and all(shape and not shape.has_empty_part for shape in layer.shapes)
    mixed = "Unknown Z" if layer.has_z else "Unknown"
    _write(layer, path, name, "FlatGeobuf", mixed, SPATIAL_INDEX="YES" if is_indexed else "NO")


def _write(layer: Layer, path: Path, name: str, driver: str, mixed_type: str, **options: str) -> None:
    batches, kinds = Batches(layer, "ms", with_bbox=False), geometry_types(layer)
    geometry = {"geometry_name": "geometry", "geometry_type": kinds[0] if len(kinds) == 1 else mixed_type}
    causes: list[BaseException] = []

    def watched() -> Iterator[pa.RecordBatch]:
        try:
            yield from batches
        except BaseException as cause:  # On its way through Arrow and GDAL, Ctrl-C too becomes an error of theirs.
            causes.append(cause)
            raise

    # pyogrio takes a path with a ! for one into a zip file.
    with chdir(path.parent), warnings.catch_warnings(action="ignore"):
        try:
            pyogrio.write_arrow(
                pa.RecordBatchReader.from_batches(batches.schema, watched()), path.name, layer=name, driver=driver,
                **(geometry | {"crs": "EPSG:4326"} if layer.content.has_geometry else {}), **options,
            )  # fmt: skip
            written = _count(path.name)
        except (DataLayerError, DataSourceError, RuntimeError, OSError) as error:
            raise causes[0] if causes else OSError(str(error)) from None
    if written != layer.count:
        raise OSError(f"GDAL wrote {written:,} of {layer.count:,} rows")


def _count(name: str) -> int:
    """By reading the rows: GDAL does not report every write that fails."""
    with pyogrio.raw.open_arrow(name, columns=[], return_fids=True, use_pyarrow=True) as (_, reader):
        return sum(map(len, reader))
