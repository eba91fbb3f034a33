"""Commits a long run of records in transactions that are small enough never to approach their timeout."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ..batches import by_size
from ..core.records import Message
from ..core.result import Result
from ..core.rules import MIB
from ..core.state.stored import Change
from ..kafka.batching import batch_limit

_CHUNK_BYTES = 8 * MIB

T = TypeVar("T")


def chunks(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Cut items into lists that each fit one transaction."""
    return by_size(items, size_of, lambda: batch_limit(_CHUNK_BYTES))


def value_size(record: Change | Message | None) -> int:
    return 0 if record is None else len(record[1] or b"")


def bulk_load(
    commit: Callable[[Result], None], pairs: Iterable[tuple[Change | None, Message | None]], checkpoint: Change
) -> int:
    """Commit changes to the table and revisions for `state`, and return the number of revisions.

    The change and the revision of one pair go in the same transaction. Every transaction ends with `checkpoint`.
    """
    count = 0
    for chunk in chunks(pairs, lambda pair: value_size(pair[0]) + value_size(pair[1])):
        changes = [change for change, _ in chunk if change is not None]
        revisions = [revision for _, revision in chunk if revision is not None]
        commit(Result(revisions=revisions, changes=[*changes, checkpoint]))
        count += len(revisions)
    return count
