"""Archives the events of `run`. Each call is a log of its own, with one partition."""

import secrets
from collections.abc import Iterator, Sequence
from hashlib import sha256

from ...core.records import Record
from ...kafka.clients import now_ms
from ...settings import Settings
from ...ways_in.snapshots.diff import LayerHead
from ..files.catalog import Catalog, check_name
from ..files.progress import ArchiveProgress, RunInput
from ..files.storage import open_storage
from ..reading.answers import is_alive
from ..reading.timelines import Timelines
from .writer import PartitionWriter, check_order


class RunArchive:
    """Pass each batch of records to `add`, and call `finish` after the last."""

    def __init__(self, settings: Settings, source: str | None) -> None:
        self._settings, self._layer = settings, (source or "") if settings.snapshot else None
        self._catalog = Catalog.create(open_storage(settings.archive_path))
        check_name(self._catalog, settings)
        check_order(self._catalog, settings.rules)
        began_ms = max([now_ms(), *(one.began_ms + 1 for one in self._catalog.partitions)])
        self._progress = ArchiveProgress(
            log=secrets.token_hex(6), topic=None, partition=0, partitions=1, began_ms=began_ms
        )
        self._catalog.partitions.append(self._progress)
        self._writer = PartitionWriter(self._catalog, self._progress)
        self.can_finish = True  # False once a write has failed, after which the writer must not be used again.

    def layer_at(self, time_ns: int) -> tuple[LayerHead | None, Iterator[str]]:
        """The layer's head and feature ids at this time, from earlier runs' archived snapshots of this source."""

        def is_of_the_layer(one: ArchiveProgress) -> bool:
            return one.run is not None and one.run.layer == self._layer

        heads = (one.layer_head for one in filter(is_of_the_layer, self._catalog.partitions) if one.layer_head)
        last = max((head for head in heads if head[0] <= time_ns), default=None)
        head, timelines = last and LayerHead(*last, is_whole=True), Timelines(self._catalog, only=is_of_the_layer)
        at_ns = max(time_ns, head.dated_ns) if head else time_ns
        states = timelines.states(at_ns, at_ns) if at_ns >= timelines.kept_from_ns else ()
        return head, (state.event.feature_id for state in states if is_alive(state))

    def note_layer(self, head: LayerHead) -> None:
        self._progress.layer_head = head.time_ns, head.dated_ns, head.fingerprint, head.size

    def add(self, records: Sequence[Record]) -> None:
        if not records:
            return
        if self._progress.run is None:
            self._begin(records[0])
        self.can_finish = False
        self._writer.take(records, self._settings.rules)
        self._progress.position = records[-1].offset + 1
        if self._writer.is_full:
            self._writer.flush()
        self.can_finish = True

    def finish(self, *, has_read_all: bool) -> int:
        """Returns how many events were new to the archive."""
        if self._progress.run is None:
            self._begin(None)
        self._progress.read_until_ms = now_ms()
        self._writer.flush()
        for other in self._catalog.partitions:
            if has_read_all and other.topic is None and other.read_until_ms is None and self._supersedes(other):
                other.read_until_ms = self._progress.read_until_ms
                PartitionWriter(self._catalog, other).flush()
        return self._writer.added

    def _begin(self, first: Record | None) -> None:
        name = self._settings.name if "name" in self._settings.model_fields_set else None
        digest = sha256(b"" if first is None else first.value or b"").hexdigest()[:16]
        self._progress.run = RunInput(name, self._layer, digest)
        self._catalog.store(self._progress)

    def _supersedes(self, unfinished: ArchiveProgress) -> bool:
        """Whether this run had the same input as one that was killed, or a later snapshot of the same layer."""
        own, other = self._progress.run, unfinished.run
        assert own is not None
        if other is not None and other.layer is not None:
            return other.layer == own.layer
        has_the_same_start = other is None or other.first_record == own.first_record  # Format 1 did not record it.
        return has_the_same_start and (self._progress.position or 0) >= (unfinished.position or 0)
