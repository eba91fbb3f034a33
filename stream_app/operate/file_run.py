"""`run`: opens its side files and its archive, and hands the records to the core."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from ..archive import require_extra
from ..core.fences.fence import Fence
from ..core.records import Record
from ..errors import UsageError
from ..settings import Settings
from ..text import counted
from ..ways_in import running
from ..ways_in.sending import FileReader, warn
from ..ways_in.snapshots.reading import SnapshotReader
from ..ways_out.files.layer import CROSSINGS
from ..ways_out.files.output import names_other_than_json_lines, output_file

if TYPE_CHECKING:
    from ..archive.reading.history import History
    from ..archive.writing.from_files import RunArchive

WHY_NO_EXPIRY = (
    "in `run`, since features expire by a worker's clock, and no time passes here: "
    "for those that were still reporting at some time, use --archive-path and then `export --as-of TIME --max-age`"
)


class SideFiles(NamedTuple):
    """What `run` writes besides the revisions. None means that the user did not ask for that file."""

    report: Path | None
    audit: Path | None
    dead_letters: Path | None
    crossings: Path | None


def run_files(
    settings: Settings,
    reader: FileReader,
    fences: Sequence[Fence],
    revisions: BinaryIO,
    side_files: SideFiles,
    *,
    final: bool,
    with_archive: bool,
    also_archive: Callable[[Sequence[Record]], None] | None = None,
    say: Callable[[str], object],
) -> str:
    """Process all that `reader` has, and return the summary."""
    for flag, path in zip(("--report", "--audit", "--dead-letter"), side_files, strict=False):
        if path and names_other_than_json_lines(path) and path.suffix.lower() != ".json":
            ending = ".json" if flag == "--report" else ".jsonl"
            raise UsageError(f"{flag} writes JSON, which the name {path} does not say: end it with {ending}.")
    if settings.expire_after is not None and also_archive is None:
        warn(f"`expire_after` has no effect {WHY_NO_EXPIRY}.")
    with ExitStack() as stack:
        crossings = None
        if path := side_files.crossings:
            is_converted = names_other_than_json_lines(path)
            crossings = stack.enter_context(output_file(path, CROSSINGS, say) if is_converted else path.open("wb"))
        report, audit, dead_letters = (
            stack.enter_context(path.open("wb")) if path else None for path in side_files[:3]
        )
        archives = [stack.enter_context(_archiving(settings, reader, say))] if with_archive else []
        runner = running.Run(
            settings, revisions, final=final, audit=audit, dead_letters=dead_letters,
            fences=fences, crossings=crossings, archives=[*archives, *filter(None, [also_archive])],
        )  # fmt: skip
        counts = runner.process(reader)
        if report is not None:
            report.write(json.dumps(counts, indent=2).encode() + b"\n")
    return runner.summary(counts, reader.ingester.skipped)


@contextmanager
def temporary_archive(settings: Settings) -> Iterator[tuple["RunArchive", "History"]]:
    """For `run --results`, since only an archive has the timelines that count every event."""
    require_extra()
    from ..archive.reading.history import History
    from ..archive.writing.from_files import RunArchive

    with TemporaryDirectory(prefix="stream-app-") as folder:
        own = settings.model_copy(update={"archive_path": folder})
        yield RunArchive(own, None), History(own)


@contextmanager
def _archiving(
    settings: Settings, reader: FileReader, say: Callable[[str], object]
) -> Iterator[Callable[[Sequence[Record]], None]]:
    """Yields the function that adds a batch of records to the archive."""
    require_extra()
    from ..archive.writing.from_files import RunArchive

    archive, has_read_all = RunArchive(settings, reader.source), False
    if isinstance(reader, SnapshotReader):
        reader.keeper = archive
    try:
        yield archive.add
        has_read_all = True
    finally:
        # Finish also after a bad file or Ctrl-C. Otherwise every later query would warn of a run that has not ended.
        if archive.can_finish:
            added = archive.finish(has_read_all=has_read_all)
            say(f"Archived {counted(added, 'new event')} in {settings.archive_path}.")
