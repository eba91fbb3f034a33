"""Reads GeoPackages, Shapefiles and FlatGeobuf."""

import re
import sqlite3
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...geopackages import kind_description, select
from ..ingester import InputRecord
from ..mapping.fields import IDS, Fields, Finder, fold, placeholders
from .arrow import InputLayer, numbered_records
from .gdal import Dataset
from .sources import ReadContext, choose_layer
from .streams import Unreadable

# The virtual tables that are allowed: spatial and text indexes. Others, such as VirtualText, can read other files.
_INDEX = re.compile(
    r"""CREATE VIRTUAL TABLE ("[^"]*"|'[^']*'|\[[^]]*]|\w+)\s+USING\s+(rtree|fts\d)\s*\(""", re.IGNORECASE
)


def read_geopackage(context: ReadContext) -> Iterator[list[InputRecord]]:
    path = context.source.as_file(".gpkg")
    _check_tables(path)
    dataset = Dataset(path, "GPKG", "a GeoPackage")
    layers = dataset.layers()
    spatial = [name for name, is_spatial in layers.items() if is_spatial]  # QGIS keeps its styles in a plain table.
    # An export of mixed geometries repeats its layer in parts, one for each kind.
    parts = _exported_parts(path)
    spatial = [name for name in spatial if name not in parts]
    # The row count is not checked: a GeoPackage's count may be stale, and SQLite detects a truncated file itself.
    yield from _read(dataset, choose_layer(list(layers), context.layer, spatial), context)


def read_shapefile(context: ReadContext) -> Iterator[list[InputRecord]]:
    path, settings = context.source.as_file(".shp"), context.settings
    _check_parts(path)
    encoding = settings.encoding if "encoding" in settings.model_fields_set else None
    dataset, prj = Dataset(path, "ESRI Shapefile", "a Shapefile", encoding), path.with_suffix(".prj")
    if prj.exists() and prj.stat().st_size and not (settings.crs_epsg or dataset.describe(path.stem)["crs"]):
        raise Unreadable("has a .prj file that cannot be read: fetch it again, or set --crs-epsg.")
    # The header's row count includes deleted rows, so it is not checked.
    yield from _read(dataset, path.stem, context)


def read_flatgeobuf(context: ReadContext) -> Iterator[list[InputRecord]]:
    dataset = Dataset(context.source.as_file(".fgb"), "FlatGeobuf", "FlatGeobuf")
    name = choose_layer(list(dataset.layers()), None)
    count, expected = 0, dataset.describe(name)["features"]
    for records in _read(dataset, name, context):
        count += len(records)
        yield records
    if count < expected:
        raise Unreadable(f"ends after {count:,} of its {expected:,} features: fetch it again.")


def _read(dataset: Dataset, name: str, context: ReadContext) -> Iterator[list[InputRecord]]:
    with dataset.open(name) as layer:
        batches = (_with_keys(rows, layer.key or "", context) for rows in layer.batches)
        yield from numbered_records(InputLayer(batches, layer.crs), context.settings.crs_epsg)


def _with_keys(rows: list[Fields], name: str, context: ReadContext) -> list[Fields]:
    """Keep a GeoPackage's primary key as a field if `id_field` names it, or if the row has no obvious id.

    The key of the other formats is only the row's position, which changes when the file is saved again, so it is
    dropped.
    """
    keys, settings = [row.pop(name, None) for row in rows], context.settings
    if settings.id_field:
        is_kept = fold(name) in map(fold, placeholders(settings.id_field))
    else:
        is_kept = bool(rows) and not (settings.fixed_id or Finder(rows[0]).obvious(IDS))
    for row, key in zip(rows, keys, strict=True) if is_kept and name != "OGC_FID" else ():
        row[name] = key
    return rows


def _rows(path: Path, query: str) -> list[Any]:
    try:
        return select(path, query)
    except sqlite3.Error as error:
        raise Unreadable(f"cannot be read as a GeoPackage ({error}): check that it is whole.") from None


def _exported_parts(path: Path) -> set[str]:
    query = f"SELECT table_name FROM gpkg_contents WHERE description LIKE '{kind_description('%', '%')}'"
    return {name for (name,) in _rows(path, query)}


def _check_tables(path: Path) -> None:
    tables = _rows(path, "SELECT name, sql FROM sqlite_master WHERE sql LIKE 'create%'")
    for name, sql in tables:
        if not re.match(r"CREATE\s+(TABLE|VIEW|TRIGGER|INDEX|UNIQUE)\b", sql, re.IGNORECASE) and not _INDEX.match(sql):
            raise Unreadable(f"has the virtual table {name}, which may read other files: save the layer on its own.")


def _check_parts(shp: Path) -> None:
    """Check the file sizes, since GDAL silently reads a truncated .shp as null geometries, and a .dbf as fewer rows."""
    for part in (".shx", ".dbf"):
        if not shp.with_suffix(part).exists():
            raise Unreadable(f"has no {part} file beside it: give all the parts of the Shapefile, or a zip of them.")
    for file in (shp, shp.with_suffix(".dbf")):
        with file.open("rb") as opened:
            head = opened.read(32).ljust(32, b"\xff")
        rows, head_size, row_size = struct.unpack_from("<IHH", head, 4)
        size = 2 * struct.unpack_from(">I", head, 24)[0] if file is shp else head_size + rows * row_size
        if file.stat().st_size < size:
            raise Unreadable(f"has a {file.suffix} file that is cut short: fetch it again.")
