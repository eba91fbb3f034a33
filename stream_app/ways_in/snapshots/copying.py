"""Copies the stored layers of an instance to the new instance that a replay or a resize fills."""

import msgspec

from ...core.formats.codecs import to_json
from ...kafka.clients import suppress_forbidden
from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, read
from ...kafka.topics import Topic
from ..event_producer import EventProducer
from .stored import BEGIN, HEAD, StoredHead
from .topic import REPORTS_PARTITION, ROLE, ensure_topic


class LayerCopier:
    """Writes only the rows that differ, so it can run repeatedly.

    A layer that the new instance has taken a snapshot of is left alone.
    """

    def __init__(self, old: Cluster, new: Cluster, *, has_every_event: bool) -> None:
        """`has_every_event` says that the new instance has all the events of the copied snapshots.

        Only then must the next snapshot there be later than the copied one.
        """
        self._old, self._new, self._has_every_event = old, new, has_every_event
        self._topic: Topic | None = None
        self._ends: Offsets = {}
        self._copied: Offsets = {}

    def note_end_offsets(self) -> None:
        """Note the end offsets for `copy`. Call this before copying events, so no snapshot is ahead of its events."""
        with suppress_forbidden():  # A login that may not see the topic takes no snapshots.
            self._topic = self._old.topic_if_any(ROLE)
        if self._topic is not None:
            self._ends = self._old.end_offsets(self._topic, stable=True)

    def copy(self) -> None:
        advanced = [n for n, end in self._ends.items() if n != REPORTS_PARTITION and end != self._copied.get(n, 0)]
        if self._topic is None or not advanced:
            return
        topic, producer = ensure_topic(self._new), EventProducer(self._new.settings)
        events = self._old.topic("events"), producer.topic
        for number in advanced:
            wanted = _rows(self._old, self._topic, number, self._ends[number])
            existing = _rows(self._new, topic, number, self._new.end_offsets(topic, [number])[number])
            own_prefixes = tuple(key.removesuffix(BEGIN) for key in existing if key.endswith(BEGIN))
            # A head says that its snapshot is complete, so the heads are written last.
            for key in sorted(wanted.keys() | existing.keys(), key=lambda key: key.endswith(HEAD)):
                value = wanted.get(key)
                if value is not None and self._has_every_event and key.endswith(HEAD):
                    value = _for_new_log(value, *events)
                if value != existing.get(key) and not key.endswith(BEGIN) and not key.startswith(own_prefixes):
                    producer.produce(topic.name, value, key, number)
            producer.flush()
        self._copied = self._ends


def _rows(cluster: Cluster, topic: Topic, number: int, end: int) -> dict[bytes, bytes | None]:
    batches = read(cluster.settings, topic.name, cluster.start_offsets(topic, [number]), {number: end})
    return {message.key() or b"": message.value() for messages in batches for message in messages}


def _for_new_log(value: bytes, old: Topic, new: Topic) -> bytes:
    """A head stores the id of the `events` topic that its snapshot was sent to. Point it at the new topic."""
    head = msgspec.json.decode(value, type=StoredHead)
    return to_json(msgspec.structs.replace(head, events_id=new.id)) if head.events_id == old.id else value
