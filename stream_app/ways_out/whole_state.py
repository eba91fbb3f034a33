"""Whether `state` has every feature. One that was made again does not, until `repair` or the workers have filled it."""

from ..kafka.clients import suppress_forbidden
from ..kafka.cluster import Cluster
from ..kafka.reading import Offsets
from ..kafka.topic_ids import (
    REPUBLISHED_KEY,
    Republished,
    last_commits,
    loss_text,
    read_by_workers,
    state_gaps,
)
from ..kafka.topics import Topic


def why_not_whole(cluster: Cluster, state: Topic, log_ends: Offsets | None = None) -> str | None:
    """The cause and the cure. With `log_ends`, the workers must also have committed the log that far.

    A login that may read only `state` cannot tell.
    """
    with suppress_forbidden():
        ends = cluster.end_offsets(state)  # Before the commits, since `repair` fills the changelog before `state`.
        commits = last_commits(cluster) if cluster.find_topic(cluster.settings.topic("changelog")) else {}
        # With the changelog gone too, only the workers' group shows that an empty partition had revisions.
        empty = [number for number, end in ends.items() if not end and number not in commits]
        if state_gaps(cluster, state, commits) or read_by_workers(cluster, empty):
            return loss_text(cluster.settings, "state")
        positions = {number: commit.checkpoint.position or 0 for number, commit in commits.items()}
        if any(positions.get(number, 0) < end for number, end in (log_ends or {}).items()):
            return f"The topic {state.name} was made again: start the workers, and let them catch up."
    return None


def was_republished(cluster: Cluster, state: Topic) -> bool:
    """Whether `repair` has carried an earlier topic's features over to this one."""
    return any(mark.state_id == state.id for mark in cluster.last_values(REPUBLISHED_KEY, Republished).values())
