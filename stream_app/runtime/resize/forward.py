"""Copies the old log to the new one, exactly once, from where the old workers stopped.

The positions are the offsets of the group `NEW.resize`, and commit with the records. Each has its partition's waiting
punctuations as its metadata.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from heapq import merge

import msgspec
from confluent_kafka import TopicPartition

from ...core.formats.codecs import to_json
from ...core.records import LogRecord
from ...core.resizing.unread import Router, Waiting, waiting_at
from ...core.state.stored import Checkpoint
from ...errors import StreamAppError
from ...kafka.clients import new_consumer
from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, PositionLost, read_range
from ...kafka.resizes import FORWARDING_ROLE, forwarded
from ...kafka.writing import Guard, TransactionalWriter
from ..partition.chunks import chunks
from .plan import Resize

# Kafka keeps 4,096 characters with an offset. Past that, a restart waits for the sources' next punctuations.
_METADATA_BYTES_MAX = 4000


def store_first_positions(resize: Resize, old: Sequence[Checkpoint]) -> None:
    starts = Cluster(resize.old).start_offsets(resize.log)
    positions = {number: starts[number] if one.position is None else one.position for number, one in enumerate(old)}
    with closing(_Writer(resize)) as writer:
        writer.transactions.begin()
        writer.commit(positions, waiting_at(old))


class _Writer:
    def __init__(self, resize: Resize) -> None:
        self._log, new_log, name = resize.log, resize.new_log, resize.new.topic(FORWARDING_ROLE)
        cluster = Cluster(resize.new)
        # Where Kafka has dropped a marker, what hangs is committed: a repeated event does no harm, and a lost one does.
        guard = Guard(
            {new_log.name: range(new_log.partitions)},
            lambda timeout_s: cluster.closes_within([new_log], timeout_s),
            {name: lambda: True},
        )
        self.transactions = TransactionalWriter(resize.new, name, guard, {"delivery.report.only.error": True})
        self._member = new_consumer(resize.new, {"group.id": name})  # It never joins.

    def commit(self, positions: Offsets, waiting: Waiting) -> None:
        texts = [text if len(text := to_json(times)) <= _METADATA_BYTES_MAX else b"{}" for times in waiting]
        offsets = [TopicPartition(self._log.name, n, offset, texts[n].decode()) for n, offset in positions.items()]
        self.transactions.commit(offsets, self._member.consumer_group_metadata())

    def close(self) -> None:
        self._member.close()


class Forwarder:
    """Making one fences any other. After an error, make a new one."""

    def __init__(self, resize: Resize) -> None:
        self._resize, self._old, self._writer = resize, Cluster(resize.old), _Writer(resize)
        log = resize.log
        stored = forwarded(resize.new, log)
        if any(one.offset < 0 for one in stored):
            raise StreamAppError(
                f"Kafka no longer has the offsets of the group {resize.new.topic(FORWARDING_ROLE)}, so what is left in "
                f"{log.name} is not known: copy it with `stream-app intake {log.name} --name {resize.new.name} "
                "--from TIME`, for a time before the last run of `resize`."
            )
        self._positions = {one.partition: one.offset for one in stored}
        waiting = [msgspec.json.decode(one.metadata or "{}", type=dict[str, int]) for one in stored]
        self._router = Router(self._old.workers_rules(), resize.new_log.log_partition(0), waiting)

    def catch_up(self) -> int:
        """Up to the old log's present end. Returns how many records it has written."""
        log, count = self._resize.log, 0
        ends = self._old.end_offsets(log, stable=True)
        # In the order of their arrival, which keeps the events of one partition from overtaking another's watermark.
        unread = merge(*(self._unread(n, ends[n]) for n in ends), key=lambda pair: pair[1].timestamp)
        try:
            for records in chunks(unread, lambda pair: len(pair[1].value or b"")):
                produce, routed = self._writer.transactions.begin(), self._router.route(records)
                for number, (key, value, headers) in routed:
                    produce(self._resize.new_log.name, value, key, number, headers=list(headers or ()))
                self._positions |= {number: record.offset + 1 for number, record in records}
                self._writer.commit(self._positions, self._router.waiting)
                count += len(routed)
        except PositionLost:
            raise StreamAppError(
                f"Retention has removed records of {log.name} that were not forwarded: copy the rest with "
                f"`stream-app intake {log.name} --name {self._resize.new.name}`, and send the lost ones again."
            ) from None
        if any(self._positions[number] < end for number, end in ends.items()):  # A transaction's marker is last.
            self._positions = {number: max(end, self._positions[number]) for number, end in ends.items()}
            self._writer.transactions.begin()
            self._writer.commit(self._positions, self._router.waiting)
        return count

    def close(self) -> None:
        self._writer.close()

    def _unread(self, number: int, end: int) -> Iterator[tuple[int, LogRecord]]:
        for records, _ in read_range(self._resize.old, self._resize.log.name, number, self._positions[number], end):
            yield from ((number, record) for record in records)
