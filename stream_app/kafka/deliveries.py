"""Waits until Kafka has acknowledged a producer's records.

A broker that is just becoming a partition's leader can refuse a producer's first batch and accept its second
(KAFKA-15591). librdkafka then reports the first as delivered, though it is lost. The window is widest on a new topic,
so `create_topics` waits it out. A writer that gets a report for each record detects the loss with `failure_of`, and
`EventProducer`, which gets none, sends each partition's first record alone.
"""

from collections.abc import Iterable
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from ..core import records
from ..settings import Settings
from .clients import DEADLINE_S, new_producer
from .retry import wait_for


def failure_of(error: KafkaError | None, message: Message) -> KafkaError | None:
    """The error of a delivery report. A record with no offset was only inferred to be written, from a later batch."""
    if error is None and message.offset() is None:
        return KafkaError(KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER, "a broker acknowledged only a later batch")
    return error


class Deliveries:
    """Collects a producer's delivery reports. Pass `note` as `on_delivery`, to the producer or with each record."""

    def __init__(self) -> None:
        self.failures: list[KafkaError] = []
        self.last_offset = 0

    def note(self, error: KafkaError | None, message: Message) -> None:
        if (failure := failure_of(error, message)) is None:
            self.last_offset = message.offset() or 0
        else:
            self.failures.append(failure)

    def wait(self, producer: Producer, timeout_s: float = 2 * DEADLINE_S) -> None:
        """Return once every record is acknowledged. Raise on the first failed delivery, or after `timeout_s`."""
        # Flush in short steps, since a blocking call cannot be interrupted by Ctrl-C.
        if not wait_for(lambda: not producer.flush(0.2) or self.failures, timeout_s, every_s=0):
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        if self.failures:
            raise KafkaException(self.failures[0])


class ConfirmedWriter:
    """Writes occasional records to one topic, and waits for each write to be acknowledged."""

    def __init__(
        self, settings: Settings, topic: str, timeout_s: float = DEADLINE_S, config: dict[str, Any] | None = None
    ) -> None:
        self._settings, self._topic, self._timeout_s = settings, topic, timeout_s
        self._config = {"message.timeout.ms": int(timeout_s * 1000)} | (config or {})
        self._producer: Producer | None = None

    def write(self, messages: Iterable[records.Message]) -> None:
        """Return once Kafka has acknowledged all the messages, or raise."""
        producer = self._producer
        if producer is None:
            producer = new_producer(self._settings, self._config, [self._topic])
        self._producer, deliveries = None, Deliveries()  # The producer is kept only if this write succeeds.
        for key, value, headers in messages:
            producer.produce(self._topic, value, key, headers=list(headers or ()), on_delivery=deliveries.note)
        deliveries.wait(producer, 2 * self._timeout_s)
        self._producer = producer
