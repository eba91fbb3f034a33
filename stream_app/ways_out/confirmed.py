"""Rare writes to one topic, each confirmed before the caller goes on."""

from collections.abc import Iterable

from confluent_kafka import KafkaError, KafkaException, Producer

from ..core.records import Message
from ..kafka.clients import DEADLINE_S, new_producer
from ..settings import Settings


class ConfirmedWriter:
    def __init__(self, settings: Settings, topic: str) -> None:
        self._settings, self._topic = settings, topic
        self._producer: Producer | None = None

    def write(self, messages: Iterable[Message]) -> None:
        """Returns once Kafka has them all, or raises."""
        errors: list[KafkaError | None] = []
        if self._producer is None:
            self._producer = new_producer(self._settings, {"message.timeout.ms": int(DEADLINE_S * 1000)})
            self._producer.list_topics(self._topic, timeout=DEADLINE_S)
        for key, value, headers in messages:
            self._producer.produce(
                self._topic, value, key, headers=list(headers or ()), on_delivery=lambda error, _: errors.append(error)
            )
        self._producer.flush()
        if error := next((error for error in errors if error is not None), None):
            self._producer = None
            raise KafkaException(error)
