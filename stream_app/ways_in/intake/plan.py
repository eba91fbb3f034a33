"""The topics that `intake` reads and writes. The plan is made once, and is reused when the member restarts."""

from dataclasses import dataclass

from confluent_kafka import Message

from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, search
from ...kafka.topics import Topic
from ..ingester import MappedRecord
from ..mapping.envelopes import ChangeOrder
from .decoding import TopicDecoder
from .merging import SourcePartition
from .other_instance import DirectiveCopier
from .punctuations import IntakeProgress

_LOOK_BACK_OFFSETS = 1000


@dataclass
class SourceTopic:
    topic: Topic
    decoder: TopicDecoder
    starts: Offsets
    ends: Offsets | None  # The offsets at which to stop, or None to follow the topic.
    copier: DirectiveCopier | None = None  # Set if the topic is another instance's log.

    @property
    def places(self) -> list[SourcePartition]:
        return [(self.topic.name, number) for number in range(self.topic.partitions)]

    def admit(
        self, messages: list[Message], progress: IntakeProgress, cluster: Cluster
    ) -> tuple[list[MappedRecord], int]:
        """Map a partition's next records, as `TopicDecoder.admit` does.

        Debezium's changes update `progress.changes`.
        """
        order = progress.changes or ChangeOrder()
        admitted = self.decoder.admit(messages, order)
        if order.time_ns and progress.changes is None:
            # These are the partition's first Debezium changes with a recorded order. Earlier changes may have been sent
            # before a `--from`, or by a release that recorded no order. The new changes must sort after those, so the
            # order is rebuilt from the records just before them.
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
class IntakePlan:
    cluster: Cluster
    sources: dict[str, SourceTopic]
    targets: dict[str, Topic]  # By role.
    start: str | None
    group: str
    is_range: bool  # Whether no record past a source's `ends` may be taken. A range has a group of its own.
