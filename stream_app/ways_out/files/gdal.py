"""Writing files through GDAL, and the particulars of GeoPackage and FlatGeobuf."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from ...errors import UsageError
from ...geopackages import kind_description
from ..geometry_kinds import KINDS
from .arrow import Batches
from .capacity import Shape
from .geopackage import kind_layers
from .layer import OutputLayer

# Times are passed as text, because GDAL garbles an Arrow timestamp before 1970 that has a fraction of a second.
TIME_FIELD = pa.field("", pa.string(), metadata={"GDAL:OGR:type": "DateTime"})
_PAST_MS = r"(\.\d{3})\d+"


def write_geopackage(layer: OutputLayer, path: Path, name: str) -> None:
    """If the file exists, this layer replaces the file's layer of the same name.

    A layer of mixed geometries also gets one for each kind. Once it has, those are rewritten even if they are empty, so
    that none keeps old rows and a GIS project still finds them.
    """
    taken = kind_layers(path, name)
    parts = {
        kind: layer.of_kind(kind)
        for kind in KINDS
        if layer.content.has_geometry and (layer.is_mixed or taken.get(kind))
    }
    parts = {kind: part for kind, part in parts.items() if part.count or taken.get(kind)}
    if foreign := [kind for kind in parts if taken.get(kind) is False]:
        raise UsageError(
            f"The file has a layer {name}_{foreign[0]} that would be lost: rename it, or name another file."
        )
    # Without `secure_delete`, free pages would keep the old layer's rows, which may be of features erased since.
    before = {"OGR_SQLITE_PRAGMA": pyogrio.get_gdal_config_option("OGR_SQLITE_PRAGMA")}
    pyogrio.set_gdal_config_options({"OGR_SQLITE_PRAGMA": "secure_delete=ON"})
    try:
        # GeoPackage 1.4 adds nothing that is needed here, and GDAL before 3.7 warns about it.
        options = {"VERSION": "1.2", "OVERWRITE": "YES"}
        _write(layer, path, name, "GPKG", layer.content.has_geometry, **options)
        for kind, part in parts.items():
            part.shapes = {Shape(f"Multi{KINDS[kind]}", True, any(one and one.has_z for one in part.shapes), False)}
            _write(part, path, f"{name}_{kind}", "GPKG", True, **options, DESCRIPTION=kind_description(name, kind))
    finally:
        pyogrio.set_gdal_config_options(before)


def write_flatgeobuf(layer: OutputLayer, path: Path, name: str) -> None:
    # FlatGeobuf's spatial index requires every feature to have coordinates.
    is_indexed = layer.count > 0 and all(shape and not shape.has_empty_part for shape in layer.shapes)
    _write(layer, path, name, "FlatGeobuf", is_indexed, SPATIAL_INDEX="YES" if is_indexed else "NO")


def in_ms(time: str) -> str:
    return re.sub(_PAST_MS, r"\1", time)


def _all_in_ms(times: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(times, _PAST_MS, r"\1")


def _write(layer: OutputLayer, path: Path, name: str, driver: str, is_indexed: bool, **options: str) -> None:
    batches, kinds = Batches(layer, TIME_FIELD, _all_in_ms, with_bbox=False), layer.geometry_types
    kind = kinds[0] if len(kinds) == 1 else "Unknown"
    write_batches(batches.schema, batches, path, name, driver, kind if layer.content.has_geometry else None, **options)
    with _calling_gdal(path, []):
        _check(path.name, name if driver == "GPKG" else None, layer.count, is_indexed)


def write_batches(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path, name: str, driver: str, geometry_type: str | None,
    **options: str,
) -> None:  # fmt: skip
    """Write a layer, which has the column `geometry` unless `geometry_type` is None. The caller must check the file."""
    geometry = {"geometry_name": "geometry", "geometry_type": geometry_type, "crs": "EPSG:4326"}
    causes: list[BaseException] = []

    def watched() -> Iterator[pa.RecordBatch]:
        try:
            yield None  # Consumed below, so that a signal that arrives before GDAL's first read is caught here too.
            yield from batches
        except BaseException as cause:  # Arrow and GDAL would turn any exception, even Ctrl-C, into their own error.
            causes.append(cause)
            raise

    stream = watched()
    next(stream)
    with _calling_gdal(path, causes):
        reader = pa.RecordBatchReader.from_batches(schema, stream)
        pyogrio.write_arrow(
            reader, path.name, layer=name, driver=driver, **(geometry if geometry_type else {}), **options
        )


@contextmanager
def _calling_gdal(path: Path, causes: list[BaseException]) -> Iterator[None]:
    """GDAL's errors become the first of `causes`, or else an OSError."""
    # pyogrio treats a ! in a path as the way into a zip file, so it is given only the file's name.
    with chdir(path.parent), warnings.catch_warnings(action="ignore"):
        try:
            yield
        except (DataLayerError, DataSourceError, RuntimeError, OSError) as error:
            raise causes[0] if causes else OSError(str(error)) from None


def _check(file: str, name: str | None, count: int, is_indexed: bool) -> None:
    """Read the file back, because GDAL does not report every failed write."""
    with pyogrio.raw.open_arrow(file, layer=name, columns=[], return_fids=True, use_pyarrow=True) as (_, reader):
        if (written := sum(map(len, reader))) != count:
            raise OSError(f"GDAL wrote {written:,} of {count:,} rows")
    if is_indexed and not pyogrio.read_info(file, layer=name)["capabilities"]["fast_spatial_filter"]:
        raise OSError("GDAL wrote no spatial index")
