"""Following `state` from a position that can be stored, and noticing when that position no longer holds.

Compaction removes a tombstone `delete.retention.ms` after it removed what the tombstone deletes. So a copy that had
read everything as of some moment, or was empty then, can go on for that long and miss no delete. Later it cannot.
"""

import logging
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from confluent_kafka import KafkaError, KafkaException, Message
from msgspec import Struct

from ..errors import StreamAppError
from ..kafka.clients import explain, is_forbidden, now_ms
from ..kafka.cluster import Cluster
from ..kafka.reading import Offsets, PositionLost, read
from ..kafka.resizes import cluster_named, resized_from
from ..kafka.topic_ids import loss_text
from ..kafka.topics import Topic, describe_topics
from .whole_state import was_republished, why_not_whole

log = logging.getLogger("stream_app.reader")

_LOOK_EVERY_MS = 5000
_IDLE_STEPS, _IDLE_S = 10, 0.2  # Between two looks at a `state` that is not whole.
# While `state` is deleted the reader waits, and `_look_up` notices when it is made again.
_TOPIC_MISSING = (
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
)


class AnotherInstance(StreamAppError):
    """The instance was deleted and begun again under its name, so its features are others."""


class StatePosition(Struct, frozen=True):
    """How far a copy of `state` has come."""

    topic_id: str
    offsets: Offsets  # The next to read.
    as_of_ms: int  # When the copy last had everything, on the machine's clock.


class Step(Struct):
    """Some records, perhaps none, and the position after them."""

    messages: list[Message]
    position: StatePosition
    caught_up: bool  # With what was there at the start, or at the last start over.
    start_over: str | None = None  # Why the copy must be dropped. Such a step has no records.


def beginning(cluster: Cluster, topic: Topic) -> StatePosition:
    return StatePosition(topic.id, cluster.start_offsets(topic), now_ms())


def follow(
    cluster: Cluster,
    position: StatePosition | None = None,
    *,
    until_caught_up: bool = False,
    records_max: int | Callable[[], int] = 10_000,
    same_instance: bool = False,
) -> Generator[Step, None, None]:
    """Steps from `position`, or from the start. An idle wait gives an empty step, so the caller can stop.

    It never reads a `state` that lacks features because it was made again. A copy that is followed stays as it is until
    the topic is whole, and any other reading fails. With `same_instance` a topic that `repair` has not filled raises
    `AnotherInstance`. A position in the instance that this one was resized from goes on with no start over.
    """
    topic = cluster.topic("state")
    position, fault = position or beginning(cluster, topic), None
    if position.topic_id != topic.id:
        position = yield from _cross_resize(cluster, topic, position, records_max)
    while True:
        if position.topic_id != topic.id:
            topic = yield from _await_successor(cluster, position, until_caught_up)
            if same_instance and not was_republished(cluster, topic):
                raise AnotherInstance(f"{topic.name} was made again, and its features were not carried over")
            fault = f"{topic.name} is not the topic that was read before"
        elif gap := why_not_whole(cluster, topic):
            raise StreamAppError(gap)
        if fault is not None:
            position = beginning(cluster, topic)
            yield Step([], position, False, fault)
        try:
            with closing(_follow(cluster, topic, position, until_caught_up, records_max)) as steps:
                for step in steps:
                    position = step.position
                    yield step
            return
        except PositionLost as lost:
            topic, fault = cluster.find_topic(topic.name) or replace(topic, id=""), str(lost)


def _cross_resize(
    cluster: Cluster, topic: Topic, position: StatePosition, records_max: int | Callable[[], int]
) -> Generator[Step, None, StatePosition]:
    """The rest of the old instance's `state`, and then the place after it in this one. Or else `position`, as it is."""
    resize = resized_from(cluster) if cluster.find_topic(cluster.settings.topic("changelog")) else None
    if resize is None or (resize.state_id, resize.new_state_id) != (position.topic_id, topic.id):
        return position
    old, ends = cluster_named(cluster, resize.name), resize.state_ends
    if not _reaches(position.offsets, ends) and (old_topic := old.find_topic(old.settings.topic("state"))):
        with suppress(PositionLost), closing(_follow(old, old_topic, position, True, records_max)) as steps:
            for step in steps:
                position = step.position
                yield Step(step.messages, position, False)
    is_level = _reaches(position.offsets, ends)
    return StatePosition(topic.id, resize.new_state_starts, resize.at_ms) if is_level else position


def _reaches(offsets: Offsets, ends: Offsets) -> bool:
    return all(offsets.get(partition, 0) >= end for partition, end in ends.items())


def _await_successor(cluster: Cluster, position: StatePosition, must_end: bool) -> Generator[Step, None, Topic]:
    """The new `state`, once it has every feature: what it lacked would be taken for deleted."""
    settings, told = cluster.settings, None
    log_ends: dict[str, Offsets] = {}  # By the log's id, its end when it was first seen here.
    while True:
        try:
            # This raises for a login that may not see the changelog, which could never tell.
            found = describe_topics(cluster.admin, map(settings.topic, ("state", "events", "changelog")))
            topic, events = found.get(settings.topic("state")), found.get(settings.topic("events"))
            # Workers that build the state from the log again have all of it once they are past that end.
            if events is not None and events.id not in log_ends:
                log_ends[events.id] = cluster.end_offsets(events, stable=True)
            if topic is None:
                gap = loss_text(settings, "state")
            elif why := why_not_whole(cluster, topic, log_ends[events.id] if events else None):
                gap = why
            else:
                return topic
        except KafkaException as error:
            if is_forbidden(error):
                raise
            gap = explain(error)
        if must_end:
            raise StreamAppError(gap)
        if gap != told:
            log.warning("%s Until then this copy stays as it is.", told := gap)
        for _ in range(_IDLE_STEPS):
            yield Step([], position, False)
            time.sleep(_IDLE_S)


def _follow(
    cluster: Cluster, topic: Topic, position: StatePosition, until_caught_up: bool, records_max: int | Callable[[], int]
) -> Generator[Step, None, None]:
    offsets, as_of_ms, caught_up = dict(position.offsets), position.as_of_ms, False
    looked_ms = now_ms()
    ends = cluster.end_offsets(topic)
    goal: Offsets | None = ends  # A copy that reaches it has everything as of `looked_ms`.
    if fault := _fault(topic, position.topic_id, as_of_ms):
        raise PositionLost(f"{topic.name} {fault}")
    if offsets.keys() != ends.keys() or any(offsets[partition] > end for partition, end in ends.items()):
        raise PositionLost(f"{topic.name} does not reach the stored position")
    read_state = partial(read, cluster.settings, topic.name, records_max=records_max, tolerated=_TOPIC_MISSING)
    batches = read_state(position.offsets, ends if until_caught_up else None, reached=offsets)
    try:
        for records in chain(batches, [[]]):  # An empty range has no batch, and still needs a step.
            if fault := _fault(topic, position.topic_id, as_of_ms):
                break
            if goal is not None and _reaches(offsets, goal):
                as_of_ms, caught_up, goal = looked_ms, True, None
            yield Step(records, StatePosition(topic.id, dict(offsets), as_of_ms), caught_up)
            if until_caught_up and caught_up:
                return
            if goal is None and now_ms() - looked_ms > min(_LOOK_EVERY_MS, topic.tombstones_kept_ms // 4):
                looked_ms = now_ms()
                topic, goal = _look_up(cluster, topic)
    except PositionLost:
        fault = "no longer has the stored position"
    finally:
        batches.close()
    raise PositionLost(f"{topic.name} {fault}")


def _look_up(cluster: Cluster, topic: Topic) -> tuple[Topic, Offsets | None]:
    """The topic as it is now, and its end. No end while Kafka is away or the topic is missing."""
    try:
        found = cluster.find_topic(topic.name)
        if found is not None:
            return found, cluster.end_offsets(topic) if found.id == topic.id else None
    except KafkaException as error:
        if is_forbidden(error):
            raise
    log.warning("Kafka does not answer for %s: waiting for it.", topic.name)
    return topic, None


def _fault(topic: Topic, topic_id: str, as_of_ms: int) -> str | None:
    """Why a copy cannot go on from its position, if it cannot."""
    if topic.id != topic_id:
        return "is not the topic that was read before"
    if now_ms() - as_of_ms > topic.tombstones_kept_ms:
        return "was last read longer ago than it keeps deletes"
    return None
