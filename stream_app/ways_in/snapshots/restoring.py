"""Writes the layers of a backup to the topic `snapshots`, so that the next snapshot deletes what has left the layer."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec

from ...core.event import DELETE, Event
from ...core.formats.times import EARLIEST_NS
from ...kafka.cluster import Cluster
from ..event_producer import EventProducer
from .diff import DELETED, DIGEST_BYTES, LayerChange, LayerHead
from .stored import BEGIN, HEAD, StoredHead, decode_row, encode_row
from .topic import ensure_topic

_Rows = Callable[[], Iterable[list[tuple[bytes, bytes]]]]  # Reads one partition's rows, in key order.
# The row of a feature whose content is unknown. The next snapshot sends it, or deletes it with no `delete_after`.
_UNKNOWN = encode_row(LayerChange(b"", b"\x01" * DIGEST_BYTES, missing_ns=EARLIEST_NS, missing_serial=1))


class LayerRestorer:
    def __init__(self, cluster: Cluster, rows: Mapping[int, _Rows], living: int) -> None:
        """`rows` is by partition. `living` is the number of living features in the backup."""
        self._cluster, self._rows = cluster, rows
        heads = {key[: -len(HEAD)]: (number, value) for number, key, value in self._all() if key.endswith(HEAD)}
        self._partitions = {prefix: number for prefix, (number, _) in heads.items()}
        # An event with no source is known to be the unnamed layer's only if the layers had all the features.
        if sum(_size(head) for _, head in heads.values()) < living:
            self._partitions.pop(b"\0", None)
        self._later: dict[bytes, int] = {}  # By row key, the partition.

    def note_later(self, events: Iterable[Event]) -> None:
        """Add the features that snapshots after the backup have sent, and that the layers may therefore not list."""
        for event in events:
            prefix = f"{event.source or ''}\0".encode()
            if event.op >= DELETE:
                self._later.pop(prefix + event.feature_id.encode(), None)
            elif prefix in self._partitions:
                self._later[prefix + event.feature_id.encode()] = self._partitions[prefix]

    def write(self) -> None:
        """A feature's row in the backup replaces its unknown one, unless that row is of a delete."""
        name, producer = ensure_topic(self._cluster).name, EventProducer(self._cluster.settings)
        for key, number in self._later.items():
            producer.produce(name, _UNKNOWN, key, number)
        for number, key, value in self._all():
            if not key.endswith(BEGIN) and not (key in self._later and decode_row(key, value).digest == DELETED):
                producer.produce(name, value, key, number)
        producer.flush()

    def _all(self) -> Iterator[tuple[int, bytes, bytes]]:
        return ((number, *row) for number, read in self._rows.items() for rows in read() for row in rows)


def _size(head: bytes) -> int:
    return msgspec.json.decode(msgspec.json.decode(head, type=StoredHead).head, type=LayerHead).size
