"""The URL under which a caller reaches this server, for the links in responses."""

import re

from aiohttp import web

from ..settings import Settings
from .mounting import PREFIX
from .responses import NO_STORE, Refusal

# For each part of the URL: the header in which a proxy forwards it, and the pattern that it must match.
_PARTS = {
    "X-Forwarded-Proto": re.compile("https?"),
    "X-Forwarded-Host": re.compile(r"[\w.:\[\]-]+", re.ASCII),
    "X-Forwarded-Prefix": re.compile(r"(/[\w.~%+@:-]+)*/?", re.ASCII),
}


def base_url(request: web.Request, settings: Settings, *, forwarded: bool) -> str:
    """The URL without a trailing slash. Anyone can forge a proxy's headers, so never cache a `forwarded` response."""
    if settings.feed_url is not None:
        return settings.feed_url
    parts = []
    for (header, form), own in zip(_PARTS.items(), (request.scheme, request.host, ""), strict=True):
        # Each proxy in a chain appends its value to the header, so the first value is the one that the caller used.
        given = request.headers.get(header, "").partition(",")[0].strip() if forwarded else ""
        if not form.fullmatch(given or own):
            what = f"{header} header is not valid" if given else "Host header is not a host and port"
            raise Refusal(400, f"The {what}: correct it.", NO_STORE)
        parts.append(given or own)
    return "{}://{}{}".format(*parts).removesuffix("/") + request.app[PREFIX]
