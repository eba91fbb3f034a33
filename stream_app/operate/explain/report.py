"""`explain`: what became of one feature's events, from the log and the stored rules. It needs no running worker."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ...core.event import OP_NAMES
from ...core.formats.codecs import from_json
from ...core.formats.messages import revision_line
from ...core.records import LogPartition
from ...core.state.stored import Checkpoint, Erased, RuleChanges, Setup
from ...core.version import VERSION
from ...instance.erasures import Erasures, stored_erasures
from ...kafka.clients import partition_of
from ...kafka.cluster import Cluster
from ...kafka.reading import read_range
from ...text import counted, instant, instant_ms, printable, table
from ...ways_out.feed.erasures import ErasedLines
from .. import Report
from ..dead_letters.erased import ErasedLetters
from ..dead_letters.listing import read_letters
from ..dead_letters.record import Letter, feature_of, is_undelivered
from ..status.finding import finding_of
from ..status.health import diagnose
from ..status.inspection import PartitionStatus, inspect_instance
from .reasons import due_ms, late_ms, reason
from .trace import Trace, TracedRecord

# The findings that say why an event is unread or still held.
_DELAY_CODES = (
    "topic_lost",
    "partition_count",
    "no_worker",
    "stalled",
    "position_lost",
    "restoring",
    "rebalancing",
    "falling_behind",
    "silent_source",
)
LOG_TRIMMED = "The log no longer has its earliest records, so the first outcomes and revision numbers may differ."


def explain(cluster: Cluster, feature_id: str, *, last: int) -> Report:
    """The report, with the `last` events in arrival order."""
    inspection = inspect_instance(cluster)
    partition = inspection.partitions[partition_of(feature_id.encode(), len(inspection.partitions))]
    setup = cluster.setups().get(partition.number)
    trace = _replay(cluster, feature_id, partition, setup)
    # The features that this one refers to may be on any partition.
    erasures = stored_erasures(cluster, None if trace.engine.rules.references else [partition.number])
    letters = own_letters(cluster, feature_id, read_letters(cluster)[0], erasures)
    story = story_of(cluster, trace, partition.checkpoint, letters, erasures, last)
    is_waiting = story["counts"].get("held") or story["counts"].get("unread")
    findings = [
        finding._asdict()
        for finding in diagnose(inspection, cluster.settings.stall_after)
        if finding.level != "ok" and (not story["events"] or (finding.code in _DELAY_CODES and is_waiting))
    ]
    if undelivered := [letter for _, letter in letters if is_undelivered(cluster.settings, letter)]:
        message = f"Undelivered: {counted(len(undelivered), 'revision')}, the last by `{undelivered[-1]['stage']}`. "
        findings.append(finding_of("undelivered", message + undelivered[-1]["message"])._asdict())
    return {
        "feature_id": feature_id,
        "partition": partition.number,
        # False if the state has events that the log no longer has.
        "complete": trace.records_read >= partition.checkpoint.counts.read,
        "other_releases": other_releases(setup, trace),
        "counts": story["counts"],
        "findings": findings,
        "events": story["events"],
        "trail": story["trail"],
        "crossings": _crossings(cluster, feature_id, partition.number, last, erasures.get(feature_id)),
    }


def new_trace(feature_id: str, place: LogPartition, checkpoint: Checkpoint, rule_changes: RuleChanges) -> Trace:
    # One feature can affect another only through a full buffer, a watermark made of events, a reference, or by
    # being forgotten.
    alone = not (checkpoint.tallies.get("overflow") or checkpoint.tallies.get("forgotten")) and not any(
        rules.delay_ms is not None or rules.references for _, rules in rule_changes
    )
    return Trace(feature_id, place, rule_changes, alone=alone)


def other_releases(setup: Setup | None, trace: Trace) -> list[str]:
    """The other releases that processed the traced events. Their rules may have differed from this release's."""
    return setup.other_releases(min(trace.entries)) if setup and trace.entries else []


def releases_text(releases: list[str]) -> str:
    return (
        f"Release {' and '.join(releases)} has worked on some of these events. They are explained under the rules of "
        f"{VERSION}, so outcomes and revision numbers may differ."
    )


def own_letters(
    cluster: Cluster, feature_id: str, letters: Iterable[tuple[int, Letter]], erasures: Erasures
) -> list[tuple[int, Letter]]:
    erased = ErasedLetters(cluster, erasures)
    return [pair for pair in letters if feature_of(pair[1]) == feature_id and not erased.has(*pair)]


def story_of(
    cluster: Cluster,
    trace: Trace,
    checkpoint: Checkpoint,
    letters: list[tuple[int, Letter]],
    erasures: Erasures,
    last: int,
) -> Report:
    """The traced feature's `counts`, `events` and `trail`, with no erased data of its own or of a reference."""
    if (erased := erasures.get(trace.feature_id)) is not None:
        trace.forget(erased)
    entries = [trace.entries[offset] for offset in sorted(trace.entries)]
    entries += _refused_elsewhere(trace, [pair for pair in letters if not is_undelivered(cluster.settings, pair[1])])
    counts = Counter(entry.outcome for entry in entries)
    entries = sorted([*entries, *trace.tombstones], key=lambda entry: entry.arrived_ms)
    # The entries' log clock started where the replay did, which may be after the start of the log.
    replayed = trace.engine.checkpoint
    checkpoint = replace(checkpoint, clock_ms=replayed.clock_ms, append_ms=replayed.append_ms)
    lines = map(ErasedLines(erasures).shown, (revision_line(*message) for message in trace.trail))
    return {
        "counts": dict(counts.most_common()),
        "events": [_row(entry, checkpoint) for entry in entries[-last:]],
        "trail": [from_json(line) for line in lines if line is not None][-last:],
    }


def explain_text(report: Report) -> str:
    name, events, total = printable(report["feature_id"]), report["events"], sum(report["counts"].values())
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in report["counts"].items())
    lines = [f"{name}, on partition {report['partition']}: {counted(total, 'event')} ({outcomes})."]
    if not total and events:
        lines = [f"{name}, on partition {report['partition']}: no event since it was erased."]
    elif not total:
        lines = [f"The log has no event of {name} on its partition, {report['partition']}: check the id and `name`."]
    if not report["complete"]:
        lines.append(LOG_TRIMMED)
    if report["other_releases"]:
        lines.append(releases_text(report["other_releases"]))
    lines += [printable(finding["message"]) for finding in report["findings"]]
    if sum(row["outcome"] not in ("expired", "erased") for row in events) < total:
        lines.append(f"These are the last {len(events):,}: raise --last for more.")
    if events:
        rows = [
            (_offset_text(row, report), row["arrived_at"], row["observed_at"], f"{row['outcome']}: {row['reason']}")
            for row in events
        ]
        lines += ["", *table(("offset", "arrived", "observed", "outcome"), rows)]
    if crossings := report["crossings"]:
        crossed = [(c["revision"], c["observed_at"], c["crossing"], c["fence"], c["cause"]) for c in crossings]
        lines += ["", *table(("revision", "observed", "crossing", "fence", "cause"), crossed)]
    return "\n".join(lines)


def _crossings(cluster: Cluster, feature_id: str, partition: int, last: int, erased: Erased | None) -> list[Report]:
    """The feature's last crossings. They are read from their topic, since the log may no longer have the fences."""
    topic = cluster.topic_if_any("crossings")
    if topic is None:
        return []
    records = cluster.read_to_end(topic, cluster.start_offsets(topic, [partition]), stable=True)
    own = deque((record.value() for record in records if record.key() == feature_id.encode()), maxlen=last)
    names = "revision", "observed_at", "crossing", "cause", "entered_at"
    crossings = [from_json(value or b"") for value in own]
    crossings = [one for one in crossings if erased is None or one["revision"] > erased.revision]
    return [{name: one[name] for name in names} | {"fence": one["fence"]["id"]} for one in crossings]


def _offset_text(row: Report, report: Report) -> str | None:
    """The offset as --from takes it, with its partition where that is not the feature's."""
    if row["offset"] is None:
        return None
    return str(row["offset"]) if row["partition"] == report["partition"] else f"{row['partition']}:{row['offset']}"


def _replay(cluster: Cluster, feature_id: str, partition: PartitionStatus, setup: Setup | None) -> Trace:
    events, number = cluster.topic("events"), partition.number
    rule_changes = setup.history if setup else [(0, cluster.settings.rules)]
    trace = new_trace(feature_id, events.log_partition(number), partition.checkpoint, rule_changes)
    position = min(max(partition.start, partition.position), partition.end)
    for batch, _ in read_range(cluster.settings, events.name, number, partition.start, position):
        trace.read(batch)
    end = min(partition.end, cluster.end_offsets(events, stable=True)[number])
    for batch, _ in read_range(cluster.settings, events.name, number, position, end):
        trace.note_unread(batch)
    return trace


def _refused_elsewhere(trace: Trace, dead_letters: list[tuple[int, Letter]]) -> Iterator[TracedRecord]:
    """The feature's records that never reached its partition, because a way in or another partition rejected them."""
    for written_ms, record in dead_letters:
        partition, offset = (record["partition"], record["offset"]) if record["stage"] == "core" else (None, None)
        if offset not in trace.entries or partition != trace.engine.place.partition:
            message, code = record["message"], record["reason"]
            yield TracedRecord("rejected", partition, offset, written_ms, detail=message, reason_code=code)


def _row(entry: TracedRecord, checkpoint: Checkpoint) -> Report:
    late = late_ms(entry)
    return {
        "partition": entry.partition,
        "offset": entry.offset,
        "arrived_at": instant_ms(entry.arrived_ms),
        "observed_at": instant(entry.event.observed_ns) if entry.event else None,
        "op": OP_NAMES[entry.event.op] if entry.event and entry.outcome != "expired" else None,
        "outcome": entry.outcome,
        "reason": reason(entry, checkpoint),
        "rejected_as": entry.reason_code,
        "revision": entry.revision,
        "late_seconds": None if late is None else late / 1000,
        "released_by": entry.released_by,
        "held_until": instant_ms(due_ms(entry, checkpoint)),
    }
