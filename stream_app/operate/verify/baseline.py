"""Where `verify` starts if a replay from offset 0 cannot give the state: at a commit of the changelog.

The changelog's records up to a checkpoint are the table at that commit, unless the log cleaner has removed some of them
in favour of later ones. A finished cleaning leaves only one checkpoint in the part that it has cleaned, so the first
checkpoint is never used. But a cleaning that is still running removes the oldest rows first, and nothing shows that.
So a baseline is known to be *intact* only in these cases, and only then is a difference proof of a fault:

- The commit is younger than min.compaction.lag.ms, so the cleaner has not looked at any later record.
- The changelog has never been compacted.
- The commit was the latest one after the rest of the changelog had been read.
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from confluent_kafka import Message

from ...core.engine import Engine
from ...core.state.stored import CHECKPOINT_KEY, Change
from ...errors import StreamAppError, UsageError
from ...instance.latest_table import read_latest_table
from ...instance.topic_ids import commit_of
from ...kafka.clients import CLOCK_SKEW_MS
from ...kafka.cluster import Cluster
from ...kafka.reading import read
from ...runtime.partition.rows import WholeRows
from ...runtime.partition.store import Store
from ...runtime.partition.transactions import BARRIER_KEY
from ..backup.files import Backup, BackupFolder


class Candidates(NamedTuple):
    """The commits in one partition of the changelog at which a check may start. The latest always qualifies."""

    after_offset: int  # At this offset of the changelog, the state moved to its current log or its current `state`.
    position_min: int = 0  # A commit that had read less of the log is skipped.
    must_be_intact: bool = False


class Baseline(NamedTuple):
    offset: int  # Of the commit's checkpoint in the changelog.
    at_ms: int
    position: int
    is_intact: bool
    is_backup: bool = False


class _CrossingKey(msgspec.Struct):
    id: str
    revision: int
    cause: str


class BaselineLoader:
    """Fills an empty store with the table of one commit."""

    def __init__(self, cluster: Cluster, number: int, store: Store) -> None:
        self._cluster, self._number, self._store = cluster, number, store
        self._changelog = cluster.topic("changelog")
        self._log_start, _ = cluster.offset_range(cluster.topic("events"), number)

    def load(self, candidates: Candidates) -> Baseline:
        """Load the earliest of the candidates from which the log can be replayed."""
        (start, _), last = self._cluster.offset_range(self._changelog, self._number), self._last()
        for index, message in enumerate(self._restore(start, _offset(last))):
            checkpoint, ids = commit_of(message)
            position = checkpoint.position or 0
            # Until `repair` has refilled the whole table, its commits do not carry the changelog's id.
            is_complete = not checkpoint.is_busy and (ids is None or ids.changelog == self._changelog.id)
            is_wanted = _offset(message) > candidates.after_offset and position >= candidates.position_min
            if index and is_complete and is_wanted and position >= self._log_start:
                at_ms = message.timestamp()[1]
                is_young = at_ms > self._changelog.compactable_until_ms()
                if is_young or not candidates.must_be_intact:
                    return Baseline(_offset(message), at_ms, position, is_young or self._was_never_compacted())
        return self._load_latest(last)

    def _load_latest(self, previous: Message) -> Baseline:
        """Continue from the checkpoint `previous` to the latest one."""
        last = read_latest_table(self._cluster, self._number, self._write, _offset(previous))
        name, (checkpoint, _) = f"Partition {self._number} of {self._cluster.settings.name}", commit_of(last)
        if checkpoint.position is not None and checkpoint.position < self._log_start:
            raise StreamAppError(f"{name} has lost unread events to retention: run `stream-app repair`.")
        if checkpoint.is_busy:
            raise StreamAppError(f"{name} is in the middle of a record: let a worker finish it, and verify again.")
        return Baseline(_offset(last), last.timestamp()[1], checkpoint.position or self._log_start, True)

    def _write(self, changes: list[Change]) -> None:
        """Write whole rows, and remove the parts that the store has of their earlier versions."""
        self._store.write(WholeRows(self._store).split(changes, sys.maxsize))

    def _restore(self, start: int, end: int) -> Iterator[Message]:
        """Write this range of the changelog to the store, and yield each checkpoint as soon as the store is at it."""
        rows = {}
        for messages in self._read(start, end):
            for message in messages:
                rows[message.key() or b""] = message.value()
                if message.key() == CHECKPOINT_KEY:
                    self._store.write(rows.items())
                    rows.clear()
                    yield message
            self._store.write(rows.items())
            rows.clear()

    def _was_never_compacted(self) -> bool:
        """Whether the first commit is still complete. Any cleaning would have begun by removing a part of it."""
        expected = 0
        for messages in self._read(*self._cluster.offset_range(self._changelog, self._number)):
            for message in messages:
                if message.offset() != expected or message.key() == CHECKPOINT_KEY:
                    return message.offset() == expected
                expected += 2 if message.key() == BARRIER_KEY else 1  # A barrier is followed by its marker.
        return False

    def _read(self, start: int, end: int) -> Iterator[list[Message]]:
        return read(self._cluster.settings, self._changelog.name, {self._number: start}, {self._number: end})

    def _last(self) -> Message:
        return self._cluster.last_records(CHECKPOINT_KEY, [self._number])[self._number]


def load_backup(cluster: Cluster, number: int, store: Store, folder: BackupFolder, backup: Backup) -> Baseline:
    """Fill an empty store with a backup's table. Raises unless the log and `state` continue from that."""
    log, saved = cluster.topic("events"), backup.partitions[number]
    position, (start, end) = saved.checkpoint.position, cluster.offset_range(log, number)
    if backup.state_id not in (None, cluster.topic("state").id):
        fault = "is from before `state` was repaired"
    elif not start <= (position := start if position is None else position) <= end:
        fault = f"is at an offset that partition {number} of {log.name} no longer has"
    elif saved.checkpoint.is_busy:
        fault = f"has partition {number} in the middle of a record"
    else:
        for rows in folder.read_rows(saved.files):
            store.write(rows)
        return Baseline(-1, saved.committed_ms, position, True, is_backup=True)
    raise UsageError(f"{folder} {fault}: verify from a newer backup.")


def _offset(message: Message) -> int:
    return message.offset() or 0


def first_crossing_after(cluster: Cluster, baseline: Baseline, engine: Engine, end: int) -> int | None:
    """The offset of the first crossing after the baseline, or `end` if there is none.

    Returns None if retention may have removed that crossing. The engine must be at the baseline.
    """
    topic, number = cluster.topic("crossings"), engine.place.partition
    start = cluster.offsets_at(topic, baseline.at_ms - CLOCK_SKEW_MS)[number]
    oldest, _ = cluster.offset_range(topic, number)
    has_earlier = oldest == 0 or start > oldest
    for messages in read(cluster.settings, topic.name, {number: start}, {number: end}):
        for message in messages:
            if _is_after(message, baseline, engine):
                return message.offset() if has_earlier else None
            has_earlier = True
        engine.features.flush([])
    return end if has_earlier else None


def _is_after(message: Message, baseline: Baseline, engine: Engine) -> bool:
    try:
        crossing = msgspec.json.decode(message.value() or b"", type=_CrossingKey)
    except ValueError:
        return True  # The comparison then reports the malformed record.
    revision = engine.revision_of(crossing.id)
    if crossing.revision == revision and crossing.cause == "fence_changed":  # A fence change makes no new revision.
        return message.timestamp()[1] > baseline.at_ms
    return crossing.revision > revision
