"""The order in which a partition is taken over, and the order in which a batch is committed.

After any exception, throw away the partition with its engine and its transactions, and take it over again.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

from ...core.engine import Engine
from ...core.faults import CorruptState
from ...core.records import Record, RecordCursor
from ...core.result import Result
from ...core.state.stored import CHECKPOINT_KEY
from ...errors import Interrupted, StreamAppError
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster
from ...kafka.retry import retry
from .origin import Origin
from .restore import Progress, restore
from .store import RocksStore, Store, StoreBusy
from .transactions import KafkaTransactions, PartitionTransactions

log = logging.getLogger(__name__)


class StoreDiscarded(Interrupted):
    """The local store was damaged and is now empty. The next takeover rebuilds it."""


class PartitionCommitter:
    engine: Engine

    def __init__(
        self, name: str, transactions: PartitionTransactions, store: Store, now_ms: Callable[[], int] = now_ms
    ) -> None:
        self.name, self.transactions, self.store = name, transactions, store
        self._now_ms = now_ms

    def take_over(self, new_engine: Callable[[Store], Engine], progress: Progress) -> None:
        """Fence, restore, load. A `CorruptState` from here is the changelog's fault, not the store's."""
        changelog = self.transactions.fence()
        for last_try in False, True:
            try:
                self._position = restore(self.transactions, self.store, changelog, self.name, self._now_ms, progress)
                self.engine = new_engine(self.store)
                break
            except CorruptState as error:
                if last_try:
                    raise
                log.warning("The local store of %s is damaged (%s), so it is rebuilt.", self.name, error)
                self.store.clear()
                changelog = self.transactions.fence()
        if self.store.get_many([CHECKPOINT_KEY])[0] is None and self.transactions.has_revisions():
            raise StreamAppError(
                f"The changelog of {self.name} is empty though revisions were published, and going on would repeat "
                "them: build a new instance with `stream-app replay --into NAME`, or delete the `state` topic too."
            )

    def process(self, records: Iterable[Record] | RecordCursor, position: int | None) -> Iterator[Result]:
        """The engine's results. Commit each before asking for the next."""
        with self._discarding_a_damaged_store():
            yield from self.engine.results(records, position)

    def commit(self, result: Result, origin: Origin | None = None, on_sent: Callable[[], None] = lambda: None) -> None:
        if origin is not None:
            result.changes.insert(0, origin.change())
        self._position.synced_ms = self._now_ms()
        # Kafka goes first: a store that is behind catches up from the changelog,
        # but a store that is ahead would take unpublished events for duplicates.
        self.transactions.commit(result, on_sent)
        self._position.position += len(result.changes) + 1  # Each transaction also leaves a marker.
        with self._discarding_a_damaged_store():
            self.store.write(chain(result.changes, [self._position.change()]))

    @contextmanager
    def _discarding_a_damaged_store(self) -> Iterator[None]:
        try:
            yield
        except CorruptState as error:
            self.store.clear()
            raise StoreDiscarded(f"its local store is damaged ({error}), so it is rebuilt") from None


@contextmanager
def open_partition(cluster: Cluster, number: int) -> Iterator[PartitionCommitter]:
    """The caller still has to call `take_over`."""
    settings = cluster.settings
    name, path = f"partition {number} of {settings.name}", settings.data_dir / settings.name / f"partition-{number}"
    try:
        store = _open_store(path)
    except CorruptState as error:
        log.warning("The local store of %s is damaged (%s), so it is rebuilt.", name, error)
        store = _open_store(path)
    with closing(store), closing(KafkaTransactions(cluster, number)) as transactions:
        yield PartitionCommitter(name, transactions, store)


def _open_store(path: Path) -> RocksStore:
    # Workers may share a `data_dir`, and then the partition's previous worker may need a moment to close the store.
    return retry(lambda: RocksStore(path), lambda error: isinstance(error, StoreBusy), timeout_s=5)
