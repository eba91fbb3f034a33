"""The settings of health, logs and the map."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator

from .kinds import Duration, SettingsGroup, setting


def _tile_template(url: str) -> str:
    parts = urlsplit(url)
    has_place = "{z}" in url and "{x}" in url and ("{y}" in url or "{-y}" in url)
    if parts.scheme not in ("http", "https") or not parts.netloc or not has_place:
        raise ValueError("write an http or https address with {z}, {x} and {y} in it")
    return url


class Health(SettingsGroup):
    stall_after: Duration = setting(
        "30s",
        "How long a process may make no progress, or a source be silent, before that is reported as a fault.",
        metavar="DURATION",
        ge=1000,
    )


class Logs(SettingsGroup):
    log_level: Literal["debug", "info", "warning", "error"] = setting("info", "The lowest level that is logged.")
    log_format: Literal["text", "json"] = setting("text", "The format of the log on standard error.")


class MapPage(SettingsGroup):
    tile_url: Annotated[str, AfterValidator(_tile_template)] | None = setting(
        None,
        "A tile URL with {z}, {x} and {y}, for the map's background. Without one, the map needs no internet.",
        metavar="URL",
        example='"https://tiles.example/{z}/{x}/{y}.png"',
    )
    map_credit: str | None = setting(
        None,
        "The attribution to show in the map's corner.",
        metavar="TEXT",
        example='"Tiles by the tile server\'s owner"',
    )
