"""Repairs each partition in turn: its changelog, then its position in the log, then `state`.

A topic counts as repaired only from the last transaction of its step, so the same command resumes after a kill.
"""

from collections.abc import Iterator
from contextlib import closing

from msgspec.structs import replace

from ...core.engine import Engine
from ...core.formats.codecs import to_json
from ...core.result import Result
from ...errors import Interrupted, StreamAppError
from ...instance.damage import find_damage
from ...instance.origin import Origin, log_name, stored_origin
from ...instance.stored_rows import stored_rules
from ...instance.topic_ids import REPUBLISHED_KEY, UNREPAIRED, Republished, TopicIds, commit_first_offsets
from ...kafka.batching import has_shrunk
from ...kafka.cluster import Cluster, TopicMissing
from ...kafka.topic_setup import ensure_topics
from ...kafka.topics import ROLES, copy_remedy_text, existing_topics, sized_to
from ...runtime.partition.committer import PartitionCommitter, store_path
from ...runtime.partition.store import Store, replace_store
from ...runtime.partition.transactions import KafkaTransactions
from ...text import counted, partitions_text
from ..bulk_load import bulk_load
from ..partitions import open_for_command
from .published import is_newer, last_revisions, read_published
from .refill import NoSource, may_have_state, refill


class _RepairTransactions(KafkaTransactions):
    """Transactions that can take over a damaged partition. Commits mark each lost topic until it is repaired."""

    ids: TopicIds

    def check_topics(self) -> None:
        self.ids = TopicIds.of(self.topics)
        for role in find_damage(self._cluster, [self._partition]).lost:
            setattr(self.ids, role, UNREPAIRED)


def repair(cluster: Cluster) -> Iterator[str]:
    """Yield a sentence for each step that is done. Raises at the end if a partition could not be repaired."""
    while True:
        try:
            yield from _repair(cluster)
            return
        except Exception as error:
            if not has_shrunk(error):  # Under a produce quota, retry with smaller transactions.
                raise


def _repair(cluster: Cluster) -> Iterator[str]:
    settings = cluster.settings
    if not existing_topics(cluster.admin, settings, ROLES) and not store_path(settings, 0).parent.is_dir():
        raise TopicMissing("events", settings.topic("events"))
    log = ensure_topics(settings, cluster.admin, may_be_new=True)["events"]
    damage = find_damage(cluster)
    if damage.miscount or damage.is_copy:
        raise StreamAppError(damage.miscount or damage.losses()[0])
    starts, ends = cluster.start_offsets(log), cluster.end_offsets(log)
    left: dict[int, str] = {}
    for number in range(log.partitions):
        lost = {role for role, numbers in damage.lost.items() if number in numbers}
        commit = damage.commits.get(number)
        position = commit and commit.checkpoint.position
        try:
            if commit is None and may_have_state(settings, number):
                lost.add("changelog")
            if lost or (position is not None and not starts[number] <= position <= ends[number]):
                done = _repair_partition(cluster, number, needs_refill="changelog" in lost)
                yield from (f"Partition {number}: {sentence}" for sentence in done)
        except NoSource as error:
            left[number] = str(error)
        except Interrupted as error:
            raise StreamAppError(f"The repair was interrupted ({error}): stop the workers, and run it again.") from None
    if "events" in damage.lost:
        commit_first_offsets(cluster)
    if left:
        remedy = (
            f"The changelog of {partitions_text(left)} is still lost, since neither {settings.data_dir} nor the log "
            "leads to what was published: run `stream-app repair` with each other worker's `data_dir`, and with the "
            f"workers' settings. If no store is left, run `stream-app restore` with a backup, or else "
            f"{copy_remedy_text(settings)}."
        )
        raise StreamAppError(" ".join(filter(None, [*left.values(), remedy])))


def _repair_partition(cluster: Cluster, number: int, *, needs_refill: bool) -> Iterator[str]:
    settings, transactions = cluster.settings, _RepairTransactions(cluster, number)

    def new_engine(store: Store) -> Engine:
        log = transactions.topics["events"]
        return Engine(store, stored_rules(store) or sized_to(settings, log).rules, log.log_partition(number))

    if needs_refill:
        with closing(_RepairTransactions(cluster, number)) as refilling:
            sentence = f"filled the changelog from {refill(cluster, refilling, number)}."
        kept = replace_store(store_path(settings, number))
        yield sentence if kept is None else f"{sentence} The store is kept as {kept}."
    with open_for_command(cluster, number, transactions) as partition:
        partition.take_over(new_engine)
        for result in partition.process([], None):  # Finish any work that the last commit left pending.
            partition.commit(result)
        if rejoined := _rejoin_log(cluster, partition, transactions):
            yield rejoined
        if transactions.ids.state == UNREPAIRED:
            yield _republish(cluster, partition, transactions)


def _rejoin_log(cluster: Cluster, partition: PartitionCommitter, transactions: _RepairTransactions) -> str | None:
    """If the log does not have the partition's position, continue from the log's start. Returns a sentence if so."""
    log, number = transactions.topics["events"], partition.engine.place.partition
    origin = stored_origin(partition.store) or Origin(log.name, log.id)
    (start, end), position = cluster.offset_range(log, number), partition.engine.checkpoint.position
    if origin.phase != "live":
        return None
    if transactions.ids.events == UNREPAIRED or origin.has_lost(log.id):
        sentence = f"continues with the new {log.name}. What the old one had from offset {position or 0} on is lost."
    elif position is not None and position < start:
        sentence = f"continues at offset {start}. Offsets {position} to {start - 1} were never read, and are lost."
    elif position is not None and position > end:
        sentence = f"reads the log again from offset {start}, since the offsets from {end} on are gone from it."
    else:
        return None
    transactions.ids.events = log.id
    earlier_logs = origin.earlier_logs + ([] if origin.topic_id == log.id else [log_name(origin.topic_id)])
    moved = replace(origin, topic=log.name, topic_id=log.id, follows_a_loss=True, earlier_logs=earlier_logs)
    partition.commit(partition.engine.move_to_new_log(), moved)
    return sentence


def _republish(cluster: Cluster, partition: PartitionCommitter, transactions: _RepairTransactions) -> str:
    """Publish only the last revisions that `state` lacks, so that no revision appears twice."""
    state, engine, number = transactions.topics["state"], partition.engine, partition.engine.place.partition
    published, checkpoint = read_published(cluster, state, number), engine.process([]).changes[-1]
    lacking = ((None, one) for one in last_revisions(partition.rows, engine) if is_newer(one, published))
    count = bulk_load(partition.commit, lacking, checkpoint)
    mark = Republished(state.id, cluster.offset_range(state, number)[1], engine.checkpoint.position or 0)
    transactions.ids.state = state.id
    partition.commit(Result(changes=[(REPUBLISHED_KEY, to_json(mark)), checkpoint]))
    return f"published the last revision of {counted(count, 'feature')} again."
