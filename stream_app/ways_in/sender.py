"""`Sender`, the Python API for sending events, punctuations and fences."""

from typing import Any, Self

from ..kafka.topic_setup import ensure_topics, sized_to_topics
from ..settings import Settings
from .event_producer import EventProducer
from .event_writer import EventWriter


class Sender(EventWriter):
    """Writes events to their features' partitions, and punctuations to every partition, in the order of the calls.

    The methods return before Kafka has acknowledged the record. `flush`, or the end of a `with` block, waits for the
    acknowledgements. A sender is not thread-safe.
    """

    def __init__(self, settings: Settings | None = None, *, source: str | None = None) -> None:
        """`settings` defaults to stream-app.toml and the environment. `source` is set on each event and punctuation."""
        super().__init__(sized_to_topics(settings or Settings.load()), source)
        self._producer = EventProducer(self._settings)
        self._has_crossings_topic = False

    def flush(self) -> None:
        """Wait until Kafka has acknowledged everything sent so far. Raises StreamAppError if it has not."""
        self._producer.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.flush()

    def _write(self, key: bytes | None, value: bytes | None) -> None:
        self._producer.check()
        self._producer.write(key, value)

    def _write_fence(self, fence_id: str | int, members: dict[str, Any]) -> None:
        if not self._has_crossings_topic:
            ensure_topics(self._settings, extra=["crossings"])
            self._has_crossings_topic = True
        super()._write_fence(fence_id, members)
