"""For `status`: whether retention is catching up with an archive. It needs no extra."""

from collections.abc import Iterator
from dataclasses import dataclass

from confluent_kafka import KafkaException, TopicPartition

from ...errors import StreamAppError
from ...kafka.clients import DEADLINE_S, answer, is_forbidden, now_ms
from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, group_offsets, search
from ...kafka.topics import Topic
from ...text import instant_ms, partitions_text, span
from ...ways_out.archive.catalog import Catalog, NoArchive, group_role, log_name
from ...ways_out.archive.storage import Folder

_DAY_MS = 86_400_000
# An archive is behind once a record has waited a quarter of the log's retention, or this long.
_BEHIND_MS_MAX = 2 * _DAY_MS
_GAP_SHOWN_MS = 7 * _DAY_MS


@dataclass
class _Archive:
    name: str
    positions: Offsets
    lost_until_ms: int  # The end of its latest gap, or 0.
    if_unwanted: str


def archive_faults(cluster: Cluster, events: Topic) -> list[tuple[str, str]]:
    """The code and the message of each finding. There are none where nothing was ever archived."""
    try:
        archives = _by_groups(cluster, events) | _by_folder(cluster.settings.archive_path, events)
    except (StreamAppError, OSError) as error:
        return [("archive_unreadable", f"Archive unreadable: {error}")]
    return [fault for archive in archives.values() for fault in _faults(cluster, events, archive)]


def _faults(cluster: Cluster, events: Topic, archive: _Archive) -> Iterator[tuple[str, str]]:
    starts, ends = cluster.start_offsets(events), cluster.end_offsets(events, stable=True)
    cure = f"Start `stream-app archive`, or read its log. If it is no longer wanted, {archive.if_unwanted}."
    if lost := [number for number, position in archive.positions.items() if position < starts[number]]:
        what = f"retention has deleted records of {partitions_text(lost)} that {archive.name} has not read"
        yield "archive_overtaken", f"Archive overtaken: {what}. {cure}"
        return
    kept_ms, unread = int(events.config.get("retention.ms", -1)), archive.positions
    firsts = search(cluster.settings, events.name, unread, ends, forwards=True).values()
    waited_ms = max((now_ms() - messages[0].timestamp()[1] for messages in firsts), default=0)
    if waited_ms > min(_BEHIND_MS_MAX, kept_ms // 4 if kept_ms > 0 else _BEHIND_MS_MAX):
        kept = f", and Kafka keeps one for {span(kept_ms)}" if kept_ms > 0 else ""
        yield (
            "archive_behind",
            f"Archive behind: a record has waited {span(waited_ms)} for {archive.name}{kept}. {cure}",
        )
    if now_ms() - archive.lost_until_ms < _GAP_SHOWN_MS:
        what = f"retention overtook {archive.name}, which lacks events from before {instant_ms(archive.lost_until_ms)}"
        yield "archive_gap", f"Archive gap: {what}. Raise `retention`. This shows for a week, and in every answer."


def _by_groups(cluster: Cluster, events: Topic) -> dict[str, _Archive]:
    """Wherever they run. Kafka forgets a group some days after its last member."""
    prefix, found = cluster.settings.topic(group_role("")), {}
    wanted = [TopicPartition(events.name, number) for number in range(events.partitions)]
    try:
        # A broker that is away leaves its groups out, which is better than no `status` at such a time.
        groups = answer(cluster.admin.list_consumer_groups(request_timeout=DEADLINE_S)).valid
        for name in (group.group_id for group in groups if group.group_id.startswith(prefix)):
            archive_id = name.removeprefix(prefix)
            known = [one for one in group_offsets(cluster.settings, group_role(archive_id), wanted) if one.offset >= 0]
            lost_until_ms = max(
                (int(one.metadata or 0) for one in known if (one.metadata or "").isdecimal()), default=0
            )
            positions = {one.partition: one.offset for one in known}
            archive = _Archive(f"the archive of the group {name}", positions, lost_until_ms, "delete that group")
            found[archive_id] = archive
    except KafkaException as error:
        if not is_forbidden(error):
            raise
    return found


def _by_folder(location: str, events: Topic) -> dict[str, _Archive]:
    """That of `archive_path`, unless it would take a login to an object store."""
    try:
        catalog = None if location.startswith("s3://") else Catalog.load(Folder(location))
    except NoArchive:
        return {}
    if catalog is None or not (partitions := catalog.of_log(log_name(events.id))):
        return {}
    positions = {number: one.position for number, one in partitions.items() if one.position is not None}
    lost_until_ms = max(one.lost_until_ms for one in partitions.values())
    if_unwanted = "move it away and delete its consumer group"
    return {catalog.id: _Archive(f"the archive at {location}", positions, lost_until_ms, if_unwanted)}
