"""Files as snapshots, for `send`, `run` and `poll`."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ...core.records import Message
from ...errors import StreamAppError
from ...kafka.clients import now_ms
from ...settings import Settings
from ...text import instant
from ..files import InputFile
from ..files.streams import Progress
from ..ingester import InputRecord, MappedRecord
from ..mapping.mapper import Mapper
from ..sending import FileReader, tell, warn
from .documents import PAGE_DOUBT, content_of, declares_no_rows, is_page
from .layer import Comparison, Layer, Snapshot
from .mapping import SnapshotMapping
from .stored import StoredLayer

if TYPE_CHECKING:
    from ..event_producer import EventProducer

_BATCH = 1000

OnDeadLetter = Callable[[Message], object]


class Part(NamedTuple):
    """A file that holds a snapshot, or one page of it."""

    path: Path  # It can be read twice.
    shown: str  # How messages and dead letters call it.

    def open(self, settings: Settings, mapper: Mapper, progress: Progress = lambda size: None) -> InputFile:
        file = InputFile(str(self.path), settings, mapper, progress)
        file.name, file.is_page = self.shown, True  # `poll` follows pages, and a snapshot says that it is one.
        return file


class SnapshotReader(FileReader):
    """Takes files in the order of their times. `batches` starts from an empty layer, and `write_to` from Kafka's."""

    def __init__(
        self,
        names: Sequence[str],
        settings: Settings,
        stage: str,
        source: str | None = None,
        *,
        mapping: SnapshotMapping | None = None,
        tell: Callable[[str], object] = tell,
    ) -> None:
        self.mapping = mapping or SnapshotMapping(settings, warn)
        super().__init__(names, settings, stage, source, ingester=self.mapping.ingester, tell=tell)
        self._last: Comparison | None = None

    @property
    def is_clean(self) -> bool:
        """The last snapshot alone decides what the layer has, so an earlier one may have been old, or kept features."""
        return super().is_clean and not (self._last and self._last.problem)

    def batches(self, on_dead_letter: OnDeadLetter) -> Iterator[tuple[InputFile, list[MappedRecord]]]:
        layer = Layer(self.source)
        for file, snapshot in self._snapshots(layer, on_dead_letter):
            comparison = layer.compare(snapshot, self.mapping.max_shrink)
            changes = layer.changes(snapshot, comparison)
            while batch := list(islice(changes, _BATCH)):
                yield file, [MappedRecord(InputRecord(one.offset, None), one.event, one.id) for one in batch]
            yield file, snapshot.punctuations
            layer.advance(snapshot, comparison)
            self._note(file, snapshot, comparison)

    def write_to(self, producer: "EventProducer") -> None:
        layer = StoredLayer(self._settings, self.source)
        for file, snapshot in self._snapshots(layer, producer.write_letter):
            producer.flush()  # A row is not left out before its dead letter is kept.
            self._note(file, snapshot, layer.commit(snapshot, self.mapping.max_shrink))

    def time_of(self, part: Part, name: str, fetched_ms: int) -> int:
        return self.mapping.time.of(part.shown, name, partial(self._document, part), fetched_ms)

    def read_into(
        self,
        snapshot: Snapshot,
        part: Part,
        on_dead_letter: OnDeadLetter,
        progress: Progress = lambda size: None,
        aliases: Sequence[bytes] = (),
    ) -> tuple[InputFile, Any]:
        """Returns the file and its document. Nothing is sent yet, so a file that cannot be read changes nothing."""
        file, first = part.open(self._settings, self.ingester.mapper, progress), None
        try:
            for batch in file.batches():
                first = first or next(iter(batch), None)
                snapshot.add(self.admit(file, batch, on_dead_letter, snapshot=instant(snapshot.time_ns)), aliases)
        except StreamAppError as error:
            raise type(error)(f"{error} Nothing of this snapshot was taken.") from None
        if first is None and not declares_no_rows(part.path, self.ingester.mapper, self._settings.encoding):
            raise StreamAppError(
                f"{part.shown} has no records, and may be cut short, so nothing is deleted: "
                "write an empty layer as [], an empty FeatureCollection, or a table's header."
            )
        return file, file.members or (first and content_of(first))

    def _snapshots(self, layer: Layer, on_dead_letter: OnDeadLetter) -> Iterator[tuple[InputFile, Snapshot]]:
        with ExitStack() as stack:
            bar, parts = stack.enter_context(self._progress_bar()), [_part(name, stack) for name in self._names]
            # Files that are dated now, or alike, keep the order that they were given in.
            started_ms = now_ms()
            timed = [(self.time_of(part, part.shown, started_ms), part) for part in parts]
            for time_ns, part in sorted(timed, key=lambda pair: pair[0]):
                snapshot = self.mapping.begin(layer, time_ns)
                file, document = self.read_into(snapshot, part, on_dead_letter, bar.update)
                snapshot.doubt = PAGE_DOUBT if is_page(document) else snapshot.doubt
                yield file, snapshot

    def _document(self, part: Part) -> Any:
        """Its members, as far as the time. Those of JSON Lines or a table are its first record's."""
        file = part.open(self._settings, self.ingester.mapper)
        for batch in file.batches():
            if self.mapping.time.field_in(file.members) is not None:
                break
            if batch and self.mapping.time.field_in(first := content_of(batch[0])) is not None:
                return first
            if batch and not file.members and not _is_feature(first):
                return first
        return file.members

    def _note(self, file: InputFile, snapshot: Snapshot, comparison: Comparison) -> None:
        self.events += comparison.events
        self.punctuations += len(snapshot.punctuations) * (comparison.head is not None)
        self._last = comparison
        self.tell(f"{file.name}: {comparison}")


def _is_feature(record: Any) -> bool:
    """If so it may be one of a collection whose own members come after its features."""
    return isinstance(record, dict) and record.get("type") == "Feature"


def _part(name: str, stack: ExitStack) -> Part:
    """A pipe is copied to a file."""
    if name != "-" and Path(name).is_file():
        return Part(Path(name), name)
    copy = stack.enter_context(tempfile.NamedTemporaryFile(suffix="".join(Path(name).suffixes[-2:])))  # noqa: SIM115
    shutil.copyfileobj(sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb")), copy)  # noqa: SIM115
    copy.flush()
    return Part(Path(copy.name), "standard input" if name == "-" else name)
