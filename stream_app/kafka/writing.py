"""The transactional writer of the workers, `intake` and the feed: fence, guard, and then begin, produce, commit.

After any error, drop the writer and make a new one. It has no abort on purpose: librdkafka's abort can take a new
epoch, with which a fenced writer would commit stale records and lock out its successor.

Kafka 4.3 and 4.4 drop the marker of a partition that has no leader at that moment (KAFKA-20734). Readers then stop at
the open records, until the next marker under the same transactional id commits or aborts them, rightly or not. So a
new writer first sends the right marker to every partition, in a transaction that has no records.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from ..errors import TransientError
from ..settings import Settings
from . import batching
from .clients import DEADLINE_S, TRANSACTION_TIMEOUT_MS, code_of, describe, new_producer
from .deliveries import Deliveries
from .retry import retry

log = logging.getLogger(__name__)

# On a shared topic, a live writer's transaction ends within the first time, and a dead writer's within the second.
_LIVE_S, DEAD_S = 2.0, 3 * DEADLINE_S


class Guard(NamedTuple):
    """What differs between writers: where they write, how a hanging transaction shows, and how it must end."""

    partitions: Mapping[str, Collection[int]]  # All that a transaction can write to, by topic.
    is_closed: Callable[[float], bool]  # Whether what is open now ends within so many seconds.
    # For each transactional id that the writer answers for, whether to commit. It is asked once the id is fenced.
    must_commit: Mapping[str, Callable[[], bool]]
    group: str | None = None  # The group whose offsets the transactions carry.


class TransactionalWriter:
    """Making one fences the earlier writers with this id, and ends whatever they left open."""

    def __init__(self, settings: Settings, transactional_id: str, guard: Guard, config: dict[str, Any]) -> None:
        own = {"transactional.id": transactional_id, "queue.buffering.max.messages": 0}  # The caller bounds a batch.

        def fence() -> Producer:
            producer = new_producer(settings, own | config, guard.partitions)
            within(DEADLINE_S + 2, lambda: producer.init_transactions(DEADLINE_S))
            return producer

        self.producer = fence()
        if not guard.is_closed(_LIVE_S):
            for hanging_id in guard.must_commit:  # Markers do no harm where nothing hangs.
                _send_markers(settings, hanging_id, guard)
            if not guard.is_closed(DEAD_S):
                raise still_open(guard)
            self.producer = fence()  # Sending the markers has fenced this writer too.

    def begin(self) -> Callable[..., None]:
        """Returns the producer's own `produce`, so that a record costs one call."""
        self.producer.begin_transaction()
        self._began_at, self._began_with = time.monotonic(), batching.size.divisor
        return self.producer.produce

    def wait(self, deliveries: Deliveries) -> None:
        """Wait within a transaction until Kafka has what was produced so far."""
        with self._shrinking_after_a_timeout():
            deliveries.wait(self.producer)

    def commit(self, offsets: list[TopicPartition] | None = None, generation: object = None) -> None:
        """Commit the records, and any group offsets with them. After an exception the outcome is unknown.

        `generation` is the consumer's group metadata, by which Kafka refuses a member that has lost its partitions.
        """
        producer = self.producer
        with self._shrinking_after_a_timeout():
            if offsets is None:
                producer.commit_transaction(DEADLINE_S)
            else:
                within(DEADLINE_S + 2, lambda: producer.send_offsets_to_transaction(offsets, generation, DEADLINE_S))
                within(DEADLINE_S + 2, lambda: producer.commit_transaction(DEADLINE_S))
        now = time.monotonic()
        batching.size.note_commit(self._began_with, now - self._began_at, now)

    @contextmanager
    def _shrinking_after_a_timeout(self) -> Iterator[None]:
        """By the time that has passed, since a transaction that the broker has ended fails with any of many codes."""
        try:
            yield
        except (KafkaException, TransientError) as error:
            now = time.monotonic()
            if batching.size.note_failure(self._began_with, now - self._began_at, now):
                error.add_note(batching.SHRUNK_NOTE)
            raise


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


def still_open(guard: Guard) -> TransientError:
    return TransientError(
        f"A transaction stays open in {' or '.join(guard.partitions)}: find it with kafka-transactions.sh find-hanging."
    )


def _send_markers(settings: Settings, transactional_id: str, guard: Guard) -> None:
    """With aiokafka's requests, since librdkafka adds a partition to a transaction only by writing a record to it."""
    from aiokafka.protocol import transaction  # Slow to import, and rarely needed.

    from .raw_requests import TRANSACTION, RequestFailed, raise_for, raw_client

    def send(request: object) -> Any:
        response = client.send(coordinator, request)
        codes = [code for _, partitions in getattr(response, "errors", ()) for _, code in partitions]
        for code in codes or [response.error_code]:
            raise_for(code)
        return response

    def ask(request: object) -> Any:
        return retry(lambda: send(request), lambda e: code_of(e) == KafkaError.CONCURRENT_TRANSACTIONS, DEADLINE_S)

    try:
        with raw_client(settings) as client:
            coordinator = client.coordinator(TRANSACTION, transactional_id)
            fenced = ask(transaction.InitProducerIdRequest(transactional_id, TRANSACTION_TIMEOUT_MS))
            writer = transactional_id, fenced.producer_id, fenced.producer_epoch
            commit = guard.must_commit[transactional_id]()
            log.warning("A transaction is open: %s what %s left.", "committing" if commit else "aborting", writer[0])
            partitions = [(topic, list(numbers)) for topic, numbers in guard.partitions.items()]
            ask(transaction.AddPartitionsToTxnRequest(*writer, partitions))
            if guard.group is not None:
                ask(transaction.AddOffsetsToTxnRequest(*writer, guard.group))
            ask(transaction.EndTxnRequest(*writer, commit))
    except RequestFailed as error:
        raise TransientError(f"Kafka did not end an open transaction ({describe(error)}): check the brokers.") from None
