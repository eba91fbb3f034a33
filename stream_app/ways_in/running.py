"""`run`: the core over files, with no broker. Every record arrives at the moment that it starts."""

import logging
import time
from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import BinaryIO

from msgspec import structs

from ..core.engine import Engine
from ..core.faults import InvalidEvent
from ..core.fences.fence import Fence
from ..core.formats.codecs import from_json, to_json
from ..core.formats.messages import revision_line
from ..core.records import LogRecord, Message
from ..core.state.stored import MemoryTable
from ..settings import Settings
from ..text import counted
from .files import InputFile
from .scratch import ScratchTable
from .sending import FileReader, warn
from .snapshots.advice import advice_on_ties

log = logging.getLogger(__name__)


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
        archive: Callable[[Sequence[LogRecord]], None] | None = None,
    ) -> None:
        new_table = ScratchTable if settings.snapshot else MemoryTable  # A whole layer may not fit in memory.
        self._table = new_table()
        # The events of snapshots come in order, so none need wait.
        rules = structs.replace(settings.rules, max_wait_ms=0) if settings.snapshot else settings.rules
        self._engine = Engine(self._table, rules)
        if fences:
            self._table.write(self._engine.adopt_fences(list(fences)).changes)
        self._output, self._audit, self._dead_letters, self._crossings = output, audit, dead_letters, crossings
        self._archive = archive
        self._final = new_table() if final else None
        self._warned: set[str] = set()
        # Where each record came from, by its offset: the core may refuse a merge long after it was read.
        self._lines = array("Q")
        self._files: list[tuple[int, InputFile]] = []

    def process(self, reader: FileReader) -> dict[str, int]:
        """Returns the counts, which include the records that were refused before they reached the core."""
        started_ms = time.time_ns() // 1_000_000
        for file, accepted in reader.batches(self._write_letter):
            first = len(self._lines)
            if not self._files or self._files[-1][1] is not file:
                self._files.append((first, file))
            self._lines.extend(one.item.offset for one in accepted)
            records = [LogRecord(at, started_ms, one.key, one.value) for at, one in enumerate(accepted, first)]
            if self._archive is not None:
                self._archive(records)
            self._drive(records, reader)
            self._output.flush()
        self._engine.release_all()
        self._drive([], reader)
        if self._final is not None:
            self._output.writelines(b"%b\n" % value for _, value in self._final.scan(b""))
        counts = structs.asdict(self._engine.checkpoint.counts)
        if advice := advice_on_ties(counts | self._engine.checkpoint.tallies, self._engine.rules.ties):
            warn(advice)
        refused_early = reader.rejected - counts["rejected"]
        return counts | {"read": counts["read"] + refused_early, "rejected": reader.rejected}

    def _drive(self, records: Sequence[LogRecord], reader: FileReader) -> None:
        for result in self._engine.results(records):
            self._table.write(result.changes)
            if self._final is None:
                self._output.writelines(b"%b\n" % revision_line(*message) for message in result.revisions)
            else:
                self._final.write((key or b"", value) for key, value, _ in result.revisions)
            for kept, messages in (self._audit, result.audit), (self._crossings, result.crossings):
                if kept is not None:
                    kept.writelines(b"%b\n" % (value or b"") for _, value, _ in messages)
            for key, value, _ in result.dead_letters:
                letter = from_json(value or b"")
                _, file = self._files[bisect_right(self._files, letter["offset"], key=lambda entry: entry[0]) - 1]
                place = file.place(self._lines[letter["offset"]])
                reader.report_rejected(InvalidEvent(letter["reason"], letter["message"]), place)
                self._write_letter((key, to_json(letter | place), None))
            for error in result.errors:
                log.error("A record is dead-lettered as internal_error.", exc_info=error)
            for warning in set(result.warnings) - self._warned:
                self._warned.add(warning)
                warn(warning)

    def _write_letter(self, letter: Message) -> None:
        if self._dead_letters is not None:
            self._dead_letters.write(b"%b\n" % (letter[1] or b""))


def summary(counts: dict[str, int], skipped: int) -> str:
    outcomes = [f"{count:,} {name}" for name, count in counts.items() if count and name != "read"]
    return f"Read {counted(counts['read'], 'record')}{': ' * bool(outcomes)}{', '.join(outcomes)}" + (
        f"; skipped {skipped:,} more." if skipped else "."
    )
