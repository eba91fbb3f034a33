"""Fetches one member's partitions into the buffers of its merge."""

import time
from collections.abc import Mapping
from itertools import compress, count, groupby

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from ...core.rules import MIB
from ...errors import StreamAppError
from ...kafka.clients import DEADLINE_S, new_consumer, now_ms
from ...kafka.reading import OUT_OF_RANGE
from ...settings import Settings
from .merging import BatchLimit, PartitionMerge, SourcePartition

_BUFFER_BYTES = 32 * MIB
# What a fetched record takes in memory, besides its key and its value.
_RECORD_BYTES = 300
_CONSUME_RECORDS, _CONSUME_S = 2000, 0.02


class PartitionFetcher:
    """Lasts for one assignment. Its consumer joins no group, so no rebalance can run in the middle of a fetch."""

    def __init__(
        self, settings: Settings, starts: Mapping[SourcePartition, int], stops: Mapping[SourcePartition, int]
    ) -> None:
        """Reads each partition from its offset in `starts`, and up to but not including any that it has in `stops`."""
        self.merge = PartitionMerge[Message](list(starts), _BUFFER_BYTES)
        self._next, self._stops = dict(starts), stops
        self._topics = {topic for topic, _ in starts}
        self._assigned: set[SourcePartition] = set()
        config = {
            "enable.partition.eof": True,  # The EOF event gives the position after a transaction's marker.
            "enable.auto.offset.store": False,
            # A pause discards what the client has fetched ahead, so that is kept small beside a partition's share.
            "queued.min.messages": 20_000,
            "max.partition.fetch.bytes": max(16_384, _BUFFER_BYTES // 32 // len(starts)),
        }
        self._consumer = new_consumer(settings, config)
        for topic in self._topics:  # Otherwise the first fetch waits half a second for metadata.
            self._consumer.list_topics(topic, timeout=DEADLINE_S)

    def close(self) -> None:
        self._consumer.close()

    def position(self, place: SourcePartition) -> int:
        """The offset from which the partition's records have not been taken."""
        records = self.merge.buffers[place].records
        return records[0].offset() or 0 if records else self._next[place]

    def fetch(self, wait_s: float, limit: BatchLimit) -> None:
        """Fetch for `wait_s`, or until there is enough for a batch and the client has no more at hand."""
        deadline, merge = time.monotonic() + wait_s, self.merge
        while True:
            now = time.monotonic()
            has_batch = merge.has_batch(limit, now)
            merge.update_paused(now, has_batch=has_batch)
            self._assign()
            if has_batch and merge.is_full:
                return
            messages = self._consumer.consume(_CONSUME_RECORDS, 0 if has_batch else _CONSUME_S)
            by_topic = groupby(messages, Message.topic) if len(self._topics) > 1 else [(min(self._topics), messages)]
            for topic, of_topic in by_topic:
                for partition, run in groupby(of_topic, Message.partition):
                    self._note((topic or "", partition or 0), list(run))
            if (has_batch and not messages) or time.monotonic() >= deadline:
                return

    def _assign(self) -> None:
        """Pause a partition by giving it up, so that it resumes at our own offset and reports its end again."""
        finished = {place for place, stop in self._stops.items() if self._next[place] >= stop}
        for place in finished:
            self.merge.buffers[place].is_at_end = True
        wanted = self._next.keys() - self.merge.paused - finished
        if unwanted := self._assigned - wanted:
            self._consumer.incremental_unassign([TopicPartition(*place) for place in unwanted])
            for place in unwanted - finished:
                self.merge.buffers[place].is_at_end = False
        if added := wanted - self._assigned:
            self._consumer.incremental_assign([TopicPartition(*place, self._next[place]) for place in added])
        self._assigned = wanted

    def _note(self, place: SourcePartition, messages: list[Message]) -> None:
        """Take in what the client gave for one partition: records, ends and errors."""
        first = 0
        for at in compress(count(), map(Message.error, messages)):
            self._buffer(place, messages[first:at])
            first, error = at + 1, messages[at].error()
            assert error is not None
            if error.code() in OUT_OF_RANGE:
                raise StreamAppError(
                    f"The next offset is not in partition {place[1]} of {place[0]}, perhaps through its retention: "
                    "choose where to continue with a new --from."
                )
            if error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            self._advance(place, messages[at].offset() or 0)
            self.merge.buffers[place].is_at_end = True
        self._buffer(place, messages[first:])

    def _buffer(self, place: SourcePartition, records: list[Message]) -> None:
        if not records:
            return
        after = (records[-1].offset() or 0) + 1
        if after > (stop := self._stops.get(place, after)):
            records = [record for record in records if (record.offset() or 0) < stop]
        self._advance(place, after)
        buffer = self.merge.buffers[place]
        sizes = [len(record) + len(record.key() or b"") + _RECORD_BYTES for record in records]
        buffer.add(records, [record.timestamp()[1] for record in records], sizes, now_ms())
        # The end that came with the records is known a fetch sooner than the EOF event.
        _, end = self._consumer.get_watermark_offsets(TopicPartition(*place), cached=True)
        buffer.is_at_end = 0 <= end <= after

    def _advance(self, place: SourcePartition, offset: int) -> None:
        self._next[place] = max(self._next[place], min(offset, self._stops.get(place, offset)))
