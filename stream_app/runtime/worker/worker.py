"""What a worker does with the partitions that its group gives it, and what it does after a fault."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from functools import cached_property

from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient

from ...core.event import TICK
from ...core.faults import CorruptState, IncompatibleState
from ...errors import StreamAppError
from ...kafka.clients import DEADLINE_S, describe, is_forbidden, new_admin, new_producer
from ...kafka.reading import TransientError
from ...settings import Settings
from ..partition.committer import StoreDiscarded
from ..partition.store import StoreBusy
from ..partition.transactions import Interrupted
from .stats import WorkerStats
from .task import PartitionTask

log = logging.getLogger(__name__)

# It gives up after this many faults in a row. A spell without any, of this length, ends a row.
_FAULTS_MAX, _CALM_S = 30, 120.0
_BACK_OFF_S, _BACK_OFF_MAX_S = 0.1, 5.0
# Longer than the deadlines of all the calls between two looks at whether an ownership has ended.
_END_S = 6 * DEADLINE_S
_WARNINGS_MAX = 1000


class Worker:
    """The app sets `admin`, `wake_fetch`, `rejoin` and `shut_down` when it starts."""

    admin: AdminClient

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.stats = WorkerStats(settings)
        self.owners: dict[int, PartitionTask] = {}  # Replaced whole, so that any thread may read it.
        self.failure: Exception | None = None
        self.wake_fetch: Callable[[], None] = lambda: None
        self.rejoin: Callable[[float], None] = lambda after_s: None
        self.shut_down: Callable[[], None] = lambda: None
        self._lock = threading.Lock()
        self._former: list[PartitionTask] = []  # Ended, and no longer among `owners`. Their threads may still run.
        self._faults, self._faulted_at = 0, 0.0
        self._warned: set[str] = set()

    def take(self, partitions: Iterable[int]) -> None:
        """An owner whose partition stays carries on. If another has had it meanwhile, its next commit is refused."""
        numbers = sorted(partitions)
        with self._lock:
            kept = {number: owner for number, owner in self.owners.items() if number in numbers and not owner.ended}
            self._former += [owner for number, owner in self.owners.items() if number not in kept]
            for owner in self._former:
                owner.end()
            self.owners = {number: kept.get(number) or PartitionTask(self, number) for number in numbers}
            self.stats.partitions = {number: owner.stats for number, owner in self.owners.items()}
            self.stats.assigned = True
            log.info("This worker has partitions %s.", numbers)
            for number, owner in self.owners.items():
                owner.begin_turn(len(numbers))
                if number not in kept:
                    owner.thread.start()

    def prepare_for_rebalance(self) -> None:
        """End the takeovers that are under way, since one that went on might fence the partition's next owner."""
        with self._lock:
            self.stats.assigned, self.stats.partitions = False, {}
            for owner in self.owners.values():
                if owner.start_offset is None:
                    owner.end()
        self._wait_for_ended()

    def give_up(self) -> None:
        """End every ownership."""
        with self._lock:
            self._end_owners()
        self._wait_for_ended()

    def on_fault(self, owner: PartitionTask | None, error: Exception) -> None:
        """Whatever went wrong, nothing in memory is trusted: every partition is taken over anew."""
        if _is_final(error):
            self.fail(error)
            return
        with self._lock:
            if not self.stats.assigned or (owner is not None and owner.ended):
                if owner is not None:  # In a rebalance, most likely fenced by the next owner.
                    owner.end()
                return
            self._end_owners()
            self.admin = new_admin(self.settings)  # The old one may cling to what it knew of the cluster.
            now = time.monotonic()
            self._faults = self._faults + 1 if now - self._faulted_at < _CALM_S else 1
            self._faulted_at = now
            self.stats.recoveries += 1
        cause = describe(error) if isinstance(error, KafkaException) else str(error) or type(error).__name__
        if self._faults > _FAULTS_MAX:
            self.fail(StreamAppError(f"{_FAULTS_MAX} tries in a row failed, the last with this: {cause}."))
            return
        where = "Fetcher" if owner is None else f"Partition {owner.number}"
        is_known = owner is None or isinstance(error, _KNOWN)
        log.warning(
            "%s failed (%s); starting over from the last commit.", where, cause, exc_info=not is_known and error
        )
        self.rejoin(min(_BACK_OFF_MAX_S, _BACK_OFF_S * 1.5**self._faults))

    def fail(self, error: Exception) -> None:
        if self.failure is None:
            self.failure = error
            self.shut_down()

    def tick(self, partition: int) -> None:
        # Outside any transaction, and unconfirmed: if it is lost, another follows.
        self._ticker.produce(self.settings.topic("events"), TICK, partition=partition)
        self._ticker.poll(0)

    def warn_once(self, warning: str) -> None:
        if warning not in self._warned and len(self._warned) < _WARNINGS_MAX:
            self._warned.add(warning)
            log.warning("%s", warning)

    @cached_property
    def _ticker(self) -> Producer:
        config = {"enable.idempotence": False, "linger.ms": 0, "message.timeout.ms": 5000, "compression.type": "none"}
        producer = new_producer(self.settings, config)
        producer.list_topics(self.settings.topic("events"), timeout=DEADLINE_S)
        return producer

    def _end_owners(self) -> None:
        self.stats.assigned, self.stats.partitions = False, {}
        for owner in self.owners.values():
            owner.end()

    def _wait_for_ended(self) -> None:
        """For their commits in flight, and for their stores to close."""
        with self._lock:
            ended, self._former = self._former + [owner for owner in self.owners.values() if owner.ended], []
        deadline = time.monotonic() + _END_S
        for owner in ended:
            owner.thread.join(max(0, deadline - time.monotonic()))
            if owner.thread.is_alive():
                self.fail(StreamAppError(f"Partition {owner.number} is stuck: check the disk, and start again."))


_KNOWN = (KafkaException, Interrupted, TransientError, StoreBusy, StoreDiscarded)


def _is_final(error: Exception) -> bool:
    if isinstance(error, TransientError):
        return False
    return isinstance(error, StreamAppError | IncompatibleState | CorruptState | OSError) or is_forbidden(error)
