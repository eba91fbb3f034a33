"""Whether `state` has every feature. One that was made again does not, until `repair` or the workers have filled it."""

from ..kafka.clients import suppress_forbidden
from ..kafka.cluster import Cluster
from ..kafka.reading import Offsets
from ..kafka.topic_ids import (
    REPUBLISHED_KEY,
    LastCommit,
    Republished,
    last_commits,
    loss_text,
    read_by_workers,
    state_gaps,
)
from ..kafka.topics import Topic


def why_not_whole(cluster: Cluster, state: Topic) -> str | None:
    """The cause and the cure. A login that may read only `state` cannot tell."""
    with suppress_forbidden():
        commits = _commits(cluster)
        if state_gaps(cluster, state, commits):
            return loss_text(cluster.settings, "state")
        # With the changelog gone too, only the workers' group shows that there were revisions.
        bare = [number for number in range(state.partitions) if number not in commits]
        if bare and not any(cluster.end_offsets(state).values()) and read_by_workers(cluster, bare):
            return loss_text(cluster.settings, "state")
    return None


def has_read(cluster: Cluster, log_ends: Offsets) -> bool:
    """Whether the workers have committed the log up to these offsets."""
    positions = {number: commit.checkpoint.position for number, commit in _commits(cluster).items()}
    return all((positions.get(number) or 0) >= end for number, end in log_ends.items())


def was_republished(cluster: Cluster, state: Topic) -> bool:
    """Whether `repair` has carried an earlier topic's features over to this one."""
    return any(mark.state_id == state.id for mark in cluster.last_values(REPUBLISHED_KEY, Republished).values())


def _commits(cluster: Cluster) -> dict[int, LastCommit]:
    return last_commits(cluster) if cluster.find_topic(cluster.settings.topic("changelog")) else {}
