"""The file of `--output`: its format by its ending, and how it comes to be there whole or not at all.

A column's type is known only after the last row. So the command writes its JSON Lines to a hidden folder beside the
file, the file is made there from them, and then it is renamed.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

from ...errors import StreamAppError, UsageError
from .layer import Content, Layer


class _Format(NamedTuple):
    name: str
    needs: tuple[str, ...] = ()


_JSON_LINES, _GEOJSON, _CSV = _Format("JSON Lines"), _Format("GeoJSON"), _Format("CSV")
_PARQUET = _Format("GeoParquet", ("pyarrow",))
_GEOPACKAGE, _FLATGEOBUF = (_Format(name, ("pyarrow", "pyogrio")) for name in ("GeoPackage", "FlatGeobuf"))
_FORMATS = {
    ".gpkg": _GEOPACKAGE, ".parquet": _PARQUET, ".geoparquet": _PARQUET, ".fgb": _FLATGEOBUF, ".csv": _CSV,
    ".geojson": _GEOJSON, ".json": _GEOJSON, ".jsonl": _JSON_LINES, ".ndjson": _JSON_LINES, ".geojsonl": _JSON_LINES,
}  # fmt: skip


@contextmanager
def output_file(path: Path, content: Content, tell: Callable[[str], object]) -> Iterator[BinaryIO]:
    """Write JSON Lines to what this gives. `path` is replaced only if the block ends well."""
    format, target = _format_of(path), path.resolve()
    _check_target(target, path)
    with _as_failed_write(path):
        scratch = TemporaryDirectory(prefix=".stream-app-", dir=target.parent)
    with scratch as folder:
        lines, made = Path(folder, "lines"), Path(folder, f"made{path.suffix.lower()}")
        with _as_failed_write(path), _line_file(lines) as file:
            yield file
        with _as_failed_write(path):
            if format is _JSON_LINES:
                made = lines
            else:
                _convert(Layer(lines, content), format, made, path.stem, tell)
            _check_target(target, path)
            _replace(target, made)


def layout_of(path: Path) -> str | None:
    """The name that `export --format` has for the file's format, if it has one."""
    return {_GEOJSON: "geojson", _JSON_LINES: "jsonl"}.get(_format_of(path))


def _format_of(path: Path) -> _Format:
    format = _FORMATS.get(path.suffix.lower())
    if format is None:
        raise UsageError(
            f"The name {path} does not say a format: end it with .gpkg, .parquet, .fgb, .csv, .geojson or .jsonl."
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


def _convert(layer: Layer, format: _Format, made: Path, name: str, tell: Callable[[str], object]) -> None:
    if format is _GEOJSON:
        from .geojson import write_geojson

        write_geojson(layer, made)
        return
    layer.survey(has_only_ms=format in (_GEOPACKAGE, _FLATGEOBUF), is_flatgeobuf=format is _FLATGEOBUF)
    if format is _CSV:
        from .spreadsheet import write_csv

        write_csv(layer, made)
    elif format is _PARQUET:
        from .arrow import write_geoparquet

        write_geoparquet(layer, made)
    else:
        from .gdal import write_flatgeobuf, write_geopackage

        (write_geopackage if format is _GEOPACKAGE else write_flatgeobuf)(layer, made, name)
    for notice in layer.notices():
        tell(notice)


@contextmanager
def _line_file(path: Path) -> Iterator[BinaryIO]:
    file = path.open("wb")
    try:
        yield file
        file.flush()
    finally:
        with suppress(OSError):  # On a full disk, this would hide the first error.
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
        if error.filename is not None and ".stream-app-" not in str(
            error.filename
        ):  # Such as an input that is missing.
            raise
        cause = os.strerror(error.errno) if error.errno else str(error).rstrip(".")[:300]
        raise StreamAppError(
            f"Cannot write {path} ({cause}), so it is left as it was: check the disk's room and the permissions."
        ) from None
