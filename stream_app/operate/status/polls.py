"""The findings and the table that `status` shows for polled feeds."""

from collections.abc import Iterator, Sequence

from ...kafka.topics import DAY_MS
from ...text import instant_ms, span, table
from ...ways_in.poll.reports import FeedReports
from .. import Report
from .finding import Finding, finding_of

# A feed is overdue after this many intervals with no success, plus the time that one slow poll may take.
_MISSED_POLLS, _SLOW_POLL_MS = 3, 60_000
# A poller that has been silent for this long after its next poll was due counts as retired.
_RETIRED_MS = 7 * DAY_MS


def poll_warnings(feeds: Sequence[FeedReports], now_ms: int) -> Iterator[Finding]:
    for feed in feeds:
        latest, success = feed.latest, feed.success
        if latest.every_ms is None or now_ms - latest.at_ms > latest.every_ms + _RETIRED_MS:
            continue
        name = f"{latest.host} (source `{latest.source}`)" if latest.source else latest.host
        waited_ms = None if success is None else now_ms - success.at_ms
        since = "has had no success" if waited_ms is None else f"last succeeded {span(waited_ms)} ago"
        due_ms = _MISSED_POLLS * latest.every_ms
        if latest.failure and (waited_ms is None or waited_ms > due_ms):
            yield finding_of("poll_failing", f"Poll failing: the poll of {name} {since}. {latest.failure}")
        elif waited_ms is not None and waited_ms > due_ms + _SLOW_POLL_MS:
            remedy = "Start `stream-app poll` again, or run it with --once to retire it."
            yield finding_of("poll_overdue", f"Poll overdue: the poll of {name} {since}. {remedy}")


def poll_rows(feeds: Sequence[FeedReports], now_ms: int) -> list[Report]:
    return [
        {
            "feed": feed.latest.host,
            "source": feed.latest.source,
            "every_seconds": feed.latest.every_ms and feed.latest.every_ms / 1000,
            "last_success": feed.success and instant_ms(feed.success.at_ms),
            "last_success_seconds": feed.success and max(0, now_ms - feed.success.at_ms) / 1000,
            "failure": feed.latest.failure,
        }
        for feed in feeds
    ]


def poll_lines(rows: Sequence[Report]) -> list[str]:
    cells = [
        [
            row["feed"],
            row["source"],
            span(row["every_seconds"] * 1000) if row["every_seconds"] else "stopped",
            f"{span(row['last_success_seconds'] * 1000)} ago" if row["last_success"] else "never",
            "failed" if row["failure"] else "succeeded",
        ]
        for row in rows
    ]
    return ["", *table(("polled feed", "source", "every", "last success", "last poll"), cells)] if rows else []
