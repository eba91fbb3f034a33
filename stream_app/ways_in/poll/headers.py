"""What a response's headers say about how to read it, as settings."""

from contextlib import suppress

from ...core.faults import shown
from ...errors import StreamAppError
from ...settings import Settings
from ..mapping.crs import epsg_in
from .fetching import FetchedPage


def charset_settings(page: FetchedPage, settings: Settings) -> dict[str, object]:
    """CSV and TSV are in the charset of the Content-Type header, unless `encoding` is set. JSON is always UTF-8."""
    if page.charset and page.path.suffix in (".csv", ".tsv") and settings.encoding == "utf-8":
        with suppress(LookupError):
            "".encode(page.charset)
            return {"encoding": page.charset}
    return {}


def crs_settings(page: FetchedPage, settings: Settings) -> dict[str, object]:
    """OGC API Features gives GeoJSON in the CRS of the Content-Crs header, and in that CRS's own order of axes.

    The header does not describe coordinates that the mapping takes from a feature's properties.
    """
    is_described = page.is_json_object() and not settings.lon_field and settings.geometry_field in (None, "geometry")
    if page.crs is None or page.crs.upper().endswith(("CRS84", "CRS84H")) or not is_described:
        return {}
    import pyproj

    with suppress(pyproj.exceptions.ProjError):
        # Only a code is taken from the server, since PROJ would open the files that a whole definition names.
        if (epsg := epsg_in(page.crs)) is not None and (crs := pyproj.CRS.from_epsg(epsg)):
            is_lat_first = crs.axis_info[0].name.lower().endswith(("latitude", "northing"))
            return {"crs_epsg": crs.to_2d().to_epsg() or epsg, "lat_first": is_lat_first}
    raise StreamAppError(
        f"The feed's Content-Crs, {shown(page.crs)}, names no known EPSG code: add "
        "crs=http://www.opengis.net/def/crs/OGC/1.3/CRS84 to the address."
    )
