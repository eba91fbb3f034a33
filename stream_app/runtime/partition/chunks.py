"""Cuts many records into transactions that stay far from their timeout."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ...core.records import Message
from ...core.rules import MIB
from ...core.state.stored import Change
from ...kafka.batching import batch_limit

# Each record counts for a little beyond its bytes, so that the size also bounds the number.
_CHUNK_BYTES, _RECORD_BYTES = 8 * MIB, 128

T = TypeVar("T")


def chunks(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += _RECORD_BYTES + size_of(item)
        if size > batch_limit(_CHUNK_BYTES):
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def value_size(record: Change | Message) -> int:
    return len(record[1] or b"")
