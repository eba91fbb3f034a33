"""Waiting until Kafka has acknowledged what a producer was given."""

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from .clients import DEADLINE_S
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
