"""Splits a stream of items into batches by their total size, which bounds memory better than a count does."""

import gc
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

# An overhead added to each item's size, so that a batch of tiny items is bounded too.
_ITEM_BYTES = 128


def collect_garbage_rarely() -> None:
    """For a command whose batches have many objects and no cycles, which the collector would scan again and again."""
    gc.set_threshold(50_000)


def by_size(items: Iterable[T], size_of: Callable[[T], int], bytes_max: int | Callable[[], int]) -> Iterator[list[T]]:
    """Each batch ends with the item that takes it past `bytes_max`. Pass a function if that limit can change.

    >>> list(by_size([1000, 10, 2000, 10], lambda size: size, 1000))
    [[1000], [10, 2000], [10]]
    """
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += _ITEM_BYTES + size_of(item)
        if size > (bytes_max if isinstance(bytes_max, int) else bytes_max()):
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
