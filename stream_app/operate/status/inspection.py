"""Reads an instance's current condition from Kafka and the archive, so no worker needs to be running."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from confluent_kafka import KafkaException, Message

from ...core.faults import CorruptState, IncompatibleState
from ...core.state.stored import CHECKPOINT_KEY, Checkpoint, read_json
from ...errors import StreamAppError
from ...instance.damage import Damage, find_damage
from ...instance.resizes import ResizeWatch
from ...instance.services import ServiceReport, read_services
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster, TopicMissing
from ...kafka.groups import GroupDescription, describe_group
from ...kafka.reading import read_records, search
from ...kafka.topics import ROLES, Topic
from ...runtime.partition.transactions import BARRIER_KEY
from ...settings import Settings
from ...ways_in.poll.reports import FeedReports, read_reports
from .. import Report
from .archive_lag import archive_faults
from .letters import Refusals, edge_letters
from .reducers import reducer_rows
from .staleness import stale_cause

# The errors that `inspect_instance` can raise.
FAULTS = (StreamAppError, KafkaException, CorruptState, IncompatibleState)
# Findings are based on this much of the past, so that a warning clears once its cause is fixed.
RECENT_MS = 15 * 60_000
# On a busy partition the window is shorter, since older checkpoints are soon compacted away.
_RECENT_RECORDS_MAX = 200_000
_RECENT_LETTERS_MAX = 5000  # For each partition.
_RECENT_AUDITS_MAX = 100  # For each partition. An audit record has three geometries, so only a sample is read.
# Enough offsets to step over transaction markers to a record.
_NEAR = 8


@dataclass
class PartitionStatus:
    number: int
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    earlier: Checkpoint = field(default_factory=Checkpoint)  # The checkpoint at the start of the recent window.
    start: int = 0
    end: int = 0
    unread_since_ms: int | None = None  # The append time of the first record that is not read yet.
    committed_ms: int | None = None  # When the partition's changelog was last written.
    restoring: bool = False
    worker: str | None = None

    @property
    def position(self) -> int:
        return self.start if self.checkpoint.position is None else self.checkpoint.position

    @property
    def lag(self) -> int:
        return max(0, self.end - max(self.start, self.position))

    def clock_at(self, now_ms: int) -> int:
        """What the log clock would read if its next record were read now."""
        next_ms = now_ms if self.unread_since_ms is None else self.unread_since_ms
        last_ms = self.checkpoint.append_ms
        return self.checkpoint.clock_ms + (0 if last_ms is None else max(0, next_ms - last_ms))


@dataclass
class InstanceReport:
    name: str
    now_ms: int
    partitions: list[PartitionStatus]
    workers: int = 0
    rebalancing: bool = False
    # Recent dead letters, by reason, of records that never reached the log and so are counted in no checkpoint.
    refused_by_ways_in: Counter[str] = field(default_factory=Counter)
    undelivered: Counter[str] = field(default_factory=Counter)  # The same for revisions that a way out gave up on.
    stale_causes: Counter[str] = field(default_factory=Counter)  # The causes of a sample of the latest stale events.
    refusals: Refusals = field(default_factory=Refusals)  # Everything that the ways in have refused, recent or not.
    damage: Damage | None = None
    polls: list[FeedReports] = field(default_factory=list)
    services: dict[str, list[ServiceReport]] = field(default_factory=dict)
    reducers: list[Report] = field(default_factory=list)
    resized_into: str | None = None
    archive_faults: list[tuple[str, str]] = field(default_factory=list)  # The code and the message of each.


def inspect_instance(cluster: Cluster, refusals: Refusals | None = None) -> InstanceReport:
    """Raises if the topics are too damaged to give counts. A caller that polls should pass the same `refusals`."""
    group = describe_group(cluster.settings, "worker")
    damage = find_damage(cluster)
    try:
        topics = cluster.topics(ROLES)
    except TopicMissing:
        damage.raise_if_any()
        raise
    events, changelog = topics["events"], topics["changelog"]
    if any(topic.partitions > events.partitions for topic in topics.values()):
        damage.raise_if_any()
    # Read in this order, so that the earlier counts never exceed the current ones, nor a position the end offset.
    earlier = _earlier_checkpoints(cluster, changelog, now_ms() - RECENT_MS)
    checkpoints = cluster.checkpoints()
    starts, ends = cluster.start_offsets(events), cluster.end_offsets(events)
    partitions = [
        PartitionStatus(n, checkpoints.get(n, Checkpoint()), earlier.get(n, Checkpoint()), starts[n], ends[n])
        for n in range(events.partitions)
    ]
    for number, last in cluster.last_records(None).items():
        partitions[number].committed_ms = last.timestamp()[1]
        partitions[number].restoring = last.key() == BARRIER_KEY
    unread = {partition.number: max(partition.start, partition.position) for partition in partitions if partition.lag}
    for number, since_ms in cluster.next_timestamps(events, unread).items():
        partitions[number].unread_since_ms = since_ms
    instance = InstanceReport(
        cluster.settings.name, now_ms(), partitions, damage=damage, refusals=refusals or Refusals()
    )
    _note_workers(cluster.settings, group, instance)
    _note_letters(cluster, instance)
    _note_stale(cluster, instance)
    instance.polls, instance.services = read_reports(cluster), read_services(cluster)
    instance.reducers = reducer_rows(cluster, topics["state"])
    if not group.members and (ending := ResizeWatch(cluster).ending()):
        instance.resized_into = ending.successor
    instance.archive_faults = archive_faults(cluster, events)
    return instance


def _earlier_checkpoints(cluster: Cluster, changelog: Topic, since_ms: int) -> dict[int, Checkpoint]:
    """Each partition's checkpoint just before this time, or else the first after it. A younger changelog has none."""
    firsts, ends = cluster.start_offsets(changelog), cluster.end_offsets(changelog, stable=True)
    since = cluster.offsets_at(changelog, since_ms)
    cuts = {n: max(min(since[n], end), end - _RECENT_RECORDS_MAX) for n, end in ends.items()}
    starts = {number: max(firsts[number], cut - _NEAR) for number, cut in cuts.items() if cut > 0}
    found = {}
    nearest = search(cluster.settings, changelog.name, starts, ends, CHECKPOINT_KEY, forwards=True)
    for number, messages in nearest.items():
        before = [message for message in messages if (message.offset() or 0) < cuts[number]]
        found[number] = read_json((before[-1] if before else messages[0]).value() or b"", Checkpoint)
    return found


def _recent_records(cluster: Cluster, role: str, until_ms: int, most: int) -> Iterator[Message]:
    """The topic's records of the recent window, at most `most` from each partition."""
    topic = cluster.topic(role)
    ends = cluster.end_offsets(topic, stable=True)
    since = cluster.offsets_at(topic, until_ms - RECENT_MS)
    starts = {number: max(since[number], end - most) for number, end in ends.items()}
    return read_records(cluster.settings, topic.name, starts, ends)


def _note_letters(cluster: Cluster, instance: InstanceReport) -> None:
    letters = _recent_records(cluster, "dead-letter", instance.now_ms, _RECENT_LETTERS_MAX)
    for is_way_in, reason in edge_letters(cluster.settings, letters):
        (instance.refused_by_ways_in if is_way_in else instance.undelivered)[reason] += 1
    instance.refusals.count(cluster)


def _note_stale(cluster: Cluster, instance: InstanceReport) -> None:
    if any(one.checkpoint.counts.stale > one.earlier.counts.stale for one in instance.partitions):
        for audit in _recent_records(cluster, "audit", instance.now_ms, _RECENT_AUDITS_MAX):
            checkpoint = instance.partitions[audit.partition() or 0].checkpoint
            if cause := stale_cause(audit.value() or b"", audit.timestamp()[1], checkpoint):
                instance.stale_causes[cause] += 1


def _note_workers(settings: Settings, group: GroupDescription, instance: InstanceReport) -> None:
    instance.workers, instance.rebalancing = len(group.members), group.is_rebalancing
    for member in group.members:
        for topic, number in member.partitions:
            if topic == settings.topic("events") and number < len(instance.partitions):
                # Workers on one host differ only in the random end of their member id.
                instance.partitions[number].worker = f"{member.host}/{member.id[-6:]}"
