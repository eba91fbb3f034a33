"""The topic `snapshots`, which the first snapshot or poll creates.

Partition 0 has only the pollers' reports, so that `status` has little to read. Each layer is in one other partition.
"""

import time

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
    "min.compaction.lag.ms": "600000",  # A new writer must find the last transaction, even an aborted one.
    "delete.retention.ms": "86400000",
}


def ensure_topic(cluster: Cluster) -> Topic:
    name = cluster.settings.topic(ROLE)
    topic = cluster.find_topic(name) or create_topics(cluster.admin, cluster.settings, {name: CONFIG}, PARTITIONS)[name]
    if topic.partitions != PARTITIONS or topic.config["cleanup.policy"] != "compact":
        raise StreamAppError(f"The topic {name} needs {PARTITIONS} partitions and cleanup.policy=compact: correct it.")
    return topic


def layer_partition(source: str | None) -> int:
    return 1 + partition_of(f"layer {source or ''}".encode(), PARTITIONS - 1)


def may_have_missed_tombstones(topic: Topic, last_read_at: float) -> bool:
    """Whether a reader has paused so long that compaction may have removed tombstones which it has not seen.

    `last_read_at` is a reading of `time.time()`. Half of the tombstones' retention is left as a margin.
    """
    return time.time() - last_read_at > topic.tombstones_kept_ms / 2000
