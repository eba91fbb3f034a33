"""Reading an output topic as a log, for a caller that keeps no copy of the features and so never starts over."""

from itertools import pairwise

from ...errors import StreamAppError
from ...instance.resizes import earlier_instances
from ...kafka.cluster import Cluster
from ...kafka.topics import Topic
from .erasures import RecordFilter, without_erased
from .resizes import until_resized
from .steps import StatePosition, Step, Steps, raw_steps


class UnknownTopic(StreamAppError):
    """A position is neither in this topic, nor in that of an instance that was resized into this one."""


def read_topic(cluster: Cluster, role: str, position: StatePosition, *, follow: bool) -> Steps:
    """Steps from `position` to the topic's present end, or with `follow` for ever. No step is marked as caught up.

    Erased features are left out. It raises `PositionLost` if retention has removed the next record.
    """
    topic = cluster.topic(role)
    if role in ("audit", "dead-letter"):
        # A resize leaves audit records and dead letters with the old instance, so reading them there is no error.
        steps = raw_steps(cluster, topic, position, None if follow else cluster.end_offsets(topic))
        return until_resized(cluster, topic, steps) if follow else steps
    record_filter = RecordFilter(cluster, role)
    if position.topic_id == topic.id:
        record_filter.note_start(topic, position.offsets)
    steps = _across_resizes(cluster, role, topic, position, follow)
    return without_erased(record_filter, steps, position, may_wait=follow)


def _across_resizes(cluster: Cluster, role: str, topic: Topic, position: StatePosition, follow: bool) -> Steps:
    """If the position is in an instance that was resized into this one, first read the rest of the older topics."""
    topics, earlier = [(cluster, topic)], earlier_instances(cluster)
    while topics[0][1].id != position.topic_id:
        old, _ = next(earlier, (None, None))
        if old is None or (old_topic := old.topic_if_any(role)) is None:
            raise UnknownTopic(f'The bookmark is not of {topic.name} as it now is: read from "start".')
        topics.insert(0, (old, old_topic))
    for (old, old_topic), (_, next_topic) in pairwise(topics):
        yield from raw_steps(old, old_topic, position, old.end_offsets(old_topic))
        # Offset 0 rather than the topic's start offset, so that the read fails if retention has removed records.
        position = StatePosition(next_topic.id, dict.fromkeys(range(next_topic.partitions), 0), position.as_of_ms)
        yield Step([], position, False)
    ends = None if follow else cluster.end_offsets(topic)
    yield from until_resized(cluster, topic, raw_steps(cluster, topic, position, ends))
