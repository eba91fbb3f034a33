"""Querying the archive for a route: off the event loop, a few queries at a time, and with errors as HTTP statuses."""

import logging
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from aiohttp import web

from ..archive import require_extra
from ..archive.reading.served import NoArchive, OtherArchive, ServedHistory
from ..errors import StreamAppError, UsageError
from ..settings import Settings
from .pool import Pool
from .responses import Refusal

log = logging.getLogger("stream_app.archive")

T = TypeVar("T")


class Unarchived(Refusal):
    """This server has no archive of its instance."""


class NotOwnArchive(Unarchived):
    """The archive at `archive_path` is another instance's."""


class ArchiveReader:
    def __init__(self, app: web.Application, settings: Settings) -> None:
        if "archive_path" in settings.model_fields_set:
            # Commands open any instance's archive when given a path and no `name`. A server also serves the current
            # features of `name`, so `name` is marked as given, and another instance's archive is refused.
            settings = settings.model_copy(update={"name": settings.name})
        self._history = cache(lambda: ServedHistory(settings))
        self._questions = Pool(app, "questions about the past", threads=2, requests_max=32)
        self._lookups = Pool(app, "look-ups in the archive", threads=2)

    async def read(self, work: Callable[[ServedHistory], T]) -> T:
        return await self._run(self._questions, work)

    async def look_up(self, work: Callable[[ServedHistory], T]) -> T:
        """Like `read`, for quick work that reads no events and should not queue behind slow queries."""
        return await self._run(self._lookups, work)

    async def _run(self, pool: Pool, work: Callable[[ServedHistory], T]) -> T:
        try:
            require_extra()
        except StreamAppError as error:
            raise Unarchived(404, str(error)) from None
        try:
            return await pool.run(lambda: work(self._history()))
        except NoArchive:
            remedy = "This server has no archive: start it with --archive, or with --archive-path."
            raise Unarchived(404, remedy) from None
        except OtherArchive as error:
            raise NotOwnArchive(404, str(error)) from None
        except UsageError as error:
            raise Refusal(400, str(error)) from None
        except (StreamAppError, OSError) as error:
            log.warning("%s", error)
            raise Refusal(503, str(error), {"Retry-After": "5"}) from None
