"""What the routes that list features share: their parameters, and the size of a page."""

from collections.abc import Iterable, Mapping
from typing import Protocol, TypeVar

from aiohttp import web

from ..core.formats.codecs import to_json
from ..errors import UsageError
from ..ways_out.view.box import Box, parse_box
from .access import Refusal

GEOJSON = "application/geo+json"
LIMIT, LIMIT_MAX = 1000, 10_000
# An answer ends once it is this large, whatever its limit.
ANSWER_BYTES = 8 * 1024 * 1024


class _Feature(Protocol):
    json: bytes


F = TypeVar("F", bound=_Feature)


def check_names(request: web.Request, *known: str) -> None:
    if unknown := sorted(set(request.query) - set(known)):
        raise Refusal(400, f"Unknown parameter {unknown[0]!r}: use {', '.join(known) or 'none'}.")


def limit_of(request: web.Request, default: int = LIMIT, most: int = LIMIT_MAX) -> int:
    limit = request.query.get("limit", str(default))
    if not (limit.isdecimal() and len(limit) < 9 and 1 <= int(limit) <= most):
        raise Refusal(400, f"`limit` is wrong: give a whole number from 1 to {most}.")
    return int(limit)


def box_of(request: web.Request) -> Box | None:
    try:
        return parse_box(request.query["bbox"]) if "bbox" in request.query else None
    except UsageError as error:
        raise Refusal(400, str(error)) from None


def first_page(features: Iterable[F], limit: int) -> tuple[list[F], F | None]:
    """The features that fit on one page, and the one that follows them."""
    page: list[F] = []
    size = 0
    for feature in features:
        if len(page) == limit or size > ANSWER_BYTES:
            return page, feature
        page.append(feature)
        size += len(feature.json)
    return page, None


def time_of(request: web.Request, name: str) -> str | None:
    return _with_plus(request.query[name]) if name in request.query else None


def ends_of(interval: str) -> list[str | None]:
    """None for an open end. An instant gives one."""
    return [None if end in ("", "..") else _with_plus(end) for end in interval.split("/")]


def _with_plus(time: str) -> str:
    """A query string turns the + of a zone's offset into a space."""
    return time.replace(" ", "+") if "T" in time else time


def collection(features: Iterable[bytes], members: Mapping[str, object], headers: dict[str, str]) -> web.Response:
    body = b'{"type":"FeatureCollection","features":[%b],%b' % (b",".join(features), to_json(members)[1:])
    return web.Response(body=body, content_type=GEOJSON, headers=headers)
