"""What `intake` reads and writes. It is settled once, and outlasts each member of the group."""

from dataclasses import dataclass

from confluent_kafka import Message

from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, search
from ...kafka.topics import Topic
from ..ingester import MappedRecord
from ..mapping.envelopes import ChangeOrder
from .decoding import Decoder
from .punctuations import Progress

_LOOK_BACK_OFFSETS = 1000


@dataclass
class Source:
    topic: Topic
    decoder: Decoder
    starts: Offsets
    ends: Offsets | None  # Where to stop.

    def admit(self, messages: list[Message], progress: Progress, cluster: Cluster) -> tuple[list[MappedRecord], int]:
        """One partition's next records as mapped, and how many were skipped. Debezium's advance `progress.changes`."""
        order = progress.changes or ChangeOrder()
        admitted = self.decoder.admit(messages, order)
        if order.time_ns and progress.changes is None:
            # These are the first changes with an order. Earlier ones may have been taken before a `--from`, or by a
            # release that kept none, and these must beat them.
            if earlier := self._before(messages[0], cluster):
                order = ChangeOrder()
                self.decoder.admit(earlier, order)
                admitted = self.decoder.admit(messages, order)
            progress.changes = order
        return admitted

    def _before(self, message: Message, cluster: Cluster) -> list[Message]:
        partition = message.partition() or 0
        span = cluster.start_offsets(self.topic, [partition]), {partition: message.offset() or 0}
        return search(cluster.settings, self.topic.name, *span, step=_LOOK_BACK_OFFSETS).get(partition, [])


@dataclass
class Plan:
    cluster: Cluster
    sources: dict[str, Source]
    targets: dict[str, Topic]  # By role.
    start: str | None
