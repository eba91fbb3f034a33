"""Infers from its audit record why an event was stale. `explain` replays the log, and so can be more exact."""

import msgspec

from ...core.formats.times import NS_PER_MS, parse_time
from ...core.state.stored import Checkpoint
from ...text import setting_text, span

# An event dated more than this after its arrival comes from a wrong clock. A smaller gap could be the broker's clock.
AHEAD_MS = 5_000
# A gap in event time this large suggests a backlog or a wrong clock, not ordinary disorder.
FAR_OFF_MS = 30 * 60_000


class _ObservedAt(msgspec.Struct):
    observed_at: str


class _AuditOutline(msgspec.Struct):
    kind: str
    event: _ObservedAt
    before: _ObservedAt | None
    strategy: str = ""


def stale_cause(audit_record: bytes, written_ms: int, checkpoint: Checkpoint) -> str | None:
    """A phrase to follow a count, as in "3 late because ...". None for any other record than a stale event's."""
    try:
        audit, rules = msgspec.json.decode(audit_record, type=_AuditOutline), checkpoint.rules
    except (ValueError, RecursionError):  # Some other producer has put the record in the topic.
        return None
    if audit.kind != "stale" or rules is None:
        return None
    if audit.strategy == "forget_after":
        return "of unknown ids, and no newer than what `forget_after` has removed"
    if audit.before is not None and rules.order_by != "version":
        state_ms, event_ms = (parse_time(one.observed_at) // NS_PER_MS for one in (audit.before, audit.event))
        if state_ms - written_ms > AHEAD_MS:
            return "behind an event from a clock that is ahead"
        if state_ms - event_ms > FAR_OFF_MS:
            return f"dated over {span(FAR_OFF_MS)} before their feature's state (a backlog, or a clock that is behind)"
    early_watermark = "`delay` is too short" if rules.delay_ms is not None else "a source punctuates too early"
    if rules.max_wait_ms is None:
        return "of a version that had been passed" if rules.order_by == "version" else f"late because {early_watermark}"
    wait = f"late because `max_wait` ({setting_text(rules.max_wait_ms)}) is too short"
    watermark_ns = checkpoint.watermark_ns
    is_covered = watermark_ns is not None and parse_time(audit.event.observed_at) <= watermark_ns
    return f"{wait} or {early_watermark}" if is_covered else wait
