"""Finds the archives that are stopped, or so far behind that retention may delete unread events. It needs no extra."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from confluent_kafka import TopicPartition

from ...archive.files.catalog import Catalog, NoArchive, OtherArchive, group_role
from ...archive.files.storage import FolderStorage
from ...archive.writing.lineage import why_not_own
from ...errors import StreamAppError
from ...instance.origin import log_name
from ...kafka.clients import DEADLINE_S, answer, now_ms, suppress_forbidden
from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, group_offsets
from ...kafka.topics import DAY_MS, Topic
from ...text import instant_ms, partitions_text, span

# An archive is behind once a record has waited for a quarter of the log's retention, or for this long if that is less.
_BEHIND_MS_MAX = 2 * DAY_MS
_GAP_SHOWN_MS = 7 * DAY_MS


@dataclass
class _ArchiveStatus:
    name: str
    positions: Offsets
    lost_until_ms: int  # The end of the archive's latest gap, or 0.
    if_unwanted: str  # How to retire the archive, as a part of a message.
    faults: dict[int, str] = field(default_factory=dict)  # By partition, why the archiver has stopped.


def archive_faults(cluster: Cluster, events: Topic) -> list[tuple[str, str]]:
    """The code and the message of each finding about an archive. An instance with no archive has none."""
    try:
        archives = _by_groups(cluster, events)
        for archive_id, archive in _by_folder(cluster, events).items():
            archive.faults = archives.get(archive_id, archive).faults
            archives[archive_id] = archive
    except (StreamAppError, OSError) as error:
        return [("archive_unreadable", f"Archive unreadable: {error}")]
    return [fault for archive in archives.values() for fault in _faults(cluster, events, archive)]


def _faults(cluster: Cluster, events: Topic, archive: _ArchiveStatus) -> Iterator[tuple[str, str]]:
    starts = cluster.start_offsets(events)
    remedy = f"Start `stream-app archive`, or read its log. If it is no longer wanted, {archive.if_unwanted}."
    if archive.faults:
        what = f"the archiver cannot continue with {partitions_text(archive.faults)} of {archive.name}"
        yield "archive_stopped", f"Archive stopped: {what}. {' '.join(dict.fromkeys(archive.faults.values()))}"
    if lost := [number for number, position in archive.positions.items() if position < starts[number]]:
        what = f"retention has deleted records of {partitions_text(lost)} that {archive.name} has not read"
        yield "archive_overtaken", f"Archive overtaken: {what}. {remedy}"
        return
    kept_ms = int(events.config["retention.ms"])
    waited_ms = now_ms() - min(cluster.next_timestamps(events, archive.positions).values(), default=now_ms())
    if waited_ms > min(_BEHIND_MS_MAX, kept_ms // 4 if kept_ms > 0 else _BEHIND_MS_MAX):
        kept = f", and Kafka keeps one for {span(kept_ms)}" if kept_ms > 0 else ""
        yield (
            "archive_behind",
            f"Archive behind: a record has waited {span(waited_ms)} for {archive.name}{kept}. {remedy}",
        )
    if now_ms() - archive.lost_until_ms < _GAP_SHOWN_MS:
        what = (
            f"Kafka lost events from before {instant_ms(archive.lost_until_ms)} that {archive.name} may not have read"
        )
        yield (
            "archive_gap",
            f"Archive gap: {what}. If retention deleted them, raise `retention`. This finding lasts for a week, and "
            "the archive's answers warn of the gap.",
        )


def _by_groups(cluster: Cluster, events: Topic) -> dict[str, _ArchiveStatus]:
    """The archives that have a consumer group, wherever they run. Kafka drops a group days after its last member."""
    prefix, found = cluster.settings.topic(group_role("")), {}
    wanted = [TopicPartition(events.name, number) for number in range(events.partitions)]
    with suppress_forbidden():
        # The groups of a broker that is down are left out, so that `status` still works during an outage.
        groups = answer(cluster.admin.list_consumer_groups(request_timeout=DEADLINE_S)).valid
        for name in (group.group_id for group in groups if group.group_id.startswith(prefix)):
            archive_id = name.removeprefix(prefix)
            known = [one for one in group_offsets(cluster.settings, group_role(archive_id), wanted) if one.offset >= 0]
            notes = {one.partition: (one.metadata or "").partition(" ") for one in known}
            lost_until_ms = max((int(time) for time, _, _ in notes.values() if time.isdecimal()), default=0)
            positions = {one.partition: one.offset for one in known}
            archive = _ArchiveStatus(f"the archive of the group {name}", positions, lost_until_ms, "delete that group")
            archive.faults = {number: fault for number, (_, _, fault) in notes.items() if fault}
            found[archive_id] = archive
    return found


def _by_folder(cluster: Cluster, events: Topic) -> dict[str, _ArchiveStatus]:
    """The archive at `archive_path`. One in an object store is skipped, since reading it would need credentials."""
    location = cluster.settings.archive_path
    try:
        catalog = None if location.startswith("s3://") else Catalog.load(FolderStorage(location))
    except NoArchive:
        return {}
    if (
        catalog
        and catalog.instance_name() == cluster.settings.name
        and (refusal := why_not_own(catalog, cluster, events))
    ):
        raise OtherArchive(refusal)
    if catalog is None or not (partitions := catalog.of_log(log_name(events.id))):
        return {}
    positions = {number: one.position for number, one in partitions.items() if one.position is not None}
    lost_until_ms = max(one.lost_until_ms for one in partitions.values())
    if_unwanted = "move it away and delete its consumer group"
    return {catalog.id: _ArchiveStatus(f"the archive at {location}", positions, lost_until_ms, if_unwanted)}
