"""What `backup` and `restore` say."""

from collections.abc import Iterable

from ...core.state.stored import Checkpoint
from ...kafka.reading import format_offsets
from ...text import counted, instant_ms, size_text
from .files import Backup, BackupFolder
from .plan import RestorePlan

# A Kafka producer keeps trying this long by default, so an event may be appended that much after it was sent.
_IN_FLIGHT_MS = 300_000
_STEPS_LEFT = """
These steps are left:
  1. Start the workers with the settings that they had, and then the archiver, `reduce`, the sinks and `serve`.
     They go on from their own files and tables.
  2. Move the producers{resend}.
  3. Have your own consumers read {name}.state from its start, and drop each feature that is not in it.
     Revision numbers go on from {revision}, above any that they have seen."""


def backup_text(folder: BackupFolder, backup: Backup, removed: int) -> str:
    size = size_text(sum(file.size for file in backup.files))
    text = f"Backed up {backup.name} to {folder}: {_features(one.checkpoint for one in backup.partitions)}, in {size}."
    text += f" It has every event that was appended before {instant_ms(_read_until_ms(backup))}."
    return f"{text} Removed {counted(removed, 'older backup')}." if removed else text


def dry_run_text(plan: RestorePlan) -> str:
    backup = plan.backup
    features = _features(one.checkpoint for one in backup.partitions)
    opening = f"{plan.folder} is intact: {backup.name} at {instant_ms(backup.taken_ms)}, with {features}."
    return "\n".join([opening, *_loss_lines(plan)[0]])


def restore_text(plan: RestorePlan, checkpoints: Iterable[Checkpoint], revision: int, *, has_whole_log: bool) -> str:
    name = plan.settings.name
    lines, until_ms = _loss_lines(plan)
    resend = (
        f", and have them send again what they sent from {instant_ms(until_ms - _IN_FLIGHT_MS)} on. Repeats do no harm"
    )
    if has_whole_log:
        lines = [f"Nothing is lost: the workers read the rest of {name}.events again, and repeat its crossings."]
    lines.insert(0, f"Restored {name} from {plan.folder}, with {_features(checkpoints)}.")
    steps = _STEPS_LEFT.format(
        name=name, revision=revision, resend=" back, if you had moved them" if has_whole_log else resend
    )
    return "\n".join([*lines, steps])


def _loss_lines(plan: RestorePlan) -> tuple[list[str], int]:
    """The sentences on what is lost, and the append time from which events may be missing."""
    backup, catalog = plan.backup, plan.catalog()
    backed_up_ms, archived_ms = _read_until_ms(backup), plan.archived_until_ms
    until_ms, lines = max(backed_up_ms, archived_ms), []
    if catalog is not None and archived_ms > backed_up_ms:
        lines.append(
            f"The archive at {catalog.storage.location} adds the events, fences and erasures after the backup."
        )
        gaps = [gap for one in catalog.partitions for gap in one.gaps if gap.until_ms > backed_up_ms]
        if gaps:
            lines += catalog.gap_warnings()
    else:
        offsets = format_offsets({n: one.checkpoint.position or 0 for n, one in enumerate(backup.partitions)})
        lines.append(f"The backup had read its log up to the offsets {offsets}.")
    lines.append(
        f"Lost: the events and fences that were appended from {instant_ms(until_ms)} on, and Kafka's earlier "
        "revisions, crossings, audit records and dead letters."
    )
    if catalog is None:
        lines.append(f"There is no archive at the path {plan.settings.archive_path}, so later erasures are unknown.")
    erased_ms = until_ms
    if catalog is not None and plan.as_of_backup:
        erased_ms = max(until_ms, catalog.read_until_ms() or 0)
    lines.append(f"Repeat any `stream-app erase` from {instant_ms(erased_ms)} on.")
    return lines, until_ms


def _read_until_ms(backup: Backup) -> int:
    return min(one.read_until_ms for one in backup.partitions)


def _features(checkpoints: Iterable[Checkpoint]) -> str:
    each = [one.census for one in checkpoints if one.census]
    return f"{sum(one.living for one in each):,} living and {counted(sum(one.dead for one in each), 'dead feature')}"
