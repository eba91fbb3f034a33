"""Following `state` or a reducer's results from a stored position, and starting over if that could miss a delete.

Compaction removes a tombstone `delete.retention.ms` after it has removed the records that the tombstone deletes. So a
reader that was caught up (or had an empty copy) at some moment can resume within that time and see every delete.
"""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import replace

from confluent_kafka import KafkaError, KafkaException

from ...errors import StreamAppError
from ...instance.origin import ORIGIN_KEY, Origin
from ...instance.resizes import earlier_instances
from ...kafka.clients import is_forbidden, now_ms
from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, PositionLost
from ...kafka.topics import Topic, role_of
from .erasures import RecordFilter, without_erased
from .lost_topics import await_complete, check_complete, was_republished
from .resizes import until_resized
from .steps import CHECK_EVERY_MS, StatePosition, Step, Steps, log, raw_steps, reaches

_BatchLimit = int | Callable[[], int]

# The consumer ignores these errors while `state` is deleted. `_describe_again` notices when it has been recreated.
_TOPIC_MISSING = (
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
)


class AnotherInstance(StreamAppError):
    """The instance was deleted and a new one was started under its name, so `state` has unrelated features."""


def follow(
    cluster: Cluster,
    position: StatePosition | None = None,
    *,
    role: str = "state",
    until_caught_up: bool = False,
    records_max: _BatchLimit = 10_000,
    same_instance: bool = False,
    start_over: str | None = None,
    latest_only: bool = False,
) -> Steps:
    """Steps from `position`, or from the start. An idle poll yields an empty step, so the caller can always stop.

    - **Erasure.** Erased revisions are left out, and the erasure's tombstone is an ordinary delete. `latest_only`
      skips that filter, for a caller that uses nothing until it is caught up, and then only each last revision.
    - **Resize.** A position in an instance that was resized into this one resumes without starting over. A reader of
      the old instance gets its remaining revisions, is never caught up, and then gets `InstanceEnded`.
    - **Recreated topic.** An incomplete `state` is never read. A reader that has a position in the old topic waits,
      and then starts over. Any other reader, or one with `until_caught_up`, gets an error. With `same_instance`, a
      topic that `repair` did not fill raises `AnotherInstance`.

    Results start over after a resize, since `reduce` publishes them all again. Only a reader with `until_caught_up`
    gets an error while `reduce` is working them out for the first time.

    `start_over` is the caller's own reason for reading the topic again from its start.
    """
    topic = cluster.topic(role)
    position = position or StatePosition.at(cluster, topic, "start")
    steps = _follow_instance(cluster, topic, position, until_caught_up, records_max, same_instance, start_over)
    if not latest_only or role != "state":  # `reduce` may not have withdrawn an erased feature's results yet.
        steps = without_erased(RecordFilter(cluster, role), steps, position, may_wait=not until_caught_up)
    yield from steps


def can_resume(cluster: Cluster, position: StatePosition, role: str = "state") -> bool:
    """Whether the position is in this topic, and that still has every tombstone that was written after it."""
    return _why_not_resumable(cluster.topic(role), position.topic_id, position.as_of_ms) is None


def continues(cluster: Cluster, position: StatePosition, role: str = "state") -> bool:
    """Whether this instance continues the one that `position` is in. Raises while the last resize is unfinished."""
    if role != "state":
        topics = (old.topic_if_any(role) for old, _ in earlier_instances(cluster))
        return any(topic is not None and topic.id == position.topic_id for topic in topics)
    if any(resize.state_id == position.topic_id for _, resize in earlier_instances(cluster)):
        return True
    check_complete(cluster, cluster.topic("state"))
    origin = cluster.last_values(ORIGIN_KEY, Origin, [0]).get(0) if cluster.topic_if_any("changelog") else None
    return origin is not None and origin.restore is not None and origin.restore.state_id == position.topic_id


def _follow_instance(
    cluster: Cluster,
    topic: Topic,
    position: StatePosition,
    until_caught_up: bool,
    records_max: _BatchLimit,
    same_instance: bool,
    start_over: str | None,
) -> Steps:
    role = role_of(cluster.settings, topic)
    if start_over is None and position.topic_id != topic.id:
        position = yield from _finish_earlier_instances(cluster, position, records_max)
    while True:
        if position.topic_id == topic.id:
            if role == "state" or until_caught_up:
                check_complete(cluster, topic)
        else:
            topic = yield from await_complete(cluster, role, position, may_wait=not until_caught_up)
            if same_instance and role == "state" and not was_republished(cluster, topic):
                raise AnotherInstance(f"{topic.name} was made again, and its features were not carried over")
            start_over = f"{topic.name} is not the topic that was read before"
        if start_over is not None:
            position = StatePosition.at(cluster, topic, "start")
            yield Step([], position, False, start_over)
        try:
            steps = _follow_topic(cluster, topic, position, until_caught_up, records_max)
            with closing(until_resized(cluster, topic, steps)) as steps:
                for step in steps:
                    position = step.position
                    yield step
            return
        except PositionLost as lost:
            topic, start_over = cluster.find_topic(topic.name) or replace(topic, id=""), str(lost)


def _finish_earlier_instances(
    cluster: Cluster, position: StatePosition, records_max: _BatchLimit
) -> Generator[Step, None, StatePosition]:
    """Yield the rest of `state` of each instance that was resized into this one. Returns the position reached."""
    for old, resize in reversed(list(earlier_instances(cluster))):
        if position.topic_id != resize.state_id:
            continue
        old_topic = old.topic_if_any("state")
        if old_topic is not None and not reaches(position.offsets, resize.state_ends):
            with suppress(PositionLost), closing(_follow_topic(old, old_topic, position, True, records_max)) as steps:
                for step in steps:
                    position = step.position
                    yield Step(step.messages, position, False)
        if reaches(position.offsets, resize.state_ends):
            position = StatePosition(resize.new_state_id, resize.new_state_starts, resize.at_ms)
            yield Step([], position, False)
    return position


def _follow_topic(
    cluster: Cluster, topic: Topic, position: StatePosition, until_caught_up: bool, records_max: _BatchLimit
) -> Steps:
    """Read one topic, and keep `as_of_ms` current. Raises `PositionLost` once the reader may have missed a delete."""
    as_of_ms, caught_up, checked_ms = position.as_of_ms, False, now_ms()
    ends = cluster.end_offsets(topic)
    goal: Offsets | None = ends  # A reader that reaches these offsets has every revision from before `checked_ms`.
    if why := _why_not_resumable(topic, position.topic_id, as_of_ms):
        raise PositionLost(f"{topic.name} {why}")
    if position.offsets.keys() != ends.keys() or not reaches(ends, position.offsets):
        raise PositionLost(f"{topic.name} does not reach the stored position")
    options = {"records_max": records_max, "tolerated": _TOPIC_MISSING}
    try:
        with closing(raw_steps(cluster, topic, position, ends if until_caught_up else None, **options)) as steps:
            for step in steps:
                if why := _why_not_resumable(topic, position.topic_id, as_of_ms):
                    break
                if goal is not None and reaches(step.position.offsets, goal):
                    as_of_ms, caught_up, goal = checked_ms, True, None
                yield Step(step.messages, StatePosition(topic.id, step.position.offsets, as_of_ms), caught_up)
                if until_caught_up and caught_up:
                    return
                if goal is None and now_ms() - checked_ms > min(CHECK_EVERY_MS, topic.tombstones_kept_ms // 4):
                    checked_ms = now_ms()
                    topic, goal = _describe_again(cluster, topic)
    except PositionLost:
        why = "no longer has the stored position"
    raise PositionLost(f"{topic.name} {why}")


def _describe_again(cluster: Cluster, topic: Topic) -> tuple[Topic, Offsets | None]:
    """The topic that has this name now, and its end offsets. Those are None if it is unreachable or another topic."""
    try:
        found = cluster.find_topic(topic.name)
        if found is not None:
            return found, cluster.end_offsets(topic) if found.id == topic.id else None
    except KafkaException as error:
        if is_forbidden(error):
            raise
    log.warning("Kafka does not answer for %s: waiting for it.", topic.name)
    return topic, None


def _why_not_resumable(topic: Topic, topic_id: str, as_of_ms: int) -> str | None:
    if topic.id != topic_id:
        return "is not the topic that was read before"
    if now_ms() - as_of_ms > topic.tombstones_kept_ms:
        return "was last read longer ago than it keeps deletes"
    return None
