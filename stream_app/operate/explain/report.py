"""`explain`: what became of one feature's events, from the log and the stored rules. It needs no running worker."""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain

from ...core.event import OP_NAMES
from ...core.formats.codecs import from_json
from ...core.formats.messages import revision_line
from ...core.state.stored import Checkpoint, Erased
from ...kafka.clients import partition_of
from ...kafka.cluster import Cluster
from ...kafka.erasures import stored_erasures
from ...kafka.reading import read, read_range
from ...text import counted, instant, instant_ms, printable, table
from .. import Report
from ..dead_letters.erased import ErasedLetters
from ..dead_letters.listing import read_letters
from ..dead_letters.record import Letter, feature_of
from ..status.finding import finding_of
from ..status.health import diagnose
from ..status.snapshot import PartitionStatus, take_snapshot
from .reasons import due_ms, late_ms, reason
from .trace import Entry, Trace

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


def explain(cluster: Cluster, feature_id: str, *, last: int) -> Report:
    """The report, with the `last` events in arrival order."""
    snapshot = take_snapshot(cluster)
    partition = snapshot.partitions[partition_of(feature_id.encode(), len(snapshot.partitions))]
    trace = _replay(cluster, feature_id, partition)
    erasures = stored_erasures(cluster, [partition.number])
    erased, erased_letters = erasures.get(feature_id), ErasedLetters(cluster, erasures)
    letters, _ = read_letters(cluster)
    dead_letters = [pair for pair in letters if feature_of(pair[1]) == feature_id and not erased_letters.has(*pair)]
    if erased is not None:
        trace.forget(erased)
    outputs = cluster.settings.topic("state"), cluster.settings.topic("crossings")
    undelivered = [dead_letter for _, dead_letter in dead_letters if dead_letter["topic"] in outputs]
    entries = [trace.entries[offset] for offset in sorted(trace.entries)]
    entries += _refused_elsewhere(trace, [pair for pair in dead_letters if pair[1]["topic"] not in outputs])
    counts = Counter(entry.outcome for entry in entries)
    entries = sorted([*entries, *trace.tombstones], key=lambda entry: entry.arrived_ms)
    findings = [
        finding._asdict()
        for finding in diagnose(snapshot, cluster.settings.stall_after)
        if finding.level != "ok"
        and (not entries or (finding.code in _DELAY_CODES and (counts["held"] or counts["unread"])))
    ]
    if undelivered:
        message = f"Undelivered: {counted(len(undelivered), 'revision')}, the last by `{undelivered[-1]['stage']}`. "
        findings.append(finding_of("undelivered", message + undelivered[-1]["message"])._asdict())
    return {
        "feature_id": feature_id,
        "partition": partition.number,
        # False if the state has events that the log no longer has.
        "complete": trace.records_read >= partition.checkpoint.counts.read,
        "counts": dict(counts.most_common()),
        "findings": findings,
        "events": [_row(entry, partition.checkpoint) for entry in entries[-last:]],
        "trail": [from_json(revision_line(*message)) for message in trace.trail][-last:],
        "crossings": _crossings(cluster, feature_id, partition.number, last, erased),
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
        lines.append(
            "The log no longer has its earliest records, so the first outcomes and revision numbers may differ."
        )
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
    """From their topic, since the log may no longer have the records that set the fences."""
    topic = cluster.find_topic(cluster.settings.topic("crossings"))
    if topic is None:
        return []
    starts, ends = cluster.start_offsets(topic, [partition]), cluster.end_offsets(topic, [partition], stable=True)
    records = chain.from_iterable(read(cluster.settings, topic.name, starts, ends))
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


def _replay(cluster: Cluster, feature_id: str, partition: PartitionStatus) -> Trace:
    events, number = cluster.topic("events"), partition.number
    setup = cluster.setups().get(number)
    history = setup.history if setup else [(0, cluster.settings.rules)]
    # One feature can affect another only through a full buffer, a watermark made of events, or a reference.
    alone = not partition.checkpoint.tallies.get("overflow") and not any(
        rules.delay_ms is not None or rules.references for _, rules in history
    )
    trace = Trace(feature_id, events.log_partition(number), history, alone=alone)
    position = min(max(partition.start, partition.position), partition.end)
    for batch, _ in read_range(cluster.settings, events.name, number, partition.start, position):
        trace.read(batch)
    end = min(partition.end, cluster.end_offsets(events, stable=True)[number])
    for batch, _ in read_range(cluster.settings, events.name, number, position, end):
        trace.note_unread(batch)
    return trace


def _refused_elsewhere(trace: Trace, dead_letters: list[tuple[int, Letter]]) -> Iterator[Entry]:
    """The feature's records that never reached its partition: those refused by a way in, or on another partition."""
    for written_ms, record in dead_letters:
        partition, offset = (record["partition"], record["offset"]) if record["stage"] == "core" else (None, None)
        if offset not in trace.entries or partition != trace.engine.place.partition:
            message, code = record["message"], record["reason"]
            yield Entry("rejected", partition, offset, written_ms, detail=message, reason_code=code)


def _row(entry: Entry, checkpoint: Checkpoint) -> Report:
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
