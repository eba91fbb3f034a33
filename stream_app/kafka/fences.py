"""The fences that an instance's partitions have: those in the changelog, and those on their way in the log."""

import msgspec

from ..core.fences.fence import Fence
from ..core.formats.codecs import NULL
from ..core.formats.parse import Parser
from ..core.state.stored import FENCE, Checkpoint, unpack
from .cluster import Cluster
from .reading import read, read_range

FencesById = dict[str, Fence]

_decoder = msgspec.msgpack.Decoder(Fence)


def stored_fences(cluster: Cluster, partition: int) -> FencesById:
    """Those that the partition's worker has committed. It reads that partition of the changelog."""
    changelog, only = cluster.topic("changelog"), [partition]
    starts, ends = cluster.start_offsets(changelog, only), cluster.end_offsets(changelog, only, stable=True)
    rows: dict[bytes, bytes | None] = {}
    for messages in read(cluster.settings, changelog.name, starts, ends):
        rows |= {key: message.value() for message in messages if (key := message.key() or b"").startswith(FENCE)}
    fences = (unpack(_decoder, value) for value in rows.values() if value is not None)
    return {fence.id: fence for fence in fences if fence.geometry != NULL}


def fences_by_partition(cluster: Cluster) -> list[FencesById]:
    """What each partition will have once its worker has read the log to its present end."""
    events, checkpoints = cluster.topic("events"), cluster.checkpoints()
    starts, ends = cluster.start_offsets(events), cluster.end_offsets(events, stable=True)
    # Partitions nearly always agree, so one reading of the changelog serves all that have its digest.
    by_digest: dict[tuple[int, int], FencesById] = {(0, 0): {}}
    found = []
    for partition in range(events.partitions):
        checkpoint = checkpoints.get(partition, Checkpoint())
        if (stored := by_digest.get((checkpoint.fences, checkpoint.fences_digest))) is None:
            stored = stored_fences(cluster, partition)
            by_digest[len(stored), _digest(stored)] = stored
        fences, parser = dict(stored), Parser(checkpoint.rules or cluster.settings.rules)
        start = max(starts[partition], checkpoint.position or 0)
        for records, _ in read_range(cluster.settings, events.name, partition, start, ends[partition]):
            for item in parser.parse([record for record in records if b'"fence"' in (record.value or b"")]):
                if isinstance(item, Fence):
                    fences[item.id] = item
        found.append({fence.id: fence for fence in fences.values() if fence.geometry != NULL})
    return found


def _digest(fences: FencesById) -> int:
    digest = 0
    for fence in fences.values():
        digest ^= fence.digest
    return digest
