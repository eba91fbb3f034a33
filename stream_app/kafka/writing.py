"""The transactional writer of the workers, `intake` and the feed: fence, guard, and then begin, produce, commit.

After any error, drop the writer and make a new one. It has no abort on purpose: librdkafka's abort can take a new
epoch, with which a fenced writer would commit stale records and lock out its successor.
"""

import threading
from collections.abc import Callable
from typing import Any

from confluent_kafka import Producer, TopicPartition

from ..settings import Settings
from .clients import DEADLINE_S, new_producer
from .hanging_transactions import Guard, end_hanging
from .reading import TransientError


class TransactionalWriter:
    """Making one fences the earlier writers with this id, and ends whatever they left open."""

    def __init__(self, settings: Settings, transactional_id: str, guard: Guard, config: dict[str, Any]) -> None:
        own = {"transactional.id": transactional_id, "queue.buffering.max.messages": 0}  # The caller bounds a batch.

        def fence() -> Producer:
            producer = new_producer(settings, own | config, guard.partitions)
            within(DEADLINE_S + 2, lambda: producer.init_transactions(DEADLINE_S))
            return producer

        self.producer = fence()
        if end_hanging(settings, guard):
            self.producer = fence()  # Ending a hanging transaction fences this writer too.

    def begin(self) -> Callable[..., None]:
        """Returns the producer's own `produce`, so that a record costs one call."""
        self.producer.begin_transaction()
        return self.producer.produce

    def commit(self, offsets: list[TopicPartition] | None = None, generation: object = None) -> None:
        """Commit the records, and any group offsets with them. After an exception the outcome is unknown.

        `generation` is the consumer's group metadata, by which Kafka refuses a member that has lost its partitions.
        """
        producer = self.producer
        if offsets is None:
            producer.commit_transaction(DEADLINE_S)
        else:
            within(DEADLINE_S + 2, lambda: producer.send_offsets_to_transaction(offsets, generation, DEADLINE_S))
            within(DEADLINE_S + 2, lambda: producer.commit_transaction(DEADLINE_S))


def within(seconds: float, call: Callable[[], object]) -> None:
    """Run a call, and give it up if it hangs. Its thread is left behind, so never use its client again.

    librdkafka's send_offsets_to_transaction can hang past its timeout after an outage (its issues 5456 and 5511).
    """
    errors: list[Exception] = []

    def run() -> None:
        try:
            call()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if thread.is_alive():
        raise TransientError(f"Kafka gave no answer in {seconds:g} s")
    if errors:
        raise errors[0]
