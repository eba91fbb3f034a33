"""What `status` shows of the reducers: each one's lag, corrections and errors."""

from collections.abc import Iterator, Sequence

from ...instance.reducers import reduce_checkpoints
from ...kafka.clients import now_ms, suppress_forbidden
from ...kafka.cluster import Cluster
from ...kafka.topics import Topic
from ...text import counted, span, table
from .. import Report
from .finding import Finding, finding_of

_COUNTS = ("published", "corrections", "errors")


def reducer_rows(cluster: Cluster, state: Topic) -> list[Report]:
    checkpoints = {}
    with suppress_forbidden():
        checkpoints = reduce_checkpoints(cluster)
    if not checkpoints:
        return []
    firsts = cluster.start_offsets(state)
    positions = {
        number: max(first, one.position or 0) for number, first in firsts.items() if (one := checkpoints.get(number))
    }
    unread_ms, rows = cluster.next_timestamps(state, positions), []
    for name in sorted({name for one in checkpoints.values() for name in one.reducers}):
        own = {number: one for number, one in checkpoints.items() if name in one.reducers}
        records = [one.reducers[name] for one in own.values()]
        failed = max(records, key=lambda record: record.last_error_ms)
        row: Report = {"reducer": name, "version": max(record.version for record in records)}
        row["lag_seconds"] = max(0, *(now_ms() - unread_ms.get(number, now_ms()) for number in own)) / 1000
        row["waiting"] = sum(one.waiting for one in own.values())
        row |= {count: sum(getattr(record, count) for record in records) for count in _COUNTS}
        row["last_error"] = failed.last_error or None
        row["last_error_seconds"] = max(0, now_ms() - failed.last_error_ms) / 1000 if failed.last_error else None
        rows.append(row)
    return rows


def reducer_warnings(rows: Sequence[Report], recent_ms: int) -> Iterator[Finding]:
    for row in rows:
        if row["last_error"] and row["last_error_seconds"] * 1000 < recent_ms:
            yield finding_of(
                "reducer_failed",
                f"Reducer failed: {row['reducer']} has skipped {counted(row['errors'], 'call')}, the last for a "
                f"{row['last_error']}. `stream-app dead-letters` says why. Correct it, and raise its version.",
            )


def reducer_lines(rows: Sequence[Report]) -> list[str]:
    counts = ("waiting", *_COUNTS)
    cells = [[row["reducer"], row["version"], span(row["lag_seconds"] * 1000), *map(row.get, counts)] for row in rows]
    return ["", *table(("reducer", "version", "lag", *counts), cells)] if rows else []
