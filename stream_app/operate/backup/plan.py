"""Decides what a restore will do, and refuses one that cannot work, before anything is written."""

from dataclasses import dataclass

from ...archive import require_extra
from ...archive.files.catalog import Catalog, NoArchive, OtherArchive
from ...archive.files.storage import open_storage
from ...errors import UsageError
from ...instance.origin import ORIGIN_KEY, Origin, Restore, log_name
from ...instance.topic_ids import RESTORING, last_commits
from ...kafka.cluster import Cluster
from ...settings import Settings
from ..replay.plan import with_room_for
from .files import Backup, BackupFolder, find_backup

# The `archived_until_ms` of an archive that applies, but has only just begun a log. It is before any real time.
_NO_TIME_YET = 1


@dataclass(frozen=True)
class RestorePlan:
    settings: Settings  # Of the instance to be made.
    folder: BackupFolder
    backup: Backup
    has_archive: bool  # Whether `archive_path` has the archive of the backup's instance. Its erasures always apply.
    as_of_backup: bool
    archived_until_ms: int  # The archive's events and fences apply, and reach this time at least. 0 if they do not.

    def catalog(self) -> Catalog | None:
        """The archive as it is now, if the instance has one."""
        return Catalog.load(open_storage(self.settings.archive_path), thorough=True) if self.has_archive else None

    def later_logs(self) -> list[str]:
        """The archive's logs to which a repair, a resize or a restore moved the instance after the backup."""
        if (catalog := self.catalog()) is None:
            return []
        logs = list(dict.fromkeys(one.log for one in catalog.partitions if one.topic))
        known = [index for index, log in enumerate(logs) if log in self.backup.lineage]
        return logs[known[-1] + 1 :] if known else []


def plan_restore(settings: Settings, location: str, *, as_of_backup: bool) -> RestorePlan:
    """This reads every byte of the backup, and needs no Kafka."""
    folder = find_backup(location)
    backup = folder.manifest()
    if backup.name != settings.name and "name" not in settings.model_fields_set:
        raise UsageError(f"{folder} is a backup of {backup.name}: give that `name`, or another one for a copy.")
    if "partitions" in settings.model_fields_set and settings.partitions != len(backup.partitions):
        raise UsageError(
            f"{folder} has {len(backup.partitions)} partitions where `partitions` is {settings.partitions}: "
            "restore it as it is, and then run `stream-app resize`."
        )
    catalog, until_ms = _own_archive(settings, backup, is_needed=not as_of_backup), 0
    if catalog is not None and not as_of_backup and catalog.of_log(log_name(backup.log_id)):
        until_ms = catalog.read_until_ms() or _NO_TIME_YET
    folder.check(backup)
    size = max(one.checkpoint.rules.max_record_bytes for one in backup.partitions if one.checkpoint.rules)
    settings = with_room_for(settings.model_copy(update={"partitions": len(backup.partitions)}), size)
    return RestorePlan(settings, folder, backup, catalog is not None, as_of_backup, until_ms)


def unfinished_restore(cluster: Cluster, backup: Backup) -> Restore | None:
    """The restore to resume, or None if there is no instance yet. Raises for any other instance.

    Topics with no state do not count, since an administrator or a producer may have made them.
    """
    name, commits = cluster.settings.name, last_commits(cluster) if cluster.topic_if_any("changelog") else {}
    first = cluster.last_values(ORIGIN_KEY, Origin, [0]).get(0) if commits else None
    if first and first.restore and (ids := commits[0].ids) and ids.state == RESTORING:
        if first.restore.taken_ms == backup.taken_ms:
            return first.restore
        raise UsageError(
            f"The restore into {name} began with another backup: name that one's folder to resume it, or start over "
            "after `stream-app topics --delete`."
        )
    state = cluster.topic_if_any("state")
    if commits or (state is not None and cluster.next_timestamps(state, cluster.start_offsets(state))):
        is_restored = first and first.restore and first.restore.taken_ms == backup.taken_ms
        raise UsageError(
            f"The instance {name} exists{', restored from this backup' if is_restored else ''}: to replace it, stop "
            "its workers and delete its topics `state` and `changelog`, or else restore under another `name`."
        )
    return None


def _own_archive(settings: Settings, backup: Backup, *, is_needed: bool) -> Catalog | None:
    """An `archive_path` that is set and has no such archive may be mistyped, so that is an error if it `is_needed`."""
    try:
        catalog = Catalog.load(open_storage(settings.archive_path), thorough=True)
        if set(backup.lineage).isdisjoint(catalog.log_ranks()):
            raise OtherArchive
    except (NoArchive, OtherArchive):
        if is_needed and "archive_path" in settings.model_fields_set:
            raise UsageError(
                f"{settings.archive_path} has no archive of this backup's instance: correct `archive_path`, or give "
                "--as-of-backup to do without what came later."
            ) from None
        return None
    require_extra()
    return catalog
