"""Rare writes to one topic, each confirmed before the caller goes on."""

from collections.abc import Iterable

from confluent_kafka import Producer

from ..core.records import Message
from ..kafka.clients import DEADLINE_S, new_producer
from ..kafka.deliveries import Deliveries
from ..settings import Settings


class ConfirmedWriter:
    def __init__(self, settings: Settings, topic: str) -> None:
        self._settings, self._topic = settings, topic
        self._producer: Producer | None = None

    def write(self, messages: Iterable[Message]) -> None:
        """Returns once Kafka has them all, or raises."""
        config = {"message.timeout.ms": int(DEADLINE_S * 1000)}
        producer = new_producer(self._settings, config, [self._topic]) if self._producer is None else self._producer
        self._producer, deliveries = None, Deliveries()  # A producer that fails is not used again.
        for key, value, headers in messages:
            producer.produce(self._topic, value, key, headers=list(headers or ()), on_delivery=deliveries.note)
        deliveries.wait(producer)
        self._producer = producer
