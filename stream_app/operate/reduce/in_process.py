"""The reducers of a `Pipeline`: what `reduce` and the archiver do, for one partition and with no Kafka."""

from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any

from ...archive.files.catalog import Catalog
from ...archive.files.storage import FolderStorage
from ...archive.writing.writer import PartitionWriter, begin_log
from ...core.fences.fence import Fence
from ...core.formats.parse import Parser
from ...core.records import LogPartition, LogRecord
from ...core.reducing.fence_history import FenceHistory
from ...core.reducing.reduction import Reduction
from ...core.reducing.revisions import read_revision, read_stale
from ...core.result import Result
from ...core.state.stored import MemoryTable
from ...reducers.api import Reducer
from ...reducers.loading import logic_of
from ...settings import Settings
from .correcting import Corrector
from .turns import Turns

_LOG = "0"
_WAKES_MAX = 2**31


class InProcessReducers:
    def __init__(self, settings: Settings, reducers: Sequence[str | Reducer[Any]]) -> None:
        self._rules, self._fences, self._turns = settings.rules, FenceHistory(), Turns()
        self.logics = [logic_of(one, settings, self._rules, self._fences) for one in reducers]
        self._table = MemoryTable()
        self._reduction = Reduction(self._table, self.logics, LogPartition())
        self._reduction.max_future_ms, self._reduction.patience_ms = self._rules.max_future_ms, 0
        self._corrector = Corrector(self._reduction, _LOG, self._fences, self._rules.fence_margin_m, self._turns)
        self._folder = TemporaryDirectory(prefix="stream-app-")
        self._catalog = begin_log(Catalog.create(FolderStorage(self._folder.name)), _LOG, None, 1, 0)
        self._writer = PartitionWriter(self._catalog, self._catalog.partitions[0])
        self._unarchived: list[LogRecord] = []  # The archive is written only when a correction needs it.

    def take(self, record: LogRecord, outputs: list[Result]) -> list[Result]:
        """Take a record of the log, with what the engine made of it. Returns what `reduce` would commit."""
        reduction, corrector, catalog = self._reduction, self._corrector, self._catalog
        self._unarchived.append(record)
        if record.key is None and isinstance(fence := Parser(self._rules).parse([record])[0], Fence):
            self._fences.add(fence)
        corrector.log_end, corrector.now_ms = (0, record.offset + 1), record.timestamp
        for output in outputs:
            revisions = [read_revision(*message) for message in output.revisions]
            stale = [found for _, value, _ in output.audit if (found := read_stale(value or b""))]
            reduction.take(revisions, stale, corrector.log_end, record.timestamp)
        results = [self._commit()]
        while True:
            self._turns.begin()
            for _ in corrector.round(catalog):
                results.append(self._commit())
                self._turns.begin()
            results.append(self._commit())
            if not reduction.waiting:
                break
            self._writer.take(self._unarchived, self._rules)
            self._writer.progress.position, self._unarchived = record.offset + 1, []
            self._writer.flush()
        while reduction.has_wakes_by(record.timestamp):
            reduction.wake(record.timestamp, _WAKES_MAX)
            results.append(self._commit())
        return results

    def _commit(self) -> Result:
        result = self._reduction.finish(self._corrector.now_ms)
        self._table.write(result.changes)
        return result
