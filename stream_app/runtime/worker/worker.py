"""Starts and stops a worker's tasks as its group assigns partitions, and recovers from their faults."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from functools import cached_property

from confluent_kafka import KafkaException, Producer

from ...core.faults import CorruptState, IncompatibleState
from ...core.formats.schemas import TICK
from ...errors import Interrupted, StreamAppError, TransientError
from ...instance.topic_ids import VITAL, loss_text
from ...kafka.batching import has_shrunk
from ...kafka.clients import DEADLINE_S, describe, is_forbidden, new_admin, new_producer, with_notes
from ...kafka.cluster import Cluster, TopicMissing
from ...kafka.retry import BackOff
from ...kafka.topics import Topic
from ...settings import Settings
from ..partition.committer import PartitionCommitter, open_partition
from .stats import WorkerStats
from .task import PartitionTask, TaskClock

log = logging.getLogger(__name__)

# The worker exits after this many consecutive faults.
_FAULTS_MAX = 30
_SHRUNK_PAUSE_S = 0.2
# How long an ended task may take to close: longer than the deadlines of all the calls that one of its steps makes.
_END_S = 6 * DEADLINE_S
_WARNINGS_MAX = 1000
# Faults that are logged without a traceback.
_EXPECTED = (KafkaException, Interrupted, TransientError)


class Worker:
    """A worker's tasks. The app sets `cluster` and `shut_down`, and the fetcher sets `wake_fetch` and `rejoin`."""

    cluster: Cluster
    clock: TaskClock = time

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.stats = WorkerStats(settings)
        # By partition. The dictionary is replaced and never mutated, so any thread may read it.
        self.tasks: dict[int, PartitionTask] = {}
        self.failure: Exception | None = None
        self.wake_fetch: Callable[[], None] = lambda: None
        self.rejoin: Callable[[float], None] = lambda after_s: None
        self.shut_down: Callable[[], None] = lambda: None
        self._lock = threading.Lock()
        self._started: list[PartitionTask] = []  # Includes tasks of earlier assignments that may not have closed yet.
        self._back_off = BackOff()
        self._warned: set[str] = set()

    def on_assigned(self, partitions: Iterable[int]) -> None:
        """A task whose partition stays keeps running. If another worker had it meanwhile, the next commit fails."""
        numbers = sorted(partitions)
        with self._lock:
            for number, task in self.tasks.items():
                if number not in numbers:
                    task.end()
            kept = {number: task for number, task in self.tasks.items() if not task.ended}
            new = {number: PartitionTask(self, number) for number in numbers if number not in kept}
            self.tasks = dict(sorted((kept | new).items()))
            self._started = [task for task in (*self._started, *new.values()) if not task.closed.is_set()]
            self.stats.partitions = {number: task.stats for number, task in self.tasks.items()}
            self.stats.assigned = True
            log.info("This worker has partitions %s.", numbers)
            for task in self.tasks.values():
                task.on_assigned(len(numbers))
            for task in new.values():
                self.start(task)

    def on_revoked(self) -> None:
        """End the takeovers that are in progress, since one that continued might lock out the partition's next task."""
        with self._lock:
            self._unassign(task for task in self.tasks.values() if task.start_offset is None)

    def stop(self) -> None:
        with self._lock:
            self._unassign(self.tasks.values())
        self.wait_for_closing()

    def closing(self) -> list[PartitionTask]:
        """The tasks that have been ended, and may still have a commit in flight or a store open."""
        return [task for task in self._started if task.ended and not task.closed.is_set()]

    def wait_for_closing(self) -> None:
        deadline = self.clock.monotonic() + _END_S
        for task in self.closing():
            if not task.closed.wait(max(0, deadline - self.clock.monotonic())):
                self.fail(StreamAppError(f"Partition {task.number} is stuck: check the disk, and start again."))

    def on_fault(self, task: PartitionTask | None, error: Exception) -> None:
        """After a fault of a task or of the fetcher, nothing in memory is trusted, so every task is replaced."""
        if isinstance(error, TopicMissing) and error.role in VITAL:  # The topic existed when the worker started.
            error = StreamAppError(loss_text(self.settings, error.role))
        if _is_final(error):
            self.fail(error)
            return
        with self._lock:
            if not self.stats.assigned or (task is not None and task.ended):
                # In a rebalance, the partition's next task may lock this one out. That is routine.
                if task is not None:
                    task.end()
                return
            self._unassign(self.tasks.values())
            self.reconnect()
            # A retry with smaller batches does not count as a failure. Batches can shrink only a few times in a row.
            pause_s = _SHRUNK_PAUSE_S if has_shrunk(error) else self._back_off.note_failure(self.clock.monotonic())
            self.stats.recoveries += 1
        cause = describe(error) if isinstance(error, KafkaException) else str(error) or type(error).__name__
        if self._back_off.failures > _FAULTS_MAX:
            text = f"{_FAULTS_MAX} tries in a row failed, the last with this: {cause}."
            self.fail(StreamAppError(with_notes(text, error)))
            return
        where = "Fetching" if task is None else f"Partition {task.number}"
        is_expected = task is None or isinstance(error, _EXPECTED)
        text = with_notes(f"{where} failed ({cause}); starting over from the last commit.", error)
        log.warning("%s", text, exc_info=not is_expected and error)
        self.rejoin(pause_s)

    def fail(self, error: Exception) -> None:
        if self.failure is None:
            self.failure, self.stats.has_failed = error, True
            self.shut_down()

    def warn_once(self, warning: str) -> None:
        if warning not in self._warned and len(self._warned) < _WARNINGS_MAX:
            self._warned.add(warning)
            log.warning("%s", warning)

    def _unassign(self, tasks_to_end: Iterable[PartitionTask]) -> None:
        self.stats.assigned, self.stats.partitions = False, {}
        for task in tasks_to_end:
            task.end()

    # The methods below are the only use that the worker and its tasks make of threads, Kafka and the disk. The
    # simulation in the tests overrides them.

    def start(self, task: PartitionTask) -> None:
        threading.Thread(target=task.run, name=f"partition-{task.number}", daemon=True).start()

    def reconnect(self) -> None:
        """Replace the admin client, whose metadata may be outdated. If that fails, the next takeover says why."""
        with suppress(StreamAppError, KafkaException):
            self.cluster = Cluster(self.settings, new_admin(self.settings))

    def open_partition(self, number: int) -> AbstractContextManager[PartitionCommitter]:
        return open_partition(self.cluster, number)

    def events_topic(self) -> Topic:
        return self.cluster.topic("events")

    def offset_range(self, topic: Topic, number: int) -> tuple[int, int]:
        return self.cluster.offset_range(topic, number)

    def tick(self, number: int) -> None:
        """Append a tick, outside any transaction and without waiting. If the tick is lost, the task sends another."""
        self._tick_producer.produce(self.settings.topic("events"), TICK, partition=number)
        self._tick_producer.poll(0)

    @cached_property
    def _tick_producer(self) -> Producer:
        config = {"enable.idempotence": False, "linger.ms": 0, "message.timeout.ms": 5000, "compression.type": "none"}
        return new_producer(self.settings, config, [self.settings.topic("events")])


def _is_final(error: Exception) -> bool:
    if isinstance(error, TransientError):
        return False
    return isinstance(error, StreamAppError | IncompatibleState | CorruptState | OSError) or is_forbidden(error)
