"""Counts the dead letters of the ways in and the ways out, which no worker's checkpoint includes."""

from collections import Counter
from collections.abc import Iterable, Iterator

from confluent_kafka import Message

from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, read_records
from ...settings import Settings
from ..dead_letters.record import is_undelivered, letter_of

# One count reads at most this many offsets of each partition, so that `status` stays quick.
_OFFSETS_MAX = 50_000


def edge_letters(settings: Settings, messages: Iterable[Message]) -> Iterator[tuple[bool, str]]:
    """For each dead letter that no worker or `reduce` has counted: whether a way in wrote it, and its reason."""
    for message in messages:
        if (letter := letter_of(message.value())) and letter["stage"] not in ("core", "reduce"):
            yield not is_undelivered(settings, letter), letter["reason"]


class Refusals:
    """Counts the records that the ways in have refused, by reason. Each `count` reads only the new dead letters."""

    def __init__(self) -> None:
        self.reasons: Counter[str] = Counter()
        self.is_complete = True  # False once a count has skipped dead letters because of `_OFFSETS_MAX`.
        self._topic_id = ""
        self._offsets: Offsets = {}

    def count(self, cluster: Cluster) -> None:
        topic = cluster.topic("dead-letter")
        if topic.id != self._topic_id:
            self.reasons, self.is_complete, self._topic_id, self._offsets = Counter(), True, topic.id, {}
        firsts, ends = cluster.start_offsets(topic), cluster.end_offsets(topic, stable=True)
        unseen = {number: max(first, self._offsets.get(number, 0)) for number, first in firsts.items()}
        starts = {number: max(offset, ends[number] - _OFFSETS_MAX) for number, offset in unseen.items()}
        letters = edge_letters(cluster.settings, read_records(cluster.settings, topic.name, starts, ends))
        self.reasons = self.reasons + Counter(reason for is_way_in, reason in letters if is_way_in)
        self.is_complete, self._offsets = self.is_complete and starts == unseen, ends
