"""Every use of a private name of aiokafka, whose version is pinned. Each has a test."""

import asyncio
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import KafkaError
from aiokafka.protocol.group import LeaveGroupRequest
from confluent_kafka import KafkaException

from ...core.records import Record
from ...kafka.groups import leave_group
from ...settings import Settings


class _Packed:
    """Poses as a Kafka record batch and as its last record, so that aiokafka filters it without decompressing it."""

    is_control_batch = False

    def __init__(self, batch: Any) -> None:
        self._batch, self.validate_crc = batch, batch.validate_crc
        self.producer_id, self.is_transactional = batch.producer_id, batch.is_transactional
        self.base_offset, self.next_offset = batch.base_offset, batch.next_offset
        self.offset = self.next_offset - 1

    def __iter__(self) -> Iterator["_Packed"]:
        return iter((self,))

    def records(self, start: int) -> Iterable[Record]:
        batch: Iterable[Record] = self._batch
        return batch if self.base_offset >= start else (record for record in batch if record.offset >= start)


class _PackedBatches:
    def __init__(self, batches: Any) -> None:
        self._batches, self.has_next = batches, batches.has_next

    def next_batch(self) -> Any:
        batch = self._batches.next_batch()
        return batch if batch.is_control_batch else _Packed(batch)


def hand_over_whole_batches() -> None:
    """Make a fetch return whole record batches, still compressed. Each batch can be iterated once, for its records.

    A backlog then takes little memory, and aiokafka does not build a `ConsumerRecord` for each record.
    """
    unpack = PartitionRecords._unpack_records

    def unpack_batches(self: Any) -> Any:
        self._records = _PackedBatches(self._records)
        return unpack(self)

    PartitionRecords._unpack_records = unpack_batches
    PartitionRecords._consumer_record = lambda self, partition, packed: packed.records(self.next_fetch_offset)


def leave_despite_a_moved_coordinator(consumer: AIOKafkaConsumer, settings: Settings) -> None:
    """Retry a failed LeaveGroup. aiokafka sends only one, and if that fails the group waits for the session timeout."""
    group = consumer._coordinator

    async def has_left() -> bool:
        with suppress(KafkaError):
            return not (await group._send_req(LeaveGroupRequest(group.group_id, group.member_id))).error_code
        return False

    async def leave() -> None:
        if group.generation > 0 and not await has_left():
            with suppress(KafkaException):  # Failing to leave loses no data.
                await asyncio.to_thread(leave_group, settings, group.group_id, group.member_id)
        group.reset_generation()

    group._maybe_leave_group = leave


def silence_routine_notes() -> None:
    """aiokafka logs an ordinary rebalance as a warning, and a new cluster's first moments as an error."""
    routine = ("because it is rebalancing", "GroupCoordinatorNotAvailableError", "Marking the coordinator dead")
    logger = logging.getLogger("aiokafka.consumer.group_coordinator")
    logger.addFilter(lambda record: not any(note in record.getMessage() for note in routine))


@cache
def silence_closed_connections() -> None:
    """aiokafka cannot re-authenticate, so a broker closes each connection when its token expires. That is routine."""
    # The message about the metadata only repeats the line before it, which has the cause.
    closed = re.compile(r"Connection at \S+ closed|^Unable to update metadata from")
    for name in "aiokafka", "aiokafka.consumer.fetcher", "aiokafka.consumer.group_coordinator":
        logging.getLogger(name).addFilter(lambda record: not closed.search(record.getMessage()))


def set_wait(consumer: AIOKafkaConsumer, wait_ms: int, min_bytes: int) -> None:
    """Set how long the broker may hold the next fetches, and how many bytes it waits for."""
    consumer._fetcher._fetch_max_wait_ms = wait_ms
    consumer._fetcher._fetch_min_bytes = min_bytes


def request_rejoin(consumer: AIOKafkaConsumer) -> None:
    """Start a rebalance, in which the partitions are revoked and assigned again."""
    consumer._coordinator.request_rejoin()


def is_in_touch(consumer: AIOKafkaConsumer) -> bool:
    """Whether the coordinator is reachable. Raises the group's errors, which otherwise only a fetch would see."""
    consumer._coordinator.check_errors()
    return consumer._coordinator.coordinator_id is not None
