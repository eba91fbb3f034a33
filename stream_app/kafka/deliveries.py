"""Waiting until Kafka has acknowledged what a producer was given."""

from collections.abc import Iterable

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from ..core import records
from ..settings import Settings
from .clients import DEADLINE_S, new_producer
from .retry import wait_for


class Deliveries:
    """A producer's delivery reports. Give `note` as `on_delivery`, to the producer or with each record."""

    def __init__(self) -> None:
        self.failures: list[KafkaError] = []
        self.last_offset = 0

    def note(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            self.last_offset = message.offset() or 0
        else:
            self.failures.append(error)

    def wait(self, producer: Producer, timeout_s: float = 2 * DEADLINE_S) -> None:
        """Return once every record is acknowledged. Raise at the first that failed, or when the time is up."""
        # In short steps, so that Ctrl-C is heard.
        if not wait_for(lambda: not producer.flush(0.2) or self.failures, timeout_s, every_s=0):
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        if self.failures:
            raise KafkaException(self.failures[0])


class ConfirmedWriter:
    """For rare writes to one topic, each confirmed before the caller goes on."""

    def __init__(self, settings: Settings, topic: str) -> None:
        self._settings, self._topic = settings, topic
        self._producer: Producer | None = None

    def write(self, messages: Iterable[records.Message]) -> None:
        """Returns once Kafka has them all, or raises."""
        config = {"message.timeout.ms": int(DEADLINE_S * 1000)}
        producer = new_producer(self._settings, config, [self._topic]) if self._producer is None else self._producer
        self._producer, deliveries = None, Deliveries()  # A producer that fails is not used again.
        for key, value, headers in messages:
            producer.produce(self._topic, value, key, headers=list(headers or ()), on_delivery=deliveries.note)
        deliveries.wait(producer)
        self._producer = producer
