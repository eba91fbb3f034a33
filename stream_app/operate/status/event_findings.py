"""The findings that follow from the counts of recent events."""

from collections import Counter
from collections.abc import Iterator

from ...core.faults import Reason
from ...core.rules import Rules
from ...text import counted
from ...ways_in.snapshots.advice import advice_on_ties
from .finding import Finding, finding_of

# Stale or rejected events give a warning once they are this fraction of the recent events.
_WARNING_SHARE = 0.01


def event_findings(recent: Counter[str], stale_causes: Counter[str], rules: Rules | None) -> Iterator[Finding]:
    events = max(1, sum(recent[name] for name in ("applied", "duplicate", "stale", "rejected")))
    failed = recent[f"rejected.{Reason.INTERNAL_ERROR}"]
    if errors := failed + recent["internal_error"]:
        yield finding_of(
            "internal_error",
            f"Internal error: stream-app recently failed {counted(errors, 'time')} on a record or a feature, and "
            "continued. Report the traceback in the log, with `stream-app dead-letters --reason internal_error`.",
        )
    if recent["overflow"]:
        yield finding_of(
            "buffer_full",
            f"Buffer full: {counted(recent['overflow'], 'recent event')} had to be released early, which can make "
            "others stale. Raise `max_held` or `max_held_size`, or lower `max_wait`.",
        )
    if withheld := recent["stays_overflow"]:
        yield finding_of(
            "too_many_fences",
            f"Too many fences: {counted(withheld, 'recent enter')} went unpublished, since a feature was inside as "
            "many fences as it can be. Remove fences that overlap, or split the feature.",
        )
    if bad := recent["bad_expires"]:
        yield finding_of(
            "bad_expires",
            f"Unreadable expiry: in {counted(bad, 'recent revision')} the value of `expires_field` is not a time, and "
            "is ignored. Correct the source, or the setting.",
        )
    if recent["forwarded"]:
        yield finding_of(
            "wrong_partitioner",
            f"Wrong partitioner: {counted(recent['forwarded'], 'recent event')} came on the wrong partition, and "
            "forwarding delays them. Key each by its feature id, and set `partitioner=murmur2_random` in librdkafka "
            "producers.",
        )
    if future := recent[f"rejected.{Reason.FUTURE_TIME}"]:
        yield finding_of(
            "wrong_clock",
            f"Wrong clock: {counted(future, 'recent event')} dated more than `max_future` ahead, and so rejected. "
            "`stream-app analyze` names the features: correct their clocks or `timezone`.",
        )
    if recent["rejected"] - future - failed >= _WARNING_SHARE * events:
        reasons = [(name.partition(".")[2], n) for name, n in recent.most_common() if name.startswith("rejected.")]
        yield finding_of(
            "many_rejected",
            f"Many rejected: {recent['rejected']:,} of {counted(events, 'recent event')} "
            f"({', '.join(f'{reason} {count:,}' for reason, count in reasons[:3])}). "
            "`stream-app dead-letters` gives the remedy for each reason.",
        )
    if rules and (advice := advice_on_ties(recent, rules.ties)):
        yield finding_of("many_ties", advice)
    if recent["stale"] >= _WARNING_SHARE * events:
        top = "; ".join(f"{count:,} {cause}" for cause, count in stale_causes.most_common(3))
        latest = f"Of the latest {stale_causes.total():,}: {top}. " if top else ""
        yield finding_of(
            "many_stale",
            f"Many stale: {recent['stale']:,} of {counted(events, 'recent event')} came after a newer one had been "
            f"published. {latest}`stream-app analyze` recommends a `max_wait`, and names wrong clocks.",
        )
