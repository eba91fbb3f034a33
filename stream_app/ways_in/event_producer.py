"""Produces the output of an `Ingester`: events by their key, punctuations to every partition, and dead letters."""

import math
from collections import defaultdict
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

# How long Kafka may take to acknowledge a record.
_DELIVERY_MS = 30_000

# A record's topic, key, value and partition. A partition of -1 leaves the choice to the partitioner.
Outgoing = tuple[str, bytes | None, bytes | None, int]


def routed(events: Topic, key: bytes | None, value: bytes | None) -> list[Outgoing]:
    """Address a record to its feature's partition, or to all partitions if it has no key (a punctuation or fence)."""
    partitions = range(events.partitions) if key is None else (partition_of(key, events.partitions),)
    return [(events.name, key, value, partition) for partition in partitions]


class EventProducer:
    """Writes to `events` and `dead-letter` through one producer, so each partition gets its records in call order."""

    def __init__(self, settings: Settings, config: dict[str, Any] | None = None) -> None:
        """Creates the instance's topics if they are missing. A `config` replaces the tuning and the delivery checks."""
        topics = ensure_topics(settings)
        self.events, self.dead_letters = topics["events"].name, topics["dead-letter"].name
        self.topic, self.partitions = topics["events"], topics["events"].partitions
        self._deliveries = Deliveries()
        self._started: defaultdict[str, set[int]] = defaultdict(set)  # By topic, the partitions that have had a record.
        self._started_events = self._started[self.events]
        own = {
            "linger.ms": 20,
            "queue.buffering.max.kbytes": max(65_536, 8 * int(settings.max_record_size) // 1024),
            "message.timeout.ms": _DELIVERY_MS,
            "delivery.report.only.error": True,
            "on_delivery": self._deliveries.note,
        }
        self.producer = new_producer(settings, own if config is None else config, (self.events, self.dead_letters))

    def write(self, key: bytes | None, value: bytes | None) -> None:
        """Write an event to its feature's partition, or a record with no key to every partition."""
        if key is not None and len(self._started_events) == self.partitions:
            try:
                self.producer.produce(self.events, value, key)
                return
            except BufferError:
                pass
        for _, _, _, partition in routed(self.topic, key, value):
            self.produce(self.events, value, key, partition)

    def write_pairs(self, keys_and_values: Iterable[tuple[bytes | None, bytes | None]]) -> None:
        for key, value in keys_and_values:
            self.write(key, value)
        self.check()

    def write_letter(self, letter: Message) -> None:
        self.produce(self.dead_letters, letter[1], letter[0], partition_of(letter[0] or b"", self.partitions))

    def check(self) -> None:
        """Raise if any delivery has failed since the last check. This does not wait for pending deliveries."""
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
            self.check()  # If a delivery failed, raise that failure with its remedy instead.
            raise

    def produce(
        self, topic: str, value: bytes | None, key: bytes | None, partition: int, headers: Headers = ()
    ) -> None:
        """Produce a record to any topic, and block while the producer's queue is full.

        A partition's first record is acknowledged before the next is sent. From then on the broker knows this
        producer's sequence numbers, and refuses a batch that skips any. See `kafka/deliveries.py`.
        """
        while True:
            try:
                self.producer.produce(topic, value, key, partition, headers=list(headers))
                break
            except BufferError:
                self.producer.poll(0.005)
                self.check()
        if partition not in self._started[topic]:
            self.flush()
            self._started[topic].add(partition)
