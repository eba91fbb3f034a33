"""Steps: the batches in which a way out receives a topic's records, each with a position to resume from."""

import logging
from collections.abc import Generator
from contextlib import closing
from itertools import chain
from typing import Any, Self

from confluent_kafka import KafkaException, Message
from msgspec import Struct

from ...errors import TransientError
from ...kafka.clients import now_ms
from ...kafka.cluster import Cluster, TopicMissing
from ...kafka.reading import Offsets, read
from ...kafka.topics import Topic
from ..revision import Revision, revision_of

log = logging.getLogger("stream_app.reader")

CHECK_EVERY_MS = 5000  # How often a running reader checks for erasures, a resize and a recreated topic.
# A check that fails with one of these errors is retried, because a running reader must survive an outage.
CHECK_ERRORS = (KafkaException, TransientError, TopicMissing)


class StatePosition(Struct, frozen=True):
    """How far a reader has read `state`, or another output topic. Ways out store it as JSON."""

    topic_id: str
    offsets: Offsets  # The next offset to read in each partition.
    as_of_ms: int  # When the reader was last caught up, on the machine's clock.

    @classmethod
    def at(cls, cluster: Cluster, topic: Topic, place: str) -> Self:
        """The position of a reader that begins now. `place` is as for `Cluster.resolve_offsets`."""
        return cls(topic.id, cluster.resolve_offsets(topic, place), now_ms())


class Step(Struct):
    """A batch of records, which may be empty, and the position after them.

    When the reader moves to another topic, it first yields an empty step with the position in the new topic.
    """

    messages: list[Message]
    position: StatePosition
    caught_up: bool  # True once the reader has passed the end offsets that it found when it started, or started over.
    start_over: str | None = None  # If set, the reason why the caller must drop its copy. Such a step has no records.

    def revisions(self) -> list[Revision]:
        return list(map(revision_of, self.messages))


Steps = Generator[Step, None, None]


def reaches(offsets: Offsets, ends: Offsets) -> bool:
    return all(offsets.get(partition, 0) >= end for partition, end in ends.items())


def raw_steps(cluster: Cluster, topic: Topic, position: StatePosition, ends: Offsets | None, **options: Any) -> Steps:
    """The records up to `ends`, or for ever, with no check or filter. `options` are those of `kafka.reading.read`."""
    offsets = dict(position.offsets)
    with closing(read(cluster.settings, topic.name, position.offsets, ends, reached=offsets, **options)) as batches:
        for messages in chain(batches, [[]]):  # An empty range has no batch, but the caller still needs one step.
            yield Step(messages, StatePosition(topic.id, dict(offsets), position.as_of_ms), False)
