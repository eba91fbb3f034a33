"""Authenticating the server's callers."""

import hmac
from base64 import b64decode
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import SecretStr

from ..hosts import is_loopback
from ..settings import Settings
from ..settings.http import has_login
from ..ways_in.phones import PHONE_ROUTES
from .mounting import route_of
from .responses import Refusal

WEBHOOK = "/webhooks/spatial-update"
SIGNATURE = "X-Hub-Signature-256"
KEY = "key"  # The query parameter that may hold `write_token`.


def unauthorised(message: str, **members: object) -> Refusal:
    return Refusal(401, message, {"WWW-Authenticate": 'Bearer realm="stream-app"'}, **members)


class Access:
    """Once the server has any login, a request needs `token`, unless it sends events or its route has no data."""

    def __init__(self, settings: Settings) -> None:
        self._token, self._write_token = _text_of(settings.token), _text_of(settings.write_token)
        self._secret = _text_of(settings.hmac_secret)
        self.is_open = not has_login(settings)

    def may_post(self, request: web.Request, body: bytes) -> bool:
        """Check a post's signature. The webhook calls this, because the middleware does not read the body."""
        if self._secret is None or self._has_token(request) or self._has_write_token(request):
            return True
        expected = "sha256=" + hmac.new(self._secret.encode(), body, "sha256").hexdigest()
        return _same(request.headers.get(SIGNATURE, "").lower(), expected)

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self.is_open:
            # Any web page that the user has open can make the browser write to loopback, so its origin is checked.
            if _is_from_another_site(request) and not is_read(request):
                raise Refusal(403, "Another site's page may not post here: set `token`, and send it.")
        elif not self._is_allowed(request):
            raise unauthorised(self._remedy(request), has_token=self._token is not None)
        return await handler(request)

    def _is_allowed(self, request: web.Request) -> bool:
        if self._has_token(request) or (is_read(request) and holds_no_data(request)):
            return True
        route = route_of(request)
        is_signed = self._secret is not None and route == WEBHOOK and SIGNATURE in request.headers
        return is_signed or (route in (WEBHOOK, *PHONE_ROUTES) and self._has_write_token(request))

    def _remedy(self, request: web.Request) -> str:
        if route_of(request) in PHONE_ROUTES:
            return f"Send the server's `write_token`, as `?{KEY}=` or as the password."
        if self._token is None:
            post = f"Sign a post in {SIGNATURE}" if self._secret else "Send `write_token` with a post"
            return f"{post}; for anything else, start the server with `token`."
        remedy = "Send the header `Authorization: Bearer TOKEN`, with the server's `token`."
        return f"{remedy} A GIS can give it as the password." if is_read(request) else remedy

    def _has_token(self, request: web.Request) -> bool:
        # A browser attaches a saved password even to another site's post, so as a password the token may only read.
        return _same(_credentials(request, "bearer"), self._token) or (
            is_read(request) and _same(basic_login(request)[1], self._token)
        )

    def _has_write_token(self, request: web.Request) -> bool:
        given = request.query.get(KEY, ""), _credentials(request, "bearer"), basic_login(request)[1]
        return any(_same(one, self._write_token) for one in given)


def is_read(request: web.Request) -> bool:
    """A phone may send its fix with GET."""
    return request.method in ("GET", "HEAD") and route_of(request) not in PHONE_ROUTES


def holds_no_data(request: web.Request) -> bool:
    """True for the probes, the root and the map's static files, which a browser needs before it can ask for a token."""
    route = route_of(request)
    return route is not None and f"{route}/".split("/")[1] in ("", "static", "healthz", "readyz")


def basic_login(request: web.Request) -> tuple[str, str]:
    """The user and the password of HTTP Basic, which QGIS, GDAL and OwnTracks send. Both are empty if there is none."""
    try:
        user, _, password = b64decode(_credentials(request, "basic")).decode().partition(":")
    except ValueError:
        return "", ""
    return user, password


def _credentials(request: web.Request, scheme: str) -> str:
    given, _, credentials = request.headers.get("Authorization", "").partition(" ")
    return credentials.strip() if given.lower() == scheme else ""


def _text_of(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()


def _same(given: str, expected: str | None) -> bool:
    return expected is not None and hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def _is_from_another_site(request: web.Request) -> bool:
    """A GET for an image has no `Origin`, but the browser still says whether another site has asked for it."""
    if "Origin" not in request.headers:
        return request.headers.get("Sec-Fetch-Site") == "cross-site"
    try:
        return not is_loopback(urlsplit(request.headers["Origin"]).hostname)
    except ValueError:
        return True
