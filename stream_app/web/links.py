"""The address at which a caller sees this server, for the links in its answers."""

import re

from aiohttp import web

from ..settings import Settings
from .access import Refusal

# Each part of the address: the header in which a proxy passes it on, and the form that it must have.
_PARTS = {
    "X-Forwarded-Proto": re.compile("https?"),
    "X-Forwarded-Host": re.compile(r"[\w.:\[\]-]+", re.ASCII),
    "X-Forwarded-Prefix": re.compile(r"(/[\w.~%+@:-]+)*/?", re.ASCII),
}


def base_url(request: web.Request, settings: Settings, *, forwarded: bool) -> str:
    """With no slash at its end. Any caller can send a proxy's headers, so no cache may keep what is `forwarded`."""
    if settings.feed_url is not None:
        return settings.feed_url
    parts = []
    for (header, form), own in zip(_PARTS.items(), (request.scheme, request.host, ""), strict=True):
        # Each proxy of a chain adds its value to a list, whose first is the caller's.
        given = request.headers.get(header, "").partition(",")[0].strip() if forwarded else ""
        if not form.fullmatch(given or own):
            what = f"{header} header is not valid" if given else "Host header is not a host and port"
            raise Refusal(400, f"The {what}: correct it.", {"Cache-Control": "no-store"})
        parts.append(given or own)
    return "{}://{}{}".format(*parts).removesuffix("/")
