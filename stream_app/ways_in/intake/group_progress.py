"""What the members of the intake's group have committed, as one of them reads it."""

import math
import time
from collections.abc import Collection

from confluent_kafka import Consumer, KafkaException, TopicPartition

from ...kafka.clients import DEADLINE_S, new_consumer
from ...settings import Settings
from .merging import PATIENCE_S, UNKNOWN_REACH, MemberHold, Reach, SourcePartition
from .plan import IntakePlan
from .punctuations import IntakeProgress

_ENDS_EVERY_S, _ENDS_AFTER_FAILURE_S = 1.0, 120.0


def progress_in(offsets: list[TopicPartition]) -> dict[SourcePartition, IntakeProgress]:
    """Parse Kafka's response about group offsets, and raise if any partition has an error."""
    for one in offsets:
        if one.error is not None:
            raise KafkaException(one.error)
    return {(one.topic, one.partition): IntakeProgress.committed(one.offset, one.metadata) for one in offsets}


def committed(
    consumer: Consumer, places: Collection[SourcePartition], timeout_s: float
) -> dict[SourcePartition, IntakeProgress]:
    return progress_in(consumer.committed([TopicPartition(*place) for place in places], timeout_s)) if places else {}


def new_onlooker(settings: Settings, group: str) -> Consumer:
    """A consumer that is told the group's last committed offsets even while a transaction holds newer ones.

    The admin client is not used, since it crashes if the group's coordinator moves.
    """
    return new_consumer(settings, {"group.id": group, "isolation.level": "read_uncommitted"})


class OtherMembers:
    """Follows the reach of the members that have the other partitions of the plan's topics, for one assignment."""

    def __init__(self, settings: Settings, plan: IntakePlan, places: list[SourcePartition]) -> None:
        self._plan, self._places = plan, places
        self._consumer = new_onlooker(settings, plan.group)
        # A dead member's partitions are handed on before the others give up on it.
        self._hold = MemberHold(settings.session_timeout / 1000 + PATIENCE_S)
        self._ends: dict[SourcePartition, int] = {}
        self._ends_due = -math.inf

    def close(self) -> None:
        self._consumer.close()

    def until_ms(self) -> float:
        """The latest time that this member may take now."""
        if time.monotonic() >= self._ends_due:
            self._read_ends()
        reaches = {}
        for place, progress in committed(self._consumer, self._places, DEADLINE_S).items():
            if self._plan.start not in (None, progress.start):  # Its member has yet to apply `--from`.
                reaches[place] = UNKNOWN_REACH
            elif max(0, progress.offset) < self._ends.get(place, 0):
                is_known = progress.reach_ms is not None
                reaches[place] = Reach(progress.reach_ms or 0, progress.offset) if is_known else UNKNOWN_REACH
        return self._hold.until_ms(reaches, time.monotonic())

    def _read_ends(self) -> None:
        pause_s = _ENDS_EVERY_S
        for name, source in self._plan.sources.items():
            if numbers := [number for topic, number in self._places if topic == name]:
                try:
                    ends = self._plan.cluster.end_offsets(source.topic, numbers, stable=True)
                except KafkaException:  # Another member's partition with no leader must not stop this member.
                    ends, pause_s = {}, _ENDS_AFTER_FAILURE_S
                self._ends |= {(name, number): end for number, end in ends.items()}
        self._ends_due = time.monotonic() + pause_s
