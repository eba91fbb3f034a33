"""Opens a partition on real Kafka and RocksDB, for a worker or a replay."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from confluent_kafka.admin import AdminClient

from ...core.faults import CorruptState
from ...settings import Settings
from .committer import PartitionCommitter
from .store import RocksStore, StoreBusy
from .transactions import KafkaTransactions

log = logging.getLogger(__name__)

# Workers may share a `data_dir`, and the last owner hears of a rebalance no sooner than the next.
_LET_GO_S = 5.0


@contextmanager
def open_partition(settings: Settings, admin: AdminClient, number: int) -> Iterator[PartitionCommitter]:
    """Not yet taken over."""
    name, path = f"partition {number} of {settings.name}", settings.data_dir / settings.name / f"partition-{number}"
    try:
        store = _open_store(path)
    except CorruptState as error:
        log.warning("The local store of %s is damaged (%s), so it is rebuilt.", name, error)
        store = _open_store(path)
    with closing(store), closing(KafkaTransactions(settings, admin, number)) as journal:
        yield PartitionCommitter(name, journal, store)


def _open_store(path: Path) -> RocksStore:
    deadline = time.monotonic() + _LET_GO_S
    while time.monotonic() < deadline:
        with suppress(StoreBusy):
            return RocksStore(path)
        time.sleep(0.05)
    return RocksStore(path)
