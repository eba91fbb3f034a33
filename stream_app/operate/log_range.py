"""Drives an engine over a range of its log, for `replay`, `verify` and `repair`."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..core.engine import Engine
from ..core.erasure import without_erased
from ..core.records import RecordCursor
from ..core.result import Result
from ..instance.erasures import Erasures
from ..kafka.reading import read_range
from ..runtime.partition.processing import naming_the_offset, partition_name, process_batch
from ..runtime.partition.store import WORKER_MEMORY, RocksStore, StoreMemory
from ..settings import Settings


def run_range(
    settings: Settings,
    engine: Engine,
    start: int,
    end: int,
    store: Callable[[Result], None],
    erased: Erasures | None = None,
) -> Iterator[Result]:
    """Process the engine's log from `start` up to but not including `end`, and yield each result once it is stored.

    `store` must write the result's changes to the engine's table. Work that the engine had pending is finished even if
    the range is empty. Records that would copy the data of an `erased` feature are replaced by ticks.
    """
    place, stored_to = engine.place, start
    assert place.topic is not None
    name = partition_name(settings, place.partition)
    for records, reached in read_range(settings, place.topic, place.partition, start, end):
        unread, has_work = RecordCursor(without_erased(records, erased or {})), True
        while has_work:
            with naming_the_offset(name, lambda: stored_to, engine):  # noqa: B023
                store(result := process_batch(engine, unread, reached, name))
            stored_to, has_work = engine.checkpoint.position or start, bool(unread) or engine.busy
            yield result


@contextmanager
def scratch_store(parent: Path, prefix: str, memory: StoreMemory = WORKER_MEMORY) -> Iterator[RocksStore]:
    """An empty store in a temporary folder, which is removed afterwards."""
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as folder,
        closing(RocksStore(Path(folder), memory)) as store,
    ):
        yield store
