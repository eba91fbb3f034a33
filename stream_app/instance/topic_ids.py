"""Which topics a partition's state was made with, and whether `state` is still that topic.

Kafka gives a topic a new id when it is deleted and created again. Each commit records the ids in a header of its
checkpoint, so the changelog's last records show whether the current topics are the ones that the state was made with.
"""

from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from typing import NamedTuple

import msgspec
from confluent_kafka import KafkaException, Message, TopicPartition

from ..core.state.stored import CHECKPOINT_KEY, FIRST_FORMAT, Checkpoint, read_json
from ..errors import TransientError
from ..kafka.clients import DEADLINE_S, new_consumer, suppress_forbidden
from ..kafka.cluster import Cluster
from ..kafka.reading import group_offsets
from ..kafka.topics import Topic
from ..kafka.writing import within
from ..settings import Settings
from .origin import unfinished

IDS_HEADER = "topics"
REPUBLISHED_KEY = b"!republished"
# These stand in for the id of a topic that `repair`, `resize` or `restore` has not finished filling. They are not a
# separate flag, because a reader of any release compares only the ids, and must refuse such a topic.
UNREPAIRED, RESIZING, RESTORING = "", "resizing", "restoring"

# The topics whose loss must stop an instance, each with the consequence and the remedy.
VITAL = {
    "changelog": "so revisions would repeat: keep each worker's `data_dir`, and run `stream-app repair` there",
    "state": "so it lacks features: run `stream-app repair`, which publishes them again",
    "events": "so the events that no worker had read are gone: run `stream-app repair`, and send those again",
}


class TopicIds(msgspec.Struct):
    changelog: str
    state: str
    events: str
    partitions: int

    @classmethod
    def of(cls, topics: Mapping[str, Topic]) -> "TopicIds":
        return cls(topics["changelog"].id, topics["state"].id, topics["events"].id, topics["changelog"].partitions)


class Republished(msgspec.Struct):
    """A row of the table: `repair`, `resize` or `restore` has written each feature's last revision to `state`."""

    state_id: str
    state_offset: int  # Those revisions are before this offset,
    log_position: int  # and they reflect the log up to this offset.
    format: int = FIRST_FORMAT


class LastCommit(NamedTuple):
    checkpoint: Checkpoint
    ids: TopicIds | None  # None if the first release wrote the checkpoint, with no header.

    @property
    def is_resizing(self) -> bool:
        return self.ids is not None and self.ids.state == RESIZING


def loss_text(settings: Settings, role: str) -> str:
    return f"The topic {settings.topic(role)} was deleted or made again, {VITAL[role]}."


def last_commits(cluster: Cluster, only: Collection[int] | None = None) -> dict[int, LastCommit]:
    """The last commit of each partition that has one."""
    return {number: commit_of(message) for number, message in cluster.last_records(CHECKPOINT_KEY, only).items()}


def commit_of(checkpoint: Message) -> LastCommit:
    header = dict(checkpoint.headers() or ()).get(IDS_HEADER)
    ids = None if header is None else msgspec.json.decode(header, type=TopicIds)
    return LastCommit(read_json(checkpoint.value() or b"", Checkpoint), ids)


def check_built(commits: Mapping[int, LastCommit], name: str) -> None:
    """Raise while a resize or a restore is filling the instance."""
    marks = {ids.state for _, ids in commits.values() if ids is not None}
    if marks & {RESIZING, RESTORING}:
        raise unfinished("resize" if RESIZING in marks else "restore", name)


def state_gaps(cluster: Cluster, state: Topic, commits: Mapping[int, LastCommit]) -> list[int]:
    """The partitions whose revisions went to an earlier `state` than this one. Raises as `check_built` does."""
    check_built(commits, cluster.settings.name)
    # A commit with no ids is judged by counts: each applied event took an offset of `state`, and offsets only grow.
    ends = cluster.end_offsets(state) if any(commit.ids is None for commit in commits.values()) else {}
    return [
        number
        for number, (checkpoint, ids) in sorted(commits.items())
        if (ends.get(number, 0) < checkpoint.counts.applied if ids is None else ids.state != state.id)
    ]


def known_to_have_state(cluster: Cluster, numbers: Collection[int]) -> list[int]:
    """Which of these partitions have had a state, by the workers' group offsets, which outlast the changelog.

    A state that predates its log may be at offset 0, so its group offset has the log's topic id as metadata.
    """
    if not numbers or (events := cluster.topic_if_any("events")) is None:
        return []
    ends = cluster.end_offsets(events)
    wanted = [TopicPartition(events.name, number) for number in numbers if number in ends]
    offsets = []
    with suppress_forbidden():  # A reader's login may not see the group. A worker's is refused when it joins.
        offsets = group_offsets(cluster.settings, "worker", wanted) if wanted else []
    return [one.partition for one in offsets if (one.offset > 0 and ends[one.partition]) or one.metadata == events.id]


def commit_first_offsets(cluster: Cluster) -> None:
    """Commit the workers' group offsets for a state that a command has just built, or moved to a new log.

    A failure is ignored, since the instance is complete. Kafka refuses once workers have joined, and they commit these.
    """
    with suppress(KafkaException, TransientError):
        log, config = cluster.topic("events"), {"group.id": cluster.settings.topic("worker")}
        offsets = [TopicPartition(log.name, n, one.position or 0, log.id) for n, one in cluster.checkpoints().items()]

        def commit() -> None:
            with closing(new_consumer(cluster.settings, config)) as consumer:
                consumer.commit(offsets=offsets, asynchronous=False)

        within(DEADLINE_S, commit)
