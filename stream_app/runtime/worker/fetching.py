"""Fetches from `events` for a worker's owners. All of it runs on the loop of the consumer's own thread."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka import errors as kafka_errors
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from aiokafka.helpers import create_ssl_context

from ...errors import StreamAppError
from ...settings import Settings
from . import aiokafka_patches
from .task import Batch, PartitionTask
from .worker import Worker

_KIB = 1024
# While nothing comes, the broker holds a fetch this long and answers at the first record.
_IDLE_WAIT_MS = 500
# While records come, it holds a fetch until it has this much or the pace is up. Each answer costs a commit.
_FULL_BYTES = 64 * _KIB
_PACE_MS, _PACE_MAX_MS = 20, 200
_GROUP_OFFSETS_S = 5.0


def new_consumer(settings: Settings) -> AIOKafkaConsumer:
    security = settings.kafka
    context = None
    if security.security_protocol.endswith("SSL"):
        context = create_ssl_context(
            cafile=security.ssl_ca_location,
            certfile=security.ssl_certificate_location,
            keyfile=security.ssl_key_location,
            password=security.ssl_key_password and security.ssl_key_password.get_secret_value(),
        )
        context.check_hostname = security.ssl_endpoint_identification_algorithm == "https"
    return AIOKafkaConsumer(
        bootstrap_servers=list(settings.brokers),
        client_id=settings.topic("worker"),
        group_id=settings.topic("worker"),
        partition_assignment_strategy=[StickyPartitionAssignor],  # A partition that stays keeps its owner.
        enable_auto_commit=False,
        auto_offset_reset="none",
        isolation_level="read_committed",
        max_partition_fetch_bytes=256 * _KIB,
        session_timeout_ms=settings.session_timeout,
        # A heartbeat is how a worker hears of a rebalance, so this adds to each takeover.
        heartbeat_interval_ms=min(500, settings.session_timeout // 4),
        rebalance_timeout_ms=max(30_000, settings.session_timeout),
        request_timeout_ms=max(30_000, settings.session_timeout) + 5000,
        security_protocol=security.security_protocol,
        ssl_context=context,
        sasl_mechanism=security.sasl_mechanism or "PLAIN",
        sasl_plain_username=security.sasl_username,
        sasl_plain_password=security.sasl_password and security.sasl_password.get_secret_value(),
    )


def pace_ms(settings: Settings) -> int:
    """How long records are gathered for one commit. Where events are held anyway, a little more does not show."""
    if settings.order_by == "version":
        return _PACE_MS
    waits_ms = [wait_ms for wait_ms in (settings.max_wait, settings.delay) if wait_ms is not None]
    return max(_PACE_MS, min([_PACE_MAX_MS, *(wait_ms // 25 for wait_ms in waits_ms)]))


class Fetcher:
    def __init__(self, worker: Worker, consumer: AIOKafkaConsumer) -> None:
        self._worker, self._consumer = worker, consumer
        self._topic = worker.settings.topic("events")
        self._pace_ms = pace_ms(worker.settings)
        self._positions: dict[
            PartitionTask, int
        ] = {}  # Of the owners that are being fetched for. New at each assignment.
        self._waiting: asyncio.Timeout | None = None
        loop = asyncio.get_running_loop()
        worker.wake_fetch = lambda: _soon(loop, self._wake)
        worker.rejoin = lambda after_s: _soon(loop, loop.call_later, after_s, self._rejoin)

    def on_assigned(self, partitions: Iterable[int]) -> None:
        """Nothing is fetched until a partition's own checkpoint has said from where. Group offsets are never read."""
        for number in partitions:
            self._consumer.seek(TopicPartition(self._topic, number), 0)
            self._consumer.pause(TopicPartition(self._topic, number))
        self._positions = {}
        self._worker.take(partitions)

    async def on_revoked(self) -> None:
        self._wake()
        await asyncio.to_thread(self._worker.prepare_for_rebalance)

    async def fetch(self) -> list[Batch]:
        """Never raises: a fault goes to the worker."""
        try:
            return await self._fetch()
        except Exception as error:
            self._on_error(error)
            await asyncio.sleep(0.1)
            return []

    async def watch(self) -> None:
        """Notes whether the group answers, and commits group offsets, which only other people's lag tools read."""
        committed: dict[TopicPartition, int] = {}
        committed_at = 0.0
        while True:
            await asyncio.sleep(1)
            try:
                if aiokafka_patches.is_in_touch(self._consumer):
                    self._worker.stats.in_touch_at = time.monotonic()
            except kafka_errors.KafkaError as error:
                self._on_error(error)
            offsets = {
                TopicPartition(self._topic, number): stats.checkpoint.position or 0
                for number, stats in self._worker.stats.partitions.items()
                if stats.checkpoint is not None
            }
            if offsets and offsets != committed and time.monotonic() - committed_at > _GROUP_OFFSETS_S:
                committed_at = time.monotonic()
                with suppress(kafka_errors.KafkaError, TimeoutError):
                    await asyncio.wait_for(asyncio.shield(self._commit(offsets)), _GROUP_OFFSETS_S)
                    committed = offsets

    async def _commit(self, offsets: dict[TopicPartition, int]) -> None:
        with suppress(kafka_errors.KafkaError):
            await self._consumer.commit(offsets)

    async def _fetch(self) -> list[Batch]:
        consumer, positions = self._consumer, self._positions
        live = [owner for owner in self._worker.owners.values() if not owner.ended]
        for owner in live:
            if owner.start_offset is not None and owner not in positions:
                positions[owner] = owner.start_offset
                consumer.seek(TopicPartition(self._topic, owner.number), owner.start_offset)
                consumer.resume(TopicPartition(self._topic, owner.number))
        wanted = {
            TopicPartition(self._topic, owner.number): owner for owner in live if owner in positions and owner.has_room
        }
        found = {}
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as self._waiting:
                # No partitions would mean all of them, hence one that does not exist.
                found = await consumer.getmany(TopicPartition(self._topic, -1), *wanted, timeout_ms=_IDLE_WAIT_MS)
        self._waiting = None
        # A fetch that the broker holds also holds up the partitions that were left out of it.
        if len(wanted) < len(live):
            aiokafka_patches.set_wait(consumer, _PACE_MS * 2, _FULL_BYTES)
        elif found:
            aiokafka_patches.set_wait(consumer, self._pace_ms, _FULL_BYTES)
        else:
            aiokafka_patches.set_wait(consumer, _IDLE_WAIT_MS, 1)
        batches = []
        for place, owner in wanted.items():
            if owner.ended or positions is not self._positions:
                continue
            owner.stats.end_offset = consumer.last_stable_offset(place)
            start, end = positions[owner], await consumer.position(place)
            if end > start and positions is self._positions:
                positions[owner] = end
                batches.append(owner.new_batch(found.get(place, []), start, end))
        return batches

    def _wake(self) -> None:
        if self._waiting is not None and not self._waiting.expired():
            with suppress(RuntimeError):  # The wait has just ended.
                self._waiting.reschedule(0)

    def _rejoin(self) -> None:
        if not self._worker.stats.assigned:
            aiokafka_patches.request_rejoin(self._consumer)

    def _on_error(self, error: Exception) -> None:
        if isinstance(error, kafka_errors.GroupAuthorizationFailedError | kafka_errors.TopicAuthorizationFailedError):
            cure = "ask for the ACLs that `stream-app topics --print` lists"
            error = StreamAppError(f"Kafka refused access ({error}): {cure}.")
        elif isinstance(error, kafka_errors.InvalidSessionTimeoutError):
            limits = "group.min.session.timeout.ms and group.max.session.timeout.ms"
            error = StreamAppError(f"Kafka refused `session_timeout`: keep it between the broker's {limits}.")
        elif isinstance(error, OSError):
            error = kafka_errors.KafkaConnectionError(str(error))
        self._worker.on_fault(None, error)


def _soon(loop: asyncio.AbstractEventLoop, callback: object, *arguments: object) -> None:
    with suppress(RuntimeError):  # The loop has closed, so the worker is stopping.
        loop.call_soon_threadsafe(callback, *arguments)  # type: ignore[arg-type]
