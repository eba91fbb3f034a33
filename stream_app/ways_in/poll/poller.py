"""The loop of `poll`: fetch, send, report, and wait."""

import asyncio
import hashlib
import logging
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from confluent_kafka import KafkaException
from msgspec.structs import replace

from ...core.formats.codecs import to_json
from ...errors import StreamAppError, UsageError
from ...kafka.clients import explain, is_forbidden, now_ms
from ...kafka.cluster import Cluster
from ...kafka.topic_setup import sized_to_topics
from ...probes import Probes
from ...settings import Settings
from ...text import span
from ..event_producer import EventProducer
from ..files.streams import AmbiguousInput
from .arcgis import first_address
from .feeding import FeedSender
from .fetching import FetchFailed, feed_address, host_of
from .metrics import PollMetrics
from .pages import Fetched
from .paging import fetch_all
from .reports import PollReport, ReportWriter

log = logging.getLogger(__name__)

# After each failure in a row the wait doubles, up to this limit or to --every, whichever is longer.
_BACK_OFF_MAX_S = 600.0
# The health probe counts a poller as stuck if it sends the fetched pages more slowly than this.
_SLOWEST_BYTES_PER_S = 100_000
# More than `is_transient` accepts, since a file that cannot be read may be replaced before the next poll.
_POLL_ERRORS = (StreamAppError, KafkaException, OSError)


@dataclass
class _SentResponse:
    """The last response whose records were sent completely, kept to detect that the feed has not changed."""

    digest: bytes
    conditions: dict[str, str]


class Poller:
    def __init__(self, settings: Settings, url: str, source: str | None, every_ms: int | None) -> None:
        """If `every_ms` is None, the feed is polled once."""
        self._url = first_address(feed_address(url))
        settings = sized_to_topics(settings)
        self._settings, self._source, self._every_ms = settings, source, every_ms
        self._host = host_of(self._url)
        self._feeder = FeedSender(settings, self._host, source)
        self.probes = Probes(settings, "poll", [settings.topic("events")])
        self._metrics = PollMetrics(self.probes.registry, settings, self._host, source, every_ms)
        self._producer: EventProducer | None = EventProducer(settings)
        self._reports = ReportWriter(Cluster(settings))
        self._sent: _SentResponse | None = None
        self._latest: PollReport | None = None

    def run(self) -> bool:
        """Poll until interrupted. A single poll returns, with whether all of its records were accepted."""
        if self._every_ms is None:
            return self.poll()
        log.info("Polling %s every %s.", self._host, span(self._every_ms))
        failures, has_read = 0, False
        try:
            while True:
                began = time.monotonic()
                try:
                    self.poll()
                    has_read = True
                    failures, wait_s = 0, began + self._every_ms / 1000 - time.monotonic()
                except _POLL_ERRORS as error:
                    # Once the settings have read the feed, an ambiguous answer may be a passing one.
                    may_pass = isinstance(error, AmbiguousInput) and has_read
                    if (isinstance(error, UsageError) and not may_pass) or is_forbidden(error):
                        raise
                    failures += 1
                    asked_s = error.retry_after_s if isinstance(error, FetchFailed) else 0
                    wait_s = pause_s(self._every_ms / 1000, failures, asked_s)
                    log.warning("The poll failed, and the next is in %s. %s", span(wait_s * 1000), explain(error))
                self.probes.allow(max(0, wait_s))
                time.sleep(max(0, wait_s))
        except (KeyboardInterrupt, SystemExit):
            # Tell `status` not to expect another poll from a poller that was stopped on purpose.
            if self._latest is not None:
                self._reports.write(replace(self._latest, every_ms=None))
            raise

    def poll(self) -> bool:
        try:
            outcome, problem, is_clean = self._fetch_and_send()
        except _POLL_ERRORS as error:
            self._note("failed", explain(error))
            raise
        self._note("failed" if problem else outcome, problem)
        return is_clean

    def _fetch_and_send(self) -> tuple[str, str | None, bool]:
        # If the layer or the instance has changed since the last poll, even an unchanged feed must be compared again.
        sent = self._sent if self._feeder.is_layer_in_sync() else None
        with tempfile.TemporaryDirectory(prefix="stream-app-poll-") as folder:
            fetched_ms = now_ms()
            if (fetched := self._fetch(folder, sent.conditions if sent else {})) is None:
                return "unchanged", None, True
            # The first page's ETag does not cover the other pages.
            conditions = fetched.pages[0].conditions if len(fetched.pages) == 1 else {}
            answer, self._sent = _SentResponse(_digest(fetched), conditions), None
            if sent is not None and sent.digest == answer.digest:
                self._sent = answer
                return "unchanged", None, True
            producer, self._producer = self._producer or EventProducer(self._settings), None
            problem, is_clean = self._feeder.send(
                fetched, fetched_ms, producer, cache(partial(self._is_whole, fetched))
            )
            self._producer = producer  # Kept only after a success, since a failure may have been fatal to the producer.
        self._sent = None if problem else answer
        return "read", problem, is_clean

    def _fetch(self, folder: str, conditions: dict[str, str]) -> Fetched | None:
        on_request = partial(self.probes.allow, self._settings.poll_timeout / 1000)
        fetched = asyncio.run(fetch_all(self._settings, self._url, Path(folder), conditions, on_request))
        if fetched is not None:
            self.probes.allow(sum(page.path.stat().st_size for page in fetched.pages) / _SLOWEST_BYTES_PER_S)
        return fetched

    def _is_whole(self, fetched: Fetched) -> bool:
        """Pages that may have gaps are whole if a second fetch gives the same features in the same order."""
        if not fetched.may_have_gaps:
            return True
        with tempfile.TemporaryDirectory(prefix="stream-app-poll-") as folder, suppress(FetchFailed):
            again = self._fetch(folder, {})
            return again is not None and again.roll.digest() == fetched.roll.digest()
        return False

    def _note(self, outcome: str, failure: str | None) -> None:
        self._latest = PollReport(self._host, self._source, now_ms(), self._every_ms, failure and failure[:1000])
        self._metrics.polls[outcome].inc()
        if failure is None:
            self._metrics.last_success.set(self._latest.at_ms / 1000)
            self.probes.note()
        else:
            self.probes.note_failure()
        self._reports.write(self._latest)


def pause_s(every_s: float, failures: int, retry_after_s: float) -> float:
    """The seconds to wait after `failures` failed polls in a row. The server's Retry-After is a lower bound."""
    return max(retry_after_s, min(every_s * 2.0 ** min(failures - 1, 30), max(every_s, _BACK_OFF_MAX_S)))


def _digest(fetched: Fetched) -> bytes:
    digests = [fetched.doubt, fetched.pages[0].crs]
    for page in fetched.pages:
        with page.path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "blake2b").hexdigest())
    return to_json(digests)
