"""Reprocesses one partition of a log into another instance, with the worker's own takeover and commit."""

from collections.abc import Sequence

from ... import logs
from ...core.engine import Engine
from ...core.erasure import without_erased
from ...core.records import LogRecord
from ...core.state.stored import Counts
from ...errors import StreamAppError
from ...kafka.cluster import Cluster
from ...kafka.fences import stored_fences
from ...kafka.reading import PositionLost, read, read_range
from ..partition.chunks import chunks
from ..partition.committer import PartitionCommitter, open_partition
from ..partition.origin import Origin, stored_origin
from .plan import Share
from .process_pool import Report


def replay_share(share: Share, report: Report) -> Counts:
    """Goes on from whatever an earlier run committed."""
    logs.configure(share.settings)
    settings, number, wanted = share.settings, share.number, share.range
    cluster = Cluster(settings)
    place, history = share.log.log_partition(number), share.history
    with open_partition(cluster, number) as partition:
        partition.take_over(lambda store: Engine(store, history[-1][1], place, history=history), lambda *_: None)
        origin = stored_origin(partition.store)
        if origin is None:
            first = next(partition.process([], wanted.start))
            partition.commit(first, Origin(share.log.name, share.log.id, wanted))
        elif not origin.is_replaying:
            return partition.engine.checkpoint.counts
        if share.source is not None and partition.engine.checkpoint.last_offset < 0:
            _adopt_fences(partition, share, Cluster(share.source, cluster.admin))
        own = (pair for pair in share.erased.items() if place.partition_of(pair[0]) == number)
        for chunk in chunks(own, lambda pair: len(pair[0]) + 256):
            partition.commit(partition.engine.adopt_erasures(chunk))
        position = partition.engine.checkpoint.position or 0
        # Up to the live worker's position, the forwarded and control records are in the log already.
        middle = max(position, min(share.live_position, wanted.end))
        try:
            for start, end, keep in (position, middle, False), (middle, wanted.end, True):
                for records, reached in read_range(settings, share.log.name, number, start, end):
                    _process(partition, without_erased(records, share.erased), reached, keep_to_log=keep)
                    report(reached - wanted.start)
        except PositionLost:
            earliest = cluster.start_offsets(share.log, [number])[number]
            raise StreamAppError(
                f"Retention overtook the replay in partition {number}, whose earliest offset is now {earliest}: "
                "replay into a new name with --from start."
            ) from None
        if share.release:
            partition.engine.release_all()
            _process(partition, [], wanted.end, keep_to_log=True)
        partition.commit(partition.engine.move_to_new_log(), Origin(share.new_log.name, share.new_log.id, wanted))
        return partition.engine.checkpoint.counts


def _adopt_fences(partition: PartitionCommitter, share: Share, source: Cluster) -> None:
    """Take the source's fences that were set before the range. After a kill, taking one again changes nothing."""
    fences = stored_fences(source, share.number).values()
    earlier = (one for one in fences if one.topic != share.log.name or one.offset < share.range.start)
    for chunk in chunks(earlier, lambda fence: fence.size):
        partition.commit(partition.engine.adopt_fences(chunk))


def _process(partition: PartitionCommitter, records: Sequence[LogRecord], position: int, *, keep_to_log: bool) -> None:
    with partition.naming_the_offset():
        for result in partition.process(records, position):
            if not keep_to_log:
                result.to_log = []
            partition.commit(result)


def count_forwarded(share: Share) -> int:
    """The events that the replay has forwarded to the new instance's log, if no worker has run there yet."""
    cluster, log = Cluster(share.settings), share.new_log
    firsts, checkpoints = cluster.start_offsets(log), cluster.checkpoints()
    has_forwarded = any(one.counts.forwarded for one in checkpoints.values())
    if not has_forwarded or any(one.position is not None for one in checkpoints.values()):
        return 0
    batches = read(share.settings, log.name, firsts, cluster.end_offsets(log))
    return sum(message.key() is not None for messages in batches for message in messages)
