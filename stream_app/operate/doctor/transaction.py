"""Checks that a transaction works, and that the brokers' clocks agree with this machine's.

The transaction appends a tick to each partition of `events`, and is then aborted. So no read_committed consumer sees
the ticks, but each acknowledgement carries its broker's append time.
"""

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, KafkaError, KafkaException, Message

from ...core.formats.schemas import TICK
from ...errors import StreamAppError, TransientError
from ...kafka.clients import DEADLINE_S, TRANSACTION_TIMEOUT_MS, code_of, new_producer, now_ms
from ...kafka.deliveries import Deliveries
from ...kafka.topics import Topic
from ...kafka.writing import within
from ...settings import Settings
from ...text import span
from .access import ROLE, lacking
from .result import CheckResult

_SKEW_MS_MAX = 1000


class TransactionChecks:
    def __init__(self, settings: Settings, events: Topic | None) -> None:
        self._settings, self._events = settings, events
        # For each tick, a lower bound on its broker's clock skew. Positive means that the broker is ahead.
        self._skews_ms: list[int] = []

    def check_transaction(self) -> CheckResult:
        try:
            return self._transact()
        except (KafkaException, TransientError) as error:
            if code_of(error) == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
                raise lacking(self._settings, "Write and Describe on transactional ids") from None
            if code_of(error) == KafkaError.INVALID_TRANSACTION_TIMEOUT:
                remedy = f"raise the brokers' transaction.max.timeout.ms to {TRANSACTION_TIMEOUT_MS} or more"
                raise StreamAppError(f"Kafka refuses the transaction's timeout: {remedy}.") from None
            if code_of(error) in (None, KafkaError._TIMED_OUT):
                raise StreamAppError(
                    "No transaction ended in time: check that the cluster has transactions, and as many brokers as "
                    "its transaction.state.log.replication.factor."
                ) from None
            raise

    def check_clocks(self) -> CheckResult:
        if not self._skews_ms:
            events = self._settings.topic("events")
            return CheckResult("not tried", f"This check needs a record with a broker's append time from {events}.")
        skew_ms = max(self._skews_ms, key=abs)
        if abs(skew_ms) <= _SKEW_MS_MAX:
            return CheckResult("ok", f"No broker's clock was seen to be over {span(_SKEW_MS_MAX)} from this machine's.")
        fault = f"A broker's clock is {span(abs(skew_ms))} {'ahead of' if skew_ms > 0 else 'behind'} this machine's"
        if abs(skew_ms) > self._settings.max_future:
            return CheckResult("failed", f"{fault}, which is more than `max_future`: set both by NTP.")
        return CheckResult("warning", f"{fault}: set both by NTP.")

    def _transact(self) -> CheckResult:
        events, name, deliveries = self._events, self._settings.topic(ROLE), Deliveries()
        producer = new_producer(self._settings, {"transactional.id": name}, [events.name] if events else [])
        within(DEADLINE_S + 2, lambda: producer.init_transactions(DEADLINE_S))
        if events is None:
            return CheckResult("not tried", f"Kafka gave {name} a producer id. To write, it needs `events`.")
        sent_ms = now_ms()

        def on_delivery(error: KafkaError | None, message: Message) -> None:
            deliveries.note(error, message)
            kind, appended_ms = message.timestamp()
            if error is None and kind == TIMESTAMP_LOG_APPEND_TIME:
                # The broker read its clock at some moment between `sent_ms` and now.
                self._skews_ms.append(appended_ms - min(max(appended_ms, sent_ms), now_ms()))

        producer.begin_transaction()
        for partition in range(events.partitions):
            producer.produce(events.name, TICK, partition=partition, on_delivery=on_delivery)
        try:
            deliveries.wait(producer, DEADLINE_S)
        finally:
            within(DEADLINE_S + 2, lambda: producer.abort_transaction(DEADLINE_S))
        return CheckResult("ok", f"Wrote to each partition of {events.name} as {name}, and aborted.")
