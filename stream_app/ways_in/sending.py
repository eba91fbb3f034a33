"""`send` and `punctuate`, and the reading of files, which `run` and `analyze` share."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

from tqdm import tqdm

from ..core.faults import InvalidEvent
from ..core.formats.codecs import to_json
from ..core.records import Message
from ..errors import UsageError
from ..settings import Settings
from ..text import counted, printable
from .files import InputFile, total_size
from .ingester import Ingester, MappedRecord

# At most this many rejected records are printed for each reason. The dead letters have them all.
_SHOWN_MAX = 20


class FileReader:
    """Reads and maps files, with a progress bar and a line on standard error for each bad record."""

    def __init__(self, names: Sequence[str], settings: Settings, stage: str) -> None:
        self.ingester = Ingester(settings, warn=lambda text: tqdm.write(printable(f"Warning: {text}"), sys.stderr))
        self.events = self.punctuations = 0
        self.reasons: Counter[str] = Counter()
        self._names, self._settings, self._stage = names, settings, stage
        self._size = total_size(names)

    @property
    def rejected(self) -> int:
        return self.reasons.total()

    def batches(self, on_dead_letter: Callable[[Message], object]) -> Iterator[tuple[InputFile, list[MappedRecord]]]:
        """Batches of accepted records, each with its file. `on_dead_letter` is given each rejected record."""
        with tqdm(total=self._size, unit="B", unit_scale=True, disable=None, leave=False) as bar:
            for name in self._names:
                file = InputFile(name, self._settings, self.ingester.mapper, bar.update)
                for batch in file.batches():
                    records = self.ingester.admit(batch)
                    accepted = [record for record in records if record.fault is None]
                    for record in records if len(accepted) < len(records) else ():
                        if record.fault is not None:
                            place = file.place(record.item.offset)
                            self.report_rejected(record.fault, place, record.index)
                            on_dead_letter(self.ingester.letter(record, self._stage, place))
                    punctuations = [record.key for record in accepted].count(None)
                    self.events += len(accepted) - punctuations
                    self.punctuations += punctuations
                    yield file, accepted

    def report_rejected(self, fault: InvalidEvent, place: dict[str, Any], index: int | None = None) -> None:
        """Count a rejected record, and print where it is and why."""
        self.reasons[fault.reason] += 1
        where = f"{place['file']}:{place['line']}" if "line" in place else f"{place['file']}, record {place['record']}"
        if self.reasons[fault.reason] <= _SHOWN_MAX:
            within = "" if index is None else f", record {index + 1}"
            tqdm.write(printable(f"{where}{within}: {fault.reason}: {fault.message}"), sys.stderr)
        elif self.reasons[fault.reason] == _SHOWN_MAX + 1:
            tqdm.write(f"More records have the fault {fault.reason}; they are counted, and not shown.", sys.stderr)

    def summary(self) -> str:
        parts = [counted(self.events, "event")]
        parts += [counted(self.punctuations, "punctuation")] * bool(self.punctuations)
        text = " and ".join(parts) + f"; skipped {self.ingester.skipped:,}" * bool(self.ingester.skipped)
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.reasons.most_common())
        return text + f"; rejected {self.rejected:,} ({reasons})" * bool(reasons)


def send(names: Sequence[str], settings: Settings) -> int:
    """Returns how many records were rejected."""
    from .event_producer import EventProducer

    reader = FileReader(names, settings, "send")
    producer = EventProducer(settings)
    try:
        for _, records in reader.batches(producer.write_letter):
            for record in records:
                producer.write(record.key, record.value)
            producer.check()
    finally:
        producer.flush()  # What came before a damaged part of a file, or before Ctrl-C, still goes.
    where = ": `stream-app tail dead-letter` has them" * bool(reader.rejected)
    print(f"Sent {reader.summary()}{where}.", file=sys.stderr)
    return reader.rejected


def dry_run(names: Sequence[str], settings: Settings, output: BinaryIO) -> int:
    reader = FileReader(names, settings, "send")
    for _, records in reader.batches(lambda dead_letter: None):
        output.writelines(b"%b\n" % (record.value or b"") for record in records)
        output.flush()
    print(f"Would send {reader.summary()}.", file=sys.stderr)
    return reader.rejected


def punctuation(ingester: Ingester, settings: Settings, time: object, source: str | None) -> bytes:
    if settings.sources and source not in settings.sources:
        raise UsageError(f"A punctuation needs one of `sources` as its source: name {' or '.join(settings.sources)}.")
    try:
        return to_json(ingester.mapper.punctuation(time, source))
    except InvalidEvent as fault:
        raise UsageError(fault.message) from None
