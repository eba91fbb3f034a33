"""Computes one batch of a partition, for the worker and for the commands that process a log again."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...core.engine import RESULT_BYTES_MAX, Engine
from ...core.records import Record, RecordCursor
from ...core.result import Result
from ...kafka.batching import batch_limit
from ...settings import Settings

log = logging.getLogger(__name__)


def partition_name(settings: Settings, number: int) -> str:
    return f"partition {number} of {settings.name}"


def process_batch(engine: Engine, unread: RecordCursor, position: int | None, name: str) -> Result:
    """The engine's next result, within the current limit for a transaction. `name` is the partition's, for the log."""
    bytes_max = batch_limit(RESULT_BYTES_MAX)
    if bytes_max < RESULT_BYTES_MAX:
        result = _smaller_batch(engine, unread, position, bytes_max)
    else:
        result = engine.process(unread, position=position)
    for error in result.errors:
        log.error("A record of %s is dead-lettered as internal_error.", name, exc_info=error)
    return result


def _smaller_batch(engine: Engine, unread: RecordCursor, position: int | None, bytes_max: int) -> Result:
    """Process only as many records as fit `bytes_max`.

    The input is bounded as well as the output, since held events are written to the changelog but are not output.
    """
    count = 1
    while len(records := unread.peek(count)) == count and _stored_size(records) <= bytes_max // 2:
        count *= 2
    is_all = len(unread.peek(count + 1)) == len(records)
    part, full = RecordCursor(records), engine.result_bytes_max
    engine.result_bytes_max = min(full, bytes_max)
    result = engine.process(part, position=position if is_all else None)
    engine.result_bytes_max = full
    unread.drop(len(records) - len(part.peek(count)))
    return result


def _stored_size(records: list[Record]) -> int:
    return sum([len(record.value or b"") + 64 for record in records])


@contextmanager
def naming_the_offset(name: str, position: Callable[[], int | None], engine: Engine) -> Iterator[None]:
    """Add a note to any error, with the offset of the log at which the partition stopped."""
    try:
        yield
    except Exception as error:
        first, last = position() or 0, engine.checkpoint.last_offset
        reached = f", in a batch that had reached offset {last}" if last > first else ""
        error.add_note(f"It stopped {name} at offset {first}{reached}.")
        raise
