"""Commands that take an instance's state out of Kafka, and put it back."""

import click

from ..settings import Settings
from ..settings.archive import ArchivePath
from ..settings.cluster import Connection
from ..settings.operating import Logs
from ..settings.processing import DataFolder
from .arguments import complete_path, processes_option
from .options import command
from .uses import MAKING_TOPICS

_location = click.argument("location", metavar="DIR", shell_complete=complete_path)


@command(
    also=[Connection, DataFolder, Logs],
    examples={
        "Back up a running instance": "backup /mnt/backups/features",
        "Keep a week of nightly backups in a bucket": "backup s3://my-bucket/backups --keep 7",
    },
)
@_location
@click.option("--keep", type=click.IntRange(1), metavar="N", help="Then remove all but the newest N backups in DIR.")
@processes_option
def backup(settings: Settings, location: str, keep: int | None, processes: int | None) -> None:
    """Copy the instance's state to a folder or s3://.

    Each call adds a backup to DIR. Workers may keep running, and the topics may be a mirror's copies. The command needs
    room in `data_dir` for one partition's state in each process.
    """
    from ..operate.backup.report import backup_text
    from ..operate.backup.take import remove_older, take_backup

    folder, taken = take_backup(settings, location, processes)
    click.echo(backup_text(folder, taken, remove_older(location, keep)))


@command(
    ArchivePath,
    also=[Connection, DataFolder, MAKING_TOPICS, Logs],
    examples={
        "Go on at another cluster": "restore /mnt/backups/features --brokers standby:9092",
        "Check the newest backup, with no Kafka": "restore s3://my-bucket/backups --dry-run",
    },
)
@_location
@click.option("--as-of-backup", is_flag=True, help="Take only the archive's erasures, and not its later events.")
@click.option("--dry-run", is_flag=True, help="Check the backup's bytes, say what would be lost, and write nothing.")
@processes_option
def restore(settings: Settings, location: str, as_of_backup: bool, dry_run: bool, processes: int | None) -> None:
    """Make an instance from a backup, on any cluster.

    It takes the newest backup in DIR, or the one that DIR is, and adds what the archive has from later. It refuses an
    instance that exists. After a kill, the same command resumes.
    """
    from ..kafka.cluster import Cluster
    from ..operate.backup.plan import plan_restore
    from ..operate.backup.report import dry_run_text, restore_text
    from ..operate.backup.restore import run_restore

    plan = plan_restore(settings, location, as_of_backup=as_of_backup)
    if dry_run:
        click.echo(dry_run_text(plan))
        return
    done = run_restore(plan, processes)
    checkpoints = Cluster(plan.settings).checkpoints().values()
    click.echo(restore_text(done.plan, checkpoints, done.revision, has_whole_log=done.has_whole_log))
