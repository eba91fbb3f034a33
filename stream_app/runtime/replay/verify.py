"""Proves that `state` is what a clean replay of the log gives. It writes nothing to Kafka, and the workers may run."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka.admin import AdminClient

from ...core.engine import Engine
from ...core.records import Message
from ...core.state.setup import History
from ...errors import StreamAppError
from ...kafka.checkpoints import last_values, read_checkpoints, read_setups
from ...kafka.clients import connect
from ...kafka.reading import end_offsets, format_offsets, read, read_range, start_offsets
from ...kafka.topics import Topic, existing_topic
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


def plan_checks(settings: Settings, admin: AdminClient) -> list[Check]:
    log, state, changelog = (existing_topic(settings, role, admin) for role in ("events", "state", "changelog"))
    # In this order, since workers may be moving all of them.
    checkpoints = read_checkpoints(settings, admin, changelog)
    state_ends, log_ends = end_offsets(admin, state), end_offsets(admin, log)
    setups, state_starts = read_setups(settings, admin, changelog), start_offsets(admin, state)
    _check_repeatable(settings, admin, log, changelog)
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
                end = end_offsets(connect(check.settings), check.state, [check.number])[check.number]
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


def _check_repeatable(settings: Settings, admin: AdminClient, log: Topic, changelog: Topic) -> None:
    for origin in last_values(settings, admin, changelog, ORIGIN_KEY, Origin).values():
        if origin.replay is not None:
            raise StreamAppError(
                f"{settings.name} cannot be verified, since its state began in {origin.replay.topic} and not in its "
                "own log: verify the instance that it was replayed from."
            )
    if any((starts := start_offsets(admin, log)).values()):
        raise StreamAppError(
            f"{settings.name} cannot be verified, since retention has removed the start of {log.name} (the earliest "
            f'offsets left are {format_offsets(starts)}): an instance with `retention = "forever"` always can.'
        )
