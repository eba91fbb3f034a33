"""Sends the erasures, waits until the workers and the archive have applied them, and builds the report."""

from collections.abc import Sequence

from ...archive import require_extra
from ...archive.files.catalog import Catalog, NoArchive
from ...archive.files.storage import open_storage
from ...archive.writing.lineage import why_not_own
from ...core.formats.codecs import to_json
from ...core.state.stored import Checkpoint
from ...errors import StreamAppError
from ...instance.erasures import erasures_since
from ...instance.origin import log_name
from ...instance.resizes import cluster_named, resized_from
from ...instance.waiting import wait_for_workers
from ...kafka.clients import now_ms, partition_of
from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets
from ...kafka.topics import Topic
from ...text import counted, instant, partitions_text, printable, table
from ...ways_in.event_producer import EventProducer
from .. import Report
from .copies import bound_compaction, remaining_copies


def erase(cluster: Cluster, feature_ids: Sequence[str]) -> Report:
    """Returns once the workers have committed every erasure. Repeating the call is harmless, and reports again."""
    events, changelog = cluster.topic("events"), cluster.topic("changelog")
    resize = resized_from(cluster)
    earlier = None if resize is None else cluster_named(cluster, resize.name)
    archive = _own_archive(cluster, events)
    numbers = {partition_of(feature_id.encode(), events.partitions) for feature_id in feature_ids}
    before = cluster.end_offsets(changelog, numbers, stable=True)
    producer = EventProducer(cluster.settings)
    for feature_id in feature_ids:
        producer.write(feature_id.encode(), to_json({"erase": feature_id}))
    producer.flush()
    _wait_for_workers(cluster, cluster.end_offsets(events, numbers))
    # Other partitions may hold references to the features, and have now been sent the erasures.
    if cluster.workers_rules().references:
        _wait_for_workers(cluster, cluster.end_offsets(events))
    erased = erasures_since(cluster, before)
    if missing := [feature_id for feature_id in feature_ids if feature_id not in erased]:
        raise StreamAppError(
            f"The workers did not erase {printable(missing[0])}: see `stream-app dead-letters`. "
            "If they run an earlier release, upgrade them and erase again."
        )
    if archive is not None:
        _erase_from_archive(cluster)
    changed = bound_compaction(cluster)
    return {
        "erased": [
            {"id": one, "until": instant(erased[one].until_ns), "revision": erased[one].revision} for one in feature_ids
        ],
        "archive": None if archive is None else archive.storage.location,
        "changed_topics": changed,
        "copies": remaining_copies(cluster, earlier, archive, now_ms()),
    }


def erase_text(report: Report) -> str:
    lines = []
    for one in report["erased"]:
        unknown = " It had never been published: check the id and `name`." if one["revision"] == 1 else ""
        lines.append(f"Erased {printable(one['id'])} up to {one['until']}, as revision {one['revision']}.{unknown}")
    archive = f" and the archive at {printable(report['archive'])}" if report["archive"] else ""
    lines.append(f"It is gone from the workers' stores{archive}. The feed and the sinks follow `state`.")
    lines += [
        f"Changed a topic's setting, so that Kafka removes the old records by a known date: {change}."
        for change in report["changed_topics"]
    ]
    rows = [(copy["place"], copy["gone_by"] or "no date", copy["how"]) for copy in report["copies"]]
    header = f"{counted(len(rows), 'place')} may still have a copy:"
    return "\n".join([*lines, "", header, "", *table(("place", "gone by", "how"), rows)])


def _own_archive(cluster: Cluster, events: Topic) -> Catalog | None:
    """The archive at `archive_path`, if it has archived this instance or one that was resized into this instance."""
    try:
        catalog = Catalog.load(open_storage(cluster.settings.archive_path), thorough=True)
    except NoArchive:
        return None
    has_followed = catalog.newest_of_a_topic() is not None or bool(catalog.of_log(log_name(events.id)))
    if not has_followed or why_not_own(catalog, cluster, events):
        return None
    require_extra()
    return catalog


def _erase_from_archive(cluster: Cluster) -> None:
    from ...archive.writing.archiver import Archiver  # Imported here because Arrow is slow to load.

    # Do not trim here, since the running archiver may have a different `archive_retention`.
    Archiver(cluster.settings.model_copy(update={"archive_retention": None})).catch_up()


def _wait_for_workers(cluster: Cluster, ends: Offsets) -> None:
    def lagging() -> dict[int, object]:
        checkpoints = cluster.checkpoints()
        return {number: checkpoints.get(number) for number, end in ends.items() if _lags(checkpoints.get(number), end)}

    if behind := wait_for_workers(lagging):
        raise StreamAppError(
            f"The erasure is in the log, but no worker reads {partitions_text(behind)}, so it is not done: "
            "start one with `stream-app worker`, and erase again for the report."
        )


def _lags(checkpoint: Checkpoint | None, end: int) -> bool:
    if checkpoint is None:
        return end > 0
    position = checkpoint.position or 0
    # Of the records that were read, only the last can have unfinished work.
    return position < end or bool(checkpoint.erasing) or (position == end and checkpoint.is_busy)
