"""Mends each partition in turn: its changelog, then its place in the log, then `state`.

A topic counts as mended from the last transaction of its step, so the same command goes on after a kill.
"""

from collections.abc import Iterator
from contextlib import closing

from ...core.engine import Engine
from ...core.formats.codecs import to_json
from ...core.result import Result
from ...core.state.stored import SETUP_KEY, Setup, read_json
from ...errors import Interrupted, StreamAppError
from ...kafka.batching import has_shrunk
from ...kafka.cluster import Cluster, TopicMissing
from ...kafka.topic_ids import REPUBLISHED_KEY, Republished, TopicIds
from ...kafka.topic_setup import ensure_topics
from ...kafka.topics import ROLES, describe_topics, move_on_text, sized_to
from ...text import counted, partitions_text
from ..partition.chunks import chunks, value_size
from ..partition.committer import PartitionCommitter, open_partition, open_store, store_path
from ..partition.damage import find_damage
from ..partition.origin import Origin, stored_origin
from ..partition.store import Store
from ..partition.transactions import KafkaTransactions
from .published import is_newer, last_revisions, read_published
from .refill import has_state, refill


class _Mending(KafkaTransactions):
    """Transactions that take over a damaged partition, and go on saying what is damaged until that is mended."""

    ids: TopicIds

    def check_topics(self) -> None:
        self.ids = TopicIds.of(self.topics)
        for role in find_damage(self._cluster, [self._partition], thorough=True).lost:
            setattr(self.ids, role, "")


def repair(cluster: Cluster) -> Iterator[str]:
    """A sentence for each thing that it has done. Raises at the end if something is left."""
    while True:
        try:
            yield from _repair(cluster)
            return
        except Exception as error:
            if not has_shrunk(error):  # Under a quota, it goes on with smaller transactions.
                raise


def _repair(cluster: Cluster) -> Iterator[str]:
    settings = cluster.settings
    if not describe_topics(cluster.admin, map(settings.topic, ROLES)) and not store_path(settings, 0).parent.is_dir():
        raise TopicMissing("events", settings.topic("events"))
    log = ensure_topics(settings, cluster.admin, may_be_new=True)["events"]
    damage = find_damage(cluster, thorough=True)
    if damage.miscount:
        raise StreamAppError(damage.miscount)
    starts, ends, left = cluster.start_offsets(log), cluster.end_offsets(log), []
    for number in range(log.partitions):
        lost = {role for role, numbers in damage.lost.items() if number in numbers}
        commit = damage.commits.get(number)
        position = commit and commit.checkpoint.position
        try:
            if commit is None and _has_local_state(cluster, number):
                lost.add("changelog")
            if lost or (position is not None and not starts[number] <= position <= ends[number]):
                done = _repair_partition(cluster, number, needs_refill="changelog" in lost)
                yield from (f"Partition {number}: {sentence}" for sentence in done)
        except _NoSource:
            left.append(number)
        except Interrupted as error:
            raise StreamAppError(f"The repair was cut short ({error}): stop the workers, and run it again.") from None
    if left:
        raise StreamAppError(
            f"The changelog of {partitions_text(left)} is still lost, since neither {settings.data_dir} nor the log "
            "leads to what was published: run `stream-app repair` with each other worker's `data_dir`, and with the "
            f"workers' settings. If no store is left, {move_on_text(settings)}."
        )


class _NoSource(Exception):
    """Nothing here can fill the partition's changelog."""


def _has_local_state(cluster: Cluster, number: int) -> bool:
    if not store_path(cluster.settings, number).is_dir():
        return False
    with closing(open_store(cluster.settings, number)) as store:
        return has_state(store)


def _repair_partition(cluster: Cluster, number: int, *, needs_refill: bool) -> Iterator[str]:
    settings, transactions = cluster.settings, _Mending(cluster, number)

    def new_engine(store: Store) -> Engine:
        (setup,) = store.get_many([SETUP_KEY])
        log = transactions.topics["events"]
        rules = sized_to(settings, log).rules if setup is None else read_json(setup, Setup).history[-1][1]
        return Engine(store, rules, log.log_partition(number))

    with open_partition(cluster, number, transactions) as partition:
        if needs_refill:
            transactions.fence()
            if (source := refill(cluster, transactions, number, partition.store)) is None:
                raise _NoSource
            kept = f", which is kept as {partition.store.set_aside()}" if has_state(partition.store) else ""
            partition.store.clear()
            yield f"filled the changelog from {source}{kept if source != 'the log' else ''}."
        partition.take_over(new_engine, lambda *_: None)
        for result in partition.process([], None):  # It ends a release that one commit had no room for.
            partition.commit(result)
        if sentence := _rejoin_log(cluster, partition, transactions):
            yield sentence
        if not transactions.ids.state:
            yield _republish(cluster, partition, transactions)


def _rejoin_log(cluster: Cluster, partition: PartitionCommitter, transactions: _Mending) -> str | None:
    """If the log does not have the partition's position, go on from the start of what it has."""
    log, number = transactions.topics["events"], partition.engine.place.partition
    origin = stored_origin(partition.store)
    start, end = cluster.start_offsets(log, [number])[number], cluster.end_offsets(log, [number])[number]
    position = partition.engine.checkpoint.position
    if origin is not None and origin.is_replaying:
        return None
    if not transactions.ids.events or (origin is not None and origin.has_lost(log.id)):
        sentence = f"goes on with the new {log.name}. What the old one had from offset {position or 0} on is lost."
    elif position is not None and position < start:
        sentence = f"goes on at offset {start}. Offsets {position} to {start - 1} were never read, and are lost."
    elif position is not None and position > end:
        sentence = f"reads the log again from offset {start}, since the offsets from {end} on are gone from it."
    else:
        return None
    transactions.ids.events = log.id
    moved = Origin(log.name, log.id, None if origin is None else origin.replay, follows_a_loss=True)
    partition.commit(partition.engine.move_to_new_log(), moved)
    return sentence


def _republish(cluster: Cluster, partition: PartitionCommitter, transactions: _Mending) -> str:
    """Only what `state` lacks, so that no revision is there twice."""
    state, engine, number = transactions.topics["state"], partition.engine, partition.engine.place.partition
    published, count = read_published(cluster, state, number), 0
    checkpoint = engine.process([]).changes[-1]
    lacking = (one for one in last_revisions(partition.rows, engine) if is_newer(one, published))
    for revisions in chunks(lacking, value_size):
        partition.commit(Result(revisions=revisions, changes=[checkpoint]))
        count += len(revisions)
    mark = Republished(state.id, cluster.end_offsets(state, [number])[number], engine.checkpoint.position or 0)
    transactions.ids.state = state.id
    partition.commit(Result(changes=[(REPUBLISHED_KEY, to_json(mark)), checkpoint]))
    return f"published the last revision of {counted(count, 'feature')} again."
