"""Reprocesses one partition of a log into another instance, with the worker's own takeover and commit."""

from collections.abc import Iterator, Sequence

from ...core.engine import Engine
from ...core.records import LogPartition, LogRecord
from ...core.state.stored import Counts
from ...errors import StreamAppError
from ...kafka.clients import connect, partition_of
from ...kafka.reading import PositionLost, as_record, read, start_offsets
from ...settings import Settings
from ..partition.committer import PartitionCommitter
from ..partition.opening import open_partition
from ..partition.origin import Origin, stored_origin
from .plan import Share
from .process_pool import Report


def replay_share(share: Share, report: Report) -> Counts:
    """Goes on from whatever an earlier run committed."""
    settings, number, wanted = share.settings, share.number, share.range
    admin = connect(settings)
    place = LogPartition(share.log.name, number, share.log.partitions, partition_of)
    with open_partition(settings, admin, number) as partition:
        partition.take_over(lambda store: Engine(store, share.history[-1][1], place, history=share.history), _ignore)
        origin = stored_origin(partition.store)
        if origin is None:
            first = partition.compute(lambda engine: engine.process([], position=wanted.start))
            partition.commit(first, Origin(share.log.name, share.log.id, wanted))
        elif not origin.is_replaying:
            return partition.engine.checkpoint.counts
        position = partition.engine.checkpoint.position or 0
        # Up to the live worker's position, the forwarded and control records are in the log already.
        middle = max(position, min(share.live_position, wanted.end))
        try:
            for start, end, keep in (position, middle, False), (middle, wanted.end, True):
                for records, reached in read_range(settings, share.log.name, number, start, end):
                    _process(partition, records, reached, keep_to_log=keep)
                    report(reached - wanted.start)
        except PositionLost:
            earliest = start_offsets(admin, share.log, [number])[number]
            raise StreamAppError(
                f"Retention overtook the replay in partition {number}, whose earliest offset is now {earliest}: "
                "replay into a new name with --from start."
            ) from None
        if share.release:
            partition.engine.release_all()
            _process(partition, [], wanted.end, keep_to_log=True)
        partition.commit(
            partition.compute(Engine.move_to_new_log), Origin(share.new_log.name, share.new_log.id, wanted)
        )
        return partition.engine.checkpoint.counts


def read_range(
    settings: Settings, topic: str, partition: int, start: int, end: int
) -> Iterator[tuple[list[LogRecord], int]]:
    """Batches, each with the offset after it. The last is empty and reaches `end`."""
    for messages in read(settings, topic, {partition: start}, {partition: end}):
        if messages:
            records = list(map(as_record, messages))
            yield records, records[-1].offset + 1
    yield [], end


def _process(partition: PartitionCommitter, records: Sequence[LogRecord], position: int, *, keep_to_log: bool) -> None:
    for result in partition.process(records, position):
        if not keep_to_log:
            result.to_log = []
        partition.commit(result)


def _ignore(restored: int, total: int) -> None:
    pass
