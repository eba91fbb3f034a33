"""Reads layers through GDAL, with only one driver enabled at a time.

By default GDAL picks a driver by a file's content, and some drivers (VRT, WFS, GML) open any path or URL in the file.
"""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from .arrow import BATCH_ROWS, InputLayer, rows_of
from .streams import Unreadable, needs_gis

_OPTIONS = {
    "OGR_STROKE_CURVE": "YES",  # GeoJSON has no curves, so they become lines.
    "OGR_GPKG_STREAM_BASE_IMPL": "YES",  # The faster path ignores the option above.
    "OGR_FLATGEOBUF_STREAM_BASE_IMPL": "YES",  # The faster path gives broken arrays after a null geometry.
}
_lock = Lock()  # GDAL's drivers and options belong to the whole process.


class Dataset:
    def __init__(self, path: Path, driver: str, what: str, encoding: str | None = None) -> None:
        with needs_gis():
            import pyarrow
            import pyogrio
        self._gdal, self._path, self._driver, self._what, self._encoding = pyogrio, str(path), driver, what, encoding
        errors = pyogrio.errors
        self._errors = errors.DataSourceError, errors.DataLayerError, pyarrow.ArrowException, OSError

    def layers(self) -> dict[str, bool]:
        """Each layer's name, and whether it has a geometry."""
        with self._confined():
            return {str(name): bool(kind) for name, kind in self._gdal.list_layers(self._path)}

    def describe(self, layer: str) -> Any:
        """The layer's metadata, which includes `crs` and the count `features`. An unknown count is -1."""
        with self._confined():
            return self._gdal.read_info(self._path, layer=layer)

    @contextmanager
    def open(self, layer: str) -> Iterator[InputLayer]:
        with ExitStack() as stack:
            with self._confined():
                meta, reader = stack.enter_context(
                    self._gdal.raw.open_arrow(
                        self._path, layer=layer, encoding=self._encoding, return_fids=True, batch_size=BATCH_ROWS,
                        use_pyarrow=True, datetime_as_string=True,
                    )
                )  # fmt: skip
            geometry = meta["geometry_name"] or "wkb_geometry"
            yield InputLayer(self._batches(iter(reader), geometry), meta["crs"], meta["fid_column"])

    def _batches(self, reader: Iterator[Any], geometry: str) -> Iterator[list[dict[str, Any]]]:
        while True:
            with self._configured(_OPTIONS):
                batch = next(reader, None)
            if batch is None:
                return
            yield rows_of(batch, geometry)

    @contextmanager
    def _confined(self) -> Iterator[None]:
        # pyogrio cannot pass GDAL a list of allowed drivers. Registering the drivers again removes those in GDAL_SKIP,
        # and restores them once that option is reset.
        register = self._gdal.core._register_drivers
        with _lock:
            others = ",".join(set(self._gdal.list_drivers()) - {self._driver})
            try:
                with self._configured(_OPTIONS | {"GDAL_SKIP": others}):
                    register()
                    yield
            finally:
                register()

    @contextmanager
    def _configured(self, options: dict[str, str]) -> Iterator[None]:
        before = {name: self._gdal.get_gdal_config_option(name) for name in options}
        self._gdal.set_gdal_config_options(options)
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except self._errors as error:
            cause = str(error).split(";")[0].replace(self._path, "it").rstrip(".")[:200]
            raise Unreadable(f"cannot be read as {self._what} ({cause}): check that it is whole.") from None
        finally:
            self._gdal.set_gdal_config_options(before)
