"""Writing one layer of a GeoPackage that may hold much else: other layers, tiles, styles and projects."""

import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import StreamAppError, UsageError
from ...geopackages import kind_description, select
from ..geometry_kinds import KINDS

_SQLITE = b"SQLite format 3\0"


def layer_name(path: Path) -> str:
    name = re.sub(r"\W+", "_", path.stem)
    is_reserved = re.match(r"_?$|gpkg|sqlite_|rtree_", name, re.IGNORECASE)
    return f"layer_{name}" if is_reserved else name


def kind_layers(path: Path, name: str) -> dict[str, bool]:
    """The kinds whose layer's name is taken in this file, each with whether an earlier export wrote that layer."""
    if not _is_database(path):
        return {}
    described = dict(select(path, "SELECT lower(table_name), description FROM gpkg_contents"))
    taken = {kind: described[layer] for kind in KINDS if (layer := f"{name}_{kind}".lower()) in described}
    return {kind: (text or "").lower() == kind_description(name, kind).lower() for kind, text in taken.items()}


def check_writable(target: Path, path: Path) -> None:
    """Raise if `target` is a database in which the layer cannot be written. `path` is the user's name for it."""
    if not _is_database(target):
        return
    name = layer_name(path)
    try:
        kinds = dict(select(target, "SELECT lower(table_name), data_type FROM gpkg_contents"))
    except sqlite3.Error as error:
        raise UsageError(f"{path} is damaged or no GeoPackage ({error}): remove it, or name another file.") from None
    if kinds.get(name.lower(), "features") not in ("features", "attributes"):
        raise UsageError(
            f"{path} has {kinds[name.lower()]} under the name {name}, which would be lost: name another file."
        )


@contextmanager
def copy_of(target: Path, made: Path, path: Path) -> Iterator[None]:
    """The `with` block writes the layer to `made`. That starts as a copy of `target` if `target` has other tables."""
    before = _last_change(target)
    check_writable(target, path)
    others = _other_tables(target, layer_name(path)) if _is_database(target) else set()
    if others:
        shutil.copyfile(target, made)
    yield
    # pyogrio starts a new file, with no error, if GDAL cannot open the old one.
    if lost := others and others - _other_tables(made, layer_name(path)):
        raise OSError(f"GDAL would lose the table {min(lost)}")
    if _last_change(target) != before:
        raise StreamAppError(f"Another program has written to {path} meanwhile, so it was kept: run this again.")


def _is_database(path: Path) -> bool:
    if not path.exists():
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE


def _last_change(path: Path) -> tuple[int, int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _other_tables(path: Path, layer: str) -> set[str]:
    """The names of all tables and views, except the layer's own and those that every GeoPackage has."""
    frame = "gpkg_(contents|ogr_contents|spatial_ref_sys|geometry_columns|extensions|tile_matrix(_set)?)"
    own = re.compile(f"{frame}|sqlite_.*|rtree_.*|{re.escape(layer)}", re.IGNORECASE)
    try:
        names = select(path, "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
    except sqlite3.Error as error:
        raise OSError(str(error)) from None
    return {name for (name,) in names if not own.fullmatch(name)}
