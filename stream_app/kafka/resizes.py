"""What a resize leaves in the changelogs of its two instances, for the workers, the readers and the archive."""

from confluent_kafka import TopicPartition
from msgspec import Struct

from ..core.state.stored import CHECKPOINT_KEY, FORMAT, Table, read_json
from ..errors import StreamAppError
from ..settings import Settings
from .cluster import Cluster
from .reading import Offsets, group_offsets, search
from .topics import Topic, identify_topics

RESIZED_INTO_KEY = b"!resized-into"
RESIZED_FROM_KEY = b"!resized-from"
FORWARDING_ROLE = "resize"  # Of the new instance's group and transactional id that copy the old log.
_LAST_COMMIT = 4  # At most so many offsets of the commit that ends a partition come before its checkpoint.


class ResizedInto(Struct):
    """A row of each partition of the old instance. Its workers stop for as long as the new one has this changelog."""

    name: str
    changelog_id: str
    quiet_ms: int  # How far its log clock lagged then, for want of a record.
    format: int = FORMAT


class ResizedFrom(Struct):
    """A row of the new instance's partition 0. It is the last thing that a resize stores."""

    name: str
    log_id: str
    log_positions: Offsets  # The old workers had read their log up to here.
    state_id: str
    state_ends: Offsets  # A reader that has the old `state` up to here
    new_state_id: str
    new_state_starts: Offsets  # goes on here in the new one, and gets no revision twice.
    at_ms: int
    format: int = FORMAT


def resized_from(cluster: Cluster) -> ResizedFrom | None:
    """The resize that built this instance, if one did. It may read all of one partition of the changelog."""
    found = cluster.last_records(RESIZED_FROM_KEY, [0]).get(0)
    return None if found is None else read_json(found.value() or b"", ResizedFrom)


def cluster_named(cluster: Cluster, name: str) -> Cluster:
    """Another instance on the same brokers."""
    return Cluster(cluster.settings.model_copy(update={"name": name}), cluster.admin)


def stored_successor(table: Table) -> ResizedInto | None:
    (value,) = table.get_many([RESIZED_INTO_KEY])
    return None if value is None else read_json(value, ResizedInto)


def successors(cluster: Cluster) -> list[ResizedInto]:
    """Those of the partitions that a resize has ended. The row comes just before such a partition's last checkpoint."""
    ends = {number: last.offset() or 0 for number, last in cluster.last_records(CHECKPOINT_KEY).items()}
    changelog = cluster.topic("changelog")
    firsts = cluster.start_offsets(changelog)
    starts = {number: max(firsts[number], end - _LAST_COMMIT) for number, end in ends.items()}
    found = search(cluster.settings, changelog.name, starts, ends, RESIZED_INTO_KEY)
    return [read_json(messages[-1].value() or b"", ResizedInto) for messages in found.values()]


def check_not_resized(cluster: Cluster, successor: ResizedInto | None) -> None:
    """Two instances that both went on would give each revision number to two different states."""
    if successor is not None and _exists(cluster, successor):
        raise StreamAppError(
            f"{cluster.settings.name} was resized into {successor.name}: go on with `--name {successor.name}`. "
            f"To take back a resize that nothing has read, run `stream-app topics --delete --name {successor.name}`."
        )


def check_all_carried(cluster: Cluster) -> None:
    """Raises if a resize of this instance has yet to carry its state, or to forward some of its log."""
    old = cluster.settings
    log, changelog = map(cluster.find_topic, (old.topic("events"), old.topic("changelog")))
    successor = next(iter(successors(cluster)), None) if changelog else None
    if log is None or successor is None or not _exists(cluster, successor):
        return
    new, starts, ends = cluster_named(cluster, successor.name), cluster.start_offsets(log), cluster.end_offsets(log)
    is_behind = any(starts[one.partition] <= one.offset < ends[one.partition] for one in forwarded(new.settings, log))
    if is_behind or resized_from(new) is None:
        raise StreamAppError(
            f"{old.name} has features or events that {successor.name} lacks: move its producers, and run "
            f"`stream-app resize --name {old.name} --into {successor.name} --partitions "
            f"{new.topic('changelog').partitions}` again."
        )


def forwarded(new: Settings, old_log: Topic) -> list[TopicPartition]:
    """How far each partition is copied to the new log. An offset that Kafka does not have is negative."""
    return group_offsets(new, FORWARDING_ROLE, [TopicPartition(old_log.name, n) for n in range(old_log.partitions)])


def _exists(cluster: Cluster, successor: ResizedInto) -> bool:
    changelog = cluster_named(cluster, successor.name).settings.topic("changelog")
    found = identify_topics(cluster.admin, [changelog]).get(changelog)
    return found is not None and found.id == successor.changelog_id
