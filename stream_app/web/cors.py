"""Lets the web pages of `cors_origins` read the server's answers. They still need its token, and they cannot write."""

from aiohttp import web
from aiohttp.typedefs import Handler

from ..settings import Settings
from .mounting import app_of

_PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET, HEAD",
    "Access-Control-Allow-Headers": "Authorization, Last-Event-ID, Cache-Control, If-None-Match",
    "Access-Control-Max-Age": "600",
}


def setup(app: web.Application, settings: Settings) -> None:
    def is_listed(request: web.Request) -> bool:
        origin = request.headers.get("Origin")
        return origin is not None and not {origin, "*"}.isdisjoint(settings.cors_origins)

    @web.middleware
    async def answer_preflight(request: web.Request, handler: Handler) -> web.StreamResponse:
        """A browser sends no token with its preflight, so this comes before the check of the login."""
        wanted = request.headers.get("Access-Control-Request-Method")
        if request.method == "OPTIONS" and wanted in ("GET", "HEAD") and is_listed(request):
            return web.Response(status=204, headers=_PREFLIGHT)
        return await handler(request)

    async def allow_origin(request: web.Request, response: web.StreamResponse) -> None:
        if app_of(request) is app:
            response.headers.add("Vary", "Origin")
            if is_listed(request) and request.method in ("GET", "HEAD", "OPTIONS"):
                response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
                response.headers["Access-Control-Expose-Headers"] = "*"

    if settings.cors_origins:
        app.middlewares.insert(0, answer_preflight)
        app.on_response_prepare.append(allow_origin)
