"""The transactional writer that the workers, `intake`, snapshots and the feed share.

To "lock out" a writer is what Kafka calls producer fencing: a new producer with the same transactional id gets a higher
epoch, and the broker refuses the older producer from then on. In this project a "fence" is only an area.

After any error, drop the writer and make a new one. It has no abort on purpose: librdkafka's abort can take a new
epoch, with which a locked-out writer would commit stale records and lock out its successor.

Kafka 4.3 and 4.4.0 drop the transaction marker of a partition that has no leader at that moment (KAFKA-20734). Readers
then stop at the open records, until the next marker under the same transactional id commits or aborts them, rightly or
not. So a new writer that finds a hanging transaction first sends the right marker to every partition, in a transaction
that has no records.

This guard can be removed once the oldest supported broker has the fix, pull request 22680 of apache/kafka. No release
up to 4.3.2 and 4.4.0 has it. On a broker that has it, tests/kafka/test_hanging_transactions.py fails with "Kafka
dropped no marker".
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

# On a shared topic, a live writer's transaction ends within `_LIVE_S`, and a dead writer's within `DEAD_S`.
_LIVE_S, DEAD_S = 2.0, 3 * DEADLINE_S


class HangingTransactionRules(NamedTuple):
    """How one kind of writer detects a hanging transaction, and whether it commits or aborts that transaction."""

    partitions: Mapping[str, Collection[int]]  # By topic, every partition that a transaction can write to.
    is_closed: Callable[[float], bool]  # Whether the transactions that are open now end within so many seconds.
    # For each transactional id that this writer is responsible for, whether its hanging transaction must be committed.
    # The function is called after the id's previous producer is locked out.
    must_commit: Mapping[str, Callable[[], bool]]
    group: str | None = None  # The group whose offsets the transactions carry.


class TransactionalWriter:
    """A new writer locks out the earlier writers with its transactional id, and ends any transaction they left open."""

    def __init__(
        self, settings: Settings, transactional_id: str, rules: HangingTransactionRules, config: dict[str, Any]
    ) -> None:
        own = {"transactional.id": transactional_id, "queue.buffering.max.messages": 0}  # The caller bounds a batch.

        def lock_out_previous() -> Producer:
            producer = new_producer(settings, own | config, rules.partitions)
            within(DEADLINE_S + 2, lambda: producer.init_transactions(DEADLINE_S))
            return producer

        self.producer = lock_out_previous()
        if not rules.is_closed(_LIVE_S):
            for hanging_id in rules.must_commit:  # Markers do no harm where no transaction hangs.
                _send_markers(settings, hanging_id, rules)
            if not rules.is_closed(DEAD_S):
                raise still_open(rules)
            self.producer = lock_out_previous()  # Sending the markers has locked out this writer too.

    def begin(self) -> Callable[..., None]:
        """Begin a transaction. Returns the producer's own `produce`, so that each record costs only one call."""
        self.producer.begin_transaction()
        self._began_at, self._began_with = time.monotonic(), batching.size.divisor
        return self.producer.produce

    def wait(self, deliveries: Deliveries) -> None:
        """Wait, inside a transaction, until Kafka has acknowledged the records produced so far."""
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
        """A timeout is recognised by the elapsed time, since a timed-out transaction can fail with many error codes."""
        try:
            yield
        except (KafkaException, TransientError) as error:
            now = time.monotonic()
            if batching.size.note_failure(self._began_with, now - self._began_at, now):
                error.add_note(batching.SHRUNK_NOTE)
            raise


def within(seconds: float, call: Callable[[], object]) -> None:
    """Run `call` on a thread, and raise if it hangs. The thread is then abandoned, so never use its client again.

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


def still_open(rules: HangingTransactionRules) -> TransientError:
    return TransientError(
        f"A transaction stays open in {' or '.join(rules.partitions)}: find it with kafka-transactions.sh find-hanging."
    )


def _send_markers(settings: Settings, transactional_id: str, rules: HangingTransactionRules) -> None:
    """End a hanging transaction with raw requests, since librdkafka adds a partition only by writing a record to it."""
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
            epoch = ask(transaction.InitProducerIdRequest(transactional_id, TRANSACTION_TIMEOUT_MS))
            writer = transactional_id, epoch.producer_id, epoch.producer_epoch
            commit = rules.must_commit[transactional_id]()
            log.warning("A transaction is open: %s what %s left.", "committing" if commit else "aborting", writer[0])
            partitions = [(topic, list(numbers)) for topic, numbers in rules.partitions.items()]
            ask(transaction.AddPartitionsToTxnRequest(*writer, partitions))
            if rules.group is not None:
                ask(transaction.AddOffsetsToTxnRequest(*writer, rules.group))
            ask(transaction.EndTxnRequest(*writer, commit))
    except RequestFailed as error:
        raise TransientError(f"Kafka did not end an open transaction ({describe(error)}): check the brokers.") from None
