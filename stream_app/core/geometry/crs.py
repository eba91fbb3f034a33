"""Transforms coordinates to EPSG:4326. Axes are always x then y, and PROJ never uses the network."""

import math
import warnings
from functools import lru_cache

import pyproj
from pyproj.transformer import TransformerGroup

from ..faults import InvalidEvent, Reason
from .structure import Geometry, paths

pyproj.network.set_network_enabled(False)  # type: ignore[attr-defined]


def transform(geometry: Geometry, epsg: int) -> str | None:
    """Transform to longitude and latitude in place, leaving Z as it is. Returns a warning if that is inexact."""
    found = _transformer(epsg)
    if isinstance(found, str):
        raise InvalidEvent(Reason.UNKNOWN_CRS, found)
    transformer, warning = found
    positions = [position for path in paths(geometry) for position in path]
    lons, lats = transformer.transform([position[0] for position in positions], [position[1] for position in positions])
    for position, lon, lat in zip(positions, lons, lats, strict=True):
        if not (math.isfinite(lon) and math.isfinite(lat)):
            raise InvalidEvent(
                Reason.OUT_OF_RANGE,
                f"The position {position[:2]} is not on Earth in EPSG:{epsg}: send x then y, or correct `crs_epsg`.",
            )
        position[:2] = lon, lat
    return warning


@lru_cache(maxsize=256)
def _transformer(epsg: int) -> tuple[pyproj.Transformer, str | None] | str:
    """The transformer and its warning, or an error message. The message is returned so that it is cached too."""
    try:
        crs = pyproj.CRS.from_epsg(epsg)
    except pyproj.exceptions.CRSError:
        crs = None
    if crs is None or not (crs.is_geographic or crs.is_projected):
        return f"EPSG:{epsg} is not a known horizontal coordinate system: correct `crs_epsg`."
    try:
        return pyproj.Transformer.from_crs(crs, 4326, always_xy=True), _missing_grids(crs, epsg)
    except pyproj.exceptions.ProjError:
        return (
            f"PROJ cannot transform EPSG:{epsg} ({crs.name}) to longitude and latitude: "
            "correct `crs_epsg`, or send the positions in another system."
        )


def _missing_grids(crs: pyproj.CRS, epsg: int) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            group = TransformerGroup(crs, 4326, always_xy=True)
    # pyproj reads the best operation's first grid, and an operation that PROJ cannot run may have none.
    except IndexError:
        return f"Positions in EPSG:{epsg} may be metres off, as PROJ cannot run its most exact transformation."
    if group.best_available:
        return None
    grids = ", ".join(grid.short_name for grid in group.unavailable_operations[0].grids if not grid.available)
    return (
        f"Positions in EPSG:{epsg} may be metres off without the grid file {grids}: "
        "install it in PROJ's data folder on every worker (`pyproj sync`)."
    )
