"""Reprocesses a log into another instance, a partition at a time, with the worker's own takeover and commit."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ...core.engine import Engine
from ...core.result import Result
from ...core.state.stored import OUTCOMES, Counts
from ...errors import StreamAppError
from ...instance.fences import stored_fences
from ...instance.origin import Origin, stored_origin
from ...instance.topic_ids import commit_first_offsets
from ...kafka.cluster import Cluster
from ...kafka.reading import PositionLost
from ...runtime.partition.committer import PartitionCommitter
from ...settings import Settings
from ...ways_in.snapshots.copying import LayerCopier
from ..bulk_load import chunks
from ..log_range import run_range
from ..partitions import open_for_command
from ..process_pool import ReportProgress, run_in_processes
from .plan import ReplayPartition


class ReplayOutcome(NamedTuple):
    counts: dict[str, int]  # By outcome, over the partitions that this run has worked on.
    forwarded: int  # Events that wait in the new instance's own log, because they were on the wrong partition.


def run_replay(source: Settings, parts: Sequence[ReplayPartition], processes: int | None) -> ReplayOutcome:
    """Replay the partitions that no earlier run has finished, and copy the source's last snapshots."""
    settings, pending = parts[0].settings, [part for part in parts if not part.is_done]
    jobs = [partial(_replay_partition, part) for part in pending]
    offsets = sum(part.range.end - part.range.start for part in pending)
    each = run_in_processes(jobs, settings=settings, total=offsets, processes=processes, title=settings.name)
    cluster = Cluster(settings)
    layers = LayerCopier(Cluster(source, cluster.admin), cluster, has_every_event=False)
    layers.note_end_offsets()
    layers.copy()
    commit_first_offsets(cluster)
    counts = {name: sum(getattr(one, name) for one in each) for name in ("read", *OUTCOMES, "held")}
    return ReplayOutcome(counts, _count_forwarded(cluster))


def _replay_partition(part: ReplayPartition, report: ReportProgress) -> Counts:
    """Resumes from whatever an earlier run has committed."""
    cluster, place, rules = Cluster(part.settings), part.log.log_partition(part.number), part.rule_changes
    with open_for_command(cluster, part.number) as partition:
        partition.take_over(lambda store: Engine(store, rules[-1][1], place, rule_changes=rules))
        engine, origin = partition.engine, stored_origin(partition.store)
        if origin is None:
            first = next(partition.process([], part.range.start))
            partition.commit(first, Origin(part.log.name, part.log.id, part.range))
        elif origin.phase == "live":
            return engine.checkpoint.counts
        if part.source is not None and engine.checkpoint.last_offset < 0:
            _adopt_fences(partition, part, Cluster(part.source, cluster.admin))
        erasures = (pair for pair in part.erased.items() if place.partition_of(pair[0]) == part.number)
        for chunk in chunks(erasures, lambda pair: len(pair[0]) + 256):
            partition.commit(engine.adopt_erasures(chunk))
        try:
            with partition.discarding_a_damaged_store():
                _process_range(partition, part, report)
        except PositionLost:
            earliest, _ = cluster.offset_range(part.log, part.number)
            raise StreamAppError(
                f"Retention overtook the replay in partition {part.number}, whose earliest offset is now {earliest}: "
                "replay into a new name with --from start."
            ) from None
        partition.commit(engine.move_to_new_log(), Origin(part.new_log.name, part.new_log.id, part.range))
        return engine.checkpoint.counts


def _process_range(partition: PartitionCommitter, part: ReplayPartition, report: ReportProgress) -> None:
    def commit_outputs_only(result: Result) -> None:
        result.to_log = []
        partition.commit(result)

    def run(start: int, end: int, commit: Callable[[Result], None]) -> None:
        for _ in run_range(part.settings, engine, start, end, commit, part.erased):
            report((engine.checkpoint.position or start) - part.range.start)

    engine, end = partition.engine, part.range.end
    position = engine.checkpoint.position or 0
    # Up to the source's position, its workers have already written the forwarded and control records to the log.
    middle = max(position, min(part.source_position, end))
    run(position, middle, commit_outputs_only)
    run(middle, end, partition.commit)
    if part.releases_held:
        engine.release_all()
        run(end, end, partition.commit)


def _adopt_fences(partition: PartitionCommitter, part: ReplayPartition, source: Cluster) -> None:
    """Copy the source's fences that were set before the range. Copying one again after a kill changes nothing."""
    fences = stored_fences(source, part.number).values()
    earlier = (one for one in fences if one.topic != part.log.name or one.offset < part.range.start)
    for chunk in chunks(earlier, lambda fence: fence.size):
        partition.commit(partition.engine.adopt_fences(chunk))


def _count_forwarded(cluster: Cluster) -> int:
    """How many events the replay has forwarded to the new instance's log. Zero once a worker has run there."""
    checkpoints = cluster.checkpoints().values()
    if not any(one.counts.forwarded for one in checkpoints) or any(one.position is not None for one in checkpoints):
        return 0
    return sum(message.key() is not None for message in cluster.read_to_end(cluster.topic("events")))
