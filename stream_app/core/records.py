"""Kafka's records, as the core reads and writes them."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from msgspec import Struct

Headers = Sequence[tuple[str, bytes | None]]

# A Kafka record's key, value and headers.
Message = tuple[bytes | None, bytes | None, Headers | None]

# A row of a partition's table, and the revision that must be committed with it.
TableRow = tuple[bytes, bytes | None, Message | None]


class LogPartition(NamedTuple):
    """The partition that an engine reads, and how feature ids are assigned to the log's partitions."""

    topic: str | None = None
    partition: int = 0
    partitions: int = 1
    partitioner: Callable[[bytes, int], int] = lambda key, partitions: 0

    def partition_of(self, feature_id: str) -> int:
        return self.partitioner(feature_id.encode(), self.partitions)

    def owns(self, feature_id: str) -> bool:
        return self.partition_of(feature_id) == self.partition


class Record(Protocol):
    """A record of the log. aiokafka's `ConsumerRecord` has these attributes."""

    offset: int
    timestamp: int  # The broker's append time, in milliseconds.
    key: bytes | None
    value: bytes | None
    headers: Headers


class LogRecord(Struct, gc=False):
    """A `Record` that does not come from aiokafka."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class RecordCursor:
    """The records that an engine has yet to read. They are pulled lazily, so a fetched backlog can stay compressed."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._source = iter(records)
        self._drawn: list[Record] = []
        self.last: Record | None = None  # The last record that the engine has read.

    def __bool__(self) -> bool:
        return bool(self._drawn or self.peek(1))

    def peek(self, count: int) -> list[Record]:
        self._drawn += islice(self._source, max(0, count - len(self._drawn)))
        return self._drawn[:count]

    def drop(self, count: int) -> None:
        if count:
            self.last = self._drawn[count - 1]
            del self._drawn[:count]
