"""Writing what an `Ingester` has admitted: events by their key, punctuations everywhere, and dead letters."""

import math
from collections.abc import Iterable
from typing import Any

from confluent_kafka import KafkaException

from ..core.records import Headers, Message
from ..errors import StreamAppError
from ..kafka.clients import describe, is_forbidden, new_producer, partition_of
from ..kafka.deliveries import Deliveries
from ..kafka.topic_setup import ensure_topics
from ..kafka.topics import Topic
from ..settings import Settings
from .ingester import MappedRecord

# How long Kafka may take to acknowledge a record.
_DELIVERY_MS = 30_000

# A record's topic, key, value and partition, which is -1 for any.
Outgoing = tuple[str, bytes | None, bytes | None, int]


def routed(events: Topic, key: bytes | None, value: bytes | None) -> list[Outgoing]:
    """An event for its feature's partition or, with no key, a punctuation for every partition."""
    partitions = range(events.partitions) if key is None else (partition_of(key, events.partitions),)
    return [(events.name, key, value, partition) for partition in partitions]


class EventProducer:
    """One producer, so each partition gets its records in the order in which they were given."""

    def __init__(self, settings: Settings, config: dict[str, Any] | None = None) -> None:
        topics = ensure_topics(settings)
        self.events, self.dead_letters = topics["events"].name, topics["dead-letter"].name
        self.topic, self.partitions = topics["events"], topics["events"].partitions
        self._deliveries = Deliveries()
        own = {
            "linger.ms": 20,
            "queue.buffering.max.kbytes": max(65_536, 8 * int(settings.max_record_size) // 1024),
            "message.timeout.ms": _DELIVERY_MS,
            "delivery.report.only.error": True,
            "on_delivery": self._deliveries.note,
        }
        self.producer = new_producer(settings, own if config is None else config, (self.events, self.dead_letters))

    def write(self, key: bytes | None, value: bytes | None) -> None:
        """An event, or with no key a punctuation."""
        if key is None:
            for partition in range(self.partitions):
                self.produce(self.events, value, None, partition)
            return
        try:
            self.producer.produce(self.events, value, key)
        except BufferError:
            self.produce(self.events, value, key, -1)

    def write_all(self, records: Iterable[MappedRecord]) -> None:
        for record in records:
            self.write(record.key, record.value)
        self.check()

    def write_letter(self, letter: Message) -> None:
        self.produce(self.dead_letters, letter[1], letter[0], -1)

    def check(self) -> None:
        """Raise if Kafka has failed to take a record."""
        self.producer.poll(0)
        if not (failures := self._deliveries.failures):
            return
        error, count = failures[0], len(failures)
        failures.clear()
        if is_forbidden(KafkaException(error)):
            raise KafkaException(error)
        raise StreamAppError(
            f"Kafka did not acknowledge {count:,} or more records ({describe(error)}): "
            "check the brokers and send everything again, which is safe."
        )

    def flush(self) -> None:
        """Wait until Kafka has acknowledged everything."""
        try:
            self._deliveries.wait(self.producer, math.inf)
        except KafkaException:
            self.check()  # It raises a failed delivery with its remedy.
            raise

    def produce(
        self, topic: str, value: bytes | None, key: bytes | None, partition: int, headers: Headers = ()
    ) -> None:
        """Any record. While the producer's queue is full, it waits."""
        while True:
            try:
                self.producer.produce(topic, value, key, partition, headers=list(headers))
                return
            except BufferError:
                self.producer.poll(0.005)
                self.check()
