"""Builds the partitions of a new instance from rows, for `resize` and `restore`.

Until it is complete, the instance's commits carry a mark in place of the id of `state`, so that no worker or reader
takes a part for the whole. Partition 0 is marked first and finished last.
"""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.engine import Engine
from ..core.formats.codecs import to_json
from ..core.records import TableRow
from ..core.rules import Rules
from ..core.state.stored import CHECKPOINT_KEY, Change, Checkpoint, MemoryTable
from ..instance.topic_ids import TopicIds
from ..kafka.cluster import Cluster
from ..runtime.partition.committer import PartitionCommitter
from ..runtime.partition.store import BULK_MEMORY
from ..runtime.partition.transactions import KafkaTransactions
from ..settings import Settings
from .bulk_load import bulk_load
from .partitions import open_for_command

UNBUILT: Change = CHECKPOINT_KEY, to_json(Checkpoint())


class BuildingTransactions(KafkaTransactions):
    def __init__(self, cluster: Cluster, partition: int, mark: str) -> None:
        super().__init__(cluster, partition)
        self._mark = mark

    def check_topics(self) -> None:
        self.ids = TopicIds.of(self.topics)
        self.ids.state = self._mark

    def end_mark(self) -> TopicIds:
        """Let the next commits carry the real ids, and return those."""
        self.ids = TopicIds.of(self.topics)
        return self.ids


@contextmanager
def new_partition(
    cluster: Cluster, number: int, mark: str
) -> Iterator[tuple[PartitionCommitter, BuildingTransactions]]:
    transactions = BuildingTransactions(cluster, number, mark)
    with open_for_command(cluster, number, transactions, BULK_MEMORY) as partition:
        # An engine cannot load a half-built table, and none is needed, so it gets an empty one.
        partition.take_over(lambda _: Engine(MemoryTable(), Rules()))
        yield partition, transactions


def load_rows(partition: PartitionCommitter, rows: Iterable[TableRow], *, skips_stored: bool) -> None:
    """A row is committed together with its revision, so a run that resumes can skip the rows that are stored."""
    if skips_stored:
        rows = (row for row in rows if partition.store.get_many([row[0]])[0] is None)
    bulk_load(partition.commit, (((key, value), revision) for key, value, revision in rows), UNBUILT)


@contextmanager
def scratch_folder(settings: Settings, prefix: str) -> Iterator[Path]:
    """A temporary folder. Any that a killed run has left are removed first, since they hold features' data."""
    parent = settings.data_dir / settings.name
    parent.mkdir(parents=True, exist_ok=True)
    for left in parent.glob(f"{prefix}*"):
        shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as folder:
        yield Path(folder)
