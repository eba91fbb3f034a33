"""What the routes' responses share: media types, caching headers, JSON bodies and errors."""

import json
from collections.abc import Mapping

from aiohttp import web

from ..core.formats.codecs import to_json

JSON, GEOJSON, HTML = "application/json", "application/geo+json", "text/html"
JSON_SCHEMA, OPENAPI = "application/schema+json", "application/vnd.oai.openapi+json;version=3.0"
NO_STORE = {"Cache-Control": "no-store"}


class Refusal(web.HTTPError):
    """Raise this to answer with an error status, and with the message as `error` in a JSON body."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None, **members: object) -> None:
        self.status_code, self.message = status, message
        super().__init__(text=json.dumps({"error": message} | members), content_type=JSON, headers=headers)


def json_response(
    body: object, status: int = 200, headers: Mapping[str, str] | None = None, media_type: str = JSON
) -> web.Response:
    return web.Response(body=to_json(body), status=status, headers={**(headers or {}), "Content-Type": media_type})
