"""How a route asks the archive: off the event loop, a few questions at a time, and with its errors as refusals."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aiohttp import web

from ..core.formats.codecs import to_json
from ..errors import StreamAppError, UsageError
from ..operate.history.answers import Answer, Entry
from ..operate.history.history import History
from ..settings import Settings
from ..ways_out.archive import require_extra
from ..ways_out.archive.catalog import NoArchive
from .access import Refusal

log = logging.getLogger("stream_app.archive")

T = TypeVar("T")

_THREADS, _WAITING_MAX = 2, 32


class Unarchived(Refusal):
    """This server has no archive to ask."""


class Past:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._history: History | None = None
        self._threads, self._waiting = ThreadPoolExecutor(_THREADS, "history"), 0

    async def close(self, app: web.Application) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def read(self, work: Callable[[History], T]) -> T:
        def run() -> T:
            self._history = self._history or History(self._settings)
            return work(self._history)

        try:
            require_extra()
        except StreamAppError as error:
            raise Unarchived(404, str(error)) from None
        if self._waiting >= _WAITING_MAX:
            raise Refusal(
                503, "Too many questions about the past are waiting: try again shortly.", {"Retry-After": "1"}
            )
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, run)
        except NoArchive:
            cure = "This server has no archive: start it with --archive, or with --archive-path."
            raise Unarchived(404, cure) from None
        except UsageError as error:
            raise Refusal(400, str(error)) from None
        except (StreamAppError, OSError) as error:
            log.warning("%s", error)
            raise Refusal(503, str(error), {"Retry-After": "5"}) from None
        finally:
            self._waiting -= 1


PAST = web.AppKey("past", Past)


def setup(app: web.Application, settings: Settings) -> None:
    app[PAST] = Past(settings)
    app.on_cleanup.append(app[PAST].close)


def headers_of(answer: Answer[Entry]) -> dict[str, str]:
    """How far the archive has read, and what it lacks."""
    headers = {"Archive-Warning": " ".join(answer.warnings)} if answer.warnings else {}
    return headers | ({"Archive-Read-Until": to_json(answer.read_until).decode()[1:-1]} if answer.read_until else {})


def members_of(answer: Answer[Entry]) -> dict[str, object]:
    """The same, for a collection's JSON."""
    return {"read_until": answer.read_until, "warnings": answer.warnings}
