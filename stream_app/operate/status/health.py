"""Turns an `InstanceReport` into findings. There is no I/O here, and the current time comes from the report."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import asdict

from ...core.rules import Rules
from ...core.state.stored import Checkpoint
from ...text import counted, partitions_text, setting_text, span
from .event_findings import event_findings
from .finding import Finding, finding_of
from .inspection import RECENT_MS, InstanceReport, PartitionStatus
from .polls import poll_warnings
from .reducers import reducer_warnings
from .services import service_warnings


def diagnose(instance: InstanceReport, stall_ms: int) -> list[Finding]:
    """Everything that is wrong, with causes before their effects. A healthy instance gets one finding that says so."""
    if name := instance.resized_into:
        message = f"Ended: {instance.name} was resized into {name}. Give that name to the workers and the consumers."
        return [finding_of("resized", message)]
    if damage := list(_damage_findings(instance)):
        return damage  # Any other finding would be an effect of the damage, with a remedy that cannot work.
    recent = recent_counts(instance)
    findings = [*_progress_findings(instance, stall_ms), *_silent_sources(instance, stall_ms)]
    findings += _fence_findings(instance)
    findings += [finding_of(*fault) for fault in instance.archive_faults]
    findings += poll_warnings(instance.polls, instance.now_ms)
    findings += service_warnings(instance.services, instance.now_ms)
    findings += reducer_warnings(instance.reducers, RECENT_MS)
    rules = next((partition.checkpoint.rules for partition in instance.partitions if partition.checkpoint.rules), None)
    findings += event_findings(recent, instance.stale_causes, rules)
    if undelivered := instance.undelivered:
        message = (
            f"Undelivered: a sink or a queue gave up on {counted(undelivered.total(), 'recent revision')} "
            f"({', '.join(f'{reason} {count:,}' for reason, count in undelivered.most_common(3))}). "
            "`stream-app dead-letters` says why."
        )
        findings.append(finding_of("undelivered", message))
    return findings or [_healthy(instance)]


def recent_counts(instance: InstanceReport) -> Counter[str]:
    """The recent outcomes and tallies of all partitions, including the records that the ways in refused."""
    recent: Counter[str] = Counter()
    for partition in instance.partitions:
        recent += _counters(partition.checkpoint) - _counters(partition.earlier)
    for reason, count in instance.refused_by_ways_in.items():
        recent.update({"read": count, "rejected": count, f"rejected.{reason}": count})
    return recent


def slowest_sources(rules: Rules | None, latest: dict[str, tuple[int, int]]) -> list[str]:
    """The sources that hold the watermark back. Empty if only `max_wait` is meant to release held events."""
    if rules is None or not (rules.sources or rules.max_wait_ms is None):
        return []
    sources = rules.sources or ("",)
    if never := [source for source in sources if source not in latest]:
        return never
    lowest = min(latest[source][0] for source in sources)
    return [source for source in sources if latest[source][0] == lowest]


def source_text(source: str) -> str:
    return f"source `{source}`" if source else "the source"


def _counters(checkpoint: Checkpoint) -> Counter[str]:
    return Counter(asdict(checkpoint.counts) | checkpoint.tallies)


def _damage_findings(instance: InstanceReport) -> Iterator[Finding]:
    if (damage := instance.damage) is not None:
        if damage.miscount:
            yield finding_of("partition_count", damage.miscount)
        yield from (finding_of("topic_lost", sentence) for sentence in damage.losses())


def _progress_findings(instance: InstanceReport, stall_ms: int) -> Iterator[Finding]:
    partitions, now_ms = instance.partitions, instance.now_ms
    if lost := [p.number for p in partitions if not p.start <= p.position <= p.end]:
        yield finding_of(
            "position_lost",
            f"Position lost: the log no longer has the next record of {partitions_text(lost)}, because retention "
            "deleted it or the topic was made again. Run `stream-app repair` to continue with the remaining records.",
        )
    if not instance.workers:
        lag, held = sum(p.lag for p in partitions), sum(p.checkpoint.counts.held for p in partitions)
        yield finding_of(
            "no_worker",
            f"No worker is running, with {counted(lag, 'record')} unread and {held:,} held: "
            "start one with `stream-app worker`.",
        )
        return
    waiting = [p for p in partitions if not p.restoring and _overdue_ms(p, now_ms) > stall_ms]
    if stalled := [p for p in waiting if now_ms - (p.committed_ms or 0) > stall_ms and not instance.rebalancing]:
        yield finding_of(
            "stalled",
            f"Stalled: work on {partitions_text(p.number for p in stalled)} has waited "
            f"{span(max(_overdue_ms(p, now_ms) for p in stalled))} with no commit. "
            "Read the worker's log, and restart it if it hangs.",
        )
    if restoring := [p for p in partitions if p.restoring]:
        since_ms = min(p.committed_ms or now_ms for p in restoring)
        yield finding_of(
            "restoring",
            f"Restoring the state of {partitions_text(p.number for p in restoring)} from the changelog, for "
            f"{span(max(0, now_ms - since_ms))} so far. Events wait in the log until that is done.",
        )
    if instance.rebalancing:
        yield finding_of("rebalancing", "Rebalancing: events wait while the partitions are reassigned to the workers.")
    elif behind := [p for p in waiting if p not in stalled]:
        remedy = "add workers" if instance.workers < len(partitions) else "give the workers faster cores"
        yield finding_of(
            "falling_behind",
            f"Falling behind: {counted(sum(p.lag for p in behind), 'record')} unread, the oldest for "
            f"{span(max(_overdue_ms(p, now_ms) for p in behind))}. If that does not shrink, {remedy}.",
        )


def _fence_findings(instance: InstanceReport) -> Iterator[Finding]:
    """Compare only the partitions with no lag, since a load of fences reaches the partitions one after another."""
    caught_up = [p.checkpoint for p in instance.partitions if not p.lag and p.checkpoint.rules is not None]
    if len({(checkpoint.fences, checkpoint.fences_digest) for checkpoint in caught_up}) > 1:
        yield finding_of(
            "fences_differ",
            "Fences differ: the partitions do not all have the same fences, as after an interrupted load. "
            "Run `stream-app fences load` again; `stream-app fences list` shows them.",
        )


def _overdue_ms(partition: PartitionStatus, now_ms: int) -> int:
    """How long the oldest unread record has waited, or else how long the oldest held event has been due."""
    if partition.unread_since_ms is not None:
        return now_ms - partition.unread_since_ms
    rules, since_ms = partition.checkpoint.rules, partition.checkpoint.oldest_held_since_ms
    if rules is None or rules.max_wait_ms is None or since_ms is None:
        return 0
    return partition.clock_at(now_ms) - since_ms - rules.max_wait_ms


def _silent_sources(instance: InstanceReport, stall_ms: int) -> Iterator[Finding]:
    silent: dict[str, list[tuple[PartitionStatus, int | None]]] = {}
    for partition in instance.partitions:
        checkpoint = partition.checkpoint
        for source in slowest_sources(checkpoint.rules, checkpoint.punctuations) if checkpoint.counts.held else ():
            last = checkpoint.punctuations.get(source)
            quiet_ms = None if last is None else partition.clock_at(instance.now_ms) - last[1]
            if quiet_ms is None or quiet_ms > stall_ms:
                silent.setdefault(source, []).append((partition, quiet_ms))
    for source, waiting in sorted(silent.items()):
        quiet = [quiet_ms for _, quiet_ms in waiting if quiet_ms is not None]
        since = f"has been silent for {span(max(quiet))}" if len(quiet) == len(waiting) else "has sent no punctuation"
        held = sum(partition.checkpoint.counts.held for partition, _ in waiting)
        rules = waiting[0][0].checkpoint.rules
        assert rules is not None
        until = "it punctuates"
        if rules.max_wait_ms is not None:
            until += f" or `max_wait` ({setting_text(rules.max_wait_ms)}) passes"
        remedy = (
            f"Restart it, run `stream-app punctuate TIME --source {source}`, or take it out of `sources`."
            if source
            else "Run `stream-app punctuate TIME`, or set `max_wait`."
        )
        yield finding_of(
            "silent_source",
            f"Held back: {source_text(source)} {since}, so {counted(held, 'event')} will wait until {until}. {remedy}",
        )


def _healthy(instance: InstanceReport) -> Finding:
    holding = [partition.checkpoint for partition in instance.partitions if partition.checkpoint.counts.held]
    lag = sum(partition.lag for partition in instance.partitions)
    message = (
        f"Healthy: {counted(instance.workers, 'worker')} keeping up, with {counted(lag, 'record')} unread "
        f"and {sum(checkpoint.counts.held for checkpoint in holding):,} held."
    )
    if sources := sorted(
        {source for checkpoint in holding for source in slowest_sources(checkpoint.rules, checkpoint.punctuations)}
    ):
        message += f" The watermark waits for {' and '.join(map(source_text, sources))}."
    return finding_of("healthy", message)
