"""GeoPackages, Shapefiles and FlatGeobuf."""

import re
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ..ingester import InputRecord
from ..mapping.fields import IDS, ROW_NUMBERS, Fields, Finder, fold, placeholders
from .arrow import Numbering
from .gdal import Dataset
from .sources import Reading, choose_layer
from .streams import Unreadable

# A spatial or a text index. Other virtual tables, such as SpatiaLite's VirtualText, read the files that they name.
_INDEX = re.compile(
    r"""CREATE VIRTUAL TABLE ("[^"]*"|'[^']*'|\[[^]]*]|\w+)\s+USING\s+(rtree|fts\d)\s*\(""", re.IGNORECASE
)


def read_geopackage(reading: Reading) -> Iterator[list[InputRecord]]:
    path = reading.source.as_file(".gpkg")
    _check_tables(path)
    dataset = Dataset(path, "GPKG", "a GeoPackage")
    layers = dataset.layers()
    spatial = [name for name, is_spatial in layers.items() if is_spatial]  # QGIS keeps its styles in a plain table.
    # A GeoPackage's count of rows may be stale, and SQLite itself notices a cut file.
    yield from _read(dataset, choose_layer(list(layers), reading.layer, spatial), reading, expected=0)


def read_shapefile(reading: Reading) -> Iterator[list[InputRecord]]:
    path, settings = reading.source.as_file(".shp"), reading.settings
    _check_parts(path)
    encoding = settings.encoding if "encoding" in settings.model_fields_set else None
    dataset, prj = Dataset(path, "ESRI Shapefile", "a Shapefile", encoding), path.with_suffix(".prj")
    if prj.exists() and prj.stat().st_size and not (settings.crs_epsg or dataset.describe(path.stem)["crs"]):
        raise Unreadable("has a .prj file that cannot be read: fetch it again, or set --crs-epsg.")
    yield from _read(dataset, path.stem, reading, expected=0)  # Its count includes rows that are marked as deleted.


def read_flatgeobuf(reading: Reading) -> Iterator[list[InputRecord]]:
    dataset = Dataset(reading.source.as_file(".fgb"), "FlatGeobuf", "FlatGeobuf")
    name = choose_layer(list(dataset.layers()), None)
    yield from _read(dataset, name, reading, expected=dataset.describe(name)["features"])


def _read(dataset: Dataset, name: str, reading: Reading, expected: int) -> Iterator[list[InputRecord]]:
    numbering = Numbering(reading.settings.crs_epsg)
    with dataset.open(name) as layer:
        batches = ([_with_key(row, layer.key or "", reading) for row in rows] for rows in layer.batches)
        yield from numbering.records(batches, layer.crs)
    if numbering.count < expected:
        raise Unreadable(f"ends after {numbering.count:,} of its {expected:,} features: fetch it again.")


def _with_key(row: Fields, name: str, reading: Reading) -> Fields:
    """A GeoPackage's key is kept if `id_field` names it, or if the row has no obvious id.

    The other formats have only a row's place, which changes when the file is saved again.
    """
    key, id_field, notices = row.pop(name, None), reading.settings.id_field, reading.mapper.notices
    if name == "OGC_FID":
        return row
    if id_field:
        return row | {name: key} if fold(name) in map(fold, placeholders(id_field)) else row
    if Finder(row).obvious(IDS):
        return row
    if name.lower() in ROW_NUMBERS and notices.is_new("row number"):
        notices.row_number(name, Finder({field: None for field in row if field != "geometry"}).listing())
    return row | {name: key}


def _check_tables(path: Path) -> None:
    # With no write-ahead log to read, SQLite need make no file beside it, and so the folder may be read-only.
    mode = "mode=ro" if Path(f"{path.resolve()}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as database:
            tables = database.execute("SELECT name, sql FROM sqlite_master WHERE sql LIKE 'create%'").fetchall()
    except sqlite3.Error as error:
        raise Unreadable(f"cannot be read as a GeoPackage ({error}): check that it is whole.") from None
    for name, sql in tables:
        if not re.match(r"CREATE\s+(TABLE|VIEW|TRIGGER|INDEX|UNIQUE)\b", sql, re.IGNORECASE) and not _INDEX.match(sql):
            raise Unreadable(f"has the virtual table {name}, which may read other files: save the layer on its own.")


def _check_parts(shp: Path) -> None:
    """GDAL reads a cut .shp as null geometries, and a cut .dbf as fewer rows."""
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
