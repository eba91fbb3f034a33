"""The settings of health, logs and the map."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator

from .kinds import Duration, Group, setting


def _tile_template(url: str) -> str:
    parts = urlsplit(url)
    has_place = "{z}" in url and "{x}" in url and ("{y}" in url or "{-y}" in url)
    if parts.scheme not in ("http", "https") or not parts.netloc or not has_place:
        raise ValueError("write an http or https address with {z}, {x} and {y} in it")
    return url


class Health(Group):
    stall_after: Duration = setting(
        "30s", "How long a worker may make no progress, or a source be silent, before it counts as a fault.", ge=1000
    )


class Logs(Group):
    log_level: Literal["debug", "info", "warning", "error"] = setting("info", "The least that is logged.")
    log_format: Literal["text", "json"] = setting("text", "How log lines are written to standard error.")


class MapPage(Group):
    tile_url: Annotated[str, AfterValidator(_tile_template)] | None = setting(
        None, "The map's background: a tile address with {z}, {x} and {y}. Without one the map needs no internet."
    )
    map_credit: str | None = setting(None, "A line of credit for the map's tiles and data, shown in its corner.")
