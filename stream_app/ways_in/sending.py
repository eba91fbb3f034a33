"""The work of `send` and `punctuate`, and the file reader that `run` and `analyze` also use."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Never

from tqdm import tqdm

from ..core.faults import InvalidEvent
from ..core.formats.codecs import to_json
from ..core.records import Message
from ..errors import StreamAppError, UsageError
from ..settings import Settings
from ..text import counted, printable
from .files import AmbiguousInput, InputFile, total_size
from .ingester import Ingester, InputRecord, MappedRecord
from .mapping.faults import Ambiguous
from .spool import OutgoingBatch, Spool

if TYPE_CHECKING:
    from .event_producer import EventProducer

log = logging.getLogger(__name__)

# At most this many rejected records are printed for each reason. The dead letters have them all.
_SHOWN_MAX = 20

OnDeadLetter = Callable[[Message], object]


def print_to_stderr(text: str) -> None:
    """Print a line on standard error without breaking the progress bar."""
    tqdm.write(printable(text), sys.stderr)


def warn(text: str) -> None:
    print_to_stderr(f"Warning: {text}")


class FileReader:
    """Reads and maps files, with a progress bar and a line on standard error for each bad record."""

    def __init__(
        self,
        names: Sequence[str],
        settings: Settings,
        stage: str,
        source: str | None = None,
        *,
        ingester: Ingester | None = None,
        report: Callable[[str], object] = print_to_stderr,
    ) -> None:
        self.ingester, self.source, self.report = ingester or Ingester(settings, warn=warn), source, report
        self.events = self.punctuations = 0
        self.reasons: Counter[str] = Counter()
        self._names, self._settings, self._stage = names, settings, stage
        self._size = total_size(names)
        if stage in ("send", "run", "poll"):
            self.ingester.mapper.on_plan = log.info if stage == "poll" else report

    @property
    def rejected(self) -> int:
        return self.reasons.total()

    def batches(self, on_dead_letter: OnDeadLetter) -> Iterator[tuple[InputFile, list[MappedRecord]]]:
        """Batches of accepted records, each with its file. `on_dead_letter` is given each rejected record."""
        for file in self.files():
            for records in self.read(file, on_dead_letter):
                yield file, records

    def files(self) -> Iterator[InputFile]:
        """The named files, which advance the progress bar as they are read."""
        with self._progress_bar() as bar:
            for name in self._names:
                yield InputFile(name, self._settings, self.ingester.mapper, bar.update)

    def read(self, file: InputFile, on_dead_letter: OnDeadLetter) -> Iterator[list[MappedRecord]]:
        """Like `batches`, for one file."""
        self.ingester.stamp = self.ingester.stamp._replace(source=self.source)
        return (self._accepted(self.admit(file, batch, on_dead_letter)) for batch in file.batches())

    def admit(
        self, file: InputFile, batch: list[InputRecord], on_dead_letter: OnDeadLetter, **more: object
    ) -> list[MappedRecord]:
        """Map a batch, and report and dead-letter the refused records. `more` adds members to each dead letter."""
        records = self.ingester.admit(batch)
        refused = [(record, record.fault) for record in records if record.fault is not None]
        for record, fault in refused if file.is_regular and self._settings.on_ambiguity == "stop" else ():
            if isinstance(fault, Ambiguous):
                raise AmbiguousInput(f"{_where(file.place(record.item.offset), record.index)}: {fault.message}")
        for record, fault in refused:
            place = file.place(record.item.offset)
            self.report_rejected(fault, place, record.index)
            on_dead_letter(self.ingester.letter(record, self._stage, place | more))
        return records

    def _accepted(self, records: list[MappedRecord]) -> list[MappedRecord]:
        """Count and return the accepted records."""
        accepted = [record for record in records if record.fault is None]
        punctuations = [record.key for record in accepted].count(None)
        self.events += len(accepted) - punctuations
        self.punctuations += punctuations
        return accepted

    @property
    def is_clean(self) -> bool:
        """Whether no record was rejected, which decides the exit status."""
        return not self.reasons

    def report_rejected(self, fault: InvalidEvent, place: dict[str, Any], index: int | None = None) -> None:
        """Count a rejected record, and print where it is and why."""
        self.reasons[fault.reason] += 1
        if self.reasons[fault.reason] <= _SHOWN_MAX:
            self.report(f"{_where(place, index)}: {fault.reason}: {fault.message}")
        elif self.reasons[fault.reason] == _SHOWN_MAX + 1:
            self.report(f"More records have the fault {fault.reason}; they are counted, and not shown.")

    def summary(self) -> str:
        text = counted(self.events, "event")
        if self.punctuations:
            text += f" and {counted(self.punctuations, 'punctuation')}"
        if self.ingester.skipped:
            text += f"; skipped {self.ingester.skipped:,}"
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.reasons.most_common())
        return f"{text}; rejected {self.rejected:,} ({reasons})" if reasons else text

    def _progress_bar(self) -> "tqdm[Never]":
        return tqdm(total=self._size, unit="B", unit_scale=True, disable=None, leave=False)

    def write_to(self, producer: "EventProducer") -> None:
        for batch in self.settled_batches():
            for letter in batch.letters:
                producer.write_letter(letter)
            producer.write_pairs(zip(batch.keys, batch.values, strict=True))

    def settled_batches(self) -> Iterator[OutgoingBatch]:
        """What to send. Mapped records wait until the files have ended, since a later one may put them in doubt.

        Records from a pipe do not wait, and nor do ready events that no mapped record precedes.
        """
        may_wait = self._size is not None and self._settings.on_ambiguity == "stop"
        letters: list[Message] = []
        with Spool() as spool:
            try:
                for _, records in self.batches(letters.append):
                    batch = OutgoingBatch([one.key for one in records], [one.value for one in records], letters.copy())
                    letters.clear()
                    if may_wait and self.ingester.mapped:
                        spool.add(batch)
                    else:
                        yield batch
            except AmbiguousInput:
                raise
            except StreamAppError:  # The records before a damaged part of a file are still sent.
                yield from spool.batches()
                yield OutgoingBatch([], [], letters)
                raise
            yield from spool.batches()
            yield OutgoingBatch([], [], letters)


def _where(place: dict[str, Any], index: int | None) -> str:
    where = f"{place['file']}:{place['line']}" if "line" in place else f"{place['file']}, record {place['record']}"
    return where if index is None else f"{where}, record {index + 1}"


def dry_run(reader: FileReader, output: BinaryIO) -> None:
    for batch in reader.settled_batches():
        output.writelines(b"%b\n" % (value or b"") for value in batch.values)
        output.flush()
    print(f"Would send {reader.summary()}.", file=sys.stderr)


def punctuation(ingester: Ingester, settings: Settings, time: object, source: str | None) -> bytes:
    if settings.sources and source not in settings.sources:
        raise UsageError(f"A punctuation needs one of `sources` as its source: name {' or '.join(settings.sources)}.")
    try:
        return to_json(ingester.mapper.punctuation(time, source))
    except InvalidEvent as fault:
        raise UsageError(fault.message) from None
