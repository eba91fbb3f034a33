"""GeoPackage and FlatGeobuf, through GDAL."""

import re
import warnings
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import pyarrow as pa
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from .arrow import Batches
from .layer import Layer

# As text, since GDAL garbles an Arrow timestamp that is before 1970 and has a fraction of a second.
_TIME = pa.field("", pa.string(), metadata={"GDAL:OGR:type": "DateTime"})
_PAST_MS = re.compile(r"(?<=\.\d{3})\d+")


def write_geopackage(layer: Layer, path: Path, name: str) -> None:
    name = re.sub(r"\W+", "_", name)
    is_reserved = re.match(r"_?$|gpkg|sqlite_|rtree_", name, re.IGNORECASE)
    # Version 1.4 has nothing that this needs, and GDAL before 3.7 warns of it.
    _write(layer, path, "layer_" + name if is_reserved else name, "GPKG", layer.content.has_geometry, VERSION="1.2")


def write_flatgeobuf(layer: Layer, path: Path, name: str) -> None:
    # A file with an index can have no feature that lacks a position.
    is_indexed = layer.count > 0 and all(shape and not shape.has_empty_part for shape in layer.shapes)
    _write(layer, path, name, "FlatGeobuf", is_indexed, SPATIAL_INDEX="YES" if is_indexed else "NO")


def _write(layer: Layer, path: Path, name: str, driver: str, is_indexed: bool, **options: str) -> None:
    batches, kinds = Batches(layer, _TIME, lambda text: _PAST_MS.sub("", text), with_bbox=False), layer.geometry_types
    geometry = {"geometry_name": "geometry", "geometry_type": kinds[0] if len(kinds) == 1 else "Unknown"}
    causes: list[BaseException] = []

    def watched() -> Iterator[pa.RecordBatch]:
        try:
            yield None  # Taken below, so that a signal that comes before GDAL asks for a batch is also raised in here.
            yield from batches
        except BaseException as cause:  # On its way through Arrow and GDAL, Ctrl-C too becomes an error of theirs.
            causes.append(cause)
            raise

    stream = watched()
    next(stream)
    # pyogrio takes a path with a ! for one into a zip file.
    with chdir(path.parent), warnings.catch_warnings(action="ignore"):
        try:
            pyogrio.write_arrow(
                pa.RecordBatchReader.from_batches(batches.schema, stream), path.name, layer=name, driver=driver,
                **(geometry | {"crs": "EPSG:4326"} if layer.content.has_geometry else {}), **options,
            )  # fmt: skip
            _check(path.name, layer.count, is_indexed)
        except (DataLayerError, DataSourceError, RuntimeError, OSError) as error:
            raise causes[0] if causes else OSError(str(error)) from None


def _check(name: str, count: int, is_indexed: bool) -> None:
    """GDAL does not report every write that fails."""
    with pyogrio.raw.open_arrow(name, columns=[], return_fids=True, use_pyarrow=True) as (_, reader):
        if (written := sum(map(len, reader))) != count:
            raise OSError(f"GDAL wrote {written:,} of {count:,} rows")
    if is_indexed and not pyogrio.read_info(name)["capabilities"]["fast_spatial_filter"]:
        raise OSError("GDAL wrote no spatial index")
