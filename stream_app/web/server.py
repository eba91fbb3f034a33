"""The server: its parts, and who may call them."""

from aiohttp import web

from ..settings import Settings


def build(settings: Settings) -> web.Application:
    return web.Application()
