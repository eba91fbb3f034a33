"""A worker's task for one partition: it takes the partition over, then processes and commits the fetched batches.

Each task runs on its own thread, so that one partition's commit does not delay the others.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from itertools import chain
from typing import NamedTuple, Protocol

from ...core.engine import CACHE_BYTES_MAX, Engine
from ...core.formats.schemas import TICK
from ...core.records import Record, RecordCursor
from ...core.result import Result
from ...core.rules import Rules
from ...core.state.stored import Checkpoint, read_json
from ...errors import Interrupted, StreamAppError
from ...instance.origin import Origin, check_live, stored_origin
from ...instance.resizes import check_not_resized, stored_successor
from ...instance.stored_rows import stored_rules
from ...kafka.cluster import Cluster
from ...kafka.sizes import message_bytes_needed
from ...kafka.topic_config import check_size
from ...kafka.topics import Topic, sized_to
from ...settings import Settings
from ..partition.committer import PartitionCommitter
from ..partition.store import Store
from .stats import PartitionStats
from .ticks import TickTimer

log = logging.getLogger(__name__)

_IDLE_S = 1.0
_LOG_PROGRESS_S = 5.0
# How many batches may be pending, shared among a worker's tasks. All of a task's pending batches go into one commit,
# which writes a feature once however often it changed.
_WAITING_BATCHES = 72
# Only one task at a time computes a batch and hands it to its producer. More tasks would only take turns at the GIL,
# each with a batch in memory.
_computing = threading.Lock()


class TaskClock(Protocol):
    def monotonic(self) -> float: ...
    def time(self) -> float: ...


class TaskOwner(Protocol):
    """What a task needs from its `Worker`."""

    settings: Settings
    cluster: Cluster
    clock: TaskClock
    wake_fetch: Callable[[], None]

    def open_partition(self, number: int) -> AbstractContextManager[PartitionCommitter]: ...
    def events_topic(self) -> Topic: ...
    def offset_range(self, topic: Topic, number: int) -> tuple[int, int]: ...
    def tick(self, number: int) -> None: ...
    def warn_once(self, warning: str) -> None: ...
    def on_fault(self, task: "PartitionTask", error: Exception) -> None: ...


class Batch(NamedTuple):
    """The committed records of a partition from offset `start` up to `end`. Markers and aborted records leave gaps."""

    task: "PartitionTask"
    assignment: int
    parts: list[Iterable[Record]]  # Each part can be iterated only once.
    start: int
    end: int


class PartitionTask:
    def __init__(self, worker: TaskOwner, number: int) -> None:
        self.number = number
        self.stats = PartitionStats()
        self.start_offset: int | None = None  # Where fetching resumes after a rebalance. None during the takeover.
        self.ended = False  # The task has been told to stop.
        self.closed = threading.Event()  # The task has stopped, and has closed its store.
        self.woken = threading.Event()  # The task was given a batch, or told to stop, since its last step.
        self._worker, self._clock = worker, worker.clock
        self._inbox: deque[Batch] = deque()
        self._lock = threading.Lock()  # Guards the next two fields.
        self._assignment = 0  # How many times the group has assigned the partition to this task.
        self._in_transit = 0  # Batches of this assignment that are fetched and not yet in the inbox.
        self._waiting_max = self._cache_bytes_max = 0  # This task's shares of the worker's limits.
        self._position = 0  # The offset after the last batch that was taken from the inbox.
        self._timer = TickTimer()
        self._logged_at = self._clock.monotonic()

    @property
    def has_room(self) -> bool:
        return self._in_transit + len(self._inbox) < self._waiting_max

    def on_assigned(self, task_count: int) -> None:
        """A rebalance may lose batches in transit, so the task refuses all of them, and they are fetched again."""
        with self._lock:
            self._assignment += 1
            self._in_transit = 0
            self._cache_bytes_max = CACHE_BYTES_MAX // task_count
            self._waiting_max = max(2, _WAITING_BATCHES // max(4, task_count))

    def new_batch(self, parts: list[Iterable[Record]], start: int, end: int) -> Batch:
        with self._lock:
            self._in_transit += 1
            return Batch(self, self._assignment, parts, start, end)

    def give(self, batch: Batch) -> None:
        with self._lock:
            if batch.assignment == self._assignment:
                self._inbox.append(batch)
                self._in_transit -= 1
                self.start_offset = batch.end
                self.woken.set()

    def end(self) -> None:
        """Ask the task to stop after its current commit."""
        self.ended = True
        self.woken.set()

    def run(self) -> None:
        for sleep_s in self.steps():
            self.woken.wait(sleep_s)

    def steps(self) -> Iterator[float]:
        """Run the task one step at a time. After each step, yield how many seconds it may sleep unless it is woken."""
        try:
            with self._worker.open_partition(self.number) as partition:
                self._take_over(partition)
                with partition.naming_the_offset():
                    while not self.ended:
                        yield self._step(partition)
        except Exception as error:
            self._worker.on_fault(self, error)
        finally:
            self.closed.set()

    def _take_over(self, partition: PartitionCommitter) -> None:
        settings, began_at = self._worker.settings, self._clock.monotonic()
        events = self._worker.events_topic()

        def new_engine(store: Store) -> Engine:
            check_live(stored_origin(store), settings.name)
            if successor := stored_successor(store):
                check_not_resized(self._worker.cluster, successor)
            return Engine(store, _rules(store, events, settings), events.log_partition(self.number))

        self._check_not_ended()
        partition.take_over(new_engine, self._on_progress)
        position = self._check_position(events, partition.engine.checkpoint.position)
        origin = stored_origin(partition.store)
        self.stats.offset_metadata = events.id if origin is not None and origin.predates_log else ""
        # An empty commit stores the rules and the start offset before anything is published under them.
        result, commit_began_at = next(partition.process([], position)), self._clock.monotonic()
        partition.commit(result, None if origin else Origin(events.name, events.id))
        self._note_commit(result, commit_began_at)
        log.info(
            "Partition %d is ready at offset %d with %d events held, after reading %d changelog offsets in %.1f s.",
            *(self.number, position, partition.engine.checkpoint.counts.held),
            *(self.stats.restored, self._clock.monotonic() - began_at),
        )
        self.start_offset = self._position = position
        self._worker.wake_fetch()

    def _step(self, partition: PartitionCommitter) -> float:
        self.woken.clear()
        partition.engine.features.set_bound(self._cache_bytes_max)
        if not self._inbox and not partition.engine.busy:
            return 0 if self.ended else self._idle(partition.engine)
        now, machine_s = self._clock.monotonic(), self._clock.time()
        unread = RecordCursor(self._take_waiting())
        self._process(partition, unread)
        if last := unread.last:
            self._timer.note_record(now=now, age_s=machine_s - last.timestamp / 1000, is_tick=last.value == TICK)
        return 0

    def _take_waiting(self) -> Iterator[Record]:
        """Empty the inbox, and move the position past its batches. Each part is freed as soon as it has been read."""
        was_full = not self.has_room
        parts: deque[Iterable[Record]] = deque()
        for _ in range(len(self._inbox)):
            batch = self._inbox.popleft()
            if batch.start != self._position:
                raise Interrupted(f"the records from offset {self._position} to {batch.start} did not reach it")
            parts += batch.parts
            batch.parts.clear()
            self._position = batch.end
        if was_full:
            self._worker.wake_fetch()
        return chain.from_iterable(parts.popleft() for _ in range(len(parts)))

    def _process(self, partition: PartitionCommitter, unread: RecordCursor) -> None:
        while True:
            with ExitStack() as computing:
                computing.enter_context(_computing)
                if self.ended:
                    return
                result = partition.next_result(unread, self._position)
                computing.callback(result.revisions.clear)  # By then the producer has its own copy of the revisions.
                began_at = self._clock.monotonic()
                partition.commit(result, on_sent=computing.close)
            self._note_commit(result, began_at)
            if not partition.has_work(unread):  # Checked outside the lock, so as not to wait for other tasks' batches.
                return

    def _idle(self, engine: Engine) -> float:
        """Append a tick if a held event or a timer is due. Returns how many seconds to sleep."""
        if self._position < (self.stats.end_offset or 0):
            return _IDLE_S  # The records that are still to come will move the log clock.
        now = self.stats.progressed_at = self._clock.monotonic()
        wait_s = self._timer.wait_s(now, engine.due_in_ms())
        if wait_s == 0:
            self._timer.note_sent(now)
            self._worker.tick(self.number)
        return min(wait_s or _IDLE_S, _IDLE_S)

    def _note_commit(self, result: Result, began_at: float) -> None:
        stats = self.stats
        stats.progressed_at = self._clock.monotonic()
        stats.commit_seconds.observe(stats.progressed_at - began_at)
        stats.checkpoint = checkpoint = read_json(result.changes[-1][1] or b"", Checkpoint)
        for since_ms, count in result.held_since_ms.items():
            stats.held_seconds.observe((checkpoint.clock_ms - since_ms) / 1000, count)
        for warning in result.warnings:
            self._worker.warn_once(warning)

    def _on_progress(self, restored: int, total: int) -> None:
        self._check_not_ended()
        stats, now = self.stats, self._clock.monotonic()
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
        """The offset to read next. Raises if the log no longer has it."""
        start, end = self._worker.offset_range(events, self.number)
        if position is None:
            if start:
                log.warning("Partition %d starts at offset %d: retention has removed the rest.", self.number, start)
            return start
        if position < start:
            fault = f"Retention has removed offsets {position} to {start - 1} of"
        elif position > end:
            fault = f"Offsets {end} to {position - 1}, which were read, are gone from"
        else:
            return position
        raise StreamAppError(
            f"{fault} partition {self.number} of {events.name}: run `stream-app repair` to continue with what is left."
        )


def _rules(store: Store, events: Topic, settings: Settings) -> Rules:
    """The rules for this partition. Refuses topics that shrank, since a stored feature may need the earlier size."""
    sized = sized_to(settings, events)
    if sized is not settings and (earlier := stored_rules(store)) is not None:
        check_size(events, message_bytes_needed(min(earlier.max_record_bytes, settings.max_record_size)))
    return sized.rules
