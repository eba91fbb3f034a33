"""Proves that `state` is what a clean replay of the log gives. It writes nothing to Kafka, and the workers may run."""

import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Message as KafkaMessage

from ... import logs
from ...core.engine import Engine
from ...core.faults import CorruptState
from ...core.records import Message
from ...core.state.stored import CHECKPOINT_KEY, Checkpoint, History, T, read_json
from ...errors import StreamAppError
from ...kafka.cluster import Cluster
from ...kafka.reading import format_offsets, read, read_range
from ...kafka.topic_ids import REPUBLISHED_KEY, Republished
from ...kafka.topics import Topic, optional_topics
from ...settings import Settings
from ...text import counted, instant_ms, partitions_text
from ..partition.committer import log_errors, naming_the_offset
from ..partition.damage import find_damage
from ..partition.origin import ORIGIN_KEY, Origin, unfinished_replay
from ..partition.rows import WholeRows
from ..partition.store import RocksStore
from .baseline import SKEW_MS, Baseline, Candidates, Compacted, first_crossing_after, is_compacted, load_baseline
from .comparison import Difference, Published, Uncompacted, compare
from .earlier import Earlier
from .process_pool import Report

_ATTEMPTS = 3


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
    crossings_start: int
    crossings_end: int
    candidates: Candidates | None  # Set if the log does not reach back to the state's beginning.


class Verified(NamedTuple):
    equal: int
    compacted: int
    equal_before: int  # The last revisions that agree with the table from which the replay went on.
    baseline: Baseline | None
    has_crossings: bool  # False if retention has removed those that the comparison would begin with.


class _Replay:
    """The clean replay of one partition. It compares the crossings as it goes."""

    def __init__(self, check: Check, store: RocksStore, report: Report) -> None:
        self._check, self._report, self._store, self.rows = check, report, store, WholeRows(store)
        place = check.log.log_partition(check.number)
        self.engine = Engine(self.rows, check.history[-1][1], place, history=check.history)
        self.crossings: Uncompacted | None = None

    def revisions(self, first: int, last: int) -> Iterator[tuple[Message, bool]]:
        """Those of this range of the log, each with whether it is known to be committed."""
        check, engine = self._check, self.engine
        middle, name = max(first, min(check.committed, last)), f"partition {check.number} of {check.settings.name}"
        for start, end, is_committed in (first, middle, True), (middle, last, False):
            for records, reached in read_range(check.settings, check.log.name, check.number, start, end):
                with naming_the_offset(name, lambda: engine.checkpoint.position, engine):
                    for result in engine.results(records, reached):
                        log_errors(result, name)
                        self._store.write(self.rows.split(result.changes, sys.maxsize))
                        if self.crossings is not None:
                            self.crossings.check_next(result.crossings, is_committed)
                        yield from ((message, is_committed) for message in result.revisions)
                self._report(min(reached, check.committed))


def plan_checks(cluster: Cluster) -> list[Check]:
    settings, log, state = cluster.settings, cluster.topic("events"), cluster.topic("state")
    # In this order, since workers may be moving all of them.
    lasts = cluster.last_records(CHECKPOINT_KEY)
    crossings = optional_topics(settings, cluster.admin).get("crossings")
    crossings_ends = cluster.end_offsets(crossings) if crossings else {}
    state_ends, log_ends = cluster.end_offsets(state), cluster.end_offsets(log)
    setups, state_starts, log_starts = cluster.setups(), cluster.start_offsets(state), cluster.start_offsets(log)
    crossings_starts = cluster.start_offsets(crossings) if crossings else {}
    find_damage(cluster, thorough=True).raise_if_any()
    origins, marks = cluster.last_records(ORIGIN_KEY), cluster.last_records(REPUBLISHED_KEY)
    changelog = cluster.topic("changelog")
    checks = []
    for number in range(log.partitions):
        last, origin = _value(lasts.get(number), Checkpoint), _value(origins.get(number), Origin)
        mark = _value(marks.get(number), Republished)
        if origin is not None and origin.is_replaying:
            raise unfinished_replay(settings.name)
        candidates = None
        if last is not None and (log_starts[number] or (origin and (origin.replay or origin.follows_a_loss))):
            first = max((found[number].offset() or 0 for found in (origins, marks) if number in found), default=-1)
            candidates = Candidates(changelog, first, lasts[number].offset() or 0, log_starts[number])
        checks.append(
            Check(
                *(settings, log, state, number, setups[number].history if number in setups else [(0, settings.rules)]),
                committed=0 if last is None else max(0, last.last_offset) if last.is_busy else last.position or 0,
                log_end=log_ends[number] if number in setups else 0,
                state_start=state_starts[number],
                state_end=state_ends[number],
                republished=mark if mark is not None and mark.state_id == state.id else None,
                crossings_start=crossings_starts.get(number, 0),
                crossings_end=crossings_ends.get(number, 0),
                candidates=candidates,
            )
        )
    return checks


def _value(record: KafkaMessage | None, kind: type[T]) -> T | None:
    return None if record is None else read_json(record.value() or b"", kind)


def run_check(check: Check, folder: Path, report: Report) -> Verified | str:
    """What was covered if all agrees, or else the first difference."""
    logs.configure(check.settings)
    cluster = Cluster(check.settings)
    for _ in range(_ATTEMPTS):
        with tempfile.TemporaryDirectory(dir=folder) as scratch, closing(RocksStore(Path(scratch))) as store:
            try:
                return _run_once(cluster, check, store, report)
            except Difference as difference:
                return f"In partition {check.number} of {check.settings.topic(difference.role)}, {difference}"
            except Compacted:
                check = plan_checks(cluster)[check.number]
    raise StreamAppError(
        f"Kafka compacted {check.settings.topic('changelog')} under each of {_ATTEMPTS} attempts: "
        "raise its min.compaction.lag.ms, and verify again."
    )


def coverage_text(settings: Settings, partitions: Sequence[Verified]) -> str:
    equal, compacted = sum(one.equal for one in partitions), sum(one.compacted for one in partitions)
    rest = f", and {compacted:,} more have been compacted away" if compacted else ""
    lines = [f"{settings.topic('state')} agrees with a replay: {equal:,} revisions are the same{rest}."]
    if starts := {number: one.baseline for number, one in enumerate(partitions) if one.baseline}:
        offsets = format_offsets({number: start.position for number, start in starts.items()})
        features = counted(sum(partitions[number].equal_before for number in starts), "feature")
        lines.append(
            f"The log does not reach back to the beginning of {partitions_text(starts)}, so the replay began with the "
            f"changelog's state, at offsets {offsets}: it covers all since "
            f"{instant_ms(max(start.at_ms for start in starts.values()))}. Of what came before, it compared the last "
            f"revision of {features} with that state."
        )
    if skipped := [number for number, one in enumerate(partitions) if not one.has_crossings]:
        lines.append(f"The crossings of {partitions_text(skipped)} were not compared: retention has removed the first.")
    return "\n".join(lines)


def _run_once(cluster: Cluster, check: Check, store: RocksStore, report: Report) -> Verified:
    if (candidates := check.candidates) is None:
        return _compare(cluster, check, _Replay(check, store, report), None)
    baseline = load_baseline(cluster, check.number, candidates, store)
    try:
        return _compare(cluster, check, _Replay(check, store, report), baseline)
    except (Difference, CorruptState):
        if is_compacted(cluster, check.number, candidates.changelog, baseline):
            raise Compacted from None
        raise


def _compare(cluster: Cluster, check: Check, replay: _Replay, baseline: Baseline | None) -> Verified:
    log_start, crossings_start = 0, None if check.crossings_start else 0
    if baseline is not None:
        log_start = baseline.position
        if check.crossings_end:
            crossings_start = first_crossing_after(cluster, baseline, replay.engine, check.crossings_end)
    if crossings_start is not None:
        crossings = _published(check, crossings_start, check.crossings_end, "crossings")
        replay.crossings = Uncompacted("crossings", crossings)
    if baseline is None and check.republished is not None:
        log_start = check.republished.log_position
        deque(replay.revisions(0, log_start), maxlen=0)
    earlier = Earlier(check.state_start)
    if baseline is not None or check.republished is not None:
        earlier.compare(_published(check, check.state_start, check.state_end), replay.rows, replay.engine)
    replayed, absent = replay.revisions(log_start, max(log_start, check.log_end)), earlier.absent
    published = _explaining(absent, _published(check, earlier.end, check.state_end))
    found = compare(published, replayed, earlier.end, earlier.may_skip)
    if replay.crossings is not None and check.crossings_end:  # A changed fence gives crossings after the last revision.
        deque(replayed, maxlen=0)
        replay.crossings.check_ended()
    absent |= found.unexplained
    if absent:  # What replaced them may have been published since the check began.
        end = cluster.end_offsets(check.state, [check.number])[check.number]
        deque(_explaining(absent, _published(check, check.state_end, end)), maxlen=0)
    for message in absent.values():
        raise Difference("a feature's last revision is missing", None, message)
    return Verified(found.equal, found.compacted, earlier.equal, baseline, replay.crossings is not None)


def _explaining(absent: dict[bytes | None, Message], published: Iterator[Published]) -> Iterator[Published]:
    """It takes each key that it meets out of `absent`, since a later record explains why an earlier one is gone."""
    for one in published:
        if absent:
            absent.pop(one.message[0], None)
        yield one


def _published(check: Check, start: int, end: int, role: str = "state") -> Iterator[Published]:
    lag_ms = int(check.state.config["min.compaction.lag.ms"])
    for messages in read(check.settings, check.settings.topic(role), {check.number: start}, {check.number: end}):
        settled_ms = time.time() * 1000 - lag_ms + SKEW_MS
        for message in messages:
            record = message.key(), message.value(), message.headers() or None
            yield Published(message.offset() or 0, record, message.timestamp()[1] <= settled_ms)  # type: ignore[arg-type]
