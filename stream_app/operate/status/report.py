"""The report of `status`: a verdict, then each partition's numbers."""

from collections import Counter

from ...core.state.stored import OUTCOMES
from ...kafka import clients
from ...kafka.cluster import Cluster
from ...text import instant, instant_ms, printable, span, table
from .. import Report
from .finding import finding_of
from .health import diagnose, recent_counts, slowest_sources
from .letters import Refusals
from .polls import poll_lines, poll_rows
from .snapshot import FAULTS, PartitionStatus, Snapshot, take_snapshot

_SUMMED = ("lag", "read", "held", *OUTCOMES, "held_bytes")


def status_report(snapshot: Snapshot, stall_ms: int) -> Report:
    findings = [finding._asdict() for finding in diagnose(snapshot, stall_ms)]
    rows = [_partition(partition, snapshot.now_ms) for partition in snapshot.partitions]
    tallies: Counter[str] = Counter()
    for partition in snapshot.partitions:
        tallies.update(partition.checkpoint.tallies)
    recent, refused = recent_counts(snapshot), snapshot.refusals.reasons
    tallies.update({f"rejected.{reason}": count for reason, count in refused.items()})
    ways_in = {"read": refused.total(), "rejected": refused.total()}
    return {
        "name": snapshot.name,
        "at": instant_ms(snapshot.now_ms),
        "verdict": findings[0],
        "findings": findings,
        "workers": snapshot.workers,
        "total": {name: sum(row[name] for row in rows) + ways_in.get(name, 0) for name in _SUMMED},
        "ways_in": {"rejected": refused.total(), "complete": snapshot.refusals.is_complete},
        "recent": {name: recent[name] for name in ("read", *OUTCOMES)},
        "tallies": dict(sorted(tallies.items())),
        "partitions": rows,
        **({"fences": fences} if (fences := max(one.checkpoint.fences for one in snapshot.partitions)) else {}),
        **({"polls": poll_rows(snapshot.polls, snapshot.now_ms)} if snapshot.polls else {}),
    }


def watched_report(cluster: Cluster, refusals: Refusals) -> Report:
    """The report for --watch, which goes on while Kafka is unreachable: the error is then the only finding."""
    try:
        return status_report(take_snapshot(cluster, refusals), cluster.settings.stall_after)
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
        "restoring": partition.restoring,
        "position": partition.position,
        "end": partition.end,
        "lag": partition.lag,
        "lag_seconds": max(0, now_ms - (partition.unread_since_ms or now_ms)) / 1000,
        **{name: getattr(counts, name) for name in ("read", "held", *OUTCOMES)},
        "held_bytes": checkpoint.held_bytes,
        "oldest_held_seconds": None if held_since_ms is None else (clock_ms - held_since_ms) / 1000,
        "watermark": instant(checkpoint.watermark_ns),
        "waits_for": [source or None for source in slowest] if counts.held else [],
        "sources": sources,
    }


def _sources(report: Report) -> list[list[object]]:
    """Each source on the partition where it has been silent longest."""
    worst: dict[str | None, Report] = {}
    every = [source for row in report["partitions"] for source in row["sources"]]
    for source in sorted(every, key=lambda source: (source["silent_seconds"] is None, source["silent_seconds"])):
        worst[source["source"]] = source
    return [
        [name or "(unnamed)", source["punctuation"], source["punctuation"] and span(source["silent_seconds"] * 1000)]
        for name, source in sorted(worst.items(), key=lambda item: item[0] or "")
    ]
