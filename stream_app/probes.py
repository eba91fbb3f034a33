"""`/healthz`, `/readyz` and `/metrics`, for every command that keeps running.

A command is unhealthy when its main loop is stuck, which a restart may cure. It is not ready while it cannot do its
work, for any reason. The probes need no login, so they answer in fixed sentences and leave the details to the log.
"""

import asyncio
import logging
import math
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Info, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from .core.version import VERSION
from .errors import StreamAppError
from .hosts import host_guard
from .kafka.clients import DEADLINE_S, explain, now_ms
from .kafka.cluster import Cluster
from .kafka.retry import keep_trying
from .kafka.topics import identify_topics
from .settings import Settings
from .text import span

log = logging.getLogger(__name__)

PREFIX = "stream_app_command_"
JOINING = "Waiting for its share of the partitions."
CATCHING_UP = "Catching up with the features that exist."

_ASK_EVERY_S = 4.0
# This is longer than the longest retry back-off, so a command that fails on every attempt is not ready between them.
_FAILURE_SHOWN_S = 10.0
_USUAL_LAG_MS = 10_000  # A reader of `state` checks only every few seconds whether it has caught up.

# Takes a reading of `time.monotonic()`. Returns the reason for a 503, or None for a 200.
WhyNot = Callable[[float], str | None]


def routes(registry: CollectorRegistry, why_unhealthy: WhyNot, why_not_ready: WhyNot) -> dict[str, Handler]:
    """The three handlers, by path. This also adds the process's and the release's metrics to `registry`."""
    ProcessCollector(registry=registry)
    Info("stream_app_release", "The release that this process runs.", registry=registry).info({"version": VERSION})

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    def probe(why_not: WhyNot) -> Handler:
        async def answer(request: web.Request) -> web.Response:
            fault = why_not(time.monotonic())
            return web.Response(text=f"{fault or 'ok'}\n", status=503 if fault else 200)

        return answer

    return {"/metrics": metrics, "/healthz": probe(why_unhealthy), "/readyz": probe(why_not_ready)}


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.getaddrinfo(host, port)[0][0])
    except OSError as error:
        raise StreamAppError(f"Cannot listen on {host}:{port} ({error.strerror}): change `host` or `port`.") from None


class Probes(Collector):
    """A command's health, from what its loop last reported. Only `serve` and `watch_kafka` start threads."""

    def __init__(
        self, settings: Settings, command: str, topics: list[str], outcomes: Callable[[], Mapping[str, int]] = dict
    ) -> None:
        """The command is not ready while one of `topics` is missing. `outcomes` returns its record counts."""
        self.settings, self._command, self._topics, self._outcomes = settings, command, topics, outcomes
        self._alive_until = self._waiting_since = time.monotonic()
        self._has_reported, self._behind_ms = False, 0
        self._waiting: str | None = "Starting."
        self._failures, self._failed_at = 0, -math.inf
        self._kafka_fault: str | None = "Starting."
        self._answered_at = time.monotonic()
        self.stuck_in: Callable[[], str] = str  # A sentence on where the loop is, for when it makes no progress.
        self.stop = threading.Event()  # Stops the thread of `watch_kafka`.
        self.registry = CollectorRegistry()
        self.registry.register(self)

    def note(self, waiting: str | None = None, *, as_of_ms: int | None = None) -> None:
        """Record a heartbeat of the command's loop. `waiting` is the reason why it cannot work at the moment.

        `as_of_ms` is the time up to which the command has processed every record, if it knows that.
        """
        now = time.monotonic()
        if self._waiting is None or waiting is None:
            self._waiting_since = now
        self._behind_ms = 0 if as_of_ms is None else now_ms() - as_of_ms
        self._waiting, self._alive_until, self._has_reported = waiting, now, True

    def allow(self, seconds: float) -> None:
        """Announce a wait or a slow step: the next heartbeat is due within `seconds` plus `stall_after`."""
        self._alive_until = time.monotonic() + seconds

    def note_failure(self) -> None:
        """Record that the whole loop has failed and will be retried."""
        self.note("Trying again after a failure: its log has the cause.")
        self.count_failure()

    def count_failure(self) -> None:
        """Record that one part of the work has failed and will be retried, while the rest continues."""
        self._failures, self._failed_at = self._failures + 1, time.monotonic()

    def has_begun(self, now: float) -> bool:
        """Whether the command has sent its first heartbeat, or is overdue with it."""
        return self._has_reported or self.why_unhealthy(now) is not None

    def why_stuck(self, now: float) -> str | None:
        """For `status`: why the command has been stuck, waiting or behind for longer than `stall_after`, or None."""
        if fault := self.why_unhealthy(now):
            return fault
        waiting, waited_ms = self._waiting, (now - self._waiting_since) * 1000
        if waiting is not None and waited_ms > self.settings.stall_after:
            return f"{waiting} That has lasted {span(waited_ms)}."
        if waiting is None and self._behind_ms > self.settings.stall_after + _USUAL_LAG_MS:
            return f"It is {span(self._behind_ms)} behind."
        return None

    def why_unhealthy(self, now: float) -> str | None:
        stuck_ms = (now - self._alive_until) * 1000
        if stuck_ms <= self.settings.stall_after:
            return None
        return f"No progress for {span(stuck_ms)}. {self.stuck_in()}".strip()

    def why_not_ready(self, now: float) -> str | None:
        if fault := self.why_unhealthy(now) or self._kafka_fault:
            return fault
        if now - self._answered_at > DEADLINE_S:
            return f"No answer from Kafka for {span((now - self._answered_at) * 1000)}."
        if self._waiting is None and now - self._failed_at < _FAILURE_SHOWN_S:
            return "It failed a moment ago: its log has the cause."
        return self._waiting

    def collect(self) -> Iterator[Metric]:
        now, labels, values = time.monotonic(), ["name", "command"], [self.settings.name, self._command]
        healthy = GaugeMetricFamily(f"{PREFIX}healthy", "1 while /healthz passes.", labels=labels)
        healthy.add_metric(values, self.why_unhealthy(now) is None)
        ready = GaugeMetricFamily(f"{PREFIX}ready", "1 while /readyz passes.", labels=labels)
        ready.add_metric(values, self.why_not_ready(now) is None)
        failures = CounterMetricFamily(f"{PREFIX}failures", "Failures after which the command retried.", labels=labels)
        failures.add_metric(values, self._failures)
        records = CounterMetricFamily(
            f"{PREFIX}records", "Records by outcome, since the command started.", labels=[*labels, "outcome"]
        )
        for outcome, count in self._outcomes().items():
            records.add_metric([*values, outcome], count)
        yield from (healthy, ready, failures, records)

    def routes(self) -> dict[str, Handler]:
        return routes(self.registry, self.why_unhealthy, self.why_not_ready)

    def serve(self) -> None:
        """Serve the probes on `host` and `port` from a background thread, until the process ends."""
        app = web.Application(middlewares=[host_guard(self.settings)])
        listener = listen(self.settings.host, self.settings.port or 0)
        app.add_routes(web.get(path, handler) for path, handler in self.routes().items())

        def run() -> None:
            loop = asyncio.new_event_loop()
            web.run_app(app, sock=listener, loop=loop, handle_signals=False, print=None, access_log=None)

        threading.Thread(target=run, name="probes", daemon=True).start()
        self.watch_kafka()
        log.info("Metrics and health are at http://%s:%d/metrics.", self.settings.host, listener.getsockname()[1])

    def watch_kafka(self) -> None:
        """Query Kafka from a background thread, since librdkafka makes a lost connection look like a quiet topic."""
        arguments = self._ask_kafka, self._note_kafka_fault, self.stop
        threading.Thread(target=keep_trying, args=arguments, name="kafka-watch", daemon=True).start()

    def _ask_kafka(self) -> None:
        cluster = Cluster(self.settings)
        while not self.stop.is_set():
            found = identify_topics(cluster.admin, self._topics)
            for topic in found.values():
                cluster.end_offsets(topic)  # Each partition's leader must answer.
            self._answered_at = time.monotonic()
            self._kafka_fault = next((f"There is no topic {name}." for name in self._topics if name not in found), None)
            self.stop.wait(_ASK_EVERY_S)

    def _note_kafka_fault(self, error: Exception) -> None:
        self._kafka_fault = "No answer from Kafka: its log has the cause."
        log.warning("Not ready. %s", explain(error))
