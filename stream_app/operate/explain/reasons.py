"""The sentence that says why an event had its outcome."""

from ...core.event import DELETE, Event
from ...core.formats.times import NS_PER_MS
from ...core.state.stored import Checkpoint
from ...text import instant, instant_ms, setting_text, span, wait_above
from ..status.health import slowest_sources, source_text
from ..status.staleness import AHEAD_MS, FAR_OFF_MS
from .trace import TracedRecord

_DUPLICATE_OF = {
    "held": "an event that was still held",
    "state": "an event that is part of the state",
    "recent": "an event that gave one of the last revisions",
}
_STRATEGIES = {"replace": "", "reset": ", a reset", "patch": ", a patch"}


def reason(entry: TracedRecord, checkpoint: Checkpoint) -> str:
    """`checkpoint` is the partition's latest. It shows what a held event is waiting for."""
    event = entry.event
    if entry.outcome == "unread":
        return "it is in the log, and no worker has read it yet"
    if entry.outcome == "unknown":
        return "its outcome depends on earlier events, which were not read"
    if entry.outcome == "erased":
        return f"revision {entry.revision}, a tombstone: all that is dated up to {entry.detail} is gone"
    if entry.outcome == "rejected" or event is None:
        return entry.detail
    if entry.outcome == "expired" and entry.rules:
        why = f"no event was applied for expire_after ({setting_text(entry.rules.expire_after_ms)})"
        if entry.detail == "expires_field":
            why = f"the time in its property `{entry.rules.expires_field}` had come"
        return f"revision {entry.revision}, a tombstone: {why}"
    if entry.outcome == "duplicate":
        parts = [f"it repeats {_DUPLICATE_OF.get(entry.detail, 'an earlier event')}"]
    elif entry.outcome == "stale":
        parts = _stale(entry, event)
    elif entry.outcome == "held":
        parts = [_waiting(entry, event, checkpoint)]
    else:
        parts = _applied(entry, event)
    if entry.tie and entry.rules:
        parts.append(f'it {entry.tie} a tie with an event of the same time, by ties = "{entry.rules.ties}"')
    if entry.repairs:
        parts.append(f"its geometry was repaired ({entry.repairs})")
    if (ahead_ms := _ahead_ms(entry)) > AHEAD_MS:
        parts.append(f"wrong clock: it is dated {span(ahead_ms)} after its own arrival")
    return "; ".join(parts)


def late_ms(entry: TracedRecord) -> int | None:
    """How long after the first newer event this one arrived, on the log clock."""
    if entry.event is None or entry.newer is None or entry.newer.event is None:
        return None
    return entry.event.held_since_ms - entry.newer.event.held_since_ms


def due_ms(entry: TracedRecord, checkpoint: Checkpoint) -> int | None:
    """The broker's time by which a held event will be released: when it or a newer event has waited `max_wait`."""
    first = (entry.newer or entry).event
    if entry.outcome != "held" or first is None or checkpoint.rules is None or checkpoint.rules.max_wait_ms is None:
        return None
    return (checkpoint.append_ms or 0) + first.held_since_ms + checkpoint.rules.max_wait_ms - checkpoint.clock_ms


def _applied(entry: TracedRecord, event: Event) -> list[str]:
    how = _STRATEGIES.get(entry.detail, f", by strategy {entry.detail}")
    deleted = ", deleted" if event.op == DELETE else ""
    parts = [f"revision {entry.revision}{deleted}{how}"]
    if (late := late_ms(entry)) is not None:
        parts.append(f"arrived {span(late)} after a newer event")
    waited = span((entry.left_clock_ms or 0) - event.held_since_ms)
    if entry.released_with is not None:
        parts.append(f"released after {waited}, ahead of the newer event at offset {entry.released_with.offset}")
    elif entry.released_by == "max_wait" and entry.rules and entry.rules.max_wait_ms == 0:
        parts.append("released at once, as max_wait is 0s")
    elif entry.released_by is not None:
        parts.append(f"released after {waited} by {_release_cause(entry)}")
    return parts


def _release_cause(entry: TracedRecord) -> str:
    if entry.released_by == "watermark":
        named = " and ".join(source_text(source) for source in entry.last_sources if source)
        return f"the watermark at {instant(entry.watermark_ns)}" + (f", from {named}" if named else "")
    causes = {"max_held": "a full buffer", "version": "being next in line", "reset": "a reset"}
    return causes.get(entry.released_by or "", "max_wait")


def _stale(entry: TracedRecord, event: Event) -> list[str]:
    late, left = late_ms(entry), entry.left_newer
    if entry.detail == "forget_after":
        return ["its id is unknown, and it is no newer than a feature that forget_after has removed"]
    if late is None or left is None or left.event is None:
        return ["newer events, or the edits that are kept, already cover all that it says"]
    parts = [f"arrived {span(late)} after a newer event"]
    wait_ms = entry.rules.max_wait_ms if entry.rules else None
    if left.released_by == "watermark":
        parts.append(f"{_release_cause(left)} had released that, so no max_wait would have kept it: punctuate later")
    elif left.released_by == "version":
        parts.append("that version had left as next in line, so no max_wait would have kept it")
    elif left.released_by == "max_held" and (wait_ms is None or late < wait_ms):
        parts.append("a full buffer had released that early: a higher max_held would have kept it")
    else:
        parts.append(f"a max_wait of {setting_text(wait_above(late))} would have kept it")
    behind_ms = (left.event.observed_ns - event.observed_ns) / NS_PER_MS
    if (ahead_ms := _ahead_ms(left)) > AHEAD_MS:
        parts.append(f"wrong clock: the event at offset {left.offset} is dated {span(ahead_ms)} after its own arrival")
    if behind_ms - late - max(0, ahead_ms) > FAR_OFF_MS:
        parts.append(
            f"it is dated {span(behind_ms)} before the event at offset {left.offset}: a backlog, or a wrong clock"
        )
    return parts


def _waiting(entry: TracedRecord, event: Event, checkpoint: Checkpoint) -> str:
    rules, latest = checkpoint.rules, checkpoint.punctuations
    assert rules is not None
    wanted = ["the versions before it"] if rules.order_by == "version" else []
    if slowest := slowest_sources(rules, latest):
        behind = [s for s in rules.sources or ("",) if s not in latest or latest[s][0] < event.observed_ns]
        names = [
            f"{source_text(s)} ({f'now at {instant(latest[s][0])}' if s in latest else 'silent so far'})"
            for s in behind or slowest
        ]
        wanted.append(f"{' and '.join(names)} to punctuate {instant(event.observed_ns) if behind else 'again'}")
    until = 'with no limit, as max_wait is "never"'
    if (due := due_ms(entry, checkpoint)) is not None:
        until = f"until {instant_ms(due)}, when max_wait ({setting_text(rules.max_wait_ms)}) ends"
    return f"it waits for {', or for '.join(wanted) or 'older events of its feature'}, {until}"


def _ahead_ms(entry: TracedRecord) -> float:
    """How far the event is dated after its own arrival."""
    return 0 if entry.event is None else entry.event.observed_ns / NS_PER_MS - entry.arrived_ms
