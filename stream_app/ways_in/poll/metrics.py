"""A poller's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge

from ...settings import Settings


class PollMetrics:
    def __init__(
        self, registry: CollectorRegistry, settings: Settings, host: str, source: str | None, every_ms: int | None
    ) -> None:
        labels = {"name": settings.name, "feed": host, "source": source or ""}

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"stream_app_{name}", text, list(labels), registry=registry).labels(**labels)

        self.last_success = gauge("poll_last_success_timestamp_seconds", "When a poll last succeeded. 0 before any.")
        gauge("poll_interval_seconds", "The time from poll to poll.").set((every_ms or 0) / 1000)
        polls = Counter("stream_app_polls", "Polls by outcome.", [*labels, "outcome"], registry=registry)
        self.polls = {name: polls.labels(**labels, outcome=name) for name in ("read", "unchanged", "failed")}
