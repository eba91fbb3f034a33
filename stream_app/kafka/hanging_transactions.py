"""Ending a transaction that Kafka counts as ended, though some of its partitions never got their marker.

Kafka 4.3 and 4.4 drop the marker of a partition that has no leader at that moment (KAFKA-20734). Readers then stop at
the open records, until the next marker under the same transactional id commits or aborts them, rightly or not. So a
new writer first sends the right marker to every partition, in a transaction that has no records.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from confluent_kafka.admin import AdminClient

from ..settings import Settings
from .clients import DEADLINE_S, aiokafka_config
from .reading import TransientError, end_offsets
from .retry import retry, wait_for
from .topics import Topic

log = logging.getLogger(__name__)

# On a shared topic, a live writer's transaction ends within the first time, and a dead writer's within the second.
_LIVE_S, DEAD_S = 2.0, 3 * DEADLINE_S
_TRANSACTION_COORDINATOR = 1


class Guard(NamedTuple):
    """What differs between writers: where they write, how a hanging transaction shows, and how it must end."""

    partitions: Mapping[str, Collection[int]]  # All that a transaction can write to, by topic.
    is_closed: Callable[[float], bool]  # Whether what is open now ends within so many seconds.
    # For each transactional id that the writer answers for, whether to commit. It is asked once the id is fenced.
    must_commit: Mapping[str, Callable[[], bool]]
    group: str | None = None  # The group whose offsets the transactions carry.


def closes_within(
    admin: AdminClient, topics: Iterable[Topic], timeout_s: float, only: Collection[int] | None = None
) -> bool:
    """Whether the transactions that are open now in these topics, or in `only` those partitions, end in time."""
    ends = [(topic, end_offsets(admin, topic, only)) for topic in topics]

    def are_stable() -> bool:
        return all(
            stable >= end[partition]
            for topic, end in ends
            for partition, stable in end_offsets(admin, topic, only, stable=True).items()
        )

    return wait_for(are_stable, timeout_s, every_s=0.02)


def end_hanging(settings: Settings, guard: Guard) -> bool:
    """Call it after fencing. Returns whether it sent markers, which do no harm where nothing hangs."""
    if guard.is_closed(_LIVE_S):
        return False
    for transactional_id in guard.must_commit:
        _send_markers(settings, transactional_id, guard)
    if not guard.is_closed(DEAD_S):
        raise still_open(guard)
    return True


def still_open(guard: Guard) -> TransientError:
    return TransientError(
        f"A transaction stays open in {' or '.join(guard.partitions)}: find it with kafka-transactions.sh find-hanging."
    )


def _send_markers(settings: Settings, transactional_id: str, guard: Guard) -> None:
    """With aiokafka's requests, since librdkafka adds a partition to a transaction only by writing a record to it."""
    from aiokafka import AIOKafkaClient, errors  # Slow to import, and rarely needed.
    from aiokafka.protocol import transaction

    def send(request: object) -> Any:
        response = run(client.send(coordinator, request))
        codes = [code for _, partitions in getattr(response, "errors", ()) for _, code in partitions]
        if code := next(filter(None, codes or [response.error_code]), None):
            raise errors.for_code(code)()
        return response

    def ask(request: object) -> Any:
        return retry(lambda: send(request), lambda error: isinstance(error, errors.ConcurrentTransactions), DEADLINE_S)

    with asyncio.Runner() as runner:
        run, timeout_ms = runner.run, int(DEADLINE_S * 1000)
        client = AIOKafkaClient(loop=runner.get_loop(), request_timeout_ms=timeout_ms, **aiokafka_config(settings))
        try:
            run(client.bootstrap())
            coordinator = run(client.coordinator_lookup(_TRANSACTION_COORDINATOR, transactional_id))
            fenced = ask(transaction.InitProducerIdRequest(transactional_id, timeout_ms))
            writer = transactional_id, fenced.producer_id, fenced.producer_epoch
            commit = guard.must_commit[transactional_id]()
            log.warning("A transaction is open: %s what %s left.", "committing" if commit else "aborting", writer[0])
            partitions = [(topic, list(numbers)) for topic, numbers in guard.partitions.items()]
            ask(transaction.AddPartitionsToTxnRequest(*writer, partitions))
            if guard.group is not None:
                ask(transaction.AddOffsetsToTxnRequest(*writer, guard.group))
            ask(transaction.EndTxnRequest(*writer, commit))
        except (errors.KafkaError, OSError) as error:
            raise TransientError(f"Kafka did not end an open transaction ({error!r}): check the brokers.") from None
        finally:
            run(client.close())
