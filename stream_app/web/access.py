"""Who may call the server."""

import hmac
import json
from base64 import b64decode
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from ..settings import Settings

WEBHOOK = "/webhooks/spatial-update"
SIGNATURE = "X-Hub-Signature-256"
_READS = ("GET", "HEAD")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


class Refusal(web.HTTPError):
    """Raise it to answer with this status, and the message as JSON."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None, **members: object) -> None:
        self.status_code, self.message = status, message
        super().__init__(
            text=json.dumps({"error": message} | members), content_type="application/json", headers=headers
        )


def unauthorised(message: str, **members: object) -> Refusal:
    return Refusal(401, message, {"WWW-Authenticate": 'Bearer realm="stream-app"'}, **members)


class Access:
    """With a token or a secret set, every route needs the token, except a signed post and what holds no data."""

    def __init__(self, settings: Settings) -> None:
        self._token = settings.token.get_secret_value() if settings.token else None
        self._secret = settings.hmac_secret.get_secret_value().encode() if settings.hmac_secret else None
        self.is_open = self._token is None and self._secret is None

    def may_post(self, request: web.Request, body: bytes) -> bool:
        """Checks a post's signature. The webhook calls this, since the middleware does not read the body."""
        if self._secret is None or self._has_token(request):
            return True
        expected = "sha256=" + hmac.new(self._secret, body, "sha256").hexdigest()
        return _same(request.headers.get(SIGNATURE, "").lower(), expected)

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        reads = request.method in _READS
        if self.is_open:
            # Any page that the user has open can make their browser post to loopback.
            if not reads and "Origin" in request.headers and not _is_local_page(request.headers["Origin"]):
                raise Refusal(403, "Another site's page may not post here: set `token`, and send it.")
        elif not (self._has_token(request) or (reads and _holds_no_data(request)) or self._is_signed_post(request)):
            if self._token is None:
                cure = f"Sign a post in {SIGNATURE}; for anything else, start the server with `token`."
                raise unauthorised(cure, has_token=False)
            cure = "Send the header `Authorization: Bearer TOKEN`, with the server's `token`."
            raise unauthorised(cure + " A GIS can give it as the password." * reads, has_token=True)
        return await handler(request)

    def _is_signed_post(self, request: web.Request) -> bool:
        is_post = request.method == "POST" and request.path == WEBHOOK
        return self._secret is not None and is_post and SIGNATURE in request.headers

    def _has_token(self, request: web.Request) -> bool:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        # A browser adds a password that it knows to a post from any site, so a password may only read.
        if scheme.lower() == "basic" and request.method in _READS:
            return _same(_password(token), self._token)
        return scheme.lower() == "bearer" and _same(token.strip(), self._token)


def _password(credentials: str) -> str:
    """Of HTTP Basic, which is what QGIS and GDAL offer first. The user's name counts for nothing."""
    try:
        return b64decode(credentials).decode().partition(":")[2]
    except ValueError:
        return ""


def _same(given: str, expected: str | None) -> bool:
    return expected is not None and hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def _holds_no_data(request: web.Request) -> bool:
    """The probes, the root, and the map's own files, which a browser needs before it can ask its user for the token."""
    resource = request.match_info.route.resource
    return resource is not None and resource.canonical.split("/")[1] in ("", "static", "healthz", "readyz")


def _is_local_page(origin: str) -> bool:
    try:
        return is_loopback(urlsplit(origin).hostname)
    except ValueError:
        return False
