"""Proves that `state` is what a clean replay of the log gives. It writes nothing to Kafka, and the workers may run."""

import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ... import logs
from ...core.engine import Engine
from ...core.records import Message
from ...core.state.stored import History
from ...errors import StreamAppError
from ...kafka.cluster import Cluster
from ...kafka.reading import format_offsets, read, read_range
from ...kafka.topic_ids import REPUBLISHED_KEY, Republished
from ...kafka.topics import Topic, optional_topics
from ...settings import Settings
from ..partition.committer import log_errors, naming_the_offset
from ..partition.damage import find_damage
from ..partition.origin import ORIGIN_KEY, Origin
from ..partition.store import RocksStore
from ..repair.published import last_revisions
from .comparison import Comparison, Difference, Published, Uncompacted, compare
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
    republished: Republished | None  # Set if `state` begins with what `repair` gave it.
    crossings_end: int | None  # None if retention has removed the first of them.


class _Replay:
    """The clean replay of one partition. It compares the crossings as it goes."""

    def __init__(self, check: Check, store: RocksStore, report: Report) -> None:
        self._check, self._report, self.store = check, report, store
        self.engine = Engine(store, check.history[-1][1], check.log.log_partition(check.number), history=check.history)
        self.crossings = Uncompacted("crossings", _published(check, 0, check.crossings_end or 0, role="crossings"))

    def revisions(self, first: int, last: int) -> Iterator[tuple[Message, bool]]:
        """Those of this range of the log, each with whether it is known to be committed."""
        check, engine = self._check, self.engine
        middle, name = max(first, min(check.committed, last)), f"partition {check.number} of {check.settings.name}"
        for start, end, is_committed in (first, middle, True), (middle, last, False):
            for records, reached in read_range(check.settings, check.log.name, check.number, start, end):
                with naming_the_offset(name, lambda: engine.checkpoint.position, engine):
                    for result in engine.results(records, reached):
                        log_errors(result, name)
                        self.store.write(result.changes)
                        if check.crossings_end is not None:
                            self.crossings.check_next(result.crossings, is_committed)
                        yield from ((message, is_committed) for message in result.revisions)
                self._report(min(reached, check.committed))


def plan_checks(cluster: Cluster) -> list[Check]:
    settings, log, state = cluster.settings, cluster.topic("events"), cluster.topic("state")
    # In this order, since workers may be moving all of them.
    checkpoints = cluster.checkpoints()
    crossings = optional_topics(settings, cluster.admin).get("crossings")
    crossings_ends = cluster.end_offsets(crossings) if crossings else {}
    state_ends, log_ends = cluster.end_offsets(state), cluster.end_offsets(log)
    setups, state_starts = cluster.setups(), cluster.start_offsets(state)
    crossings_starts = cluster.start_offsets(crossings) if crossings else {}
    _check_repeatable(cluster, log)
    marks = {
        n: mark for n, mark in cluster.last_values(REPUBLISHED_KEY, Republished).items() if mark.state_id == state.id
    }
    committed = {
        number: max(0, found.last_offset) if found.is_busy else found.position or 0
        for number, found in checkpoints.items()
    }
    return [
        Check(
            *(settings, log, state, number, setups[number].history if number in setups else [(0, settings.rules)]),
            committed=committed.get(number, 0),
            log_end=log_ends[number] if number in setups else 0,
            state_start=state_starts[number],
            state_end=state_ends[number],
            republished=marks.get(number),
            crossings_end=None if crossings_starts.get(number) else crossings_ends.get(number, 0),
        )
        for number in range(log.partitions)
    ]


def run_check(check: Check, folder: Path, report: Report) -> Comparison | str:
    """The counts if all agrees, or else the first difference."""
    logs.configure(check.settings)
    with tempfile.TemporaryDirectory(dir=folder) as scratch, closing(RocksStore(Path(scratch))) as store:
        try:
            replay, mark = _Replay(check, store, report), check.republished
            absent = {} if mark is None else _check_republished(check, mark, replay)
            state_start, log_start = (check.state_start, 0) if mark is None else (mark.state_offset, mark.log_position)
            replayed = replay.revisions(log_start, check.log_end)
            found = compare(_published(check, state_start, check.state_end, absent), replayed, state_start)
            if check.crossings_end:  # A fence that changes gives crossings after the last revision.
                deque(replayed, maxlen=0)
                replay.crossings.check_ended()
            found.unexplained.update(absent)
            if found.unexplained:  # What replaced them may have been published since the check began.
                end = Cluster(check.settings).end_offsets(check.state, [check.number])[check.number]
                for later in _published(check, check.state_end, end):
                    found.unexplained.pop(later.message[0], None)
            for message in found.unexplained.values():
                raise Difference("a feature's last revision is missing", None, message)
        except Difference as difference:
            return f"In partition {check.number} of {check.settings.topic(difference.role)}, {difference}"
    return found


def _check_republished(check: Check, mark: Republished, replay: _Replay) -> dict[bytes | None, Message]:
    """Compare the start of `state` with each feature's last revision as of the repair. Returns those that it lacks."""
    deque(replay.revisions(0, mark.log_position), maxlen=0)
    last = {one.message[0]: one for one in _published(check, check.state_start, mark.state_offset)}
    absent = {}
    for expected in last_revisions(replay.store, replay.engine):
        if (found := last.pop(expected[0], None)) is not None and found.message != expected:
            raise Difference(f"offset {found.offset} differs", found.message, expected)
        if found is None and expected[1] is not None:
            absent[expected[0]] = expected
    for found in last.values():
        if found.message[1] is not None:
            raise Difference(f"offset {found.offset} is not in the replay", found.message, None)
    return absent


def _published(
    check: Check, start: int, end: int, absent: dict[bytes | None, Message] | None = None, role: str = "state"
) -> Iterator[Published]:
    """It takes each key that it meets out of `absent`, since a later record explains why an earlier one is gone."""
    lag_ms = int(check.state.config["min.compaction.lag.ms"])
    for messages in read(check.settings, check.settings.topic(role), {check.number: start}, {check.number: end}):
        settled_ms = time.time() * 1000 - lag_ms + _SKEW_MS
        for message in messages:
            record = message.key(), message.value(), message.headers() or None
            if absent:
                absent.pop(message.key(), None)
            yield Published(message.offset() or 0, record, message.timestamp()[1] <= settled_ms)  # type: ignore[arg-type]


def _check_repeatable(cluster: Cluster, log: Topic) -> None:
    name = cluster.settings.name
    find_damage(cluster, thorough=True).raise_if_any()
    for origin in cluster.last_values(ORIGIN_KEY, Origin).values():
        if origin.replay is not None:
            raise StreamAppError(
                f"{name} cannot be verified, since its state began in {origin.replay.topic} and not in its "
                "own log: verify the instance that it was replayed from."
            )
        if origin.follows_a_loss:
            raise StreamAppError(
                f"{name} cannot be verified, since its state began in events that {log.name} has lost."
            )
    if any((starts := cluster.start_offsets(log)).values()):
        raise StreamAppError(
            f"{name} cannot be verified, since retention has removed the start of {log.name} (the earliest "
            f'offsets left are {format_offsets(starts)}): an instance with `retention = "forever"` always can.'
        )
