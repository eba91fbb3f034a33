"""`dead-letters`: reading refused records, and counting them by reason."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from ...core.formats.codecs import from_json
from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, read
from ...text import counted, instant_ms, printable, table
from .. import Report
from .record import Letter


def read_letters(
    cluster: Cluster, start: str = "start", reasons: Iterable[str] = ()
) -> tuple[Iterator[tuple[int, Letter]], Offsets]:
    """The letters of these reasons or of all, each with the time at which it was written; and where they end."""
    topic, wanted = cluster.topic("dead-letter"), set(reasons)
    starts = cluster.resolve_offsets(topic, start)
    ends = cluster.end_offsets(topic, stable=True)
    messages = chain.from_iterable(read(cluster.settings, topic.name, starts, ends))
    every = ((message.timestamp()[1], from_json(message.value() or b"")) for message in messages)
    return ((pair for pair in every if not wanted or pair[1]["reason"] in wanted), ends)


def count_letters(letters: Iterable[tuple[int, Letter]]) -> Report:
    """The commonest reason first, each with its latest letter's sentence."""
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
