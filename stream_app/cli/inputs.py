"""Commands that bring events in."""

import sys

import click

from ..settings import Settings
from ..settings.archive import Archive
from ..settings.cluster import Connection, Limits
from ..settings.http import HttpAccess, Listening
from ..settings.mapping import Files, NamedMappings, RecordMapping, SchemaRegistry
from ..settings.operating import Logs, MapPage
from ..settings.outputs import FeedSettings
from ..settings.processing import Clock, DataFolder, Membership
from ..settings.reducers import Reducing
from ..settings.snapshots import SnapshotSettings
from .arguments import PLACES, files_argument, follow_option
from .options import REJECTED, command, flagged_settings, prepare_service, refuse_flags
from .printing import say
from .sources import check_snapshot_flags, correct_option, source_option
from .uses import CHECKING_EVENTS, MAKING_TOPICS, SERVICE


@command(
    "timezone",
    "snapshot",
    also=[RecordMapping, Files, SnapshotSettings, Clock, Limits, Connection, CHECKING_EVENTS, MAKING_TOPICS],
    examples={
        "Send a file whose fields have common names": "send vans.csv",
        "Try a mapping, and send nothing": "send wells.csv --id-field Well --time-field Measured --dry-run",
    },
)
@files_argument
@source_option
@correct_option
@click.option("--dry-run", is_flag=True, help="Print the events, and send nothing.")
def send(settings: Settings, files: tuple[str, ...], source: str | None, correct: bool, dry_run: bool) -> int:
    """Send the records of files as events.

    A FILE is JSON Lines, GeoJSON, Esri JSON, CSV, .xlsx, GeoPackage, Shapefile, FlatGeobuf, GeoParquet, GPX or KML,
    and may be gzipped or zipped. Use - for standard input. A bad record is reported with its line and dead-lettered,
    and the others are sent.

    Fields with common names, such as id, time, lon and lat, are found automatically. Name others with --id-field,
    --time-field and the other mapping flags in --help-all.
    """
    from ..ways_in import sending
    from ..ways_in.submitting import correction_version, file_reader, send_files

    check_snapshot_flags(settings)
    version = correction_version(settings) if correct else None
    if dry_run:
        reader = file_reader(files, settings, "send", source, version)
        sending.dry_run(reader, sys.stdout.buffer)
    else:
        reader = send_files(files, settings, source, version)
    return 0 if reader.is_clean else REJECTED


@command(
    also=[Connection, "timezone", "sources", "time_format", "date_order", MAKING_TOPICS],
    examples={
        "Release all that is held": "punctuate now",
        "One of several sources is complete up to noon": "punctuate 2026-07-13T12:00:00Z --source north",
    },
)
@click.argument("time")
@click.option("--source", metavar="NAME", help="The source that is complete. It must be one of `sources`.")
def punctuate(settings: Settings, time: str, source: str | None) -> None:
    """Declare that all events up to a time have been sent.

    The workers then release the events that they hold up to TIME, once every source has declared as much. TIME is
    ISO 8601, an epoch number, or `now`.
    """
    from ..ways_in.submitting import send_punctuation

    value = send_punctuation(settings, time, source)
    say(f"Sent {value.decode()} to every partition of {settings.topic('events')}.")


@command(
    SchemaRegistry,
    also=[
        RecordMapping, NamedMappings, Clock, Limits, Membership, Listening, Logs, Connection,
        CHECKING_EVENTS, MAKING_TOPICS, SERVICE,
    ],
    examples={
        "Follow a Debezium topic": "intake gis.public.parcels",
        "Copy what a topic has now, taking ids from its keys": "intake fleet.vans --id-from-key --no-follow",
        "Read a day again, with a corrected mapping": (
            "intake fleet.vans --from 2026-07-13 --until 2026-07-14 --geometry-field gps --correct"
        ),
    },
)  # fmt: skip
@click.argument("topics", nargs=-1, required=True, metavar="TOPIC...")
@click.option(
    "--from",
    "start",
    metavar="PLACE",
    help=f"Where to begin ({PLACES}). A restart with the same PLACE resumes from the last commit.",
)
@click.option(
    "--until",
    metavar="PLACE",
    help="Stop before this place. Each run reads its whole range, and does not affect where other runs resume.",
)
@follow_option
@source_option
@correct_option
def intake(
    settings: Settings,
    topics: tuple[str, ...],
    start: str | None,
    until: str | None,
    follow: bool,
    source: str | None,
    correct: bool,
) -> int:
    """Turn the records of your Kafka topics into events.

    It reads JSON, CloudEvents, Debezium change events, Avro, JSON Schema, Protobuf, and another instance's events or
    state, and takes each record exactly once. Several processes share the partitions. --correct implies --until end.
    With --port, each process serves /healthz, /readyz and /metrics.
    """
    from ..runtime.worker.memory import tune_for_batches
    from ..text import counted
    from ..ways_in.ingester import Stamp
    from ..ways_in.intake import intake
    from ..ways_in.submitting import check_workers_order_by_time, correction_version

    serve_probes, stamp = prepare_service(settings), Stamp(source)
    if correct:
        stamp, until = Stamp(source, correction_version(settings)), until or "end"
        check_workers_order_by_time(settings)
    tune_for_batches()
    follow, flagged = follow and not until, flagged_settings()
    totals = intake(
        settings, topics, start, follow=follow, until=until, stamp=stamp, on_start=serve_probes, flagged=flagged
    )
    rejected = totals.reasons.total()
    say(f"Took in {counted(totals.events, 'event')}; skipped {totals.skipped:,}; rejected {rejected:,}.")
    return REJECTED if rejected and not follow else 0


@command(
    "host", "port", "token", "write_token", "hmac_secret", "archive", "feed", "tile_url",
    also=[
        Listening, HttpAccess, FeedSettings, MapPage, DataFolder, Archive, RecordMapping, SnapshotSettings,
        NamedMappings, Clock, Limits, Connection, CHECKING_EVENTS, MAKING_TOPICS, Logs, Membership,
        Reducing, "stall_after", "max_wait", "expire_after", "expires_field",
    ],
    examples={
        "Serve at http://127.0.0.1:8080/": "serve",
        "Also keep the archive, which gives the map a time slider": "serve --archive",
    },
)  # fmt: skip
def serve(settings: Settings) -> None:
    """Serve the map and the HTTP APIs, and take posted events.

    By default it listens on this machine only. On any other --host it needs `token` or `hmac_secret`.
    """
    from .. import logs
    from ..web import server

    check_snapshot_flags(settings)
    if not settings.archive:
        refuse_flags("archive_every", "archive_retention", when="without --archive: add that, or leave it out")
    if not settings.feed:
        refuse_flags("feed_page_size", when="with the feed turned off: leave it out")
    logs.configure(settings)
    server.serve([settings])
