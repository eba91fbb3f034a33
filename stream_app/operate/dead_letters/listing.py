"""Reads the dead letters, and counts them by reason."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator

from confluent_kafka import Message

from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, read_records
from ...text import counted, instant_ms, printable, table
from .. import Report
from .record import Letter, letter_of

log = logging.getLogger(__name__)


def read_letters(
    cluster: Cluster, start: str = "start", reasons: Iterable[str] = ()
) -> tuple[Iterator[tuple[int, Letter]], Offsets]:
    """Returns the dead letters, each with the time it was written, and the end offsets. No `reasons` means all."""
    topic, wanted = cluster.topic("dead-letter"), set(reasons)
    starts = cluster.resolve_offsets(topic, start)
    ends = cluster.end_offsets(topic, stable=True)
    letters = _letters_among(read_records(cluster.settings, topic.name, starts, ends))
    return ((pair for pair in letters if not wanted or pair[1]["reason"] in wanted), ends)


def _letters_among(messages: Iterable[Message]) -> Iterator[tuple[int, Letter]]:
    skipped, last = 0, ""
    for message in messages:
        if letter := letter_of(message.value()):
            yield message.timestamp()[1], letter
        else:
            skipped, last = skipped + 1, f"{message.partition()}:{message.offset()} of {message.topic()}"
    if skipped:
        log.warning("Left out %s that stream-app did not write, such as %s.", counted(skipped, "record"), last)


def count_letters(letters: Iterable[tuple[int, Letter]]) -> Report:
    """Count by reason, the most frequent first. Each reason shows the message of its latest dead letter."""
    stages: dict[str, Counter[str]] = {}
    latest: dict[str, tuple[int, str]] = {}
    for written_ms, letter in letters:
        reason = letter["reason"]
        stages.setdefault(reason, Counter())[letter["stage"]] += 1
        if written_ms >= latest.get(reason, (0,))[0]:
            latest[reason] = written_ms, letter["message"]
    reasons = [
        {"reason": reason, "count": found.total(), "stages": dict(found)}
        | {"latest_at": instant_ms(latest[reason][0]), "message": latest[reason][1]}
        for reason, found in sorted(stages.items(), key=lambda item: (-item[1].total(), item[0]))
    ]
    return {"total": sum(found.total() for found in stages.values()), "reasons": reasons}


def counts_text(report: Report) -> str:
    if not report["total"]:
        return "No dead letters."
    rows = [
        (row["reason"], row["count"], ", ".join(sorted(row["stages"])), row["latest_at"]) for row in report["reasons"]
    ]
    header = "reason", "count", "refused by", "latest"
    lines = [f"{counted(report['total'], 'dead letter')}.", "", *table(header, rows)]
    return "\n".join([*lines, "", *(printable(f"{row['reason']}: {row['message']}") for row in report["reasons"])])
