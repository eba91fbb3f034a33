"""Copies the old log to the new one, exactly once, from where the old workers stopped.

The positions are the offsets of the group `NEW.resize`, and are committed with the records. The metadata of each
offset holds the partition's pending punctuations.

`intake` cannot do this job. It knows neither the punctuations that were pending in the old checkpoints nor the order of
arrival across partitions, and its group is the one that the new instance's own `intake` uses.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from heapq import merge

import msgspec
from confluent_kafka import TopicPartition

from ...core.formats.codecs import to_json
from ...core.records import LogRecord
from ...core.resizing.unread import UnreadRouter, Waiting, waiting_at
from ...core.state.stored import Checkpoint
from ...errors import StreamAppError
from ...instance.resizes import FORWARDING_ROLE, forwarded
from ...kafka.batching import has_shrunk
from ...kafka.clients import describe, is_transient, new_consumer
from ...kafka.cluster import Cluster
from ...kafka.reading import Offsets, PositionLost, read_range
from ...kafka.retry import keep_trying
from ...kafka.writing import HangingTransactionRules, TransactionalWriter
from ...ways_in.snapshots.copying import LayerCopier
from ..bulk_load import chunks
from .plan import Resize

_log = logging.getLogger(__name__)

# Kafka keeps 4,096 characters with an offset. Longer metadata is dropped, so a restart waits for new punctuations.
_METADATA_BYTES_MAX = 4000
_FORWARD_EVERY_S = 0.5


def forward_log(resize: Resize, *, follow: bool, stop: threading.Event, on_caught_up: Callable[[], None]) -> int:
    """Forward the old log and its last snapshots, with `follow` until `stop` is set. Returns the records written.

    `on_caught_up` is called once, when the new log first has everything.
    """
    layers = LayerCopier(Cluster(resize.old), Cluster(resize.new), has_every_event=True)
    count, has_caught_up = 0, False

    def forward() -> None:
        nonlocal count, has_caught_up
        with closing(_Forwarder(resize)) as forwarder:
            while True:
                layers.note_end_offsets()
                count += forwarder.catch_up()
                layers.copy()
                if not has_caught_up:
                    has_caught_up = True
                    on_caught_up()
                if not follow or stop.wait(_FORWARD_EVERY_S):
                    return

    def on_failure(error: Exception) -> None:
        if not (has_shrunk(error) or (follow and is_transient(error))):
            raise error
        _log.warning("Forwarding again from the last commit (%s).", describe(error))

    keep_trying(forward, on_failure, stop)
    return count


def store_first_positions(resize: Resize, old: Sequence[Checkpoint]) -> None:
    starts = Cluster(resize.old).start_offsets(resize.log)
    positions = {number: starts[number] if one.position is None else one.position for number, one in enumerate(old)}
    with closing(_ForwardingWriter(resize)) as writer:
        writer.transactions.begin()
        writer.commit(positions, waiting_at(old))


class _ForwardingWriter:
    def __init__(self, resize: Resize) -> None:
        self._log, new_log, name = resize.log, resize.new_log, resize.new.topic(FORWARDING_ROLE)
        cluster = Cluster(resize.new)
        # A hanging transaction is always committed, since a repeated event does no harm and a lost one does.
        rules = HangingTransactionRules(
            {new_log.name: range(new_log.partitions)},
            lambda timeout_s: cluster.closes_within([new_log], timeout_s),
            {name: lambda: True},
        )
        self.transactions = TransactionalWriter(resize.new, name, rules, {"delivery.report.only.error": True})
        self._member = new_consumer(resize.new, {"group.id": name})  # Never joins, and only supplies the group's id.

    def commit(self, positions: Offsets, waiting: Waiting) -> None:
        texts = [text if len(text := to_json(times)) <= _METADATA_BYTES_MAX else b"{}" for times in waiting]
        offsets = [TopicPartition(self._log.name, n, offset, texts[n].decode()) for n, offset in positions.items()]
        self.transactions.commit(offsets, self._member.consumer_group_metadata())

    def close(self) -> None:
        self._member.close()


class _Forwarder:
    """A new forwarder locks out any other. After an error, make a new one."""

    def __init__(self, resize: Resize) -> None:
        self._resize, self._old, self._writer = resize, Cluster(resize.old), _ForwardingWriter(resize)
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
        self._router = UnreadRouter(self._old.workers_rules(), resize.new_log.log_partition(0), waiting)

    def catch_up(self) -> int:
        """Forward up to the old log's current end, and return the number of records written."""
        log, count = self._resize.log, 0
        ends = self._old.end_offsets(log, stable=True)
        # Merged in order of arrival, so that one partition's events do not advance the watermark past another's.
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
        if any(self._positions[number] < end for number, end in ends.items()):  # The log ends with a marker.
            self._positions = {number: max(end, self._positions[number]) for number, end in ends.items()}
            self._writer.transactions.begin()
            self._writer.commit(self._positions, self._router.waiting)
        return count

    def close(self) -> None:
        self._writer.close()

    def _unread(self, number: int, end: int) -> Iterator[tuple[int, LogRecord]]:
        for records, _ in read_range(self._resize.old, self._resize.log.name, number, self._positions[number], end):
            yield from ((number, record) for record in records)
