"""Proves that `state` is what a clean replay of the log gives. It writes nothing to Kafka, and the workers may run."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ...core.engine import Engine
from ...core.records import Message
from ...core.state.stored import History
from ...errors import StreamAppError
from ...kafka.cluster import Cluster
from ...kafka.reading import format_offsets, read, read_range
from ...kafka.topics import Topic
from ...settings import Settings
from ..partition.origin import ORIGIN_KEY, Origin
from ..partition.store import RocksStore
from .comparison import Comparison, Difference, Published, compare
from .process_pool import Report

# The broker's clock, and the worker's that stamped the record, may be ahead of ours.
_SKEW_MS = 300_000


@dataclass(frozen=True)
class Check:
    """One partition's part. Everything in `state` before `state_end` came from the log before `log_end`."""

    settings: Settings
    log: Topic
    state: Topic
    number: int
    history: History
    committed: int  # The revisions of the records before this offset are all published.
    log_end: int
    state_start: int
    state_end: int


def plan_checks(cluster: Cluster) -> list[Check]:
    settings, log, state = cluster.settings, cluster.topic("events"), cluster.topic("state")
    # In this order, since workers may be moving all of them.
    checkpoints = cluster.checkpoints()
    state_ends, log_ends = cluster.end_offsets(state), cluster.end_offsets(log)
    setups, state_starts = cluster.setups(), cluster.start_offsets(state)
    _check_repeatable(cluster, log)
    committed = {
        number: max(0, found.last_offset) if found.leaving or found.fan_out else found.position or 0
        for number, found in checkpoints.items()
    }
    return [
        Check(
            *(settings, log, state, number, setups[number].history if number in setups else [(0, settings.rules)]),
            committed=committed.get(number, 0),
            log_end=log_ends[number] if number in setups else 0,
            state_start=state_starts[number],
            state_end=state_ends[number],
        )
        for number in range(log.partitions)
    ]


def run_check(check: Check, folder: Path, report: Report) -> Comparison | str:
    """The counts if all agrees, or else the first difference."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch, closing(RocksStore(Path(scratch))) as store:
        try:
            published = _published(check, check.state_start, check.state_end)
            found = compare(published, _replayed(check, store, report), check.state_start)
            if found.unexplained:  # What replaced them may have been published since the check began.
                end = Cluster(check.settings).end_offsets(check.state, [check.number])[check.number]
                for later in _published(check, check.state_end, end):
                    found.unexplained.pop(later.message[0], None)
            for message in found.unexplained.values():
                raise Difference("a feature's last revision is missing", None, message)
        except Difference as difference:
            return f"In partition {check.number} of {check.state.name}, {difference}"
    return found


def _replayed(check: Check, store: RocksStore, report: Report) -> Iterator[tuple[Message, bool]]:
    engine = Engine(store, check.history[-1][1], check.log.log_partition(check.number), history=check.history)
    for start, end, is_committed in (0, check.committed, True), (check.committed, check.log_end, False):
        for records, reached in read_range(check.settings, check.log.name, check.number, start, end):
            for result in engine.results(records, reached):
                store.write(result.changes)
                yield from ((message, is_committed) for message in result.revisions)
            report(min(reached, check.committed))


def _published(check: Check, start: int, end: int) -> Iterator[Published]:
    lag_ms = int(check.state.config["min.compaction.lag.ms"])
    for messages in read(check.settings, check.state.name, {check.number: start}, {check.number: end}):
        settled_ms = time.time() * 1000 - lag_ms + _SKEW_MS
        for message in messages:
            record = message.key(), message.value(), message.headers() or None
            yield Published(message.offset() or 0, record, message.timestamp()[1] <= settled_ms)  # type: ignore[arg-type]


def _check_repeatable(cluster: Cluster, log: Topic) -> None:
    name = cluster.settings.name
    for origin in cluster.last_values(ORIGIN_KEY, Origin).values():
        if origin.replay is not None:
            raise StreamAppError(
                f"{name} cannot be verified, since its state began in {origin.replay.topic} and not in its "
                "own log: verify the instance that it was replayed from."
            )
    if any((starts := cluster.start_offsets(log)).values()):
        raise StreamAppError(
            f"{name} cannot be verified, since retention has removed the start of {log.name} (the earliest "
            f'offsets left are {format_offsets(starts)}): an instance with `retention = "forever"` always can.'
        )
