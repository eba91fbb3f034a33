"""Lists where an erased feature may still be stored, and until when. The dates follow from each topic's settings."""

from collections.abc import Iterator

from confluent_kafka import KafkaException

from ...archive.files.catalog import Catalog, NoArchive, group_role
from ...archive.files.storage import open_storage
from ...instance import services
from ...kafka.clients import DEADLINE_S, suppress_forbidden
from ...kafka.cluster import Cluster
from ...kafka.groups import all_groups
from ...kafka.topic_config import update_config
from ...kafka.topics import DAY_MS, REDUCERS_ROLE, Topic, describe_topics
from ...text import instant_ms
from .. import Report

_MAX_LAG = "max.compaction.lag.ms"
# A lag of more than a year counts as no limit. It is replaced by a week, the least that some managed clusters allow.
_LAG_MS_MAX, _LAG_MS = 366 * DAY_MS, 7 * DAY_MS
_SEGMENT_MS = 7 * DAY_MS  # Kafka's default.


def bound_compaction(cluster: Cluster) -> list[str]:
    """Set max.compaction.lag.ms where it has no limit, since Kafka may otherwise never compact the topic.

    Returns a description of each change.
    """
    changed, roles = [], ["state", "changelog", *([REDUCERS_ROLE] if cluster.topic_if_any(REDUCERS_ROLE) else [])]
    for topic in cluster.topics(roles).values():
        if _lag_ms(topic) is None:
            lag_ms = max(_LAG_MS, int(topic.config.get("min.compaction.lag.ms", 0)))
            try:
                update_config(cluster.admin, topic.name, {_MAX_LAG: str(lag_ms)})
            except KafkaException:  # The report then gives no date for this topic, and names the setting to change.
                continue
            changed.append(f"{_MAX_LAG}={lag_ms} on {topic.name}")
    return changed


def remaining_copies(
    cluster: Cluster, earlier: Cluster | None, erased_archive: Catalog | None, now_ms: int
) -> list[Report]:
    """Each entry has a `place`, the date that the copy is `gone_by` (or None), and `how` the copy gets removed.

    `earlier` is the instance that was resized into this one.
    """
    listed = cluster.admin.list_topics(timeout=DEADLINE_S).topics
    names = {name for name in listed if name.startswith(cluster.settings.topic(""))}
    names.discard(cluster.settings.topic(services.ROLE))  # The services' reports hold no feature.
    copies = [_of_topic(cluster, topic, now_ms) for _, topic in sorted(describe_topics(cluster.admin, names).items())]
    if earlier is not None and any(name.startswith(earlier.settings.topic("")) for name in listed):
        old = earlier.settings.name
        copies.append(_copy(f"the instance {old}", None, f"remove it with `stream-app topics --delete --name {old}`"))
    copies += _other_archives(cluster, erased_archive)
    return copies


def _of_topic(cluster: Cluster, topic: Topic, now_ms: int) -> Report:
    """Kafka deletes and compacts only closed segments, and the newest segment may stay open for `segment.ms`."""
    open_ms = int(topic.config.get("segment.ms", _SEGMENT_MS))
    if topic.name == cluster.settings.topic("snapshots"):
        return _copy(topic.name, None, "only the id and a digest, until a snapshot lacks the feature")
    if "compact" not in topic.config["cleanup.policy"]:
        if (kept_ms := int(topic.config["retention.ms"])) < 0:
            return _copy(topic.name, None, "it is kept for ever: set `retention`, and run `stream-app topics --update`")
        return _copy(topic.name, now_ms + open_ms + kept_ms, "by retention")
    if (lag_ms := _lag_ms(topic)) is None:
        return _copy(topic.name, None, f"by compaction: have an administrator set its {_MAX_LAG}")
    how = "by compaction, if the partition keeps receiving records"
    return _copy(topic.name, now_ms + min(open_ms, lag_ms) + lag_ms, how)


def _other_archives(cluster: Cluster, erased: Catalog | None) -> Iterator[Report]:
    """Other archives that have a consumer group, and an archive at `archive_path` that belongs to another instance."""
    settings = cluster.settings
    groups = []
    with suppress_forbidden():
        groups = all_groups(cluster.admin)
    own = None if erased is None else settings.topic(group_role(erased.id))
    for group in sorted(groups):
        if group.startswith(settings.topic(group_role(""))) and group != own:
            yield _copy(f"the archive of the group {group}", None, "once its `stream-app archive` has read the erasure")
    if erased is None:
        try:
            location = Catalog.load(open_storage(settings.archive_path)).storage.location
        except NoArchive:
            return
        yield _copy(location, None, "it does not follow this instance: erase in its own, or remove it")


def _lag_ms(topic: Topic) -> int | None:
    lag_ms = int(topic.config.get(_MAX_LAG, -1))
    return lag_ms if 0 < lag_ms <= _LAG_MS_MAX else None


def _copy(place: str, gone_ms: int | None, how: str) -> Report:
    """The date is rounded up to a midnight that leaves the broker's log cleaner at least an hour."""
    midnight_ms = None if gone_ms is None else ((gone_ms + 3_600_000) // DAY_MS + 1) * DAY_MS
    return {"place": place, "gone_by": (instant_ms(midnight_ms) or "")[:10] or None, "how": how}
