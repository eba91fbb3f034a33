"""Membership of a consumer group, as a way to share a topic's partitions among processes."""

from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaException, TopicPartition

from ..settings import Settings
from .clients import new_consumer

_POLL_INTERVAL_MAX_MS = 300_000


def member_config(settings: Settings, group: str) -> dict[str, Any]:
    """The settings of a consumer that joins `group`."""
    timeout_ms = settings.session_timeout
    return {
        "group.id": group,
        "session.timeout.ms": timeout_ms,
        "heartbeat.interval.ms": min(1000, timeout_ms // 4),
        "max.poll.interval.ms": max(timeout_ms, _POLL_INTERVAL_MAX_MS),
    }


class GroupMember:
    """Joins a group only to be assigned partitions of `topic`, and reads no record."""

    def __init__(self, settings: Settings, group: str, topic: str, config: dict[str, Any] | None = None) -> None:
        self.assigned: frozenset[int] = frozenset()
        self.has_joined = False  # False before the first assignment, and during a rebalance.
        self.consumer = new_consumer(settings, member_config(settings, group) | (config or {}))
        self.consumer.subscribe([topic], on_assign=self._on_assign, on_revoke=self._on_revoke)

    def poll(self, wait_s: float) -> None:
        """Keep the membership alive, and update `assigned`."""
        message = self.consumer.poll(wait_s)
        if message is not None and (error := message.error()) is not None:
            raise KafkaException(error)

    def close(self) -> None:
        self.consumer.close()

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([TopicPartition(one.topic, one.partition, OFFSET_END) for one in partitions])
        consumer.pause(partitions)
        self.assigned, self.has_joined = frozenset(one.partition for one in partitions), True

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.assigned, self.has_joined = frozenset(), False
