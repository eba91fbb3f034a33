"""Parsing the query parameters that several routes take. A wrong one is refused with 400."""

from contextlib import suppress
from datetime import UTC, tzinfo

from aiohttp import web

from ..archive.reading.history import clamped_time_ns
from ..core.fences.fence import CONDITIONS_MAX
from ..core.formats.times import EARLIEST_NS
from ..errors import UsageError
from ..ways_out.line_filter import LineFilter
from ..ways_out.view.box import Box, parse_box
from .paging import LIMIT, LIMIT_MAX
from .responses import Refusal


def check_names(request: web.Request, *known: str) -> None:
    if unknown := sorted(set(request.query) - set(known)):
        raise Refusal(400, f"Unknown parameter {unknown[0]!r}: use {', '.join(known) or 'none'}.")


def limit_of(request: web.Request, default: int = LIMIT, most: int = LIMIT_MAX, *, clamps: bool = False) -> int:
    """With `clamps`, a limit above `most` means `most`, as OGC API requires. Otherwise it is refused."""
    digits = request.query.get("limit", str(default)).lstrip("0")
    limit = int(digits[:9]) if digits.isascii() and digits.isdecimal() else 0
    if limit < 1 or (limit > most and not clamps):
        allowed = "of 1 or more" if clamps else f"from 1 to {most}"
        raise Refusal(400, f"`limit` is wrong: give a whole number {allowed}.")
    return min(limit, most)


def box_of(text: str | None) -> Box | None:
    try:
        return None if text is None else parse_box(text)
    except UsageError as error:
        raise Refusal(400, str(error)) from None


def conditions_of(request: web.Request, zone: tzinfo) -> LineFilter:
    if len(texts := request.query.getall("when", ())) > CONDITIONS_MAX:
        raise Refusal(400, f"`when` is given more than {CONDITIONS_MAX} times: leave some out.")
    try:
        return LineFilter(texts, zone)
    except UsageError as error:
        raise Refusal(400, str(error).replace("--when", "`when`")) from None


def lon_lat_of(text: str) -> tuple[float, float]:
    with suppress(ValueError):
        lon, lat = map(float, text.split(","))
        if abs(lon) <= 180 and abs(lat) <= 90:
            return lon, lat
    raise Refusal(400, f"{text!r} is no position: write LON,LAT in degrees, such as -73.98,40.75.")


def time_of(request: web.Request, name: str) -> str | None:
    return _with_plus(request.query[name]) if name in request.query else None


def time_ns(text: str, zone: tzinfo) -> int:
    if text.startswith("0000-"):  # QGIS writes an open start as a time in the year 0, which Python does not have.
        return EARLIEST_NS
    try:
        return clamped_time_ns(text.removesuffix("T"), zone)  # GDAL writes a date as 2026-07-13T.
    except UsageError as error:
        raise Refusal(400, str(error)) from None


def state_key(item_id: str) -> tuple[str, int]:
    """A state's id is its feature's id, an @, and its `valid_from`."""
    feature_id, _, since = item_id.rpartition("@")
    if not feature_id:
        raise Refusal(400, "`after` is wrong: follow the `next` link.")
    return feature_id, time_ns(since, UTC)


def ends_of(interval: str) -> list[str | None]:
    """The two ends of an interval, with None for an open end. For an instant, the list has that one time."""
    return [None if end in ("", "..") else _with_plus(end) for end in interval.split("/")]


def _with_plus(time: str) -> str:
    """Restore the + of a zone's offset, which decoding a query string turns into a space."""
    return time.replace(" ", "+") if "T" in time else time
