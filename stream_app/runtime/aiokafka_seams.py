"""Every use of a private name of aiokafka, whose version is pinned. Each has a test."""

import logging
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.fetcher import PartitionRecords


def hand_over_raw_records() -> None:
    """The parser's own record has all that the core reads, and wrapping it costs a microsecond."""

    def unwrapped(self: Any, place: Any, record: Any) -> Any:
        return record

    PartitionRecords._consumer_record = unwrapped


def silence_routine_notes() -> None:
    """It logs an ordinary rebalance as a warning, and a new cluster's first moments as an error."""
    routine = ("because it is rebalancing", "GroupCoordinatorNotAvailableError", "Marking the coordinator dead")
    logger = logging.getLogger("aiokafka.consumer.group_coordinator")
    logger.addFilter(lambda record: not any(note in record.getMessage() for note in routine))


def set_wait(consumer: AIOKafkaConsumer, wait_ms: int, min_bytes: int) -> None:
    """How long the broker may hold the next fetches, and for how many bytes."""
    consumer._fetcher._fetch_max_wait_ms = wait_ms
    consumer._fetcher._fetch_min_bytes = min_bytes


def request_rejoin(consumer: AIOKafkaConsumer) -> None:
    """The partitions are revoked and assigned again, as in a rebalance."""
    consumer._coordinator.request_rejoin()


def is_in_touch(consumer: AIOKafkaConsumer) -> bool:
    """Whether the group's coordinator answers. Raises what it refused, which otherwise only a fetch would hear."""
    consumer._coordinator.check_errors()
    return consumer._coordinator.coordinator_id is not None
