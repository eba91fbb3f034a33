"""The topic `snapshots`, which is made by the first snapshot or poll.

Partition 0 has the pollers' reports, so that `status` reads little. Each layer has its records in one of the others.
"""

from ...errors import StreamAppError
from ...kafka.clients import partition_of
from ...kafka.cluster import Cluster
from ...kafka.topic_setup import create_topics
from ...kafka.topics import Topic

ROLE = "snapshots"
PARTITIONS = 5
REPORTS_PARTITION = 0
CONFIG = {
    "cleanup.policy": "compact",
    "segment.bytes": str(64 * 2**20),
    "segment.ms": "3600000",
    "min.compaction.lag.ms": "600000",  # A new writer looks at the last transaction, even if that was aborted.
    "delete.retention.ms": "86400000",
}


def ensure_topic(cluster: Cluster) -> Topic:
    name = cluster.settings.topic(ROLE)
    topic = cluster.find_topic(name) or create_topics(cluster.admin, cluster.settings, {name: CONFIG}, PARTITIONS)[name]
    if topic.partitions != PARTITIONS or topic.config["cleanup.policy"] != "compact":
        raise StreamAppError(f"The topic {name} needs {PARTITIONS} partitions and cleanup.policy=compact: make it so.")
    return topic


def layer_partition(source: str | None) -> int:
    return 1 + partition_of(f"layer {source or ''}".encode(), PARTITIONS - 1)
