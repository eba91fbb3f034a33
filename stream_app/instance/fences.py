"""The fences of an instance's partitions: those in the changelog, and those in the unread part of the log."""

from functools import reduce
from operator import xor

from ..core.fences.fence import Fence, stored_fence
from ..core.formats.codecs import NULL
from ..core.formats.parse import Parser
from ..core.state.stored import FENCE, Checkpoint
from ..kafka.cluster import Cluster
from ..kafka.reading import read_range

FencesById = dict[str, Fence]


def stored_fences(cluster: Cluster, partition: int) -> FencesById:
    """The fences that the partition's worker has committed. Reads that whole partition of the changelog."""
    changelog = cluster.topic("changelog")
    messages = cluster.read_to_end(changelog, cluster.start_offsets(changelog, [partition]), stable=True)
    rows = {key: message.value() for message in messages if (key := message.key() or b"").startswith(FENCE)}
    fences = (stored_fence(value) for value in rows.values() if value is not None)
    return {fence.id: fence for fence in fences if fence.geometry != NULL}


def fences_by_partition(cluster: Cluster) -> list[FencesById]:
    """The fences that each partition will have once its worker has read the log to its current end."""
    events, checkpoints = cluster.topic("events"), cluster.checkpoints()
    starts, ends = cluster.start_offsets(events), cluster.end_offsets(events, stable=True)
    # Partitions nearly always have the same fences, so the changelog is read once for each distinct digest.
    by_digest: dict[tuple[int, int], FencesById] = {(0, 0): {}}
    found = []
    for partition in range(events.partitions):
        checkpoint = checkpoints.get(partition, Checkpoint())
        if (stored := by_digest.get((checkpoint.fences, checkpoint.fences_digest))) is None:
            stored = stored_fences(cluster, partition)
            by_digest[len(stored), reduce(xor, (fence.digest for fence in stored.values()), 0)] = stored
        fences, parser = dict(stored), Parser(checkpoint.rules or cluster.settings.rules)
        start = max(starts[partition], checkpoint.position or 0)
        for records, _ in read_range(cluster.settings, events.name, partition, start, ends[partition]):
            for item in parser.parse([record for record in records if b'"fence"' in (record.value or b"")]):
                if isinstance(item, Fence):
                    fences[item.id] = item
        found.append({fence.id: fence for fence in fences.values() if fence.geometry != NULL})
    return found
