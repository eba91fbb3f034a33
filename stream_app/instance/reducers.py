"""How far `reduce` has come, from the checkpoints in its changelog."""

from ..core.reducing.stored import ReduceCheckpoint
from ..core.state.stored import CHECKPOINT_KEY, read_json
from ..kafka.clients import suppress_forbidden
from ..kafka.cluster import Cluster
from ..kafka.topics import REDUCERS_ROLE, Topic


def reduce_checkpoints(cluster: Cluster) -> dict[int, ReduceCheckpoint]:
    """By partition. Empty if `reduce` has never run."""
    if cluster.topic_if_any(REDUCERS_ROLE) is None:
        return {}
    records = cluster.last_records(CHECKPOINT_KEY, role=REDUCERS_ROLE)
    return {number: read_json(message.value() or b"", ReduceCheckpoint) for number, message in records.items()}


def why_unfinished(cluster: Cluster, reducer: str, results: Topic) -> str | None:
    """A message if the topic may lack many results. A login that may read only that topic gets None."""
    with suppress_forbidden():
        checkpoints = reduce_checkpoints(cluster).values()
        records = [None if one.is_sweeping else one.reducers.get(reducer) for one in checkpoints]
        if sum(record is not None and record.topic_id == results.id for record in records) < results.partitions:
            return (
                f"The results of {reducer} are not all worked out yet: "
                "keep `stream-app reduce` running with that reducer, and `stream-app archive` too."
            )
    return None
