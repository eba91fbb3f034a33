"""Opens a partition on real Kafka and RocksDB, for a worker or a replay."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

from confluent_kafka.admin import AdminClient

from ..core.faults import CorruptState
from ..settings import Settings
from .journal import KafkaJournal
from .partition import Partition
from .store import RocksStore

log = logging.getLogger(__name__)


@contextmanager
def open_partition(settings: Settings, admin: AdminClient, number: int) -> Iterator[Partition]:
    """Not yet taken over."""
    name, path = f"partition {number} of {settings.name}", settings.data_dir / settings.name / f"partition-{number}"
    try:
        store = RocksStore(path)
    except CorruptState as error:
        log.warning("The local store of %s is damaged (%s), so it is rebuilt.", name, error)
        store = RocksStore(path)
    with closing(store), closing(KafkaJournal(settings, admin, number)) as journal:
        yield Partition(name, journal, store)
