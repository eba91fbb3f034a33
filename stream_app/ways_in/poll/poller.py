"""The loop of `poll`: fetch, send, report, and wait."""

import asyncio
import hashlib
import logging
import tempfile
import time
from dataclasses import dataclass
from functools import partial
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
from .feeding import Feeder
from .fetching import FetchFailed, feed_address, host_of
from .metrics import PollMetrics
from .paging import Fetched, fetch_all, first_address
from .reports import PollReport, ReportWriter

log = logging.getLogger(__name__)

# After failures the time between polls doubles, up to this or to --every, whichever is longer.
_BACK_OFF_MAX_S = 600.0
# A poller that sends what it has fetched more slowly than this is stuck.
_SLOWEST_BYTES_PER_S = 100_000


@dataclass
class _Sent:
    """The last answer that was sent whole."""

    digest: bytes
    conditions: dict[str, str]


class Poller:
    def __init__(self, settings: Settings, url: str, source: str | None, every_ms: int | None) -> None:
        """With no `every_ms` it polls once."""
        self._url = first_address(feed_address(url))
        settings = sized_to_topics(settings)
        self._settings, self._source, self._every_ms = settings, source, every_ms
        self._host = host_of(self._url)
        self._feeder = Feeder(settings, self._host, source)
        self._probes = Probes(settings, "poll", [settings.topic("events")])
        self._metrics = PollMetrics(self._probes.registry, settings, self._host, source, every_ms)
        self._producer: EventProducer | None = EventProducer(settings)
        self._reports = ReportWriter(Cluster(settings))
        self._sent: _Sent | None = None
        self._latest: PollReport | None = None

    def run(self) -> bool:
        """Returns only when it polls once: whether all that it read was taken."""
        if self._every_ms is None:
            return self.poll()
        if self._settings.port is not None:
            self._probes.serve()
        log.info("Polling %s every %s.", self._host, span(self._every_ms))
        failures = 0
        try:
            while True:
                began = time.monotonic()
                try:
                    self.poll()
                    failures, wait_s = 0, began + self._every_ms / 1000 - time.monotonic()
                except (StreamAppError, KafkaException, OSError) as error:
                    if isinstance(error, UsageError) or is_forbidden(error):
                        raise
                    failures += 1
                    asked_s = error.retry_after_s if isinstance(error, FetchFailed) else 0
                    wait_s = pause_s(self._every_ms / 1000, failures, asked_s)
                    log.warning("The poll failed, and the next is in %s. %s", span(wait_s * 1000), explain(error))
                self._probes.allow(max(0, wait_s))
                time.sleep(max(0, wait_s))
        except (KeyboardInterrupt, SystemExit):
            if self._latest is not None:  # So that `status` does not wait for a poller that was stopped on purpose.
                self._reports.write(replace(self._latest, every_ms=None))
            raise

    def poll(self) -> bool:
        try:
            outcome, problem, is_clean = self._fetch_and_send()
        except (StreamAppError, KafkaException, OSError) as error:
            self._note("failed", explain(error))
            raise
        self._note("failed" if problem else outcome, problem)
        return is_clean

    def _fetch_and_send(self) -> tuple[str, str | None, bool]:
        # If another writer has changed the layer since, an unchanged feed must be compared with it again.
        sent = self._sent if self._feeder.layer_is_as_left() else None
        with tempfile.TemporaryDirectory(prefix="stream-app-poll-") as folder:
            fetched_ms = now_ms()
            conditions = sent.conditions if sent else {}
            on_request = partial(self._probes.allow, self._settings.poll_timeout / 1000)
            fetched = asyncio.run(fetch_all(self._settings, self._url, Path(folder), conditions, on_request))
            if fetched is None:
                return "unchanged", None, True
            self._probes.allow(sum(page.path.stat().st_size for page in fetched.pages) / _SLOWEST_BYTES_PER_S)
            # One page's ETag says nothing of the other pages.
            conditions = fetched.pages[0].conditions if len(fetched.pages) == 1 else {}
            answer, self._sent = _Sent(_digest(fetched), conditions), None
            if sent is not None and sent.digest == answer.digest:
                self._sent = answer
                return "unchanged", None, True
            producer, self._producer = self._producer or EventProducer(self._settings), None
            problem, is_clean = self._feeder.send(fetched, fetched_ms, producer)
            self._producer = producer  # After a failure it is not used again, since that may have been fatal.
        self._sent = None if problem else answer
        return "read", problem, is_clean

    def _note(self, outcome: str, failure: str | None) -> None:
        self._latest = PollReport(self._host, self._source, now_ms(), self._every_ms, failure and failure[:1000])
        self._metrics.polls[outcome].inc()
        if failure is None:
            self._metrics.last_success.set(self._latest.at_ms / 1000)
            self._probes.note()
        else:
            self._probes.note_failure()
        self._reports.write(self._latest)


def pause_s(every_s: float, failures: int, retry_after_s: float) -> float:
    """The wait after so many failures in a row."""
    return max(retry_after_s, min(every_s * 2.0 ** min(failures - 1, 30), max(every_s, _BACK_OFF_MAX_S)))


def _digest(fetched: Fetched) -> bytes:
    digests = [fetched.doubt]
    for page in fetched.pages:
        with page.path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "blake2b").hexdigest())
    return to_json(digests)
