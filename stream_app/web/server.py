"""The server of `serve`: the webhook, the feed, the map, the features and OGC API, behind one access check."""

import asyncio
import signal
import sys

import uvloop
from aiohttp import web

from ..errors import StreamAppError, UsageError
from ..kafka.topic_setup import sized_to_topics
from ..settings import Settings
from ..ways_in.async_producer import ACKNOWLEDGE_S
from . import archiving, features, feed, map_crossings, map_past, past, present, probes, webhook
from . import map as live_map
from .access import WEBHOOK, Access, is_loopback
from .ogc import routes as ogc

_DEFAULT_PORT = 8080
# Long enough for a post that waits for Kafka to get its answer.
_SHUTDOWN_S = ACKNOWLEDGE_S + 2


def build(settings: Settings) -> web.Application:
    access = Access(settings)
    if access.is_open and not is_loopback(settings.host):
        raise UsageError(f"On {settings.host} anyone could write and read: set `token` or `hmac_secret`.")
    app = web.Application(middlewares=[access.guard], client_max_size=int(settings.max_record_size))
    for part in (probes, present, past, webhook, feed, live_map, map_past, map_crossings, features, ogc, archiving):
        part.setup(app, settings)
    return app


def serve(app: web.Application, settings: Settings) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    if (sized := sized_to_topics(settings)) is not settings:  # Kafka caps messages, so the webhook takes less.
        app, settings = build(sized), sized
    uvloop.run(_serve(app, settings))


async def _serve(app: web.Application, settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_SHUTDOWN_S)
    await runner.setup()
    try:
        port = _DEFAULT_PORT if settings.port is None else settings.port
        try:
            await web.TCPSite(runner, settings.host, port, backlog=1024).start()
        except OSError as error:
            raise StreamAppError(
                f"Cannot serve on {settings.host}:{port} ({error.strerror}): choose another --port or --host."
            ) from None
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        address = f"http://{host}:{runner.addresses[0][1]}"
        print(f"Serving at {address}/ (the map) and {address}{WEBHOOK}", file=sys.stderr, flush=True)
        await stop.wait()
    finally:
        await runner.cleanup()
