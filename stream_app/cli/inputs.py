"""Commands that bring events in."""

import json
import sys
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import click

from ..errors import UsageError
from ..settings import Settings
from ..settings.cluster import Connection, Limits
from ..settings.http import HttpAccess, Listening
from ..settings.mapping import Files, NamedMappings, RecordMapping, SchemaRegistry
from ..settings.operating import MapPage
from ..settings.outputs import Outputs
from ..settings.processing import Clock, Conflicts, Holding, Membership
from .options import REJECTED, command

_files = click.argument("files", nargs=-1, required=True, metavar="FILE...")
_OUTPUT = click.Path(dir_okay=False, path_type=Path)


@command(RecordMapping, Files, Clock, Limits, Connection)
@_files
@click.option("--dry-run", is_flag=True, help="Print the events and send nothing.")
def send(settings: Settings, files: tuple[str, ...], dry_run: bool) -> int:
    """Map files to events and send them.

    A FILE is JSON Lines, GeoJSON, CSV or TSV, each also gzipped, or a GeoPackage or Shapefile; - is standard input.
    A bad record is named with its line and dead-lettered, and the rest go on.
    """
    from ..ways_in import sending

    rejected = sending.dry_run(files, settings, sys.stdout.buffer) if dry_run else sending.send(files, settings)
    return REJECTED if rejected else 0


@command(RecordMapping, Files, Clock, Holding, Conflicts, Limits)
@_files
@click.option("--final", is_flag=True, help="Print only the last revision of each feature that is not deleted.")
@click.option("--report", type=_OUTPUT, help="Write the counts to this file, as JSON.")
@click.option("--audit", type=_OUTPUT, help="Keep the audit records in this file.")
@click.option("--dead-letter", type=_OUTPUT, help="Keep the rejected records in this file.")
def run(
    settings: Settings,
    files: tuple[str, ...],
    final: bool,
    report: Path | None,
    audit: Path | None,
    dead_letter: Path | None,
) -> int:
    """Process files with no broker, and print the revisions.

    It reads what `send` reads. All records arrive at the moment that it starts, and the end releases everything.
    """
    from ..ways_in import running, sending

    reader = sending.FileReader(files, settings, "run")
    paths = [path.resolve() for path in (report, audit, dead_letter) if path and (path.is_file() or not path.exists())]
    if len(set(paths)) < len(paths) or set(paths) & {Path(name).resolve() for name in files}:
        raise UsageError("--report, --audit and --dead-letter would overwrite an input or each other: name new files.")
    with ExitStack() as stack:
        reports, audits, dead_letters = (
            stack.enter_context(path.open("wb")) if path else None for path in (report, audit, dead_letter)
        )
        runner = running.Run(settings, sys.stdout.buffer, final=final, audit=audits, dead_letters=dead_letters)
        counts = runner.process(reader)
        if reports is not None:
            reports.write(json.dumps(counts, indent=2).encode() + b"\n")
    sys.stdout.flush()
    click.echo(running.summary(counts, reader.ingester.skipped), err=True)
    return REJECTED if counts["rejected"] else 0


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


@command(RecordMapping, NamedMappings, SchemaRegistry, Clock, Limits, Membership, Connection)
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
    Run it several times to share the partitions.
    """
    from ..text import counted
    from ..ways_in.intake import intake

    totals = intake(settings, topics, start, follow=follow)
    rejected = totals.reasons.total()
    click.echo(
        f"Took in {counted(totals.events, 'event')}; skipped {totals.skipped:,}; rejected {rejected:,}.", err=True
    )
    return REJECTED if rejected and not follow else 0


@command(Listening, HttpAccess, Outputs, MapPage, RecordMapping, NamedMappings, Clock, Limits, Connection)
def serve(settings: Settings) -> None:
    """Serve the webhook, the feed and the map.

    It binds to loopback. On any other --host it needs `token` or `hmac_secret`.
    """
    from .. import logs
    from ..web import server

    logs.configure(settings)
    server.serve(server.build(settings), settings)
