"""The live map, and the GeoJSON behind it."""

from aiohttp import web

from ..settings import Settings


def setup(app: web.Application, settings: Settings) -> None:
    pass
