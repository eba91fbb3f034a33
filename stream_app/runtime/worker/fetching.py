"""Fetches from `events` for a worker's tasks. All of this module runs on the event loop of the consumer's thread."""

import asyncio
import time
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka import errors as kafka_errors
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from ...errors import StreamAppError
from ...kafka.clients import aiokafka_config
from ...settings import Settings
from . import aiokafka_patches
from .task import Batch, PartitionTask
from .worker import Worker

_KIB = 1024
# While no records come, the broker holds a fetch up to this long, and answers at the first record.
_IDLE_WAIT_MS = 500
# While records keep coming, the broker holds a fetch until it has this many bytes or `pace_ms` has passed, since each
# fetch costs a commit.
_FULL_BYTES = 256 * _KIB
_PACE_MS, _PACE_MAX_MS = 20, 200
_GROUP_OFFSETS_S = 5.0
_BLANK = 0, ""  # A group offset and its metadata that show no state.
_PAUSE_AFTER_ERROR_S = 0.1


def new_consumer(settings: Settings) -> AIOKafkaConsumer:
    if settings.kafka.uses_tokens:
        aiokafka_patches.silence_closed_connections()
    return AIOKafkaConsumer(
        client_rack=settings.kafka.client_rack,
        group_id=settings.topic("worker"),
        # A partition that stays with its worker keeps its task.
        partition_assignment_strategy=[StickyPartitionAssignor],
        enable_auto_commit=False,
        auto_offset_reset="none",
        isolation_level="read_committed",
        max_partition_fetch_bytes=_FULL_BYTES,
        session_timeout_ms=settings.session_timeout,
        # A worker learns of a rebalance from a heartbeat, so this interval adds to the time of each takeover.
        heartbeat_interval_ms=min(500, settings.session_timeout // 4),
        rebalance_timeout_ms=max(30_000, settings.session_timeout),
        request_timeout_ms=max(30_000, settings.session_timeout) + 5000,
        **aiokafka_config(settings, "worker"),
    )


def pace_ms(settings: Settings) -> int:
    """How long records are collected for one commit. The time is longer if events are held for a while anyway."""
    if settings.order_by == "version":
        return _PACE_MS
    waits_ms = [wait_ms for wait_ms in (settings.max_wait, settings.delay) if wait_ms is not None]
    return max(_PACE_MS, min([_PACE_MAX_MS, *(wait_ms // 25 for wait_ms in waits_ms)]))


class Fetcher:
    def __init__(self, worker: Worker, consumer: AIOKafkaConsumer) -> None:
        self._worker, self._consumer = worker, consumer
        self._topic = worker.settings.topic("events")
        self._pace_ms = pace_ms(worker.settings)
        # Each task's next offset to fetch. Every assignment replaces this dictionary.
        self._positions: dict[PartitionTask, int] = {}
        self._waiting: asyncio.Timeout | None = None
        loop = asyncio.get_running_loop()
        worker.wake_fetch = lambda: _call_soon(loop, self._wake)
        worker.rejoin = lambda after_s: _call_soon(loop, loop.call_later, after_s, self.rejoin)

    def on_assigned(self, partitions: list[int]) -> None:
        """A partition is paused until its task has read the start offset from the checkpoint."""
        for number in partitions:
            self._consumer.seek(TopicPartition(self._topic, number), 0)
            self._consumer.pause(TopicPartition(self._topic, number))
        self._positions = {}
        self._worker.on_assigned(partitions)

    def on_revoked(self) -> None:
        self._wake()
        self._worker.on_revoked()

    async def fetch(self) -> list[Batch]:
        """Fetch once. An error is not raised, but reported to the worker."""
        try:
            return await self._fetch()
        except Exception as error:
            self._on_error(error)
            await asyncio.sleep(_PAUSE_AFTER_ERROR_S)
            return []

    async def watch(self) -> None:
        """Track whether the coordinator is reachable, and commit group offsets, for lag tools and `find_damage`."""
        committed: dict[TopicPartition, tuple[int, str]] = {}
        committed_at = 0.0
        while True:
            await asyncio.sleep(1)
            try:
                if aiokafka_patches.is_in_touch(self._consumer):
                    self._worker.stats.in_touch_at = time.monotonic()
            except kafka_errors.KafkaError as error:
                self._on_error(error)
            offsets = {
                TopicPartition(self._topic, number): (stats.checkpoint.position or 0, stats.offset_metadata)
                for number, stats in self._worker.stats.partitions.items()
                if stats.checkpoint is not None
            }
            # A partition's first offset above 0, or with metadata, is not delayed: it shows that a changelog was lost.
            is_first = any(
                offset != _BLANK and committed.get(place, _BLANK) == _BLANK for place, offset in offsets.items()
            )
            if offsets and offsets != committed and (is_first or time.monotonic() - committed_at > _GROUP_OFFSETS_S):
                committed_at = time.monotonic()
                with suppress(kafka_errors.KafkaError, TimeoutError):
                    await asyncio.wait_for(asyncio.shield(self._commit(offsets)), _GROUP_OFFSETS_S)
                    committed = offsets

    async def _commit(self, offsets: dict[TopicPartition, tuple[int, str]]) -> None:
        with suppress(kafka_errors.KafkaError):
            await self._consumer.commit(offsets)

    async def _fetch(self) -> list[Batch]:
        consumer, positions = self._consumer, self._positions
        live = {TopicPartition(self._topic, n): task for n, task in self._worker.tasks.items() if not task.ended}
        for partition, task in live.items():
            if task.start_offset is not None and task not in positions:
                positions[task] = task.start_offset
                consumer.seek(partition, positions[task])
                consumer.resume(partition)
        wanted = {partition: task for partition, task in live.items() if task in positions and task.has_room}
        found = {}
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as self._waiting:
                # Naming no partition would fetch all of them, so a partition that does not exist is always named.
                found = await consumer.getmany(TopicPartition(self._topic, -1), *wanted, timeout_ms=_IDLE_WAIT_MS)
        self._waiting = None
        # A partition that was left out of a fetch has to wait for its answer, so keep that wait short.
        if len(wanted) < len(live):
            aiokafka_patches.set_wait(consumer, _PACE_MS * 2, _FULL_BYTES)
        elif found:
            aiokafka_patches.set_wait(consumer, self._pace_ms, _FULL_BYTES)
        else:
            aiokafka_patches.set_wait(consumer, _IDLE_WAIT_MS, 1)
        batches = []
        for partition, task in wanted.items():
            # A rebalance may come at any `await`. It replaces `_positions`, and what was fetched before it is dropped.
            if task.ended or positions is not self._positions:
                continue
            task.stats.end_offset = consumer.last_stable_offset(partition)
            start, end = positions[task], await consumer.position(partition)
            if end > start and positions is self._positions:
                positions[task] = end
                batches.append(task.new_batch(found.get(partition, []), start, end))
        return batches

    def _wake(self) -> None:
        if self._waiting is not None and not self._waiting.expired():
            with suppress(RuntimeError):  # The wait has just ended.
                self._waiting.reschedule(0)

    def rejoin(self) -> None:
        """Ask the group for partitions after a fault, unless a rebalance has assigned some in the meantime."""
        if not self._worker.stats.assigned:
            aiokafka_patches.request_rejoin(self._consumer)

    def _on_error(self, error: Exception) -> None:
        if isinstance(error, kafka_errors.GroupAuthorizationFailedError | kafka_errors.TopicAuthorizationFailedError):
            remedy = "ask for the ACLs that `stream-app topics --print` lists"
            error = StreamAppError(f"Kafka refused access ({error}): {remedy}.")
        elif isinstance(error, kafka_errors.InvalidSessionTimeoutError):
            limits = "group.min.session.timeout.ms and group.max.session.timeout.ms"
            error = StreamAppError(f"Kafka refused `session_timeout`: keep it between the broker's {limits}.")
        elif isinstance(error, OSError):
            error = kafka_errors.KafkaConnectionError(str(error))
        self._worker.on_fault(None, error)


def _call_soon(loop: asyncio.AbstractEventLoop, callback: object, *arguments: object) -> None:
    with suppress(RuntimeError):  # The loop has closed, so the worker is stopping.
        loop.call_soon_threadsafe(callback, *arguments)  # type: ignore[arg-type]
