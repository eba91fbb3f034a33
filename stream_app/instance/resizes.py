"""The marks that a resize leaves in the changelogs of its two instances, for the workers, readers and the archive."""

from collections.abc import Iterator

from confluent_kafka import TopicPartition
from msgspec import Struct

from ..core.state.stored import CHECKPOINT_KEY, FIRST_FORMAT, Table, read_json
from ..errors import StreamAppError
from ..kafka.clients import suppress_forbidden
from ..kafka.cluster import Cluster
from ..kafka.reading import Offsets, group_offsets, search
from ..kafka.topics import Topic, identify_topics
from ..settings import Settings
from .damage import find_damage
from .stored_rows import stored_row
from .topic_ids import last_commits

RESIZED_INTO_KEY = b"!resized-into"
RESIZED_FROM_KEY = b"!resized-from"
FORWARDING_ROLE = "resize"  # Names the new instance's group and transactional id that copy the old log.
_LAST_COMMIT = 4  # A `ResizedInto` row is at most this many offsets before its partition's last checkpoint.


class ResizedInto(Struct):
    """A row in each partition of the old instance. The old workers refuse to run while the new instance exists."""

    name: str
    changelog_id: str
    quiet_ms: int  # How far the partition's log clock lagged at the resize, because no record had come.
    format: int = FIRST_FORMAT


class ResizedFrom(Struct):
    """A row in partition 0 of the new instance. A resize stores it last, so it shows that the resize is complete."""

    name: str
    log_id: str
    log_positions: Offsets  # The old workers had read their log up to here.
    state_id: str
    state_ends: Offsets  # A reader that has read the old `state` up to `state_ends`
    new_state_id: str
    new_state_starts: Offsets  # continues at these offsets of the new one, and gets no revision twice.
    at_ms: int
    format: int = FIRST_FORMAT


class InstanceEnded(StreamAppError):
    """The instance was resized into another one, so its topics are no longer current."""

    def __init__(self, name: str, successor: str) -> None:
        super().__init__(name, successor)
        self._name, self.successor = name, successor

    def __str__(self) -> str:
        return f"{self._name} was resized into {self.successor}, and publishes nothing more: read {self.successor}."


def resized_from(cluster: Cluster) -> ResizedFrom | None:
    """The resize that built this instance, or None. May read all of partition 0 of the changelog."""
    return cluster.last_values(RESIZED_FROM_KEY, ResizedFrom, [0]).get(0)


def cluster_named(cluster: Cluster, name: str) -> Cluster:
    """Another instance on the same brokers."""
    return Cluster(cluster.settings.model_copy(update={"name": name}), cluster.admin)


def earlier_instances(cluster: Cluster) -> Iterator[tuple[Cluster, ResizedFrom]]:
    """The instances that were resized into this one, the latest first, each with the resize that ended it.

    The last instance may have been deleted, and its name may belong to another instance by now.
    """
    names = {cluster.settings.name}
    with suppress_forbidden():  # The login may not be allowed to read the earlier instances.
        while cluster.topic_if_any("changelog") and (resize := resized_from(cluster)):
            cluster = cluster_named(cluster, resize.name)
            yield cluster, resize
            if resize.name in names:
                return
            names.add(resize.name)


def stored_successor(table: Table) -> ResizedInto | None:
    return stored_row(table, RESIZED_INTO_KEY, ResizedInto)


def successors(cluster: Cluster) -> list[ResizedInto]:
    """The `ResizedInto` row of each partition that a resize has ended."""
    ends = {number: last.offset() or 0 for number, last in cluster.last_records(CHECKPOINT_KEY).items()}
    changelog = cluster.topic("changelog")
    firsts = cluster.start_offsets(changelog)
    starts = {number: max(firsts[number], end - _LAST_COMMIT) for number, end in ends.items()}
    found = search(cluster.settings, changelog.name, starts, ends, RESIZED_INTO_KEY)
    return [read_json(messages[-1].value() or b"", ResizedInto) for messages in found.values()]


def completed_successor(cluster: Cluster, marks: list[ResizedInto]) -> str | None:
    """The name of the instance that these `successors` point to, or None until that instance can be read.

    If the login may not see the new instance, the resize counts as complete once every old partition is ended.
    """
    if not marks:
        return None
    with suppress_forbidden():
        for mark in {mark.changelog_id: mark for mark in marks}.values():
            if _has_first_changelog(cluster, mark):
                first = last_commits(cluster_named(cluster, mark.name), [0]).get(0)
                return None if first is None or first.is_resizing else mark.name
            if _has_outlived_its_changelog(cluster, mark):
                return mark.name
        return None
    return marks[0].name if len(marks) == cluster.topic("changelog").partitions else None


class ResizeWatch:
    """Tells a reader whether a resize has ended its instance. Reads the changelog only when the changelog has grown."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # The changelog's id and end offsets when `_marks` were read.
        self._changelog: tuple[str, Offsets] | None = None
        self._marks: list[ResizedInto] = []

    def ending(self) -> InstanceEnded | None:
        """The error to raise once a reader has read everything. None also if the login cannot read the changelog."""
        cluster = self._cluster
        with suppress_forbidden():
            name = cluster.settings.topic("changelog")
            if (changelog := identify_topics(cluster.admin, [name]).get(name)) is None:
                return None
            if (now := (changelog.id, cluster.end_offsets(changelog, stable=True))) != self._changelog:
                self._marks, self._changelog = successors(cluster), now
            if successor := completed_successor(cluster, self._marks):
                return InstanceEnded(cluster.settings.name, successor)
        return None


def check_not_resized(cluster: Cluster, successor: ResizedInto | None) -> None:
    """Refuse to continue an instance that has a successor, since both would assign the same revision numbers."""
    if successor is not None and _exists(cluster, successor):
        raise StreamAppError(
            f"{cluster.settings.name} was resized into {successor.name}: continue with `--name {successor.name}`. "
            f"To undo a resize that nothing has read, run `stream-app topics --delete --name {successor.name}`."
        )


def check_all_carried(cluster: Cluster) -> None:
    """Raise if a resize of this instance has not yet carried over its state, or forwarded all of its log."""
    old = cluster.settings
    log, changelog = cluster.topic_if_any("events"), cluster.topic_if_any("changelog")
    successor = next(iter(successors(cluster)), None) if changelog else None
    if log is None or successor is None or not _exists(cluster, successor):
        return
    new, starts, ends = cluster_named(cluster, successor.name), cluster.start_offsets(log), cluster.end_offsets(log)
    if not _has_first_changelog(cluster, successor):
        find_damage(new).raise_if_any()
    is_behind = any(starts[one.partition] <= one.offset < ends[one.partition] for one in forwarded(new.settings, log))
    if is_behind or resized_from(new) is None:
        raise StreamAppError(
            f"{old.name} has features or events that {successor.name} lacks: move its producers, and run "
            f"`stream-app resize --name {old.name} --into {successor.name} --partitions "
            f"{new.topic('changelog').partitions}` again."
        )


def forwarded(new: Settings, old_log: Topic) -> list[TopicPartition]:
    """How far each partition of the old log is copied to the new one. A negative offset means that Kafka has none."""
    return group_offsets(new, FORWARDING_ROLE, [TopicPartition(old_log.name, n) for n in range(old_log.partitions)])


def _exists(cluster: Cluster, successor: ResizedInto) -> bool:
    """Only deleting the whole successor undoes a resize. Another instance that has taken its name does not count."""
    return _has_first_changelog(cluster, successor) or _has_outlived_its_changelog(cluster, successor)


def _has_outlived_its_changelog(cluster: Cluster, successor: ResizedInto) -> bool:
    """Whether the successor has lost its changelog and awaits `repair`, or has been repaired."""
    new = cluster_named(cluster, successor.name)
    if new.topic_if_any("changelog"):
        if any(commit.is_resizing for commit in last_commits(new, [0]).values()):
            return False  # A later resize is building another instance with this name.
        if (resize := resized_from(new)) is not None:
            return resize.name == cluster.settings.name
    return "changelog" in find_damage(new).lost


def _has_first_changelog(cluster: Cluster, successor: ResizedInto) -> bool:
    changelog = cluster_named(cluster, successor.name).settings.topic("changelog")
    found = identify_topics(cluster.admin, [changelog]).get(changelog)
    return found is not None and found.id == successor.changelog_id
