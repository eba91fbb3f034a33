"""Reads `audit` and `state` for the tasks of one assignment, and tells each task how far it has read."""

from collections import defaultdict
from collections.abc import Mapping

from confluent_kafka import Message

from ...kafka.batching import batch_limit
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, read
from ...kafka.topics import Topic
from ...ways_out.following.steps import reaches
from .task import INPUTS, ReduceTask

_RECORDS_MAX = 25_000
_PREFETCH_BYTES = 2**20
_CHECK_ENDS_MS = 1000


class Inputs:
    def __init__(self, cluster: Cluster, topics: Mapping[str, Topic], tasks: Mapping[int, ReduceTask]) -> None:
        self._cluster, self._topics, self._tasks = cluster, topics, tasks
        self._reached = {
            role: {n: one.reduction.checkpoint.offsets[role] for n, one in tasks.items()} for role in INPUTS
        }
        self._readers = {
            role: read(
                cluster.settings,
                topics[role].name,
                dict(reached),
                wait_s=0,
                records_max=_limit,
                reached=reached,
                prefetch_bytes=_PREFETCH_BYTES,
            )
            for role, reached in self._reached.items()
        }
        self._ends: dict[str, Offsets] | None = None  # As of `_ends_ms`, until they are reached.
        self._ends_ms = 0
        self.has_caught_up = False  # Whether all that existed at the start has been taken.
        self.is_behind = False

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()

    def pass_on(self) -> int:
        """Give the tasks the records that have arrived, and make the wakes that are due. Returns the records' count."""
        if not self._tasks:
            return 0
        by_task: defaultdict[int, dict[str, list[Message]]] = defaultdict(lambda: {role: [] for role in INPUTS})
        count = 0
        for role, reader in self._readers.items():
            count += len(batch := next(reader))
            for message in batch:
                by_task[message.partition() or 0][role].append(message)
        self.is_behind = self._ends is not None
        if is_due := self._ends is None and now_ms() - self._ends_ms >= _CHECK_ENDS_MS:
            self._ends_ms = now_ms()
            self._ends = {role: self._end_offsets(role, stable=True) for role in INPUTS}
        if count or is_due:
            for number, offset in self._end_offsets("events", stable=False).items():
                self._tasks[number].note_log_end(offset)
        for number, messages in by_task.items():
            self._tasks[number].take(messages)
        if self._ends is not None and all(reaches(self._reached[role], ends) for role, ends in self._ends.items()):
            self._ends, self.has_caught_up, self.is_behind = None, True, False
        if self._ends is None:
            for task in self._tasks.values():
                task.wake(self._ends_ms)
        self.is_behind |= count >= _limit()
        return count

    def _end_offsets(self, role: str, *, stable: bool) -> Offsets:
        return self._cluster.end_offsets(self._topics[role], self._tasks, stable=stable)


def _limit() -> int:
    return batch_limit(_RECORDS_MAX)
