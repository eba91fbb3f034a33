"""The server of `serve` and `up`: the ways in, the feed, the map, the features and OGC API, behind an access check."""

import asyncio
import logging
import resource
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

import uvloop
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Middleware

from ..errors import StreamAppError
from ..hosts import SERVE_PORT, check_exposure, host_guard, url_of
from ..kafka.topic_setup import sized_to_topics
from ..service import retry_start
from ..settings import Settings
from ..ways_in.async_producer import ACKNOWLEDGE_S
from . import (
    archiving,
    cors,
    ending,
    features,
    feed,
    fence_edits,
    fences,
    map_crossings,
    map_past,
    map_search,
    phones,
    posts,
    probes,
    source,
    webhook,
)  # fmt: skip
from . import map as live_map
from .access import WEBHOOK, Access
from .mounting import mount
from .ogc import routes as ogc
from .pool import cancel_abandoned_reads
from .stream import routes as stream

# The parts are set up in this order, because each may use the ones before it.
_PARTS = (
    cors, probes, ending, source, fences, posts, webhook, phones, feed, stream, live_map, map_search, map_past,
    map_crossings, features, ogc, fence_edits, archiving,
)  # fmt: skip
# Long enough for a post that is waiting for Kafka to get its response.
_SHUTDOWN_S = ACKNOWLEDGE_S + 2
# A `Last-Event-ID` has an offset for each partition, and QGIS sends a whole filter in the URL.
_LINE_BYTES_MAX = 32 * 1024


def build(*instances: Settings) -> web.Application:
    size_max = max(int(settings.max_record_size) for settings in instances)
    return mount({settings.name: _app_of(settings, size_max) for settings in instances})


def serve(instances: Sequence[Settings], process_ports: Mapping[str, int] | None = None) -> None:
    """Serve until SIGTERM or Ctrl-C, at the first instance's `host` and `port`.

    `process_ports` has the ports of other processes on this machine, by name, whose metrics are served too.
    """
    build(*instances)  # A wrong setting must fail before the wait for Kafka.
    # Kafka limits the size of messages, so the webhook's limit may be lower than the settings say.
    app = build(*retry_start(lambda: list(map(sized_to_topics, instances))))
    app[probes.PROCESS_PORTS] = process_ports or {}
    # Each client of `/stream` keeps a connection open, and the usual soft limit is 1,024 files.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    logging.getLogger("aiohttp.server").addFilter(_without_the_request)
    uvloop.run(_serve(app, instances[0]))


def _app_of(settings: Settings, size_max: int) -> web.Application:
    check_exposure(settings)
    access = Access(settings)
    middlewares: list[Middleware] = [access.guard, cancel_abandoned_reads]
    if access.is_open:  # With a token, DNS rebinding gains nothing, because the other site's page lacks the token.
        middlewares.insert(0, host_guard(settings))
    app = web.Application(middlewares=middlewares, client_max_size=size_max)
    for part in _PARTS:
        part.setup(app, settings)
    return app


def _without_the_request(record: logging.LogRecord) -> bool:
    """aiohttp's error about a malformed request quotes that request, which may hold a token."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        record.msg, record.args, record.exc_info = "A request is not valid HTTP (%s).", (type(error).__name__,), None
    return True


async def _serve(app: web.Application, settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    limits = {"max_line_size": _LINE_BYTES_MAX, "max_field_size": _LINE_BYTES_MAX}
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_SHUTDOWN_S, **limits)  # type: ignore[arg-type]
    await runner.setup()
    try:
        port = SERVE_PORT if settings.port is None else settings.port
        try:
            await web.TCPSite(runner, settings.host, port, backlog=1024).start()
        except OSError as error:
            raise StreamAppError(
                f"Cannot serve on {settings.host}:{port} ({error.strerror}): choose another --port or --host."
            ) from None
        address = url_of(settings.host, runner.addresses[0][1])
        print(f"Serving at {address}/ (the map) and {address}{WEBHOOK}", file=sys.stderr, flush=True)
        await stop.wait()
    finally:
        await runner.cleanup()
