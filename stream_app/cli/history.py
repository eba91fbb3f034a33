"""Commands that keep and ask the archive."""

import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.records import Record
from ..errors import StreamAppError, UsageError
from ..settings import Settings
from ..settings.archive import ArchivePath, Archiving
from ..settings.cluster import Connection
from ..settings.http import Listening
from ..settings.mapping import RecordMapping
from ..text import counted, instant, instant_ms, printable
from .options import REJECTED, command, flagged_settings
from .printing import check_outputs, output_option, print_lines

if TYPE_CHECKING:
    from ..operate.history.answers import Answer, Entry

_HAS_ZONE = re.compile(r"now|.+[T ].+(Z|[+-][\d:]+)", re.IGNORECASE)
_since = click.option("--since", metavar="TIME", help="The earliest event time, itself included.")
_until = click.option("--until", metavar="TIME", help="The latest event time, itself included.")
known_at_option = click.option("--known-at", metavar="TIME", help="Count only the events that had arrived by then.")


@command(Archiving, Listening, Connection)
@click.option("--follow/--no-follow", default=True, help="Wait for more, or end after what is there.")
def archive(settings: Settings, follow: bool) -> None:
    """Keep every accepted event, once, as GeoParquet.

    Run it several times to share the partitions. With --port it serves /healthz, /readyz and /metrics.
    """
    from .. import logs
    from ..ways_out.archive import require_extra

    require_extra()
    from ..ways_out.archive.archiver import Archiver
    from ..ways_out.archive.catalog import gap_warnings
    from ..ways_out.archive.metrics import serve_metrics

    logs.configure(settings)
    archiver = Archiver(settings)
    if "port" in flagged_settings():  # A port from the settings file is that of `serve` or of a worker.
        serve_metrics(archiver)
    if follow:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: archiver.stop.set())
        archiver.follow()
    else:
        archiver.catch_up()
        catalog = archiver.catalog
        _report(
            f"Archived {counted(archiver.added, 'event')}.", catalog.read_until_ms(), gap_warnings(catalog.partitions)
        )


@command(ArchivePath)
@click.argument("feature_id", metavar="[ID]", required=False)
@click.option("--all", "of_all", is_flag=True, help="Every feature's timeline, in the order of their ids.")
@_since
@_until
@known_at_option
@click.option("--track", is_flag=True, help="Print lines through the positions, with their times.")
@click.option("--max-gap", metavar="DURATION", help="A longer silence splits a track.  [default: 10min]")
@output_option
def history(
    settings: Settings,
    feature_id: str | None,
    of_all: bool,
    track: bool,
    max_gap: str | None,
    output: Path | None,
    **times: str | None,
) -> None:
    """Print a feature's timeline from the archive, as JSON Lines.

    It has the state as of each time of the feature's events, however late they arrived.
    """
    from ..operate.history.history import History, span_ns, unknown_ids
    from ..operate.history.tracks import tracks
    from ..ways_out.files.layer import TIMELINES, TRACKS

    if (feature_id is None) != of_all:
        raise UsageError("Give either a feature's id or --all.")
    if max_gap is not None and not track:
        raise UsageError("--max-gap splits a track: add --track.")
    check_outputs(settings, [output])
    archived = History(settings)
    answer = archived.timeline(feature_id, **times)
    say_times(settings, times)

    def entries() -> Iterator["Entry"]:
        entry = None
        for entry in answer:
            yield entry
        if entry is None and feature_id is not None and unknown_ids(archived, [feature_id]):
            report(answer, "Found nothing.")
            raise StreamAppError(
                f"The archive has no event of {printable(feature_id)}: check the id, or see `stream-app explain`."
            )

    lines = tracks(entries(), span_ns(max_gap or "10min")) if track else (entry.json for entry in entries())
    report(answer, _done(print_lines(lines, output, TRACKS if track else TIMELINES), "line", output))


@command(ArchivePath, RecordMapping)
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--fences", "files", multiple=True, required=True, metavar="FILE", help="As `fences load` reads them.")
@_since
@_until
@known_at_option
@output_option
def visits(
    settings: Settings, ids: tuple[str, ...], files: tuple[str, ...], output: Path | None, **times: str | None
) -> int:
    """Print each stay in a fence from the archive, as JSON Lines.

    It counts uploads that came too late for `crossings`. With no ID it looks at every feature.
    """
    from ..operate.history.history import History, unknown_ids
    from ..ways_in.fences.files import read_fences
    from ..ways_out.files.layer import STAYS

    check_outputs(settings, [output], files)
    history, fences = History(settings), read_fences(files, settings, flagged_settings())
    answer = history.visits(fences, ids or None, **times)
    say_times(settings, times)
    unseen = set(ids)

    def lines() -> Iterator[bytes]:
        for visit in answer:
            unseen.discard(visit.id)
            yield visit.json

    count = print_lines(lines(), output, STAYS)
    answer.warnings += [f"The archive has no event of {printable(one)}." for one in unknown_ids(history, unseen)]
    report(answer, _done(count, "stay", output))
    return REJECTED if fences.rejected else 0


@contextmanager
def archive_of_run(settings: Settings) -> Iterator[Callable[[Sequence[Record]], None] | None]:
    """What `run` gives its records to. None without the flag, since a settings file names the live archive."""
    if "archive_path" not in flagged_settings():
        yield None
        return
    from ..ways_out.archive import require_extra

    require_extra()
    from ..ways_out.archive.from_files import RunArchive

    archive, can_finish = RunArchive(settings.archive_path, settings.rules), True

    def add(records: Sequence[Record]) -> None:
        nonlocal can_finish
        can_finish = False  # A writer that has raised must not be used again.
        archive.add(records)
        can_finish = True

    try:
        yield add
    finally:
        # Also after a bad file or Ctrl-C. Otherwise every later answer would warn of a run that has not ended.
        if can_finish:
            click.echo(f"Archived {counted(archive.finish(), 'new event')} in {settings.archive_path}.", err=True)


def say_times(settings: Settings, times: Mapping[str, str | None]) -> None:
    """Say how each time with no zone was read: it may not be local, a date is its midnight, and 2014 is no year."""
    from ..operate.history.history import instant_ns

    for name, text in times.items():
        if text is not None and not _HAS_ZONE.fullmatch(text):
            taken = instant(instant_ns(text, settings))
            click.echo(
                f"--{name.replace('_', '-')} {printable(text)} is {taken} (`timezone` is {settings.timezone}).",
                err=True,
            )


def report(answer: "Answer[Any]", done: str) -> None:
    """Say what was done, how far the archive has read, and what it lacks."""
    until = answer.read_until
    _report(done, None if until is None else round(until.timestamp() * 1000), answer.warnings)


def _report(done: str, read_until_ms: int | None, warnings: list[str]) -> None:
    sys.stdout.flush()
    reach = (
        f"has what arrived before {instant_ms(read_until_ms)}" if read_until_ms else "has not read every partition yet"
    )
    click.echo("\n".join([f"{done} The archive {reach}.", *(f"Warning: {text}" for text in warnings)]), err=True)


def _done(count: int, noun: str, output: Path | None) -> str:
    return f"Printed {counted(count, noun)}." if output is None else f"Wrote {counted(count, noun)} to {output}."
