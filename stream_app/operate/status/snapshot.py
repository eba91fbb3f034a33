"""How an instance stands now, read from Kafka and the archive, so that it needs no running worker."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from confluent_kafka import KafkaException, Message

from ...core.faults import CorruptState, IncompatibleState
from ...core.state.stored import CHECKPOINT_KEY, Checkpoint, read_json
from ...errors import StreamAppError
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster, TopicMissing
from ...kafka.groups import Group, describe_group
from ...kafka.reading import read, search
from ...kafka.topics import ROLES, Topic
from ...runtime.partition.damage import Damage, find_damage
from ...runtime.partition.transactions import BARRIER_KEY
from ...settings import Settings
from ...ways_in.poll.reports import FeedReports, read_reports
from ..history.lag import archive_faults
from .letters import Refusals, edge_letters
from .staleness import stale_cause

# The errors that taking a snapshot can raise.
FAULTS = (StreamAppError, KafkaException, CorruptState, IncompatibleState)
# Faults are judged on this much of the past, so that a warning clears once its cause is mended.
RECENT_MS = 15 * 60_000
# On a busy partition the recent past is shorter: older checkpoints are soon compacted away.
_RECENT_RECORDS_MAX = 200_000
_RECENT_LETTERS_MAX = 5000  # Of each partition.
_RECENT_AUDITS_MAX = 100  # Of each partition. Each has three geometries, so a sample must do.
# Enough offsets to step over transaction markers to a record.
_NEAR = 8


@dataclass
class PartitionStatus:
    number: int
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    earlier: Checkpoint = field(default_factory=Checkpoint)  # At the start of the recent past.
    start: int = 0
    end: int = 0
    unread_since_ms: int | None = None  # The append time of the first record that is not read yet.
    committed_ms: int | None = None  # When its changelog was last written.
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
class Snapshot:
    name: str
    now_ms: int
    partitions: list[PartitionStatus]
    workers: int = 0
    rebalancing: bool = False
    # Recent dead letters of records that never reached the log, and so are in no checkpoint. By reason.
    refused_by_ways_in: Counter[str] = field(default_factory=Counter)
    undelivered: Counter[str] = field(default_factory=Counter)  # Those of revisions that a way out gave up on.
    stale_causes: Counter[str] = field(default_factory=Counter)  # Of the latest stale events.
    refusals: Refusals = field(default_factory=Refusals)  # All that the ways in have refused, not only lately.
    damage: Damage | None = None
    polls: list[FeedReports] = field(default_factory=list)
    archive_faults: list[tuple[str, str]] = field(default_factory=list)  # The code and the message of each.


def take_snapshot(cluster: Cluster, refusals: Refusals | None = None) -> Snapshot:
    """Raises if the topics are too damaged to give numbers. A caller that repeats this keeps its `refusals`."""
    group = describe_group(cluster.settings, "worker")
    # A running worker has checked what only a search of the changelog can tell.
    damage = find_damage(cluster, thorough=not group.members)
    try:
        topics = cluster.topics(ROLES)
    except TopicMissing:
        damage.raise_if_any()
        raise
    events, changelog = topics["events"], topics["changelog"]
    if any(topic.partitions > events.partitions for topic in topics.values()):
        damage.raise_if_any()
    # In this order, so that the earlier counts never pass the current ones, nor a position the end offset.
    earlier = _earlier_checkpoints(cluster, changelog, now_ms() - RECENT_MS)
    checkpoints = cluster.checkpoints()
    starts, ends = cluster.start_offsets(events), cluster.end_offsets(events)
    partitions = [
        PartitionStatus(n, checkpoints.get(n, Checkpoint()), earlier.get(n, Checkpoint()), starts[n], ends[n])
        for n in range(events.partitions)
    ]
    _note_last_commits(cluster, changelog, partitions)
    _note_unread(cluster, events, partitions)
    snapshot = Snapshot(cluster.settings.name, now_ms(), partitions, damage=damage, refusals=refusals or Refusals())
    _note_workers(cluster.settings, group, snapshot)
    _note_letters(cluster, snapshot)
    _note_stale(cluster, snapshot)
    snapshot.polls = read_reports(cluster)
    snapshot.archive_faults = archive_faults(cluster, events)
    return snapshot


def _note_last_commits(cluster: Cluster, changelog: Topic, partitions: list[PartitionStatus]) -> None:
    starts, ends = cluster.start_offsets(changelog), cluster.end_offsets(changelog, stable=True)
    for number, messages in search(cluster.settings, changelog.name, starts, ends).items():
        partitions[number].committed_ms = messages[-1].timestamp()[1]
        partitions[number].restoring = messages[-1].key() == BARRIER_KEY


def _note_unread(cluster: Cluster, events: Topic, partitions: list[PartitionStatus]) -> None:
    starts = {partition.number: max(partition.start, partition.position) for partition in partitions if partition.lag}
    ends = cluster.end_offsets(events, stable=True) if starts else {}
    for number, messages in search(cluster.settings, events.name, starts, ends, forwards=True).items():
        partitions[number].unread_since_ms = messages[0].timestamp()[1]


def _earlier_checkpoints(cluster: Cluster, changelog: Topic, since_ms: int) -> dict[int, Checkpoint]:
    """The checkpoint just before this time, or else the first after it. A changelog that is younger has none."""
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


def _latest(cluster: Cluster, role: str, until_ms: int, most: int) -> Iterator[Message]:
    """The records of the recent past, and at most so many of each partition."""
    topic = cluster.topic(role)
    ends = cluster.end_offsets(topic, stable=True)
    since = cluster.offsets_at(topic, until_ms - RECENT_MS)
    starts = {number: max(since[number], end - most) for number, end in ends.items()}
    return chain.from_iterable(read(cluster.settings, topic.name, starts, ends))


def _note_letters(cluster: Cluster, snapshot: Snapshot) -> None:
    letters = _latest(cluster, "dead-letter", snapshot.now_ms, _RECENT_LETTERS_MAX)
    for is_way_in, reason in edge_letters(cluster.settings, letters):
        (snapshot.refused_by_ways_in if is_way_in else snapshot.undelivered)[reason] += 1
    snapshot.refusals.count(cluster)


def _note_stale(cluster: Cluster, snapshot: Snapshot) -> None:
    if any(one.checkpoint.counts.stale > one.earlier.counts.stale for one in snapshot.partitions):
        for audit in _latest(cluster, "audit", snapshot.now_ms, _RECENT_AUDITS_MAX):
            checkpoint = snapshot.partitions[audit.partition() or 0].checkpoint
            if cause := stale_cause(audit.value() or b"", audit.timestamp()[1], checkpoint):
                snapshot.stale_causes[cause] += 1


def _note_workers(settings: Settings, group: Group, snapshot: Snapshot) -> None:
    snapshot.workers, snapshot.rebalancing = len(group.members), group.is_rebalancing
    for member in group.members:
        for topic, number in member.partitions:
            if topic == settings.topic("events") and number < len(snapshot.partitions):
                # Workers on one host differ only in the random end of their member id.
                snapshot.partitions[number].worker = f"{member.host}/{member.id[-6:]}"
