"""Commands that bring events in."""

import json
import sys
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import UsageError
from ..settings import Settings
from ..settings.archive import Archive, ArchivePath
from ..settings.cluster import Connection, Limits
from ..settings.http import HttpAccess, Listening
from ..settings.kinds import duration_ms
from ..settings.mapping import Files, NamedMappings, RecordMapping, SchemaRegistry
from ..settings.operating import Logs, MapPage
from ..settings.outputs import Feed
from ..settings.processing import Clock, Conflicts, Folder, Holding, Membership
from ..settings.snapshots import Polling, Snapshots
from ..settings.tracking import Fencing, Tracking
from .history import archive_of_run
from .options import REJECTED, command, flagged_settings
from .printing import FILE_TO_WRITE, check_outputs, lines_to, output_option

if TYPE_CHECKING:
    from ..ways_in.sending import FileReader

_files = click.argument("files", nargs=-1, required=True, metavar="FILE...")


def _checked_source(context: object, parameter: object, name: str | None) -> str | None:
    from ..ways_in.snapshots import checked_source

    return checked_source(name)


_source = click.option(
    "--source", metavar="NAME", callback=_checked_source, help="The events' source. Each has its own snapshots."
)


def _reader(files: tuple[str, ...], settings: Settings, stage: str, source: str | None) -> "FileReader":
    from ..ways_in.sending import FileReader
    from ..ways_in.snapshots.reading import SnapshotReader

    return (SnapshotReader if settings.snapshot else FileReader)(files, settings, stage, source)


@command(RecordMapping, Files, Snapshots, Clock, Limits, Connection)
@_files
@_source
@click.option("--dry-run", is_flag=True, help="Print the events and send nothing.")
def send(settings: Settings, files: tuple[str, ...], source: str | None, dry_run: bool) -> int:
    """Map files to events and send them.

    A FILE is JSON Lines, GeoJSON, Esri JSON, CSV, .xlsx, GeoPackage, Shapefile, FlatGeobuf, GeoParquet, GPX or KML,
    also gzipped or zipped; - is standard input.
    A bad record is named with its line and dead-lettered, and the rest go on.
    """
    from ..ways_in import sending

    reader = _reader(files, settings, "send", source)
    if dry_run:
        sending.dry_run(reader, sys.stdout.buffer)
    else:
        from ..kafka.topic_setup import sized_to_topics

        # Only now, since a wrong file name must not make an instance.
        if (sized := sized_to_topics(settings)) is not settings:
            reader = _reader(files, sized, "send", source)
        sending.send(reader, sized)
    return 0 if reader.is_clean else REJECTED


@command(Polling, Snapshots, RecordMapping, Files, Listening, Clock, Limits, Logs, Connection)
@click.argument("url")
@click.option("--every", default="30s", show_default=True, metavar="DURATION", help="The time from poll to poll.")
@click.option("--once", is_flag=True, help="Poll one time, and fail if that fails.")
@_source
def poll(settings: Settings, url: str, every: str, once: bool, source: str | None) -> int:
    """Fetch a feed again and again, and send it as `send` would.

    It also reads GTFS-Realtime, and follows the pages of ArcGIS feature services and OGC API Features.
    With --snapshot, a feature that leaves the feed is deleted. With --port it serves /healthz, /readyz and /metrics.
    """
    from .. import logs
    from ..ways_in.poll.poller import Poller

    try:
        every_ms = duration_ms(every)
    except ValueError as error:
        raise UsageError(f"--every is wrong: {error}.") from None
    if not every_ms:
        raise UsageError('--every is wrong: write a duration above zero, such as "30s".')
    logs.configure(settings)
    poller = Poller(settings, url, source, None if once else every_ms)
    return 0 if poller.run() else REJECTED


@command(RecordMapping, Files, Snapshots, Clock, Holding, Conflicts, Tracking, Fencing, ArchivePath, Limits)
@_files
@_source
@click.option("--final", is_flag=True, help="Print only the last revision of each feature that is not deleted.")
@output_option
@click.option("--report", type=FILE_TO_WRITE, help="Write the counts to this file, as JSON.")
@click.option("--audit", type=FILE_TO_WRITE, help="Keep the audit records in this file.")
@click.option("--dead-letter", type=FILE_TO_WRITE, help="Keep the rejected records in this file.")
@click.option("--fences", "fence_files", multiple=True, metavar="FILE", help="Fences, as `fences load` reads them.")
@click.option("--crossings", type=FILE_TO_WRITE, help="Write the crossings of those fences to this file.")
def run(
    settings: Settings,
    files: tuple[str, ...],
    source: str | None,
    final: bool,
    output: Path | None,
    report: Path | None,
    audit: Path | None,
    dead_letter: Path | None,
    fence_files: tuple[str, ...],
    crossings: Path | None,
) -> int:
    """Process files with no broker, and print the revisions.

    It reads what `send` reads. All records arrive at the moment that it starts, and the end releases everything.
    With --archive-path it also adds the events to that archive, for `history`, `visits` and `export --as-of`.
    """
    from ..ways_in import running
    from ..ways_in.fences.files import FenceFiles, read_fences
    from ..ways_out.files.layer import REVISIONS

    if bool(fence_files) != bool(crossings):
        raise UsageError("--fences and --crossings need each other: give both.")
    reader, outputs = _reader(files, settings, "run", source), (report, audit, dead_letter, crossings)
    check_outputs(settings, (output, *outputs), (*files, *fence_files))
    fences = read_fences(fence_files, settings) if fence_files else FenceFiles([], 0)
    with ExitStack() as stack:
        lines = stack.enter_context(lines_to(output, REVISIONS))
        reports, audits, dead_letters, crossed = (
            stack.enter_context(path.open("wb")) if path else None for path in outputs
        )
        runner = running.Run(
            settings, lines, final=final, audit=audits, dead_letters=dead_letters,
            fences=fences.fences, crossings=crossed, archive=stack.enter_context(archive_of_run(settings)),
        )  # fmt: skip
        counts = runner.process(reader)
        if reports is not None:
            reports.write(json.dumps(counts, indent=2).encode() + b"\n")
    click.echo(running.summary(counts, reader.ingester.skipped), err=True)
    return 0 if reader.is_clean and not fences.rejected else REJECTED


@command(Connection, Clock)
@click.argument("time")
@click.option("--source", metavar="NAME", help="The source, one of `sources`, that sends it.")
def punctuate(settings: Settings, time: str, source: str | None) -> None:
    """Say that nothing more is coming at or before TIME.

    TIME is ISO 8601, an epoch number, or `now`. The held events that the watermark then reaches are released.
    """
    from ..ways_in.event_producer import EventProducer
    from ..ways_in.ingester import Ingester
    from ..ways_in.sending import punctuation

    value = punctuation(Ingester(settings), settings, datetime.now(UTC).isoformat() if time == "now" else time, source)
    producer = EventProducer(settings)
    producer.write(None, value)
    producer.flush()
    click.echo(f"Sent {value.decode()} to every partition of {producer.events}.", err=True)


@command(RecordMapping, NamedMappings, SchemaRegistry, Clock, Limits, Membership, Listening, Logs, Connection)
@click.argument("topics", nargs=-1, required=True, metavar="TOPIC...")
@click.option(
    "--from",
    "start",
    metavar="PLACE",
    help="start, end, a time, or partition:offset,... A restart with the same PLACE resumes from the last commit.",
)
@click.option("--follow/--no-follow", default=True, help="Wait for more, or end after what is there.")
def intake(settings: Settings, topics: tuple[str, ...], start: str | None, follow: bool) -> int:
    """Map existing topics to events, exactly once.

    It reads JSON, CloudEvents, Debezium change events, Avro, and another instance's events or state.
    Run it several times to share the partitions. With --port it serves /healthz, /readyz and /metrics.
    """
    from .. import logs
    from ..text import counted
    from ..ways_in.intake import intake

    logs.configure(settings)
    totals = intake(settings, topics, start, follow=follow, serves_probes="port" in flagged_settings())
    rejected = totals.reasons.total()
    click.echo(
        f"Took in {counted(totals.events, 'event')}; skipped {totals.skipped:,}; rejected {rejected:,}.", err=True
    )
    return REJECTED if rejected and not follow else 0


@command(
    Listening,
    HttpAccess,
    Feed,
    MapPage,
    Folder,
    Archive,
    RecordMapping,
    Snapshots,
    NamedMappings,
    Clock,
    Limits,
    Connection,
)
def serve(settings: Settings) -> None:
    """Serve the webhook, the feed, the map and OGC API Features.

    It binds to loopback. On any other --host it needs `token` or `hmac_secret`.
    """
    from .. import logs
    from ..web import server

    logs.configure(settings)
    server.serve(server.build(settings), settings)
