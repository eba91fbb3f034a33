"""Gives a new instance the last snapshots of the one that its features came from."""

import msgspec

from ...core.formats.codecs import to_json
from ...kafka.clients import suppress_forbidden
from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, read
from ...kafka.topics import Topic
from ..event_producer import EventProducer
from .stored import BEGIN, HEAD, StoredHead, events_checksum
from .topic import REPORTS_PARTITION, ROLE, ensure_topic


class LayerCopier:
    """It writes what differs, so it can be run again. A layer that has had a snapshot in the new instance is left."""

    def __init__(self, old: Cluster, new: Cluster, *, has_every_event: bool) -> None:
        """Unless the new instance `has_every_event` of those snapshots, its first one sends each feature again."""
        self._old, self._new, self._has_every_event = old, new, has_every_event
        self._topic: Topic | None = None
        self._ends: Offsets = {}
        self._copied: Offsets = {}

    def look(self) -> None:
        """Call it before the events are carried, so that `copy` takes no snapshot whose events are not."""
        with suppress_forbidden():  # A login that may not see the topic has no use for it.
            self._topic = self._old.find_topic(self._old.settings.topic(ROLE))
        if self._topic is not None:
            self._ends = self._old.end_offsets(self._topic, stable=True)

    def copy(self) -> None:
        moved = [n for n, end in self._ends.items() if n != REPORTS_PARTITION and end != self._copied.get(n, 0)]
        if self._topic is None or not moved:
            return
        topic, producer = ensure_topic(self._new), EventProducer(self._new.settings)
        events = self._old.topic("events"), producer.topic
        for number in moved:
            wanted = _rows(self._old, self._topic, number, self._ends[number])
            has = _rows(self._new, topic, number, self._new.end_offsets(topic, [number])[number])
            own = tuple(key.removesuffix(BEGIN) for key in has if key.endswith(BEGIN))
            # The heads go last, since one says that its snapshot is whole.
            for key in sorted(wanted.keys() | has.keys(), key=lambda key: key.endswith(HEAD)):
                value = wanted.get(key)
                if value is not None and self._has_every_event and not key.endswith(BEGIN):
                    value = _for_new_log(key, value, *events)
                if value != has.get(key) and not key.endswith(BEGIN) and not key.startswith(own):
                    producer.produce(topic.name, value, key, number)
            producer.flush()
        self._copied = self._ends


def _rows(cluster: Cluster, topic: Topic, number: int, end: int) -> dict[bytes, bytes | None]:
    batches = read(cluster.settings, topic.name, cluster.start_offsets(topic, [number]), {number: end})
    return {message.key() or b"": message.value() for messages in batches for message in messages}


def _for_new_log(key: bytes, value: bytes, old: Topic, new: Topic) -> bytes:
    """A row names the `events` that its feature was sent to."""
    if key.endswith(HEAD):
        head = msgspec.json.decode(value, type=StoredHead)
        return to_json(msgspec.structs.replace(head, events_id=new.id)) if head.events_id == old.id else value
    return events_checksum(new) + value[4:] if value.startswith(events_checksum(old)) else value
