"""Sends erasures, waits until the workers and the archive have obeyed them, and reports."""

import time
from collections.abc import Sequence

from ...core.formats.codecs import to_json
from ...errors import StreamAppError
from ...kafka.clients import now_ms, partition_of
from ...kafka.cluster import Cluster
from ...kafka.erasures import erasures_since
from ...kafka.reading import Offsets
from ...kafka.resizes import cluster_named, resized_from
from ...text import counted, instant, partitions_text, printable, table
from ...ways_in.event_producer import EventProducer
from ...ways_out.archive import require_extra
from ...ways_out.archive.catalog import Catalog, NoArchive
from ...ways_out.archive.storage import open_storage
from .. import Report
from .copies import bound_compaction, remaining_copies

# It gives up on workers that have not moved for this long.
WORKER_WAIT_S = 20.0


def erase(cluster: Cluster, feature_ids: Sequence[str]) -> Report:
    """Returns once the workers have committed every erasure. A second call is harmless, and reports again."""
    events, changelog = cluster.topic("events"), cluster.topic("changelog")
    resize = resized_from(cluster)
    earlier = None if resize is None else cluster_named(cluster, resize.name)
    archive = _own_archive(cluster, earlier)
    numbers = {partition_of(feature_id.encode(), events.partitions) for feature_id in feature_ids}
    before = cluster.end_offsets(changelog, numbers, stable=True)
    producer = EventProducer(cluster.settings)
    for feature_id in feature_ids:
        producer.write(feature_id.encode(), to_json({"erase": feature_id}))
    producer.flush()
    _wait_for_workers(cluster, cluster.end_offsets(events, numbers))
    if cluster.workers_rules().references:  # The other partitions have now been told.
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
        unknown = " It had never been published: check the id and `name`." * (one["revision"] == 1)
        lines.append(f"Erased {printable(one['id'])} up to {one['until']}, as revision {one['revision']}.{unknown}")
    archive = f" and the archive at {printable(report['archive'])}" if report["archive"] else ""
    lines.append(f"It is gone from the workers' stores{archive}. The feed and the sinks follow `state`.")
    lines += [f"Set {change}, so that it has a date." for change in report["changed_topics"]]
    rows = [(copy["place"], copy["gone_by"] or "no date", copy["how"]) for copy in report["copies"]]
    header = f"{counted(len(rows), 'place')} may still have a copy:"
    return "\n".join([*lines, "", header, "", *table(("place", "gone by", "how"), rows)])


def _own_archive(cluster: Cluster, earlier: Cluster | None) -> Catalog | None:
    """That of `archive_path`, if it is this instance's, or that of the one that was resized into it."""
    try:
        catalog = Catalog.load(open_storage(cluster.settings.archive_path))
    except NoArchive:
        return None
    logs = {one.settings.topic("events") for one in (cluster, earlier) if one is not None}
    if not any(progress.topic in logs for progress in catalog.partitions):
        return None
    require_extra()
    return catalog


def _erase_from_archive(cluster: Cluster) -> None:
    from ...ways_out.archive.archiver import Archiver  # It loads Arrow.

    # Trimming is left to the archiver, whose `archive_retention` may be another.
    Archiver(cluster.settings.model_copy(update={"archive_retention": None})).catch_up()


def _wait_for_workers(cluster: Cluster, ends: Offsets) -> None:
    before: object = None
    moved_at = time.monotonic()
    while True:
        checkpoints = cluster.checkpoints()
        behind = {}
        for number, end in ends.items():
            one = checkpoints.get(number)
            position = 0 if one is None else one.position or 0
            # Only the record before the position can have work left.
            if position < end or (one is not None and (one.erasing or (position == end and one.is_busy))):
                behind[number] = one
        if not behind:
            return
        if behind != before:
            before, moved_at = behind, time.monotonic()
        elif time.monotonic() - moved_at > WORKER_WAIT_S:
            raise StreamAppError(
                f"The erasure is in the log, but no worker reads {partitions_text(behind)}, so it is not done: "
                "start one with `stream-app worker`, and erase again for the report."
            )
        time.sleep(0.2)
