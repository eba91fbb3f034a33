"""Commands that write and query the archive."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.formats.times import NS_PER_MS
from ..errors import UsageError
from ..settings import Settings
from ..settings.archive import ArchivePath, Archiving
from ..settings.cluster import Connection
from ..settings.fences import Circles
from ..settings.http import Listening
from ..settings.mapping import Files
from ..settings.reducers import Silences, Stays
from ..text import counted, instant, instant_ms, printable
from .arguments import fences_option, follow_option, known_at_option, output_option
from .fence_flags import GivenFences, fence_mapping_options, plain_fence_flags
from .options import REJECTED, command, prepare_service, refuse_flags
from .printing import check_outputs, print_lines, say
from .uses import CHECKING_FENCES, MAPPING_FENCES, SERVICE

if TYPE_CHECKING:
    from ..archive.reading.answers import Answer

_HAS_ZONE = re.compile(r"now|.+[T ].+(Z|[+-][\d:]+)", re.IGNORECASE)
_since = click.option("--since", metavar="TIME", help="Start at this event time, inclusive.")
_until = click.option("--until", metavar="TIME", help="End at this event time, inclusive.")


@command(
    Archiving,
    also=[Listening, Connection, "log_level", "log_format", "session_timeout", SERVICE],
    examples={
        "Keep the archive in the folder ./archive": "archive",
        "Keep a year of it in S3": "archive --archive-path s3://maps/vans --archive-retention 365d",
    },
)
@follow_option
def archive(settings: Settings, follow: bool) -> None:
    """Keep every accepted event in a GeoParquet archive.

    `history`, `visits`, `export --as-of` and `reduce` read the archive. Each event is stored once. Several processes
    share the partitions. With --port, each serves /healthz, /readyz and /metrics.
    """
    from ..archive import require_extra

    require_extra()
    from ..archive.files.progress import gap_warnings
    from ..archive.writing.archiver import Archiver
    from ..archive.writing.metrics import ArchiverMetrics
    from ..service import await_kafka, retry_start, stop_on_signals

    serve_probes = prepare_service(settings)
    if follow:
        await_kafka(settings, ["events"])
    archiver = retry_start(lambda: Archiver(settings), waits=follow)
    archiver.probes.registry.register(ArchiverMetrics(archiver))
    serve_probes(archiver.probes)
    if follow:
        stop_on_signals(archiver.stop)
        archiver.follow()
    else:
        archiver.catch_up()
        catalog = archiver.catalog
        _say_coverage(
            f"Archived {counted(archiver.added, 'event')}.", catalog.read_until_ms(), gap_warnings(catalog.partitions)
        )


@command(
    ArchivePath,
    "timezone",
    Silences,
    examples={
        "Every state that van-7 has had": "history van-7",
        "Its route since a date, for a GIS": "history van-7 --track --since 2026-07-13 --output route.gpkg",
    },
)
@click.argument("feature_id", metavar="[ID]", required=False)
@click.option("--all", "of_all", is_flag=True, help="Print every feature's timeline, ordered by id.")
@_since
@_until
@known_at_option
@click.option("--track", is_flag=True, help="Join the positions into lines, with their times.")
@output_option
def history(
    settings: Settings,
    feature_id: str | None,
    of_all: bool,
    track: bool,
    output: Path | None,
    **times: str | None,
) -> None:
    """Print a feature's past states, from the archive.

    Each line of JSON is the feature's state as of one of its event times. Late events count, however late they were.
    """
    from ..archive.reading.history import History
    from ..archive.reading.tracks import tracks
    from ..operate.archive_lines import NotArchived, checked_entries
    from ..ways_out.files.layer import TIMELINES, TRACKS

    if (feature_id is None) != of_all:
        raise UsageError("Give either a feature's id or --all.")
    if not track:
        refuse_flags(Silences, when="without --track, whose lines it splits: add that, or leave it out")
    check_outputs(settings, [output])
    archived = History(settings)
    answer = archived.timeline(feature_id, **times)
    say_times(settings, times)
    entries = checked_entries(archived, answer, feature_id)
    lines = tracks(entries, settings.max_gap * NS_PER_MS) if track else (entry.json for entry in entries)
    try:
        count = print_lines(lines, output, TRACKS if track else TIMELINES)
    except NotArchived:
        say_coverage(answer, "Found nothing.")  # The archive may simply be behind.
        raise
    say_coverage(answer, printed(count, "line", output))


@command(
    ArchivePath,
    "timezone",
    Stays,
    "fence_margin",
    also=["expire_after", Circles, MAPPING_FENCES, Files, CHECKING_FENCES],
    examples={
        "July's time at the instance's fences": "visits --since 2026-07-01 --until 2026-08-01 -o stays.csv",
        "Who has been at these depots?": "visits --fences depots.geojson --min-stay 2min",
    },
)
@click.argument("ids", nargs=-1, metavar="[ID]...")
@fences_option
@_since
@_until
@known_at_option
@output_option
@fence_mapping_options
def visits(
    settings: Settings,
    ids: tuple[str, ...],
    output: Path | None,
    given_fences: GivenFences,
    **times: str | None,
) -> int:
    """Print when features were inside areas, from the archive.

    Each line of JSON is one stay of a feature in a fence, and `seconds_in_range` is its part from --since to --until.
    Late events count too. With no --fences, the instance's fences are used as they were at the time.
    """
    from ..archive.reading.history import History
    from ..operate.archive_lines import answer_lines
    from ..ways_out.files.layer import STAYS

    check_outputs(settings, [output], given_fences.files)
    history, fences = History(settings), given_fences.read(settings, plain_fence_flags(settings))
    answer = history.visits(fences, ids or None, **times)
    say_times(settings, times)
    count = print_lines(answer_lines(history, answer, ids), output, STAYS)
    say_coverage(answer, printed(count, "stay", output))
    return REJECTED if answer.skipped or (fences and fences.rejected) else 0


def say_times(settings: Settings, times: Mapping[str, str | None]) -> None:
    """Say how each time without a zone was parsed.

    The result can surprise: the zone is not the machine's, a date means its midnight, and 2014 is an epoch number.
    """
    from ..archive.reading.history import instant_ns

    for name, text in times.items():
        if text is not None and not _HAS_ZONE.fullmatch(text):
            taken = instant(instant_ns(text, settings))
            say(f"--{name.replace('_', '-')} {printable(text)} is {taken} (`timezone` is {settings.timezone}).")


def say_coverage(answer: "Answer[Any]", done: str) -> None:
    """Say what was done, how far the archive has read the log, and what it lacks."""
    until = answer.read_until
    _say_coverage(done, None if until is None else round(until.timestamp() * 1000), answer.warnings)


def _say_coverage(done: str, read_until_ms: int | None, warnings: list[str]) -> None:
    sys.stdout.flush()
    reach = (
        f"has what arrived before {instant_ms(read_until_ms)}" if read_until_ms else "has not read every partition yet"
    )
    say("\n".join([f"{done} The archive {reach}.", *(f"Warning: {text}" for text in warnings)]))


def printed(count: int, noun: str, output: Path | None) -> str:
    return f"Printed {counted(count, noun)}." if output is None else f"Wrote {counted(count, noun)} to {output}."
