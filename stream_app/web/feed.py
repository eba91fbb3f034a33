"""The routes of the feed and the snapshot."""

from aiohttp import web

from ..settings import Settings


def setup(app: web.Application, settings: Settings) -> None:
    pass
