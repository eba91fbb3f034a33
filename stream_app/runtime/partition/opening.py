"""Opens a partition on real Kafka and RocksDB, for a worker or a replay."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from confluent_kafka.admin import AdminClient

from ...core.faults import CorruptState
from ...kafka.retry import retry
from ...settings import Settings
from .committer import PartitionCommitter
from .store import RocksStore, StoreBusy
from .transactions import KafkaTransactions

log = logging.getLogger(__name__)

# Workers may share a `data_dir`, and then the partition's previous worker may need a moment to close the store.
_BUSY_S = 5.0


@contextmanager
def open_partition(settings: Settings, admin: AdminClient, number: int) -> Iterator[PartitionCommitter]:
    """The caller still has to call `take_over`."""
    name, path = f"partition {number} of {settings.name}", settings.data_dir / settings.name / f"partition-{number}"
    try:
        store = _open_store(path)
    except CorruptState as error:
        log.warning("The local store of %s is damaged (%s), so it is rebuilt.", name, error)
        store = _open_store(path)
    with closing(store), closing(KafkaTransactions(settings, admin, number)) as transactions:
        yield PartitionCommitter(name, transactions, store)


def _open_store(path: Path) -> RocksStore:
    return retry(lambda: RocksStore(path), lambda error: isinstance(error, StoreBusy), _BUSY_S)
