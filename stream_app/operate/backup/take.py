"""Takes a backup. It reads the changelog and `snapshots`, writes nothing to Kafka, and needs no worker.

The topics' ids are not compared with those in the commits, so the changelog may be a mirror's copy.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...core.engine import Engine
from ...core.faults import CorruptState
from ...core.state.features import census_of
from ...core.state.stored import FEATURE, Checkpoint, Table
from ...core.version import VERSION
from ...errors import StreamAppError, UsageError
from ...instance.latest_table import read_latest_table
from ...instance.origin import Origin, check_live, earlier_logs_of, log_name, stored_origin
from ...instance.resizes import check_not_resized, stored_successor
from ...instance.stored_rows import stored_rules
from ...instance.topic_ids import UNREPAIRED, check_built, commit_of, last_commits, loss_text
from ...kafka.clients import now_ms, suppress_forbidden
from ...kafka.cluster import Cluster
from ...kafka.reading import read
from ...runtime.partition.store import BULK_MEMORY
from ...settings import Settings
from ...text import instant_ms, partitions_text
from ...ways_in.snapshots import topic as snapshots
from ..building import scratch_folder
from ..log_range import scratch_store
from ..process_pool import ReportProgress, run_in_processes
from .files import BackedUpPartition, Backup, BackupFile, BackupFolder, list_backups

_PartitionCopy = tuple[BackedUpPartition, Origin, str | None]  # The last is the id of `state`.


def take_backup(settings: Settings, location: str, processes: int | None) -> tuple[BackupFolder, Backup]:
    cluster, taken_ms = Cluster(settings), now_ms()
    numbers, commits = range(cluster.topic("changelog").partitions), last_commits(cluster)
    check_built(commits, settings.name)
    if bare := set(numbers) - commits.keys():
        raise StreamAppError(
            f"{settings.topic('changelog')} has no state of {partitions_text(bare)}: let a worker take every "
            "partition, or the mirror copy it. `stream-app status` says whether the topic was lost."
        )
    newest = [one.manifest() for one in list_backups(location)[0][-1:]]
    if newest and newest[0].taken_ms >= taken_ms:  # A restore would take that one, and --keep would remove this one.
        raise StreamAppError(
            f"{location} has a backup of {instant_ms(newest[0].taken_ms)}: correct this machine's clock."
        )
    folder = BackupFolder.new(location, taken_ms)
    try:
        with scratch_folder(settings, ".backup-") as scratch:
            layers = dict(_copy_layers(cluster, folder, scratch))  # First, so that no snapshot is ahead of its events.
            jobs = [partial(_copy_partition, settings, folder, scratch, number) for number in numbers]
            copies = run_in_processes(
                jobs, settings=settings, total=len(jobs), processes=processes, title="Copying", unit=" partitions"
            )
        backup = _backup_of(copies, layers, taken_ms, settings)
        if newest and log_name(newest[0].log_id) not in backup.lineage:
            raise UsageError(
                f"{location} has the backups of another instance, or of an earlier {newest[0].name} that this one does "
                "not continue: restore from there, or give this one another place."
            )
        folder.complete(backup)
    except BaseException:
        with suppress(StreamAppError):
            folder.remove()
        raise
    return folder, backup


def remove_older(location: str, keep: int | None) -> int:
    """Remove what killed runs have left, and all but the newest `keep` backups. Returns how many backups went."""
    backups, left = list_backups(location)
    older = [] if keep is None else backups[:-keep]
    for folder in older + left:
        folder.remove()
    return len(older)


def _backup_of(
    copies: list[_PartitionCopy], layers: dict[int, list[BackupFile]], taken_ms: int, settings: Settings
) -> Backup:
    _, first, state_id = copies[0]
    if any(origin.topic_id != first.topic_id for _, origin, _ in copies):
        raise StreamAppError(loss_text(settings, "events"))
    earlier_logs = earlier_logs_of(origin for _, origin, _ in copies)
    name, partitions = first.topic.removesuffix(".events"), [partition for partition, _, _ in copies]
    return Backup(name, taken_ms, VERSION, first.topic_id, state_id, earlier_logs, partitions, layers)


def _copy_partition(
    settings: Settings, folder: BackupFolder, scratch: Path, number: int, report: ReportProgress
) -> _PartitionCopy:
    """The table passes through a store, so that the backup has no overwritten value, such as one that was erased."""
    cluster, began_ms = Cluster(settings), now_ms()
    with scratch_store(scratch, "store-", BULK_MEMORY) as table:
        last = read_latest_table(cluster, number, table.write)
        (checkpoint, ids), origin = commit_of(last), stored_origin(table)
        if origin is None or (ids is not None and ids.changelog == UNREPAIRED):
            raise StreamAppError(loss_text(settings, "changelog"))
        check_live(origin, settings.name)
        check_not_resized(cluster, stored_successor(table))
        census = census_of(table.scan(FEATURE))
        if checkpoint.census not in (None, census) or not _can_load(table, cluster, number):
            raise StreamAppError(
                f"The rows of partition {number} of {settings.topic('changelog')} are not those of its last commit: "
                "if it is a mirror's copy, let the mirror catch up, and give it isolation.level=read_committed."
            )
        files, checkpoint.census = folder.write_rows(f"partition-{number}", table.scan(b"")), census
    read_until_ms = _read_until_ms(cluster, number, checkpoint, origin, began_ms)
    report(1)
    return BackedUpPartition(files, checkpoint, last.timestamp()[1], read_until_ms), origin, ids.state if ids else None


def _read_until_ms(cluster: Cluster, number: int, checkpoint: Checkpoint, origin: Origin, began_ms: int) -> int:
    """The time of the first record that the table lacks, or of its last one where the log cannot show that."""
    with suppress_forbidden():
        if (log := cluster.topic_if_any("events")) is not None and log.id == origin.topic_id:
            (start, end), position = cluster.offset_range(log, number), checkpoint.position or 0
            is_stable = cluster.end_offsets(log, [number], stable=True)[number] >= end
            unread = cluster.next_timestamps(log, {number: position}) if start <= position <= end else None
            if unread or (unread is not None and is_stable):
                return unread.get(number, began_ms)
    return checkpoint.append_ms or 0


def _can_load(table: Table, cluster: Cluster, number: int) -> bool:
    """Whether a worker could resume from the table. Loading it compares the held events with the checkpoint."""
    try:
        if (rules := stored_rules(table)) is not None:
            Engine(table, rules, cluster.topic("changelog").log_partition(number))
    except CorruptState:
        return False
    return rules is not None


def _copy_layers(cluster: Cluster, folder: BackupFolder, scratch: Path) -> Iterator[tuple[int, list[BackupFile]]]:
    if (topic := cluster.topic_if_any(snapshots.ROLE)) is None:
        return
    starts = cluster.start_offsets(topic)
    for number in starts.keys() - {snapshots.REPORTS_PARTITION}:
        with scratch_store(scratch, "layers-", BULK_MEMORY) as table:
            for _ in range(2):  # The second pass reads the rows for which the cleaner has removed earlier ones.
                ends = cluster.end_offsets(topic, [number], stable=True)
                for messages in read(cluster.settings, topic.name, {number: starts[number]}, ends):
                    table.write((message.key() or b"", message.value()) for message in messages)
                starts |= ends
            if files := folder.write_rows(f"snapshots-{number}", table.scan(b"")):
                yield number, files
