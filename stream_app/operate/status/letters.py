"""The dead letters that are in no checkpoint: those of the ways in, and those of the ways out."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import msgspec
from confluent_kafka import Message

from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, read
from ...settings import Settings

# One count reads at most this many offsets of each partition, so that `status` stays quick.
_OFFSETS_MAX = 50_000


class _Summary(msgspec.Struct):
    reason: str
    stage: str
    topic: str | None


_decode = msgspec.json.Decoder(_Summary).decode


def edge_letters(settings: Settings, messages: Iterable[Message]) -> Iterator[tuple[bool, str]]:
    """For each letter that no worker wrote, whether it is of a way in, and its reason."""
    for message in messages:
        with suppress(msgspec.DecodeError):  # Another producer's record is no dead letter.
            if (letter := _decode(message.value() or b"")).stage != "core":
                yield letter.topic not in (settings.topic("state"), settings.topic("crossings")), letter.reason


class Refusals:
    """How many records the ways in have refused, by reason. Keep it, and the next count reads only the new letters."""

    def __init__(self) -> None:
        self.reasons: Counter[str] = Counter()
        self.is_complete = True  # Whether it has seen every letter that the topic had.
        self._topic_id = ""
        self._offsets: Offsets = {}

    def count(self, cluster: Cluster) -> None:
        topic = cluster.topic("dead-letter")
        if topic.id != self._topic_id:
            self.reasons, self.is_complete, self._topic_id, self._offsets = Counter(), True, topic.id, {}
        firsts, ends = cluster.start_offsets(topic), cluster.end_offsets(topic, stable=True)
        unseen = {number: max(first, self._offsets.get(number, 0)) for number, first in firsts.items()}
        starts = {number: max(offset, ends[number] - _OFFSETS_MAX) for number, offset in unseen.items()}
        letters = edge_letters(cluster.settings, chain.from_iterable(read(cluster.settings, topic.name, starts, ends)))
        self.reasons = self.reasons + Counter(reason for is_way_in, reason in letters if is_way_in)
        self.is_complete, self._offsets = self.is_complete and starts == unseen, ends
