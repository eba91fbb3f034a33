"""Parses coordinate systems. An event can name only an EPSG code, so data in any other CRS is reprojected here."""

import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from ...core.faults import InvalidEvent, Reason, shown

_EPSG = re.compile(r"EPSG(?::[\d.]*:|:|/[\d.]+/)(\d{1,9})$", re.IGNORECASE)
# A definition may name grid files by their paths, which PROJ would open.
_NAMES_A_PATH = re.compile(r'PARAMETERFILE\["[^"]*","[^"]*[/\\]|(grids|init|file|model)=\S*[/\\]')


class Crs(NamedTuple):
    epsg: int | None  # The EPSG code of the geometries that `apply` returns.
    to_degrees: Callable[..., Any] | None = None

    def apply(self, geometry: Any) -> Any:
        """Return the GeoJSON geometry, reprojected in place to degrees if its CRS has no EPSG code."""
        if self.to_degrees and (found := list(positions(geometry))):
            lons, lats = self.to_degrees([one[0] for one in found], [one[1] for one in found])
            for position, lon, lat in zip(found, lons, lats, strict=True):
                if not (math.isfinite(lon) and math.isfinite(lat)):
                    raise InvalidEvent(
                        Reason.OUT_OF_RANGE, f"The position {position[:2]} is not on Earth in its CRS: correct either."
                    )
                position[:2] = lon, lat
        return geometry


@lru_cache(maxsize=64)
def read_crs(definition: str) -> Crs:
    """Parse an authority's code, WKT or PROJJSON. A local or undefined CRS counts as no CRS."""
    import pyproj

    try:
        crs = pyproj.CRS(definition).to_2d()
        if crs.is_engineering or crs.name.startswith("Undefined"):
            return Crs(None)
        if crs.equals("OGC:CRS84", ignore_axis_order=True):
            return Crs(4326)
        if epsg := crs.to_epsg():
            return Crs(epsg)
        if (crs.is_geographic or crs.is_projected) and not _NAMES_A_PATH.search(crs.to_wkt()):
            pyproj.network.set_network_enabled(False)  # type: ignore[attr-defined]
            return Crs(4326, pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform)
    except pyproj.exceptions.ProjError:
        pass
    raise InvalidEvent(
        Reason.UNKNOWN_CRS, f"The CRS {shown(definition)} cannot be turned into degrees: save the data in EPSG:4326."
    )


@lru_cache(maxsize=64)
def is_projected(epsg: int) -> bool:
    import pyproj

    try:
        return pyproj.CRS.from_epsg(epsg).is_projected
    except pyproj.exceptions.ProjError:
        return False


def epsg_in(name: str) -> int | None:
    """The code in a name such as EPSG:3857, or in OGC's URN or URL for it."""
    return int(found[1]) if (found := _EPSG.search(name)) else None


def named_epsg(crs: Any) -> int | None:
    """The EPSG code in the `crs` member that GeoJSON had before RFC 7946, and that GDAL and PostGIS still write."""
    if not isinstance(crs, dict):
        return None
    properties = crs.get("properties")
    name = str(properties.get("name") or f"EPSG:{properties.get('code')}") if isinstance(properties, dict) else ""
    if name.endswith("CRS84"):
        return 4326
    if (epsg := epsg_in(name)) is not None:
        return epsg
    raise InvalidEvent(Reason.UNKNOWN_CRS, f"The `crs` {shown(crs)} names no EPSG code: save the data in EPSG:4326.")


def positions(value: Any) -> Iterator[list[Any]]:
    """Yield each position of a GeoJSON geometry.

    Malformed parts are skipped here, and the parser refuses them later.
    """
    if isinstance(value, dict):
        yield from positions(value.get("coordinates", value.get("geometries")))
    elif isinstance(value, list) and value:
        if isinstance(value[0], list | dict):
            for part in value:
                yield from positions(part)
        elif len(value) > 1:
            yield value
