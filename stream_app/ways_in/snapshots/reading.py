"""Reads files as snapshots, for `send`, `run` and `poll`."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ...core.formats.times import NS_PER_MS, NS_PER_SECOND, parse_time
from ...errors import StreamAppError
from ...kafka.clients import now_ms
from ...settings import Settings
from ...text import instant
from ..event_producer import EventProducer
from ..files import InputFile, gtfs
from ..files.streams import Progress
from ..ingester import InputRecord, MappedRecord
from ..mapping.mapper import Mapper
from ..sending import FileReader, OnDeadLetter, print_to_stderr, warn
from .diff import LayerDiff, LayerHead
from .documents import PAGE_DOUBT, content_of, is_page
from .layer import SnapshotLayer
from .mapping import SnapshotMapping
from .snapshot import Snapshot
from .stored import StoredLayer

_BATCH = 1000


class SnapshotFile(NamedTuple):
    """A file that holds a snapshot, or one page of it."""

    path: Path  # A regular file, since it is read twice: for the snapshot's time, and then for the rows.
    shown: str  # The name to use in messages and dead letters.

    def open(self, settings: Settings, mapper: Mapper, progress: Progress = lambda size: None) -> InputFile:
        file = InputFile(str(self.path), settings, mapper, progress)
        # `is_page` silences the reader's own warning about pages: `poll` follows them, and a snapshot reports them
        # itself.
        file.name, file.is_page = self.shown, True
        return file


class LayerKeeper(Protocol):
    """Keeps a layer from one call of `run` to the next. The archive implements this."""

    def layer_at(self, time_ns: int) -> tuple[LayerHead | None, Iterator[str]]: ...
    def note_layer(self, head: LayerHead) -> None: ...


class SnapshotReader(FileReader):
    """Reads each file as one snapshot, in time order.

    `batches` compares with the layer in `keeper`, and `write_to` with the layer in Kafka.
    """

    def __init__(
        self,
        names: Sequence[str],
        settings: Settings,
        stage: str,
        source: str | None = None,
        *,
        mapping: SnapshotMapping | None = None,
        report: Callable[[str], object] = print_to_stderr,
    ) -> None:
        self.mapping = mapping or SnapshotMapping(settings, warn)
        super().__init__(names, settings, stage, source, ingester=self.mapping.ingester, report=report)
        self.keeper: LayerKeeper | None = None  # Without a keeper, `batches` starts from an empty layer.
        self._last: LayerDiff | None = None

    @property
    def is_clean(self) -> bool:
        """Only the last snapshot's problem counts, since the last snapshot alone decides what the layer has."""
        return super().is_clean and (self._last is None or self._last.is_clean)

    def batches(self, on_dead_letter: OnDeadLetter) -> Iterator[tuple[InputFile, list[MappedRecord]]]:
        layer = SnapshotLayer(self.source)
        for number, (file, snapshot) in enumerate(self._snapshots(layer, on_dead_letter), 1):
            if self.keeper is not None and self._last is None:
                layer.begin_with(*self.keeper.layer_at(snapshot.time_ns))
            diff = layer.compare(snapshot, self.mapping.max_shrink)
            changes = layer.changes(snapshot, diff)
            while batch := list(islice(changes, _BATCH)):
                yield (
                    file,
                    [MappedRecord(InputRecord(one.offset, None), one.event, one.id) for one in batch if one.event],
                )
                if number < len(self._names):
                    layer.remember(batch)
            yield file, snapshot.punctuations
            layer.head = diff.head or layer.head
            if self.keeper is not None and diff.head is not None:
                self.keeper.note_layer(diff.head)
            self._note(file, snapshot, diff)

    def write_to(self, producer: EventProducer) -> None:
        layer = StoredLayer(self._settings, self.source)
        for file, snapshot in self._snapshots(layer, producer.write_letter):
            producer.flush()  # The dead letters of refused rows must be stored before the snapshot is committed.
            self._note(file, snapshot, layer.commit(snapshot, self.mapping.max_shrink))

    def time_of(self, part: SnapshotFile, name: str, fetched_ms: int) -> int:
        """By default, a GTFS-Realtime feed has the time in its header, which some feeds write in milliseconds."""
        if self.mapping.time.is_now and (feed := gtfs.outline_of(part.path)) and feed.timestamp:
            return self.mapping.time.checked(part.shown, parse_time(feed.timestamp))
        return self.mapping.time.of(part.shown, name, partial(self._document, part), fetched_ms)

    def begin(self, layer: SnapshotLayer, time_ns: int, fetched_ms: int) -> Snapshot:
        snapshot = self.mapping.begin(layer, time_ns)
        snapshot.is_dated_now &= time_ns == fetched_ms * NS_PER_MS
        return snapshot

    def read_into(
        self,
        snapshot: Snapshot,
        part: SnapshotFile,
        on_dead_letter: OnDeadLetter,
        progress: Progress = lambda size: None,
    ) -> tuple[InputFile, Any]:
        """Add a file's rows to the snapshot. Returns the file, and its top-level members or else its first record.

        No event is sent yet, so a file that cannot be read changes nothing.
        """
        file, first = part.open(self._settings, self.ingester.mapper, progress), None
        feed = gtfs.outline_of(part.path)
        try:
            for batch in file.batches():
                first = first or next(iter(batch), None)
                if feed and first:  # The records share their header, whose time dates a vehicle that has none.
                    first.decoded["header"].setdefault("timestamp", snapshot.time_ns // NS_PER_SECOND)
                records = self.admit(file, batch, on_dead_letter, snapshot=instant(snapshot.time_ns))
                snapshot.add(records, feed.entity_ids if feed else ())
        except StreamAppError as error:
            raise type(error)(f"{error} Nothing of this snapshot was taken.") from None
        file.refuse_if_blank("nothing is deleted")
        if feed and feed.replaced is not None:
            snapshot.limit_to(feed.replaced)
        if feed and feed.entity_ids and not (snapshot.rows or snapshot.refused):
            self.report(f"{file.name} has no vehicle positions: it may be a feed of trip updates or alerts.")
        return file, file.members or (first and content_of(first))

    def _snapshots(self, layer: SnapshotLayer, on_dead_letter: OnDeadLetter) -> Iterator[tuple[InputFile, Snapshot]]:
        with ExitStack() as stack:
            bar, parts = stack.enter_context(self._progress_bar()), [_part(name, stack) for name in self._names]
            # The sort is stable, so files with the same time (such as "now") keep their order on the command line.
            started_ms = now_ms()
            timed = [(self.time_of(part, part.shown, started_ms), part) for part in parts]
            for time_ns, part in sorted(timed, key=lambda pair: pair[0]):
                snapshot = self.begin(layer, time_ns, started_ms)
                file, document = self.read_into(snapshot, part, on_dead_letter, bar.update)
                snapshot.doubt = PAGE_DOUBT if is_page(document) else snapshot.doubt
                yield file, snapshot

    def _document(self, part: SnapshotFile) -> Any:
        """The object to look up `snapshot_time` in: a document's top-level members, or else its first record.

        The file is read only until that field is found.
        """
        file = part.open(self._settings, self.ingester.mapper)
        for batch in file.batches():
            if self.mapping.time.field_in(file.members) is not None:
                break
            if batch and self.mapping.time.field_in(first := content_of(batch[0])) is not None:
                return first
            if batch and not file.members and not _is_feature(first):
                return first
        return file.members

    def _note(self, file: InputFile, snapshot: Snapshot, diff: LayerDiff) -> None:
        self.events += diff.events
        if diff.head is not None:
            self.punctuations += len(snapshot.punctuations)
        self._last = diff
        self.report(f"{file.name}: {diff}")


def _is_feature(record: Any) -> bool:
    """A Feature may belong to a collection whose top-level members come after its features."""
    return isinstance(record, dict) and record.get("type") == "Feature"


def _part(name: str, stack: ExitStack) -> SnapshotFile:
    """Standard input or a pipe is copied to a temporary file, so that it can be read twice."""
    if name != "-" and Path(name).is_file():
        return SnapshotFile(Path(name), name)
    copy = stack.enter_context(tempfile.NamedTemporaryFile(suffix="".join(Path(name).suffixes[-2:])))  # noqa: SIM115
    shutil.copyfileobj(sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb")), copy)  # noqa: SIM115
    copy.flush()
    return SnapshotFile(Path(copy.name), "standard input" if name == "-" else name)
