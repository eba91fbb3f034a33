"""The order in which a partition is taken over, and the order in which a batch is committed.

After any exception, discard the `PartitionCommitter` with its engine and transactions, and take the partition over
again.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar, cast

from ...core.engine import Engine
from ...core.faults import CorruptState
from ...core.records import Record, RecordCursor
from ...core.result import Result
from ...errors import Interrupted
from ...instance.origin import Origin
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster
from ...kafka.retry import retry
from ...settings import Settings
from .processing import naming_the_offset, partition_name, process_batch
from .restore import OnProgress, restore
from .rows import WholeRows
from .store import WORKER_MEMORY, RocksStore, Store, StoreBusy, StoreMemory, replace_store
from .transactions import KafkaTransactions, PartitionTransactions

if TYPE_CHECKING:
    from ...core.reducing.reduction import Reduction

log = logging.getLogger(__name__)


class StoreDiscarded(Interrupted):
    """The local store was damaged and is now empty. The next takeover rebuilds it."""


E = TypeVar("E", bound="Engine | Reduction")


class TableCommitter(Generic[E]):
    """Keeps a table in a store and a changelog, for a worker's `Engine` or for the `Reduction` of `reduce`."""

    engine: E
    rows: WholeRows  # The store with its split rows joined, which is what the engine reads.
    committed: int | None = None  # The first offset of the log that is not committed yet.

    def __init__(
        self, name: str, transactions: PartitionTransactions, store: Store, now_ms: Callable[[], int] = now_ms
    ) -> None:
        self.name, self.transactions, self.store = name, transactions, store
        self._now_ms = now_ms

    def take_over(self, new_engine: Callable[[Store], E], progress: OnProgress = lambda *_: None) -> None:
        """Lock out the previous task, restore the store from the changelog, and load the engine.

        A damaged store is rebuilt once. So if this raises `CorruptState`, the changelog itself is damaged.
        """
        changelog = self.transactions.lock_out_previous()
        self.transactions.check_topics()
        for last_try in False, True:
            try:
                self._position = restore(self.transactions, self.store, changelog, self.name, self._now_ms, progress)
                self.rows, self._row_bytes_max = WholeRows(self.store), changelog.row_bytes_max
                self.engine = new_engine(cast(Store, self.rows))
                break
            except CorruptState as error:
                if last_try:
                    raise
                log.warning("The local store of %s is damaged (%s), so it is rebuilt.", self.name, error)
                self.store.clear()
                changelog = self.transactions.lock_out_previous()
        self.committed = self.engine.checkpoint.position

    def commit(self, result: Result, origin: Origin | None = None, on_sent: Callable[[], None] = lambda: None) -> None:
        if origin is not None:
            result.changes.insert(0, origin.change())
        result.changes = self.rows.split(result.changes, self._row_bytes_max)
        self._position.synced_ms = self._now_ms()
        # Kafka goes first: a store that is behind catches up from the changelog,
        # but a store that is ahead would take unpublished events for duplicates.
        self.transactions.commit(result, on_sent)
        self.committed = self.engine.checkpoint.position
        self._position.position += len(result.changes) + 1  # Each transaction also leaves a marker.
        with self.discarding_a_damaged_store():
            self.store.write(chain(result.changes, [self._position.change()]))
            checkpoint = self.engine.checkpoint
            if checkpoint.erasures != self._position.erasures and not self._is_erasing():
                self.store.drop_overwritten()
                self._position.erasures = checkpoint.erasures

    @contextmanager
    def discarding_a_damaged_store(self) -> Iterator[None]:
        try:
            yield
        except CorruptState as error:
            self.store.clear()
            raise StoreDiscarded(f"its local store is damaged ({error}), so it is rebuilt") from None

    def _is_erasing(self) -> bool:
        return False


class PartitionCommitter(TableCommitter[Engine]):
    def process(self, records: Iterable[Record] | RecordCursor, position: int | None) -> Iterator[Result]:
        """Yield the engine's results for these records. Commit each result before asking for the next."""
        unread = records if isinstance(records, RecordCursor) else RecordCursor(records)
        yield self.next_result(unread, position)
        while self.has_work(unread):
            yield self.next_result(unread, position)

    def next_result(self, unread: RecordCursor, position: int | None) -> Result:
        with self.discarding_a_damaged_store():
            return process_batch(self.engine, unread, position, self.name)

    def has_work(self, unread: RecordCursor) -> bool:
        with self.discarding_a_damaged_store():
            return bool(unread) or self.engine.busy

    def naming_the_offset(self) -> AbstractContextManager[None]:
        return naming_the_offset(self.name, lambda: self.committed, self.engine)

    def _is_erasing(self) -> bool:
        return bool(self.engine.checkpoint.erasing)


@contextmanager
def open_partition(
    cluster: Cluster,
    number: int,
    transactions: PartitionTransactions | None = None,
    memory: StoreMemory = WORKER_MEMORY,
) -> Iterator[PartitionCommitter]:
    """Open the partition's store and transactions. The caller still has to call `take_over`."""
    store = open_store(cluster.settings, number, memory=memory)
    with closing(store), closing(transactions or KafkaTransactions(cluster, number)) as opened:
        yield PartitionCommitter(partition_name(cluster.settings, number), opened, store)


def store_path(settings: Settings, number: int, writer: str = "partition") -> Path:
    return settings.data_dir / settings.name / f"{writer}-{number}"


def open_store(
    settings: Settings, number: int, writer: str = "partition", memory: StoreMemory = WORKER_MEMORY
) -> RocksStore:
    """Open the partition's store. A store that is too damaged to open is replaced by an empty one."""
    path = store_path(settings, number, writer)
    try:
        return open_when_free(path, memory)
    except CorruptState as error:
        outcome = f"kept as {kept} and rebuilt" if (kept := replace_store(path)) else "rebuilt"
        text = "The local store of partition %d of %s is damaged (%s), so it is %s."
        log.warning(text, number, settings.name, error, outcome)
        return open_when_free(path, memory)


def open_when_free(path: Path, memory: StoreMemory = WORKER_MEMORY) -> RocksStore:
    # Workers may share a `data_dir`, and then the partition's previous worker may need a moment to close the store.
    return retry(lambda: RocksStore(path, memory), lambda error: isinstance(error, StoreBusy), timeout_s=5)
