"""`/healthz`, `/readyz` and `/metrics`, for every command that keeps running.

A command is unhealthy when its loop is stuck, which a restart may cure. It is not ready while it cannot do its work for
any reason. The answers need no login, so they are fixed sentences, and the details stay in the log.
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
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from .errors import StreamAppError
from .kafka.clients import DEADLINE_S, explain
from .kafka.cluster import Cluster
from .kafka.retry import keep_trying
from .kafka.topics import identify_topics
from .settings import Settings
from .text import span

log = logging.getLogger(__name__)

PREFIX = "stream_app_command_"
METRICS = {
    "healthy": ("gauge", "1 while /healthz passes."),
    "ready": ("gauge", "1 while /readyz passes."),
    "failures": ("counter", "Failures after which the command tried again."),
    "records": ("counter", "Records by outcome, since the command started."),
}
JOINING = "Waiting for its share of the partitions."
CATCHING_UP = "Catching up with the features that exist."

_ASK_EVERY_S = 2.0
# Longer than the longest back-off, so that a command which fails at each try is never ready in between.
_FAILURE_SHOWN_S = 10.0

# The sentence for a 503, or None for a 200, given a reading of `time.monotonic()`.
WhyNot = Callable[[float], str | None]


def routes(registry: CollectorRegistry, why_unhealthy: WhyNot, why_not_ready: WhyNot) -> dict[str, Handler]:
    ProcessCollector(registry=registry)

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
    """What a command's loop has last reported. It has no thread or connection until `serve` or `watch_kafka`."""

    def __init__(
        self, settings: Settings, command: str, topics: list[str], outcomes: Callable[[], Mapping[str, int]] = dict
    ) -> None:
        """The command cannot work without its `topics`. `outcomes` gives its counts of records."""
        self._settings, self._command, self._topics, self._outcomes = settings, command, topics, outcomes
        self._alive_until = time.monotonic()
        self._waiting: str | None = "Starting."
        self._failures, self._failed_at = 0, -math.inf
        self._kafka_fault: str | None = "Starting."
        self._answered_at = time.monotonic()
        self.stop = threading.Event()  # Ends `watch_kafka`.
        self.registry = CollectorRegistry()
        self.registry.register(self)

    def note(self, waiting: str | None = None) -> None:
        """The loop has come round. `waiting` says why it cannot do its work now, if it cannot."""
        self._waiting, self._alive_until = waiting, time.monotonic()

    def allow(self, seconds: float) -> None:
        """The loop begins a wait or a step that may take this long, on top of `stall_after`."""
        self._alive_until = time.monotonic() + seconds

    def note_failure(self) -> None:
        """The loop has failed and will try again."""
        self.note("Trying again after a failure: its log has the cause.")
        self._failures, self._failed_at = self._failures + 1, time.monotonic()

    def why_unhealthy(self, now: float) -> str | None:
        stuck_ms = (now - self._alive_until) * 1000
        return f"No progress for {span(stuck_ms)}." if stuck_ms > self._settings.stall_after else None

    def why_not_ready(self, now: float) -> str | None:
        if fault := self.why_unhealthy(now) or self._kafka_fault:
            return fault
        if now - self._answered_at > DEADLINE_S:
            return f"No answer from Kafka for {span((now - self._answered_at) * 1000)}."
        if self._waiting is None and now - self._failed_at < _FAILURE_SHOWN_S:
            return "It failed a moment ago: its log has the cause."
        return self._waiting

    def collect(self) -> Iterator[Metric]:
        now, own = time.monotonic(), {"name": self._settings.name, "command": self._command}
        samples: dict[str, list[tuple[dict[str, str], float]]] = {
            "healthy": [({}, self.why_unhealthy(now) is None)],
            "ready": [({}, self.why_not_ready(now) is None)],
            "failures": [({}, self._failures)],
            "records": [({"outcome": outcome}, count) for outcome, count in self._outcomes().items()],
        }
        for name, (kind, text) in METRICS.items():
            family = Metric(PREFIX + name, text, kind)
            for labels, value in samples[name]:
                family.add_sample(family.name + "_total" * (kind == "counter"), own | labels, value)
            yield family

    def routes(self) -> dict[str, Handler]:
        return routes(self.registry, self.why_unhealthy, self.why_not_ready)

    def serve(self) -> None:
        """Serve on `host` and `port` from a thread, until the process ends."""
        app, listener = web.Application(), listen(self._settings.host, self._settings.port or 0)
        app.add_routes(web.get(path, handler) for path, handler in self.routes().items())

        def run() -> None:
            loop = asyncio.new_event_loop()
            web.run_app(app, sock=listener, loop=loop, handle_signals=False, print=None, access_log=None)

        threading.Thread(target=run, name="probes", daemon=True).start()
        self.watch_kafka()
        log.info("Metrics and health are at http://%s:%d/metrics.", self._settings.host, listener.getsockname()[1])

    def watch_kafka(self) -> None:
        """librdkafka hides a lost connection, so to an idle loop it looks like a quiet topic. This thread asks."""
        arguments = self._ask_kafka, self._note_kafka_fault, self.stop
        threading.Thread(target=keep_trying, args=arguments, name="kafka-watch", daemon=True).start()

    def _ask_kafka(self) -> None:
        cluster = Cluster(self._settings)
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
