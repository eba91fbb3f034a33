"""GeoPackages and Shapefiles, through GDAL, with their coordinate system."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from ...core.formats.codecs import from_json
from ...errors import UsageError
from ...settings import Settings
from ..ingester import InputRecord
from ..mapping.fields import IDS, Finder, placeholders
from .streams import Progress, Unreadable

_BATCH_ROWS = 1000
# Dates become ISO 8601, bytes base64 and NaN null, as they would be in JSON.
_encode = msgspec.json.Encoder(decimal_format="number").encode


def read_layer(path: Path, settings: Settings, progress: Progress) -> Iterator[list[InputRecord]]:
    try:
        import pyarrow
        import pyogrio
    except ImportError:
        raise UsageError(f"Reading {path} needs an extra: run `pip install 'stream-app[gis]'`.") from None

    name, count = str(path.resolve()), 0
    encoding = settings.encoding if "encoding" in settings.model_fields_set else None
    try:
        layer = _choose_layer(pyogrio.list_layers(name), settings.layer)
        # GDAL opens much else, but would make text of every column of a zipped CSV file.
        if (driver := pyogrio.read_info(name, layer=layer)["driver"]) not in ("GPKG", "ESRI Shapefile"):
            raise Unreadable(f"holds {driver}, not a GeoPackage or Shapefile: unpack it, or correct its name.")
        with pyogrio.raw.open_arrow(
            name, layer=layer, encoding=encoding, return_fids=True, batch_size=_BATCH_ROWS, use_pyarrow=True,
            datetime_as_string=True,
        ) as (meta, reader):  # fmt: skip
            epsg = _epsg(meta["crs"], settings.crs_epsg)
            for batch in reader:
                rows = [_record(row, meta, settings) for row in batch.to_pylist()]
                yield [InputRecord(n, None, decoded=row, crs_epsg=epsg) for n, row in enumerate(rows, count + 1)]
                count += len(rows)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, pyarrow.ArrowException, OSError) as error:
        cause = str(error).split(";")[0].rstrip(".")
        raise Unreadable(f"cannot be read as a GeoPackage or Shapefile ({cause}): check the file.") from None
    progress(path.stat().st_size)


def _choose_layer(layers: Any, wanted: str | None) -> str:
    names = [str(name) for name, _ in layers]
    spatial = [str(name) for name, kind in layers if kind] or names  # QGIS keeps its styles in a table of their own.
    if wanted in names or (wanted is None and len(spatial) == 1):
        return wanted or spatial[0]
    raise Unreadable(f"has the layers {', '.join(names)}: choose one with --layer.")


def _epsg(crs: str | None, setting: int | None) -> int | None:
    import pyproj

    found = crs and pyproj.CRS(crs)
    if not found or found.is_engineering or found.name.startswith("Undefined"):
        return setting
    if found.equals("OGC:CRS84", ignore_axis_order=True):
        return 4326
    if (epsg := found.to_2d().to_epsg() or setting) is None:
        raise Unreadable(f"is in {found.name}, which has no EPSG code: set --crs-epsg, or save it in EPSG:4326.")
    return epsg


def _record(row: dict[str, Any], meta: dict[str, Any], settings: Settings) -> dict[str, Any]:
    geometry = row.pop(meta["geometry_name"] or "wkb_geometry", None)
    # A Shapefile's row number changes when it is saved again, so it is no id.
    # A GeoPackage's key is kept if `id_field` names it, or if the record has no obvious id.
    key_name = meta["fid_column"]
    key = row.pop(key_name, None)
    record: dict[str, Any] = from_json(_encode(row))
    wanted = key_name in placeholders(settings.id_field) if settings.id_field else not Finder(record).obvious(IDS)
    if wanted and key_name != "OGC_FID":
        record[key_name] = key
    return record if geometry is None else record | {"geometry": geometry}
