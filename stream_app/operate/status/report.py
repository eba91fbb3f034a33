"""Builds the report of `status`, as JSON and as text: the findings first, and then each partition's counts."""

from collections import Counter

from ...core.state.stored import OUTCOMES, Census
from ...core.version import VERSION
from ...kafka import clients
from ...kafka.cluster import Cluster
from ...text import instant, instant_ms, printable, size_text, span, table
from .. import Report
from .finding import finding_of
from .health import diagnose, recent_counts, slowest_sources
from .inspection import FAULTS, InstanceReport, PartitionStatus, inspect_instance
from .letters import Refusals
from .polls import poll_lines, poll_rows
from .reducers import reducer_lines
from .services import service_lines, service_rows

_SUMMED = ("lag", "read", "held", *OUTCOMES, "held_bytes")


def status_report(instance: InstanceReport, stall_ms: int) -> Report:
    findings = [finding._asdict() for finding in diagnose(instance, stall_ms)]
    rows = [_partition(partition, instance.now_ms) for partition in instance.partitions]
    tallies: Counter[str] = Counter()
    for partition in instance.partitions:
        tallies.update(partition.checkpoint.tallies)
    recent, refused = recent_counts(instance), instance.refusals.reasons
    tallies.update({f"rejected.{reason}": count for reason, count in refused.items()})
    ways_in = {"read": refused.total(), "rejected": refused.total()}
    return {
        "name": instance.name,
        "at": instant_ms(instance.now_ms),
        "release": VERSION,
        "verdict": findings[0],
        "findings": findings,
        "workers": instance.workers,
        "total": {name: sum(row[name] for row in rows) + ways_in.get(name, 0) for name in _SUMMED},
        "ways_in": {"rejected": refused.total(), "complete": instance.refusals.is_complete},
        "recent": {name: recent[name] for name in ("read", *OUTCOMES)},
        "tallies": dict(sorted(tallies.items())),
        "partitions": rows,
        "features": _census([one.checkpoint.census for one in instance.partitions]),
        **({"fences": fences} if (fences := max(one.checkpoint.fences for one in instance.partitions)) else {}),
        **({"polls": poll_rows(instance.polls, instance.now_ms)} if instance.polls else {}),
        **({"reducers": instance.reducers} if instance.reducers else {}),
        **({"services": service_rows(instance.services, instance.now_ms)} if instance.services else {}),
    }


def watched_report(cluster: Cluster, refusals: Refusals) -> Report:
    """The report for --watch. An error, such as an unreachable Kafka, becomes the only finding and is not raised."""
    try:
        return status_report(inspect_instance(cluster, refusals), cluster.settings.stall_after)
    except FAULTS as error:
        verdict, at = finding_of("unreadable", clients.explain(error))._asdict(), instant_ms(clients.now_ms())
        return {"name": cluster.settings.name, "at": at, "verdict": verdict, "findings": [verdict]}


def status_text(report: Report) -> str:
    lines = [printable(finding["message"]) for finding in report["findings"]]
    if "partitions" not in report:
        return "\n".join(lines)
    columns = ("lag", "read", "held", *OUTCOMES)
    rows = [
        [str(row["partition"]), *(row[name] for name in columns), row["watermark"], row["worker"]]
        for row in report["partitions"]
    ]
    if refused := report["ways_in"]["rejected"]:
        rows.append(["ways in", *(refused if name in ("read", "rejected") else None for name in columns), "", ""])
    rows.append(["total", *(report["total"][name] for name in columns), "", ""])
    lines += ["", *table(("partition", *columns, "watermark", "worker"), rows)]
    if not report["ways_in"]["complete"]:
        lines.append("The ways in may have refused more: `stream-app dead-letters` counts the older dead letters too.")
    if sources := _sources(report):
        lines += ["", *table(("source", "punctuated up to", "silent for"), sources)]
    lines += poll_lines(report.get("polls", ()))
    lines += reducer_lines(report.get("reducers", ()))
    lines += service_lines(report.get("services", ()))
    releases = " and ".join(sorted({row["release"] for row in report["partitions"] if row["release"]}))
    lines += ["", f"Release: {report['release']} (this command), {releases or 'none yet'} (the workers)"]
    if census := report["features"]:
        size = size_text(census["stored_bytes"])
        lines += ["", f"Features: {census['living']:,} living and {census['dead']:,} dead, stored in {size}"]
    if "fences" in report:
        lines += ["", f"Fences: {report['fences']:,}"]
    if report["tallies"]:
        lines += ["", "Also counted: " + ", ".join(f"{name} {count:,}" for name, count in report["tallies"].items())]
    return "\n".join(lines)


def _partition(partition: PartitionStatus, now_ms: int) -> Report:
    checkpoint, clock_ms = partition.checkpoint, partition.clock_at(now_ms)
    counts, held_since_ms = checkpoint.counts, checkpoint.oldest_held_since_ms
    slowest = slowest_sources(checkpoint.rules, checkpoint.punctuations)
    sources = []
    for source in checkpoint.expected_sources():
        time_ns, came_ms = checkpoint.punctuations.get(source, (None, None))
        silent_s = None if came_ms is None else (clock_ms - came_ms) / 1000
        sources.append({"source": source or None, "punctuation": instant(time_ns), "silent_seconds": silent_s})
    return {
        "partition": partition.number,
        "worker": partition.worker,
        # A partition that has never committed has no release.
        "release": checkpoint.release if checkpoint.rules else None,
        "restoring": partition.restoring,
        "position": partition.position,
        "end": partition.end,
        "lag": partition.lag,
        "lag_seconds": max(0, now_ms - (partition.unread_since_ms or now_ms)) / 1000,
        **{name: getattr(counts, name) for name in ("read", "held", *OUTCOMES)},
        "held_bytes": checkpoint.held_bytes,
        "features": _census([checkpoint.census]),
        "oldest_held_seconds": None if held_since_ms is None else (clock_ms - held_since_ms) / 1000,
        "watermark": instant(checkpoint.watermark_ns),
        "waits_for": [source or None for source in slowest] if counts.held else [],
        "sources": sources,
    }


def _census(each: list[Census | None]) -> Report | None:
    """None until a worker has counted each of these partitions."""
    counted = [one for one in each if one is not None]
    if len(counted) < len(each):
        return None
    names = {"living": "living", "dead": "dead", "stored_bytes": "size"}
    return {name: sum(getattr(one, field) for one in counted) for name, field in names.items()}


def _sources(report: Report) -> list[list[object]]:
    """A table row for each source, from the partition on which that source has been silent longest."""
    worst: dict[str | None, Report] = {}
    every = [source for row in report["partitions"] for source in row["sources"]]
    for source in sorted(every, key=lambda source: (source["silent_seconds"] is None, source["silent_seconds"])):
        worst[source["source"]] = source
    return [
        [name or "(unnamed)", source["punctuation"], source["punctuation"] and span(source["silent_seconds"] * 1000)]
        for name, source in sorted(worst.items(), key=lambda item: item[0] or "")
    ]
