"""Opens a partition for a command that commits to it and then ends."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..kafka.clients import DEADLINE_S
from ..kafka.cluster import Cluster
from ..runtime.partition.committer import PartitionCommitter, open_partition
from ..runtime.partition.store import WORKER_MEMORY, StoreMemory
from ..runtime.partition.transactions import KafkaTransactions


@contextmanager
def open_for_command(
    cluster: Cluster, number: int, transactions: KafkaTransactions | None = None, memory: StoreMemory = WORKER_MEMORY
) -> Iterator[PartitionCommitter]:
    """Like `open_partition`, but at the end it waits until readers can see the last commit.

    Kafka confirms a commit before it writes the markers, so the user's next command could still read the earlier one.
    """
    with open_partition(cluster, number, transactions, memory) as partition:
        yield partition
    cluster.closes_within(cluster.topics(["changelog", "state"]).values(), DEADLINE_S, [number])
