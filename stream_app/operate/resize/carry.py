"""Carries the state over: each old partition is ended and split into rows, from which the new partitions are built.

An old partition never changes once it is ended, so a run that resumes makes the same rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

from ...core.engine import Engine
from ...core.formats.codecs import to_json
from ...core.resizing.gather import TableBuilder, current_views
from ...core.resizing.split import TableSplitter, quiet_ms
from ...core.result import Result
from ...core.state.stored import CHECKPOINT_KEY, Checkpoint, read_json
from ...instance.origin import Origin, check_live, stored_origin
from ...instance.resizes import (
    RESIZED_FROM_KEY,
    RESIZED_INTO_KEY,
    ResizedFrom,
    ResizedInto,
    check_not_resized,
    stored_successor,
)
from ...instance.services import carry_services
from ...instance.stored_rows import stored_row, stored_rules
from ...instance.topic_ids import REPUBLISHED_KEY, RESIZING, Republished, commit_first_offsets
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster
from ...runtime.partition.committer import PartitionCommitter
from ...runtime.partition.store import Store
from ..building import UNBUILT, BuildingTransactions, load_rows, new_partition, scratch_folder
from ..partitions import open_for_command
from ..process_pool import ReportProgress, run_in_processes
from .forward import store_first_positions
from .plan import Resize, check_agreement
from .row_files import read_rows, write_rows


def carry_state(resize: Resize, processes: int | None) -> ResizedFrom:
    olds, news = range(resize.log.partitions), range(resize.new_log.partitions)
    new = Cluster(resize.new)
    with _new_partition(resize, new, 0) as (partition, _):
        _mark_as_resizing(resize, partition)
    with scratch_folder(resize.new, ".resize-") as folder:
        run = partial(run_in_processes, settings=resize.new, processes=processes, unit=" partitions")
        checkpoints = run([partial(_split, resize, folder, n) for n in olds], total=len(olds), title="Reading")
        check_agreement(resize.old, checkpoints)
        senders = [f"old-{number}" for number in olds]
        if any(one.rules and one.rules.references for one in checkpoints):
            run([partial(_write_views, resize, folder, senders, n) for n in news], total=len(news), title="References")
            senders = [f"new-{number}" for number in news] + senders
        jobs = [partial(_build, resize, folder, senders, checkpoints, number) for number in news]
        state_starts = run(jobs, total=len(news), title="Writing")
    old = Cluster(resize.old, new.admin)
    state, positions = old.topic("state"), {number: one.position or 0 for number, one in enumerate(checkpoints)}
    with _new_partition(resize, new, 0) as (partition, transactions):
        if done := stored_row(partition.store, RESIZED_FROM_KEY, ResizedFrom):  # A concurrent run has finished first.
            return done
        carry_services(old, new)
        store_first_positions(resize, checkpoints)
        ids = transactions.end_mark()
        done = ResizedFrom(
            *(resize.old.name, resize.log.id, positions, state.id, old.end_offsets(state)),
            *(ids.state, dict(enumerate(state_starts)), now_ms()),
        )
        (checkpoint,) = partition.store.get_many([CHECKPOINT_KEY])
        partition.commit(Result(changes=[(RESIZED_FROM_KEY, to_json(done)), (CHECKPOINT_KEY, checkpoint)]))
    commit_first_offsets(new)
    return done


def _split(resize: Resize, folder: Path, number: int, report: ReportProgress) -> Checkpoint:
    """End an old partition, and write its table to scratch files."""
    cluster = Cluster(resize.old)

    def new_engine(store: Store) -> Engine:
        check_live(stored_origin(store), resize.old.name)
        return Engine(
            store, stored_rules(store) or resize.old.rules, resize.log.log_partition(number), cache_bytes_max=0
        )

    with open_for_command(cluster, number) as partition:
        partition.take_over(new_engine)
        successor = stored_successor(partition.store)
        if successor is None or successor.changelog_id != resize.new_changelog_id:
            check_not_resized(cluster, successor)
            successor = _end_partition(resize, cluster, partition)
        splitter = TableSplitter(partition.rows, partition.engine, successor.quiet_ms, resize.new_log.log_partition(0))
        write_rows(folder, f"old-{number}", resize.new_log.partitions, splitter.rows())
        report(1)
        return partition.engine.checkpoint


def _end_partition(resize: Resize, cluster: Cluster, partition: PartitionCommitter) -> ResizedInto:
    engine, log = partition.engine, resize.log
    if engine.busy:  # The partition's worker stopped in the middle of a record.
        for result in partition.process([], None):
            partition.commit(result)
    number = engine.place.partition
    starts = {number: max(engine.checkpoint.position or 0, cluster.offset_range(log, number)[0])}
    until_ms = cluster.next_timestamps(log, starts).get(number, now_ms())
    successor = ResizedInto(resize.new.name, resize.new_changelog_id, quiet_ms(engine, until_ms))
    result = engine.process([])
    result.changes.insert(0, (RESIZED_INTO_KEY, to_json(successor)))
    partition.commit(result)
    return successor


def _write_views(resize: Resize, folder: Path, senders: list[str], number: int, report: ReportProgress) -> None:
    """Write the current view of each referenced feature in a new partition, for the partitions that refer to it."""
    views = current_views(lambda: read_rows(folder, senders, number))
    write_rows(folder, f"new-{number}", resize.new_log.partitions, views)
    report(1)


def _build(
    resize: Resize, folder: Path, senders: list[str], old: list[Checkpoint], number: int, report: ReportProgress
) -> int:
    """Build a new partition. Returns the offset of `state` at which the copies of the old revisions end."""
    cluster = Cluster(resize.new)
    with _new_partition(resize, cluster, number) as (partition, transactions):
        store, state = partition.store, transactions.topics["state"]
        origin = _mark_as_resizing(resize, partition)
        if origin is None or origin.phase == "resize":
            builder = TableBuilder(resize.new_log.log_partition(number), old)
            load_rows(partition, builder.rows(read_rows(folder, senders, number)), skips_stored=origin is not None)
            mark = Republished(state.id, cluster.offset_range(state, number)[1], 0)
            load_rows(
                partition, chain([(REPUBLISHED_KEY, to_json(mark), None)], builder.revised_rows()), skips_stored=True
            )
            if number:
                transactions.end_mark()
            partition.commit(Result(changes=builder.last_changes()), resize.origin(resize.new_log))
        report(1)
        return read_json(store.get_many([REPUBLISHED_KEY])[0] or b"", Republished).state_offset


def _mark_as_resizing(resize: Resize, partition: PartitionCommitter) -> Origin | None:
    """Commit a new partition's first origin, unless it has one. Returns the origin that it had."""
    if (origin := stored_origin(partition.store)) is None:
        partition.commit(Result(changes=[UNBUILT]), resize.origin(resize.log))
    return origin


@contextmanager
def _new_partition(
    resize: Resize, cluster: Cluster, number: int
) -> Iterator[tuple[PartitionCommitter, BuildingTransactions]]:
    with new_partition(cluster, number, RESIZING) as (partition, transactions):
        resize.check_origin(stored_origin(partition.store))
        yield partition, transactions
