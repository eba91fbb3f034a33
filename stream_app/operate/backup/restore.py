"""Builds an instance from a backup: each partition's changelog and `state`, and then the snapshots' layers."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from zlib import crc32

from ...archive.files.catalog import Catalog, with_largest_record_size
from ...core.engine import Engine
from ...core.formats.codecs import to_json
from ...core.renumbering import first_revision_after_restore, renumbered_rows
from ...core.result import Result
from ...core.rules import MIB
from ...core.state.stored import CHECKPOINT_KEY, SETUP_KEY, Table, WritableTable
from ...errors import StreamAppError, UsageError
from ...instance.origin import Origin, Restore, log_name, stored_origin
from ...instance.stored_rows import stored_rules
from ...instance.topic_ids import REPUBLISHED_KEY, RESTORING, Republished, commit_first_offsets
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster
from ...kafka.topic_setup import ensure_topics
from ...kafka.topics import Topic
from ...runtime.partition.committer import PartitionCommitter
from ...runtime.partition.store import BULK_MEMORY
from ...ways_in.snapshots.restoring import LayerRestorer
from ..building import UNBUILT, load_rows, new_partition, scratch_folder
from ..log_range import scratch_store
from ..process_pool import ReportProgress, run_in_processes
from .catch_up import catch_up, events_after_backup
from .plan import RestorePlan, unfinished_restore

_CACHE_BYTES = 32 * MIB


@dataclass(frozen=True)
class Restored:
    plan: RestorePlan
    log: Topic
    earlier_logs: list[str]
    revision: int
    has_whole_log: bool  # Whether `events` has survived, with every record after the backup.

    def origin(self, digest: int | None = None, *, is_loaded: bool = False) -> Origin:
        backup, until_ms = self.plan.backup, self.plan.archived_until_ms
        restore = Restore(backup.taken_ms, backup.state_id, self.revision, until_ms, digest, is_loaded)
        return Origin(self.log.name, self.log.id, follows_a_loss=True, earlier_logs=self.earlier_logs, restore=restore)


def run_restore(plan: RestorePlan, processes: int | None) -> Restored:
    settings, backup, cluster = plan.settings, plan.backup, Cluster(plan.settings)
    floor = max(one.checkpoint.revision_floor for one in backup.partitions)
    restore = unfinished_restore(cluster, backup)
    revision = first_revision_after_restore(now_ms(), floor) if restore is None else restore.revision
    with_fences = ["crossings"] if any(one.checkpoint.fences for one in backup.partitions) else []
    log = ensure_topics(settings, cluster.admin, extra=with_fences, may_be_new=True)["events"]
    if has_whole_log := _has_whole_log(plan, cluster, log):  # The workers will read the later events there.
        plan = replace(plan, archived_until_ms=0)
    if log.id == backup.log_id and plan.as_of_backup:
        raise UsageError(
            f"The workers would read what {log.name} has from later: delete it, or leave out --as-of-backup."
        )
    if restore is not None:
        if bool(restore.archived_until_ms) != bool(plan.archived_until_ms):
            raise _changed(plan)
        plan = replace(plan, archived_until_ms=restore.archived_until_ms)
    restored = Restored(plan, log, _earlier_logs(plan, cluster, log), revision, has_whole_log)
    if restore is None:
        with new_partition(cluster, 0, RESTORING) as (partition, _):
            partition.commit(Result(changes=[UNBUILT]), restored.origin())
    with scratch_folder(settings, ".restore-") as scratch:
        jobs = [partial(_build, restored, scratch, number) for number in range(log.partitions)]
        run_in_processes(
            jobs, settings=settings, total=len(jobs), processes=processes, title="Restoring", unit=" partitions"
        )
    _restore_layers(plan, cluster)
    with new_partition(cluster, 0, RESTORING) as (partition, transactions):
        transactions.end_mark()
        partition.commit(Result(changes=[(CHECKPOINT_KEY, partition.store.get_many([CHECKPOINT_KEY])[0])]))
    commit_first_offsets(cluster)
    return restored


def _earlier_logs(plan: RestorePlan, cluster: Cluster, log: Topic) -> list[str]:
    """The logs whose archive the instance may continue. A copy of an instance that still exists continues none."""
    original = cluster.find_topic(f"{plan.backup.name}.events")
    if original is not None and original.id == plan.backup.log_id and original.id != log.id:
        return []
    return plan.backup.lineage + plan.later_logs()


def _has_whole_log(plan: RestorePlan, cluster: Cluster, log: Topic) -> bool:
    starts, ends = cluster.start_offsets(log), cluster.end_offsets(log)
    positions = [one.checkpoint.position or 0 for one in plan.backup.partitions]
    return log.id == plan.backup.log_id and all(starts[n] <= at <= ends[n] for n, at in enumerate(positions))


def _build(restored: Restored, scratch: Path, number: int, report: ReportProgress) -> None:
    cluster = Cluster(restored.plan.settings)
    with new_partition(cluster, number, RESTORING) as (partition, transactions):
        begun = stored_origin(partition.store)
        if begun is None or begun.phase != "live":
            with scratch_store(scratch, "store-", BULK_MEMORY) as table:
                engine, last = _prepare(restored, number, table)
                digest = _load(restored, partition, table, engine, begun.restore if begun else None)
            state, checkpoint = transactions.topics["state"], engine.checkpoint
            mark = Republished(state.id, cluster.offset_range(state, number)[1], checkpoint.position or 0)
            rows = (REPUBLISHED_KEY, mark), (SETUP_KEY, engine.setup), (CHECKPOINT_KEY, checkpoint)
            last.changes = [(key, to_json(row)) for key, row in rows]
            if number:
                transactions.end_mark()
            partition.commit(last, restored.origin(digest, is_loaded=True))
    report(1)


def _load(
    restored: Restored, partition: PartitionCommitter, table: Table, engine: Engine, begun: Restore | None
) -> int:
    """Returns the table's digest. A run that resumes skips the rows that are stored, so its table must be the same."""
    digest, before = crc32(to_json(engine.checkpoint)), None if begun is None else begun.digest
    if before not in (None, digest):
        raise _changed(restored.plan)
    partition.commit(Result(changes=[UNBUILT]), restored.origin(digest))
    load_rows(partition, renumbered_rows(table, engine, restored.revision), skips_stored=before is not None)
    return digest


def _changed(plan: RestorePlan) -> StreamAppError:
    return StreamAppError(
        f"The archive or the flags have changed since the restore into {plan.settings.name} began: "
        "repeat the first command, or start over after `stream-app topics --delete`."
    )


def _prepare(restored: Restored, number: int, table: WritableTable) -> tuple[Engine, Result]:
    """Fill the table with what is to be published. Returns its engine, and the records for the new log."""
    plan, saved = restored.plan, restored.plan.backup.partitions[number]
    for rows in plan.folder.read_rows(saved.files):
        table.write(rows)
    rules = stored_rules(table)
    assert rules is not None
    catalog = plan.catalog()
    if catalog is not None and plan.archived_until_ms > saved.read_until_ms:
        rules = with_largest_record_size(catalog.rules() or rules, rules)  # The lost workers' last.
    engine = Engine(table, rules, restored.log.log_partition(number), cache_bytes_max=_CACHE_BYTES)
    catch_up(plan, catalog, engine, table)
    is_same_log = restored.log.id == plan.backup.log_id
    moved = engine.move_to(_next_offset(restored, catalog, number)) if is_same_log else engine.move_to_new_log()
    table.write(moved.changes)
    return engine, Result(to_log=moved.to_log)


def _next_offset(restored: Restored, catalog: Catalog | None, number: int) -> int:
    """Where to go on in a log that has survived.

    No record that the table has taken is read again, since an old erasure would also remove what came after it.
    """
    plan = restored.plan
    start, end = Cluster(plan.settings).offset_range(restored.log, number)
    taken = [plan.backup.partitions[number].checkpoint.position]
    if catalog is not None and plan.archived_until_ms:
        taken.append(catalog.of_log(log_name(restored.log.id))[number].position)
    return min(end, max([start, *filter(None, taken)]))


def _restore_layers(plan: RestorePlan, cluster: Cluster) -> None:
    backup = plan.backup
    if not backup.layers:
        return
    living = sum(one.checkpoint.census.living for one in backup.partitions if one.checkpoint.census)
    layers = LayerRestorer(
        cluster, {n: partial(plan.folder.read_rows, files) for n, files in backup.layers.items()}, living
    )
    if (catalog := plan.catalog()) is not None:
        for number in range(len(backup.partitions)):
            layers.note_later(event for _, event in events_after_backup(plan, catalog, number))
    layers.write()
