"""The order in which a partition is taken over, and the order in which a batch is committed.

After any exception, throw away the partition with its engine and its transactions, and take it over again.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import cast

from ...core.engine import RESULT_BYTES_MAX, Engine
from ...core.faults import CorruptState
from ...core.records import Record, RecordCursor
from ...core.result import Result
from ...errors import Interrupted
from ...kafka.batching import batch_limit
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster
from ...kafka.retry import retry
from ...settings import Settings
from .origin import Origin
from .restore import Progress, restore
from .rows import WholeRows
from .store import RocksStore, Store, StoreBusy
from .transactions import KafkaTransactions, PartitionTransactions

log = logging.getLogger(__name__)


class StoreDiscarded(Interrupted):
    """The local store was damaged and is now empty. The next takeover rebuilds it."""


class PartitionCommitter:
    engine: Engine
    rows: WholeRows  # The store, as the engine sees it.
    committed: int | None = None  # The first offset of the log that is not committed.

    def __init__(
        self, name: str, transactions: PartitionTransactions, store: Store, now_ms: Callable[[], int] = now_ms
    ) -> None:
        self.name, self.transactions, self.store = name, transactions, store
        self._now_ms = now_ms

    def take_over(self, new_engine: Callable[[Store], Engine], progress: Progress) -> None:
        """Fence, restore, load. A `CorruptState` from here is the changelog's fault, not the store's."""
        changelog = self.transactions.fence()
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
                changelog = self.transactions.fence()
        self.committed = self.engine.checkpoint.position

    def process(self, records: Iterable[Record] | RecordCursor, position: int | None) -> Iterator[Result]:
        """The engine's results. Commit each before asking for the next."""
        unread = records if isinstance(records, RecordCursor) else RecordCursor(records)
        yield self.next_result(unread, position)
        while self.has_work(unread):
            yield self.next_result(unread, position)

    def next_result(self, unread: RecordCursor, position: int | None) -> Result:
        bytes_max = batch_limit(RESULT_BYTES_MAX)
        with self._discarding_a_damaged_store():
            if bytes_max < RESULT_BYTES_MAX:
                result = _smaller_batch(self.engine, unread, position, bytes_max)
            else:
                result = self.engine.process(unread, position=position)
        log_errors(result, self.name)
        return result

    def has_work(self, unread: RecordCursor) -> bool:
        with self._discarding_a_damaged_store():
            return bool(unread) or self.engine.busy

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
        with self._discarding_a_damaged_store():
            self.store.write(chain(result.changes, [self._position.change()]))
            checkpoint = self.engine.checkpoint
            if checkpoint.erasures != self._position.erasures and not checkpoint.erasing:
                self.store.drop_overwritten()
                self._position.erasures = checkpoint.erasures

    def naming_the_offset(self) -> AbstractContextManager[None]:
        return naming_the_offset(self.name, lambda: self.committed, self.engine)

    @contextmanager
    def _discarding_a_damaged_store(self) -> Iterator[None]:
        try:
            yield
        except CorruptState as error:
            self.store.clear()
            raise StoreDiscarded(f"its local store is damaged ({error}), so it is rebuilt") from None


def _smaller_batch(engine: Engine, unread: RecordCursor, position: int | None, bytes_max: int) -> Result:
    """It bounds the input too, since the events that are held go to the changelog and are no part of the output."""
    count = 1
    while len(records := unread.peek(count)) == count and _stored_size(records) <= bytes_max // 2:
        count *= 2
    is_all = len(unread.peek(count + 1)) == len(records)
    part, full = RecordCursor(records), engine.result_bytes_max
    engine.result_bytes_max = min(full, bytes_max)
    result = engine.process(part, position=position if is_all else None)
    engine.result_bytes_max = full
    unread.drop(len(records) - len(part.peek(count)))
    return result


def _stored_size(records: list[Record]) -> int:
    return sum([len(record.value or b"") + 64 for record in records])


@contextmanager
def naming_the_offset(name: str, position: Callable[[], int | None], engine: Engine) -> Iterator[None]:
    """Add a note to an error, with the place in the log at which it stopped the partition."""
    try:
        yield
    except Exception as error:
        first, last = position() or 0, engine.checkpoint.last_offset
        reached = f", in a batch that had reached offset {last}" if last > first else ""
        error.add_note(f"It stopped {name} at offset {first}{reached}.")
        raise


def with_notes(text: str, error: Exception) -> str:
    return " ".join([text, *getattr(error, "__notes__", ())])


def log_errors(result: Result, name: str) -> None:
    """The traceback behind each `internal_error` of a batch."""
    for error in result.errors:
        log.error("A record of %s is dead-lettered as internal_error.", name, exc_info=error)


@contextmanager
def open_partition(
    cluster: Cluster, number: int, transactions: PartitionTransactions | None = None
) -> Iterator[PartitionCommitter]:
    """The caller still has to call `take_over`."""
    store = open_store(cluster.settings, number)
    with closing(store), closing(transactions or KafkaTransactions(cluster, number)) as opened:
        yield PartitionCommitter(f"partition {number} of {cluster.settings.name}", opened, store)


def store_path(settings: Settings, number: int) -> Path:
    return settings.data_dir / settings.name / f"partition-{number}"


def open_store(settings: Settings, number: int) -> RocksStore:
    try:
        return _open_store(store_path(settings, number))
    except CorruptState as error:
        text = "The local store of partition %d of %s is damaged (%s), so it is rebuilt."
        log.warning(text, number, settings.name, error)
        return _open_store(store_path(settings, number))


def _open_store(path: Path) -> RocksStore:
    # Workers may share a `data_dir`, and then the partition's previous worker may need a moment to close the store.
    return retry(lambda: RocksStore(path), lambda error: isinstance(error, StoreBusy), timeout_s=5)
