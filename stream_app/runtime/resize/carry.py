"""Carries the state: each old partition is ended and split, and each new one is built from its parcels.

An old partition that is ended never changes again, so every run makes the same rows. A row commits with its revision,
and a run that resumes leaves out the rows that are stored.
"""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ... import logs
from ...core.engine import Engine
from ...core.formats.codecs import to_json
from ...core.resizing.gather import Gather, Row, answers
from ...core.resizing.split import Split, quiet_ms
from ...core.result import Result
from ...core.state.stored import CHECKPOINT_KEY, SETUP_KEY, Change, Checkpoint, MemoryTable, Setup, read_json
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster
from ...kafka.reading import search
from ...kafka.resizes import (
    RESIZED_FROM_KEY,
    RESIZED_INTO_KEY,
    ResizedFrom,
    ResizedInto,
    check_not_resized,
    stored_successor,
)
from ...kafka.topic_ids import REPUBLISHED_KEY, RESIZING, Republished, TopicIds
from ..partition.chunks import chunks
from ..partition.committer import PartitionCommitter, open_partition
from ..partition.origin import stored_origin, unfinished_replay
from ..partition.store import Store
from ..partition.transactions import KafkaTransactions
from ..replay.process_pool import Report, spread
from .forward import store_first_positions
from .parcel_files import read_parcels, write_parcels
from .plan import Resize, check_agreement

_SCRATCH = ".resize-"
_UNBUILT: Change = CHECKPOINT_KEY, to_json(Checkpoint())


class _Building(KafkaTransactions):
    """Transactions that tell workers and readers that `state` is not whole, until `ids` is set to the true ones."""

    def check_topics(self) -> None:
        self.ids = TopicIds.of(self.topics)
        self.ids.state = RESIZING


def carry_state(resize: Resize, processes: int | None) -> ResizedFrom:
    """The new partition 0 is the first to be begun and the last to be ended, so it speaks for the whole instance."""
    olds, news = range(resize.log.partitions), range(resize.new_log.partitions)
    new = Cluster(resize.new)
    with _new_partition(resize, new, 0) as (partition, _):
        if stored_origin(partition.store) is None:
            partition.commit(Result(changes=[_UNBUILT]), resize.origin(resize.log))
    with _scratch(resize) as folder:
        run = partial(spread, processes=processes, unit=" partitions")
        checkpoints = run([partial(_split, resize, folder, n) for n in olds], offsets=len(olds), title="Reading")
        check_agreement(resize.old, checkpoints)
        senders = [f"old-{number}" for number in olds]
        if any(one.rules and one.rules.references for one in checkpoints):
            run([partial(_answer, resize, folder, senders, n) for n in news], offsets=len(news), title="References")
            senders = [f"new-{number}" for number in news] + senders
        jobs = [partial(_build, resize, folder, senders, checkpoints, number) for number in news]
        state_starts = run(jobs, offsets=len(news), title="Writing")
    old = Cluster(resize.old, new.admin)
    state, positions = old.topic("state"), {number: one.position or 0 for number, one in enumerate(checkpoints)}
    with _new_partition(resize, new, 0) as (partition, transactions):
        if rival := partition.store.get_many([RESIZED_FROM_KEY])[0]:  # A second run has ended first.
            return read_json(rival, ResizedFrom)
        store_first_positions(resize, checkpoints)
        ids = transactions.ids = TopicIds.of(transactions.topics)
        done = ResizedFrom(
            *(resize.old.name, resize.log.id, positions, state.id, old.end_offsets(state)),
            *(ids.state, dict(enumerate(state_starts)), now_ms()),
        )
        (checkpoint,) = partition.store.get_many([CHECKPOINT_KEY])
        partition.commit(Result(changes=[(RESIZED_FROM_KEY, to_json(done)), (CHECKPOINT_KEY, checkpoint)]))
    return done


def _split(resize: Resize, folder: Path, number: int, report: Report) -> Checkpoint:
    logs.configure(resize.old)
    cluster = Cluster(resize.old)

    def new_engine(store: Store) -> Engine:
        (setup,), origin = store.get_many([SETUP_KEY]), stored_origin(store)
        if origin is not None and origin.is_replaying:
            raise unfinished_replay(resize.old.name)
        rules = read_json(setup or b"", Setup).history[-1][1]
        return Engine(store, rules, resize.log.log_partition(number), cache_bytes_max=0)

    with open_partition(cluster, number) as partition:
        partition.take_over(new_engine, lambda *_: None)
        successor = stored_successor(partition.store)
        if successor is None or successor.changelog_id != resize.new_changelog_id:
            check_not_resized(cluster, successor)
            successor = _end_partition(resize, cluster, partition)
        split = Split(partition.rows, partition.engine, successor.quiet_ms, resize.new_log.log_partition(0))
        write_parcels(folder, f"old-{number}", resize.new_log.partitions, split.parcels())
        report(1)
        return partition.engine.checkpoint


def _end_partition(resize: Resize, cluster: Cluster, partition: PartitionCommitter) -> ResizedInto:
    engine, log = partition.engine, resize.log
    if engine.busy:  # Its worker stopped in the middle of a record's work.
        for result in partition.process([], None):
            partition.commit(result)
    number = engine.place.partition
    starts = {number: max(engine.checkpoint.position or 0, cluster.start_offsets(log, [number])[number])}
    unread = search(resize.old, log.name, starts, cluster.end_offsets(log, [number], stable=True), forwards=True)
    until_ms = unread[number][0].timestamp()[1] if unread else now_ms()
    successor = ResizedInto(resize.new.name, resize.new_changelog_id, quiet_ms(engine, until_ms))
    result = engine.process([])
    result.changes.insert(0, (RESIZED_INTO_KEY, to_json(successor)))
    partition.commit(result)
    return successor


def _answer(resize: Resize, folder: Path, senders: list[str], number: int, report: Report) -> None:
    views = answers(lambda: read_parcels(folder, senders, number))
    write_parcels(folder, f"new-{number}", resize.new_log.partitions, views)
    report(1)


def _build(resize: Resize, folder: Path, senders: list[str], old: list[Checkpoint], number: int, report: Report) -> int:
    """Returns the offset of `state` before which each revision is one that the old instance had published."""
    logs.configure(resize.new)
    cluster = Cluster(resize.new)
    with _new_partition(resize, cluster, number) as (partition, transactions):
        store, state = partition.store, transactions.topics["state"]
        origin = stored_origin(store)
        if origin is None:
            partition.commit(Result(changes=[_UNBUILT]), resize.origin(resize.log))
        if origin is None or origin.is_replaying:
            gather = Gather(resize.new_log.log_partition(number), old)
            _commit_rows(partition, gather.rows(read_parcels(folder, senders, number)), resumes=origin is not None)
            mark = Republished(state.id, cluster.end_offsets(state, [number])[number], 0)
            _commit_rows(partition, [(REPUBLISHED_KEY, to_json(mark), None)], resumes=True)
            _commit_rows(partition, gather.revised_rows(), resumes=True)
            if number:
                transactions.ids = TopicIds.of(transactions.topics)
            partition.commit(Result(changes=gather.last_changes()), resize.origin(resize.new_log))
        report(1)
        return read_json(store.get_many([REPUBLISHED_KEY])[0] or b"", Republished).state_offset


def _commit_rows(partition: PartitionCommitter, rows: Iterable[Row], *, resumes: bool) -> None:
    for chunk in chunks(rows, lambda row: len(row[1] or b"") + (0 if row[2] is None else len(row[2][1] or b""))):
        if resumes:
            stored = partition.store.get_many([row[0] for row in chunk])
            chunk = [row for row, value in zip(chunk, stored, strict=True) if value is None]
        if chunk:
            changes: list[Change] = [(key, value) for key, value, _ in chunk]
            revisions = [revision for _, _, revision in chunk if revision is not None]
            partition.commit(Result(revisions=revisions, changes=[*changes, _UNBUILT]))


@contextmanager
def _new_partition(resize: Resize, cluster: Cluster, number: int) -> Iterator[tuple[PartitionCommitter, _Building]]:
    transactions = _Building(cluster, number)
    with open_partition(cluster, number, transactions) as partition:
        # Half of a table cannot be loaded, and no engine is needed.
        partition.take_over(lambda _: Engine(MemoryTable(), resize.new.rules), lambda *_: None)
        resize.check_origin(stored_origin(partition.store))
        yield partition, transactions


@contextmanager
def _scratch(resize: Resize) -> Iterator[Path]:
    """It first removes what a killed run has left, which is a copy of the features."""
    parent = resize.new.data_dir / resize.new.name
    for left in parent.glob(f"{_SCRATCH}*"):
        shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=parent) as folder:
        yield Path(folder)
