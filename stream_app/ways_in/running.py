"""The `run` command: the core over files, with no broker. Every record counts as arriving when the run starts."""

import logging
import time
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO

from msgspec import structs

from ..core.faults import InvalidEvent
from ..core.fences.fence import Fence
from ..core.formats.codecs import from_json, to_json
from ..core.formats.messages import revision_line
from ..core.records import LogRecord, Message
from ..core.release import BUFFER_FULL
from ..core.result import Result
from ..settings import Settings
from ..text import counted
from .files import InputFile
from .scratch import GrowingTable, ScratchTable
from .sending import FileReader, warn
from .snapshots.advice import advice_on_ties
from .spilling import SpillingEngine

log = logging.getLogger(__name__)

_LIMITS = {"max_held", "max_held_size"}
_LIMIT_REACHED = (
    "The buffer is full, so events leave early and may make others stale: "
    "leave `max_held` and `max_held_size` unset, and `run` orders a file of any length."
)


class Run:
    def __init__(
        self,
        settings: Settings,
        output: BinaryIO,
        *,
        final: bool,
        audit: BinaryIO | None,
        dead_letters: BinaryIO | None,
        fences: Sequence[Fence] = (),
        crossings: BinaryIO | None = None,
        archives: Sequence[Callable[[Sequence[LogRecord]], None]] = (),
    ) -> None:
        new_table = ScratchTable if settings.snapshot else GrowingTable  # A whole layer may not fit in memory.
        table = new_table()
        # The events of snapshots come in order, so none need wait.
        rules = structs.replace(settings.rules, max_wait_ms=0) if settings.snapshot else settings.rules
        self._spilling = SpillingEngine(table, rules, may_spill=not _LIMITS & settings.model_fields_set)
        self._engine = self._spilling.engine
        if fences:
            table.write(self._engine.adopt_fences(list(fences)).changes)
        self._output, self._audit, self._dead_letters, self._crossings = output, audit, dead_letters, crossings
        self._archives = archives
        self._final = new_table() if final else None
        self._warned: set[str] = set()
        # Each batch's first offset, file and line numbers, since the core may reject a merge long after it was read.
        self._places: list[tuple[int, InputFile, Sequence[int]]] = []

    def process(self, reader: FileReader) -> dict[str, int]:
        """Process every file. The returned counts include records that were rejected before they reached the core."""
        started_ms, first = time.time_ns() // 1_000_000, 0
        for file, accepted in reader.batches(self._write_letter):
            if not accepted:
                continue
            self._places.append((first, file, _packed([one.item.offset for one in accepted])))
            records = [LogRecord(at, started_ms, one.key, one.value) for at, one in enumerate(accepted, first)]
            first += len(records)
            for archive in self._archives:
                archive(records)
            self._write(self._spilling.read(records, [one.event for one in accepted]), reader)
            self._output.flush()
        self._write(self._spilling.end(), reader)
        if self._final is not None:
            self._output.writelines(b"%b\n" % value for _, value in self._final.scan(b""))
        counts = structs.asdict(self._engine.checkpoint.counts)
        if advice := advice_on_ties(counts | self._engine.checkpoint.tallies, self._engine.rules.ties):
            warn(advice)
        refused_early = reader.rejected - counts["rejected"]
        return counts | {"read": counts["read"] + refused_early, "rejected": reader.rejected}

    def summary(self, counts: dict[str, int], skipped: int) -> str:
        """One line on the counts that `process` has returned, and on the ties, expiries and crossings."""
        outcomes = [f"{count:,} {name}" for name, count in counts.items() if count and name != "read"]
        text, tallies = f"Read {counted(counts['read'], 'record')}", self._engine.checkpoint.tallies
        if outcomes:
            text += f": {', '.join(outcomes)}"
        text += f"; skipped {skipped:,} more." if skipped else "."
        if ties := tallies.get("tie"):
            text += f" Found {counted(ties, 'tie')} (the same feature and time, with other content)"
            is_arbitrary = self._engine.rules.ties == "content"
            text += ", decided arbitrarily: with --ties last, the later record wins." if is_arbitrary else "."
        if expired := tallies.get("expired"):
            text += (
                f" Expired {counted(expired, 'revision')} whose `{self._engine.rules.expires_field}` is in the past."
            )
        if self._crossings is not None:
            crossings = sum(count for name, count in tallies.items() if name.startswith("crossing."))
            text += f" Found {counted(crossings, 'crossing')}."
        return text

    def _write(self, results: Iterable[Result], reader: FileReader) -> None:
        for result in results:
            if self._final is None:
                self._output.writelines(b"%b\n" % revision_line(*message) for message in result.revisions)
            else:
                self._final.write((key or b"", value) for key, value, _ in result.revisions)
            for kept, messages in (self._audit, result.audit), (self._crossings, result.crossings):
                if kept is not None:
                    kept.writelines(b"%b\n" % (value or b"") for _, value, _ in messages)
            for key, value, _ in result.dead_letters:
                letter = from_json(value or b"")
                at = bisect_right(self._places, letter["offset"], key=lambda entry: entry[0]) - 1
                first, file, lines = self._places[at]
                place = file.place(lines[letter["offset"] - first])
                reader.report_rejected(InvalidEvent(letter["reason"], letter["message"]), place)
                self._write_letter((key, to_json(letter | place), None))
            for error in result.errors:
                log.error("A record is dead-lettered as internal_error.", exc_info=error)
            for warning in set(result.warnings) - self._warned:
                self._warned.add(warning)
                warn(_LIMIT_REACHED if warning == BUFFER_FULL else warning)

    def _write_letter(self, letter: Message) -> None:
        if self._dead_letters is not None:
            self._dead_letters.write(b"%b\n" % (letter[1] or b""))


def _packed(lines: list[int]) -> Sequence[int]:
    """Most batches have one record on each line, and then take no memory for each."""
    span = range(lines[0], lines[0] + len(lines))
    return span if lines == list(span) else array("Q", lines)
