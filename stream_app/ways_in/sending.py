"""`send` and `punctuate`, and the reading of files, which `run` and `analyze` share."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Never

from tqdm import tqdm

from ..core.faults import InvalidEvent
from ..core.formats.codecs import from_json, to_json
from ..core.records import Message
from ..errors import UsageError
from ..settings import Settings
from ..text import counted, printable
from .files import InputFile, total_size
from .ingester import Ingester, InputRecord, MappedRecord

if TYPE_CHECKING:
    from .event_producer import EventProducer

# At most this many rejected records are printed for each reason. The dead letters have them all.
_SHOWN_MAX = 20


def tell(text: str) -> None:
    tqdm.write(printable(text), sys.stderr)


def warn(text: str) -> None:
    tell(f"Warning: {text}")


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
        tell: Callable[[str], object] = tell,
    ) -> None:
        self.ingester, self.source, self.tell = ingester or Ingester(settings, warn=warn), source, tell
        self.events = self.punctuations = 0
        self.reasons: Counter[str] = Counter()
        self._names, self._settings, self._stage = names, settings, stage
        self._size = total_size(names)

    @property
    def rejected(self) -> int:
        return self.reasons.total()

    def batches(self, on_dead_letter: Callable[[Message], object]) -> Iterator[tuple[InputFile, list[MappedRecord]]]:
        """Batches of accepted records, each with its file. `on_dead_letter` is given each rejected record."""
        with self._progress_bar() as bar:
            for name in self._names:
                file = InputFile(name, self._settings, self.ingester.mapper, bar.update)
                for batch in file.batches():
                    yield file, self.accepted(self.admit(file, batch, on_dead_letter))

    def admit(
        self, file: InputFile, batch: list[InputRecord], on_dead_letter: Callable[[Message], object], **more: object
    ) -> list[MappedRecord]:
        """The outcome of each record. A dead letter gets `more` members."""
        records = self.ingester.admit(batch)
        for record in records:
            if record.fault is not None:
                place = file.place(record.item.offset)
                self.report_rejected(record.fault, place, record.index)
                on_dead_letter(self.ingester.letter(record, self._stage, place | more))
        return records

    def accepted(self, records: list[MappedRecord]) -> list[MappedRecord]:
        """Those that have no fault. They are counted, and an event that names no source is given this reader's."""
        accepted = [record for record in records if record.fault is None]
        punctuations = [record.key for record in accepted].count(None)
        self.events += len(accepted) - punctuations
        self.punctuations += punctuations
        for record in accepted if self.source else ():
            if record.key is not None and (event := from_json(record.value or b"")).get("source") is None:
                record.value = to_json(event | {"source": self.source})
        return accepted

    @property
    def is_clean(self) -> bool:
        """Whether all that was read was also taken."""
        return not self.reasons

    def report_rejected(self, fault: InvalidEvent, place: dict[str, Any], index: int | None = None) -> None:
        """Count a rejected record, and print where it is and why."""
        self.reasons[fault.reason] += 1
        where = f"{place['file']}:{place['line']}" if "line" in place else f"{place['file']}, record {place['record']}"
        if self.reasons[fault.reason] <= _SHOWN_MAX:
            within = "" if index is None else f", record {index + 1}"
            self.tell(f"{where}{within}: {fault.reason}: {fault.message}")
        elif self.reasons[fault.reason] == _SHOWN_MAX + 1:
            self.tell(f"More records have the fault {fault.reason}; they are counted, and not shown.")

    def summary(self) -> str:
        parts = [counted(self.events, "event")]
        parts += [counted(self.punctuations, "punctuation")] * bool(self.punctuations)
        text = " and ".join(parts) + f"; skipped {self.ingester.skipped:,}" * bool(self.ingester.skipped)
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.reasons.most_common())
        return text + f"; rejected {self.rejected:,} ({reasons})" * bool(reasons)

    def _progress_bar(self) -> "tqdm[Never]":
        return tqdm(total=self._size, unit="B", unit_scale=True, disable=None, leave=False)

    def write_to(self, producer: "EventProducer") -> None:
        for _, records in self.batches(producer.write_letter):
            producer.write_all(records)


def send(reader: FileReader, settings: Settings) -> None:
    from .event_producer import EventProducer

    producer = EventProducer(settings)
    try:
        reader.write_to(producer)
    finally:
        producer.flush()  # What came before a damaged part of a file, or before Ctrl-C, still goes.
    where = ": `stream-app tail dead-letter` has them" * bool(reader.rejected)
    print(f"Sent {reader.summary()}{where}.", file=sys.stderr)


def dry_run(reader: FileReader, output: BinaryIO) -> None:
    for _, records in reader.batches(lambda dead_letter: None):
        output.writelines(b"%b\n" % (record.value or b"") for record in records)
        output.flush()
    print(f"Would send {reader.summary()}.", file=sys.stderr)


def punctuation(ingester: Ingester, settings: Settings, time: object, source: str | None) -> bytes:
    if settings.sources and source not in settings.sources:
        raise UsageError(f"A punctuation needs one of `sources` as its source: name {' or '.join(settings.sources)}.")
    try:
        return to_json(ingester.mapper.punctuation(time, source))
    except InvalidEvent as fault:
        raise UsageError(fault.message) from None
