"""A worker's ownership of one partition: a thread that takes it over, then commits whatever batches are waiting.

Each has a thread so that one partition's commit does not hold up the others.
"""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from itertools import chain
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol

from confluent_kafka.admin import AdminClient

from ...core.engine import Engine, LogPartition
from ...core.event import TICK
from ...core.records import Record, RecordCursor
from ...core.result import Result
from ...core.state.stored import Checkpoint, read_json
from ...errors import StreamAppError
from ...kafka.clients import partition_of
from ...kafka.reading import end_offsets, start_offsets
from ...kafka.topics import Topic, existing_topic
from ...settings import Settings
from ..partition.committer import PartitionCommitter
from ..partition.opening import open_partition
from ..partition.origin import Origin, stored_origin, unfinished_replay
from ..partition.store import Store
from ..partition.transactions import Interrupted
from .stats import PartitionStats
from .ticks import TickTimer

log = logging.getLogger(__name__)

_IDLE_S = 1.0
_LOG_PROGRESS_S = 5.0
# Fetches that may wait, shared among a worker's partitions. With a backlog they make one commit, which writes a
# feature once however often it changed.
_WAITING_BATCHES = 72
# Threads that computed at once would only take turns at the interpreter's lock, each with a batch in memory.
_computing = threading.Lock()


class Batch(NamedTuple):
    """The committed records of a partition from offset `start` up to `end`. Markers and aborted records leave gaps."""

    owner: "PartitionTask"
    turn: int
    parts: list[Iterable[Record]]  # Each can be read once.
    start: int
    end: int


class Host(Protocol):
    """What an owner needs of its worker. Each may be called from any thread."""

    settings: Settings
    admin: AdminClient
    wake_fetch: Callable[[], None]

    def tick(self, partition: int) -> None: ...
    def warn_once(self, warning: str) -> None: ...
    def on_fault(self, owner: "PartitionTask", error: Exception) -> None: ...


class PartitionTask:
    def __init__(self, host: Host, number: int) -> None:
        self.number = number
        self.stats = PartitionStats()
        self.start_offset: int | None = None  # Where a turn's fetches start. None until the takeover is done.
        self.ended = False
        self._host = host
        self._inbox: SimpleQueue[Batch | None] = SimpleQueue()
        self._fetched = self._given = self._taken = self._waiting_max = 0  # Batches. One thread writes each.
        self._turn = 0  # How often the group has assigned it its partition.
        self._giving = threading.Lock()
        self._timer = TickTimer()
        self._logged_at = time.monotonic()
        self.thread = threading.Thread(target=self._run, name=f"partition-{number}", daemon=True)

    @property
    def has_room(self) -> bool:
        return self._fetched - self._taken < self._waiting_max

    def begin_turn(self, owners: int) -> None:
        """A rebalance may lose the batches that are on their way, so all of those are void and are fetched again."""
        with self._giving:
            self._turn += 1
            self._fetched = self._given
            self._waiting_max = max(2, _WAITING_BATCHES // max(4, owners))

    def new_batch(self, parts: list[Iterable[Record]], start: int, end: int) -> Batch:
        """It takes up room from now on, also while it is on its way."""
        self._fetched += 1
        return Batch(self, self._turn, parts, start, end)

    def give(self, batch: Batch) -> None:
        with self._giving:
            if batch.turn == self._turn:
                self._given += 1
                self.start_offset = batch.end
                self._inbox.put(batch)

    def end(self) -> None:
        """Ask the thread to end after the commit that it is in."""
        self.ended = True
        self._inbox.put(None)

    def _run(self) -> None:
        try:
            with open_partition(self._host.settings, self._host.admin, self.number) as partition:
                self._serve(partition, self._take_over(partition))
        except Exception as error:
            self._host.on_fault(self, error)

    def _take_over(self, partition: PartitionCommitter) -> int:
        settings, began_at = self._host.settings, time.monotonic()
        events = existing_topic(settings, "events", self._host.admin)

        def new_engine(store: Store) -> Engine:
            _check_origin(stored_origin(store), events, settings)
            return Engine(
                store, settings.rules, LogPartition(events.name, self.number, events.partitions, partition_of)
            )

        self._check_not_ended()
        partition.take_over(new_engine, self._on_progress)
        position = self._check_position(events, partition.engine.checkpoint.position)
        # At once, so that the rules and the start are on record before anything is published under them.
        origin = None if stored_origin(partition.store) else Origin(events.name, events.id)
        self._commit(partition, partition.compute(lambda engine: engine.process([], position=position)), origin)
        log.info(
            "Partition %d is ready at offset %d with %d events held, after reading %d changelog offsets in %.1f s.",
            *(self.number, position, partition.engine.checkpoint.counts.held),
            *(self.stats.restored, time.monotonic() - began_at),
        )
        self.start_offset = position
        self._host.wake_fetch()
        return position

    def _serve(self, partition: PartitionCommitter, position: int) -> None:
        while not self.ended:
            batches = self._take(partition.engine, position)
            parts: deque[Iterable[Record]] = deque()
            for batch in batches:
                if batch.start != position:
                    raise Interrupted(f"the records from offset {position} to {batch.start} did not reach it")
                parts += batch.parts
                batch.parts.clear()  # Each is freed as soon as it has been read.
                position = batch.end
            if batches or partition.engine.busy:
                now, machine_s = time.monotonic(), time.time()
                unread = RecordCursor(chain.from_iterable(parts.popleft() for _ in range(len(parts))))
                self._process(partition, unread, position)
                if last := unread.last:
                    self._timer.note_record(
                        now=now, age_s=machine_s - last.timestamp / 1000, is_tick=last.value == TICK
                    )

    def _process(self, partition: PartitionCommitter, unread: RecordCursor, position: int) -> None:
        while True:
            with _computing:
                if self.ended:
                    return
                result = partition.compute(lambda engine: engine.process(unread, position=position))
            self._commit(partition, result)
            if not unread:
                return

    def _take(self, engine: Engine, position: int) -> list[Batch]:
        """The batches that are waiting. While there are none, this is what sends the ticks."""
        is_behind = position < (self.stats.end_offset or 0)
        wait_s = None if is_behind else self._timer.wait_s(time.monotonic(), engine.due_in_ms())
        batches = []
        try:
            batches.append(self._inbox.get(not engine.busy, _IDLE_S if wait_s is None else min(wait_s, _IDLE_S)))
            while not self._inbox.empty():
                batches.append(self._inbox.get())
        except Empty:
            if wait_s == 0 and not engine.busy:
                self._timer.note_sent(time.monotonic())
                self._host.tick(self.number)
            if not is_behind:
                self.stats.progressed_at = time.monotonic()
        had_room = self.has_room
        self._taken += len(batches)
        if batches and not had_room:
            self._host.wake_fetch()
        return [batch for batch in batches if batch is not None]

    def _commit(self, partition: PartitionCommitter, result: Result, origin: Origin | None = None) -> None:
        stats, began_at = self.stats, time.monotonic()
        partition.commit(result, origin)
        stats.progressed_at = time.monotonic()
        stats.commit_seconds.observe(stats.progressed_at - began_at)
        stats.checkpoint = checkpoint = read_json(result.changes[-1][1] or b"", Checkpoint)
        for since_ms, count in Counter(result.held_since_ms).items():
            stats.held_seconds.observe((checkpoint.clock_ms - since_ms) / 1000, count)
        for warning in result.warnings:
            self._host.warn_once(warning)

    def _on_progress(self, restored: int, total: int) -> None:
        self._check_not_ended()
        stats, now = self.stats, time.monotonic()
        if restored > stats.restored:
            stats.progressed_at = now
        stats.restored, stats.to_restore = restored, total
        if now - self._logged_at > _LOG_PROGRESS_S:
            self._logged_at = now
            log.info("Partition %d is restoring: %d of %d changelog offsets.", self.number, restored, total)

    def _check_not_ended(self) -> None:
        if self.ended:
            raise Interrupted("the partition was revoked")

    def _check_position(self, events: Topic, position: int | None) -> int:
        admin, name = self._host.admin, self._host.settings.name
        start = start_offsets(admin, events, [self.number])[self.number]
        if position is None:
            if start:
                log.warning("Partition %d starts at offset %d: retention has removed the rest.", self.number, start)
            return start
        if position < start:
            fault = f"Retention has removed offsets {position} to {start - 1} of"
        elif position > (end := end_offsets(admin, events, [self.number])[self.number]):
            fault = f"Offsets {end} to {position - 1}, which were read, are gone from"
        else:
            return position
        raise StreamAppError(f"{fault} partition {self.number} of {events.name}: {_start_anew(name)}")


def _check_origin(origin: Origin | None, events: Topic, settings: Settings) -> None:
    if origin is not None and origin.is_replaying:
        raise unfinished_replay(settings.name)
    if origin is not None and origin.topic_id != events.id:
        raise StreamAppError(
            f"The topic {events.name} was made again, so the stored position is void: {_start_anew(settings.name)}"
        )


def _start_anew(name: str) -> str:
    return f"go on with what is left in a new instance, by `stream-app intake --name NEW {name}.state {name}.events`."
