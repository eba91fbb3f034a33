"""Writing the file of `--output` atomically, in the format that its extension names.

A column's type is known only after the last row. So the command writes JSON Lines to a hidden folder beside the target,
the file is built there, and then it is renamed. A GeoPackage is built on a copy of the old file, so that it keeps its
other layers.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

from ...batches import collect_garbage_rarely
from ...errors import StreamAppError, UsageError
from . import capacity, geopackage
from .layer import LineKind, OutputLayer


class _OutputFormat(NamedTuple):
    name: str
    needs: tuple[str, ...] = ()


_JSON_LINES, _GEOJSON, _CSV = _OutputFormat("JSON Lines"), _OutputFormat("GeoJSON"), _OutputFormat("CSV")
_PARQUET = _OutputFormat("GeoParquet", ("pyarrow",))
_GEOPACKAGE, _FLATGEOBUF, _GPX, _KML = (
    _OutputFormat(name, ("pyarrow", "pyogrio")) for name in ("GeoPackage", "FlatGeobuf", "GPX", "KML")
)
_FORMATS = {
    ".gpkg": _GEOPACKAGE, ".parquet": _PARQUET, ".geoparquet": _PARQUET, ".fgb": _FLATGEOBUF, ".csv": _CSV,
    ".geojson": _GEOJSON, ".json": _GEOJSON, ".jsonl": _JSON_LINES, ".ndjson": _JSON_LINES, ".geojsonl": _JSON_LINES,
    ".gpx": _GPX, ".kml": _KML,
}  # fmt: skip
# Extensions of formats that are never written. A file of JSON under such a name would only mislead.
_OTHER_FORMATS = {
    ".shp", ".dbf", ".gml", ".kmz", ".tsv", ".xls", ".xlsx", ".ods", ".xml", ".html", ".yaml", ".toml", ".sqlite",
    ".db", ".avro", ".arrow", ".feather", ".zip", ".gz", ".bz2", ".xz", ".zst",
}  # fmt: skip


@contextmanager
def output_file(path: Path, content: LineKind, notify: Callable[[str], object]) -> Iterator[BinaryIO]:
    """Yields a file to write JSON Lines to. `path` is replaced only if the `with` block raises nothing."""
    format, target = _format_of(path), path.resolve()
    _check_target(target, path)
    collect_garbage_rarely()
    if format is _GEOPACKAGE:
        geopackage.check_writable(target, path)
    with _as_failed_write(path):
        scratch = TemporaryDirectory(prefix=".stream-app-", dir=target.parent)
    with scratch as folder:
        lines, made = Path(folder, "lines"), Path(folder, f"made{path.suffix.lower()}")
        with _as_failed_write(path), _line_file(lines) as file:
            yield file
        with _as_failed_write(path):
            if format is _JSON_LINES:
                made = lines
            elif format is _GEOPACKAGE:
                _check_target(target, path)
                with geopackage.copy_of(target, made, path):
                    _convert(OutputLayer(lines, content), format, made, geopackage.layer_name(path), notify)
            else:
                _convert(OutputLayer(lines, content), format, made, path.stem, notify)
            _check_target(target, path)
            _replace(target, made)


def names_other_than_json_lines(path: Path) -> bool:
    """Whether the extension promises some other format. A name such as `found.txt` or `/dev/stderr` promises none."""
    suffix = path.suffix.lower()
    return suffix in _OTHER_FORMATS or _FORMATS.get(suffix, _JSON_LINES) is not _JSON_LINES


def layout_of(path: Path) -> str | None:
    """The name that `export --format` has for the file's format, if it has one."""
    return {_GEOJSON: "geojson", _JSON_LINES: "jsonl"}.get(_format_of(path))


def _format_of(path: Path) -> _OutputFormat:
    format = _FORMATS.get(path.suffix.lower())
    if format is None:
        raise UsageError(
            f"The name {path} does not say a format that can be written: "
            "end it with .gpkg, .parquet, .fgb, .csv, .geojson, .gpx, .kml or .jsonl."
        )
    if missing := [name for name in format.needs if find_spec(name) is None]:
        raise StreamAppError(f"{format.name} needs {' and '.join(missing)}: run `pip install 'stream-app[gis]'`.")
    return format


def _check_target(target: Path, path: Path) -> None:
    if not target.parent.is_dir():
        raise UsageError(f"There is no folder {target.parent}: make it, or name another file.")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise UsageError(f"{path} is read-only or no plain file: name another.")
    # SQLite would apply the old file's log to the new file.
    for log in (Path(f"{target}-wal"), Path(f"{target}-journal")):
        if os.path.isfile(log):  # noqa: PTH113 (`Path.is_file` raises if the name is too long.)
            raise UsageError(f"{path} is open in another program, which keeps {log.name}: close it, or name another.")


def _convert(layer: OutputLayer, format: _OutputFormat, made: Path, name: str, notify: Callable[[str], object]) -> None:
    if format is _GEOJSON:
        from .geojson import write_geojson

        write_geojson(layer, made)
        return
    if format is _CSV:
        from .spreadsheet import write_csv

        layer.survey(capacity.CSV)
        write_csv(layer, made)
    elif format is _PARQUET:
        from .arrow import write_geoparquet

        layer.survey(capacity.GEOPARQUET)
        write_geoparquet(layer, made)
    elif format is _KML:
        from .xml import KML, write_kml

        layer.survey(KML)
        write_kml(layer, made, name)
    elif format is _GPX:
        from .gpx import gpx_capacity, write_gpx

        layer.survey(gpx_capacity(layer))
        write_gpx(layer, made, notify)
    else:
        from .gdal import write_flatgeobuf, write_geopackage

        layer.survey(capacity.GEOPACKAGE if format is _GEOPACKAGE else capacity.FLATGEOBUF)
        (write_geopackage if format is _GEOPACKAGE else write_flatgeobuf)(layer, made, name)
    for notice in layer.notices():
        notify(notice)


@contextmanager
def _line_file(path: Path) -> Iterator[BinaryIO]:
    file = path.open("wb", buffering=2**16)
    try:
        yield file
        file.flush()
    finally:
        with suppress(OSError):  # On a full disk, a failed close would hide the first error.
            file.close()


def _replace(target: Path, made: Path) -> None:
    if target.exists():
        shutil.copymode(target, made)
    with made.open("rb") as file:
        os.fsync(file.fileno())
    made.replace(target)


@contextmanager
def _as_failed_write(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # An error about a file outside the temporary folder, such as a missing input, is not a failure to write.
        if error.filename is not None and ".stream-app-" not in str(error.filename):
            raise
        cause = os.strerror(error.errno) if error.errno else str(error).rstrip(".")[:300]
        raise StreamAppError(
            f"Cannot write {path} ({cause}), so it is left as it was: check the disk's room and the permissions."
        ) from None
