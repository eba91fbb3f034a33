"""A poller's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, start_http_server

from ...errors import StreamAppError
from ...settings import Settings


class PollMetrics:
    def __init__(self, settings: Settings, host: str, source: str | None, every_ms: int | None) -> None:
        self.registry = CollectorRegistry()
        labels = {"name": settings.name, "feed": host, "source": source or ""}

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"stream_app_{name}", text, list(labels), registry=self.registry).labels(**labels)

        self.last_success = gauge("poll_last_success_timestamp_seconds", "When a poll last succeeded. 0 before any.")
        gauge("poll_interval_seconds", "The time from poll to poll.").set((every_ms or 0) / 1000)
        polls = Counter("stream_app_polls", "Polls by outcome.", [*labels, "outcome"], registry=self.registry)
        self.polls = {name: polls.labels(**labels, outcome=name) for name in ("read", "unchanged", "failed")}

    def serve(self, host: str, port: int) -> int:
        """On a thread, until the process ends. Returns the port."""
        ProcessCollector(registry=self.registry)
        try:
            return start_http_server(port, host, self.registry)[0].server_port
        except OSError as error:
            raise StreamAppError(
                f"Cannot serve on {host}:{port} ({error.strerror}): choose another --port or --host."
            ) from None
