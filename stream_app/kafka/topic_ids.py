"""Which topics a partition's state was made with, and whether `state` is still that topic.

Kafka gives a topic a new id when it is deleted and made again. Each commit names the ids in a header of its checkpoint,
so the changelog's last records say whether the topics of today are those that the state was made with.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec
from confluent_kafka import TopicPartition

from ..core.state.stored import CHECKPOINT_KEY, FORMAT, Checkpoint, read_json
from ..errors import StreamAppError
from ..settings import Settings
from .cluster import Cluster
from .reading import group_offsets
from .topics import Topic

IDS_HEADER = "topics"
REPUBLISHED_KEY = b"!republished"
RESIZING = "resizing"  # In place of the id of `state`, while `resize` is filling it.

# The topics that an instance cannot lose unnoticed: what the loss of each means, and what to do.
VITAL = {
    "changelog": "so going on would repeat revisions: keep each worker's `data_dir`, and run `stream-app repair` there",
    "state": "so it lacks features: run `stream-app repair`, which publishes them again",
    "events": "so the events that no worker had read are gone: run `stream-app repair`, and send those again",
}


class TopicIds(msgspec.Struct):
    """An id is empty while `repair` has yet to mend that topic."""

    changelog: str
    state: str
    events: str
    partitions: int

    @classmethod
    def of(cls, topics: Mapping[str, Topic]) -> "TopicIds":
        return cls(topics["changelog"].id, topics["state"].id, topics["events"].id, topics["changelog"].partitions)


class Republished(msgspec.Struct):
    """A row of the table: `repair` or `resize` has given this `state` topic each feature's last revision."""

    state_id: str
    state_offset: int  # Those revisions are before this offset,
    log_position: int  # and they are what the log gave up to this one.
    format: int = FORMAT


class LastCommit(NamedTuple):
    checkpoint: Checkpoint
    ids: TopicIds | None  # None if a release wrote it that had no such header.


def loss_text(settings: Settings, role: str) -> str:
    return f"The topic {settings.topic(role)} was deleted or made again, {VITAL[role]}."


def last_commits(cluster: Cluster, only: Collection[int] | None = None) -> dict[int, LastCommit]:
    """Of each partition that has one."""
    commits = {}
    for number, message in cluster.last_records(CHECKPOINT_KEY, only).items():
        header = dict(message.headers() or ()).get(IDS_HEADER)
        ids = None if header is None else msgspec.json.decode(header, type=TopicIds)
        commits[number] = LastCommit(read_json(message.value() or b"", Checkpoint), ids)
    return commits


def state_gaps(cluster: Cluster, state: Topic, commits: Mapping[int, LastCommit]) -> list[int]:
    """The partitions whose revisions went to another topic than this one. Raises while a resize is filling it."""
    if any(commit.ids and commit.ids.state == RESIZING for commit in commits.values()):
        name = cluster.settings.name
        raise StreamAppError(f"The resize into {name} has not ended: let it end, or run it again to resume.")
    # With no id to go by: each applied event took an offset of `state`, and a topic's end never falls.
    ends = cluster.end_offsets(state) if any(commit.ids is None for commit in commits.values()) else {}
    return [
        number
        for number, (checkpoint, ids) in sorted(commits.items())
        if (ends.get(number, 0) < checkpoint.counts.applied if ids is None else ids.state != state.id)
    ]


def read_by_workers(cluster: Cluster, numbers: Collection[int]) -> list[int]:
    """Those of these partitions of `events` that a worker has read from. Group offsets outlast the changelog."""
    if not numbers or (events := cluster.find_topic(cluster.settings.topic("events"))) is None:
        return []
    ends = cluster.end_offsets(events)
    wanted = [TopicPartition(events.name, number) for number in numbers if ends.get(number)]
    return (
        [one.partition for one in group_offsets(cluster.settings, "worker", wanted) if one.offset > 0] if wanted else []
    )
