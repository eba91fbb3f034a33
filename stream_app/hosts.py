"""Checks the `Host` header, for every HTTP server of this program that runs with no login.

A web page can point its own name at 127.0.0.1 (DNS rebinding), and the browser then lets the page read a server there.
Such a request still has the page's name as its `Host`, so a server answers only to names that no outsider controls.
"""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from .errors import UsageError
from .settings import Settings
from .settings.http import has_login

SERVE_PORT = 8080

_HOST = re.compile(r"(?:\[(?P<address>[\w:.%]+)\]|(?P<name>[\w.-]+))(?::[0-9]*)?", re.ASCII)
# These suffixes are not in the public DNS. Compose, Kubernetes and cloud networks use them for their services.
_PRIVATE_SUFFIXES = (".local", ".internal", ".svc")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def url_of(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def check_exposure(settings: Settings) -> None:
    """Raise if `serve` would be open to other machines with no login."""
    if not has_login(settings) and not is_loopback(settings.host):
        raise UsageError(f"On {settings.host} anyone could write and read: set `token` or `hmac_secret`.")


def is_allowed(name: str, settings: Settings) -> bool:
    """Whether the server answers to this host name, which must be in lower case and have no port."""
    patterns = ["localhost", "*.localhost", settings.host, *settings.allowed_hosts]
    if settings.feed_url is not None:
        patterns.append(urlsplit(settings.feed_url).hostname or "")
    if _is_address(name) or any(fnmatchcase(name, pattern.lower()) for pattern in patterns):
        return True
    # Only a machine on the same network can claim a private name. A server that listens on the network is open to that
    # machine anyway, but a server on loopback is not, and must stay closed to it.
    is_private = "." not in name or name.endswith(_PRIVATE_SUFFIXES)
    return is_private and not is_loopback(settings.host)


def host_guard(settings: Settings) -> Middleware:
    """A middleware that refuses a request whose `Host` is malformed or not allowed."""

    @lru_cache(maxsize=64)
    def refusal(host: str) -> tuple[int, str] | None:
        if (found := _HOST.fullmatch(host)) is None:
            return 400, "The Host header is not a host and port: correct it."
        name = (found["address"] or found["name"]).lower().removesuffix(".")
        if is_allowed(name, settings):
            return None
        return 403, f"This server has no login, and does not answer to the name {name}: add it to `allowed_hosts`."

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host")  # A load balancer's probe may have none. A browser always sends it.
        if host and (refused := refusal(host)):
            return web.json_response({"error": refused[1]}, status=refused[0], headers={"Cache-Control": "no-store"})
        return await handler(request)

    return guard


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
