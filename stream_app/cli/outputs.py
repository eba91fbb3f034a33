"""Commands that take revisions out."""

import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import click
from click.core import ParameterSource

from ..errors import StreamAppError, UsageError
from ..settings import Settings
from ..settings.archive import ArchivePath
from ..settings.cluster import Connection
from ..settings.http import Listening
from ..settings.operating import Logs
from ..settings.outputs import PostgisColumns, WebhookSigning
from .history import known_at_option, report, say_times
from .options import REJECTED, cli, command, flagged_settings
from .printing import check_outputs, output_option, print_lines

_start = click.option(
    "--from",
    "start",
    default="start",
    metavar="PLACE",
    help="start, end, the time at which records were written, or partition:offset,...  [default: start]",
)


@command(Connection)
@click.argument("topic", type=click.Choice(["state", "crossings", "audit", "dead-letter"]), default="state")
@_start
@click.option("--follow/--no-follow", default=True, help="Wait for more, or end after what is there.")
def tail(settings: Settings, topic: str, start: str, follow: bool) -> None:
    """Print a topic as JSON Lines and follow it."""
    from ..ways_out import printing

    printing.tail(settings, topic, start, sys.stdout.buffer, follow=follow)


@command(Connection, ArchivePath)
@click.option("--format", "layout", type=click.Choice(["geojson", "jsonl"]), default="geojson", show_default=True,
              help="One FeatureCollection, or a Feature on each line.")  # fmt: skip
@click.option("--bbox", metavar="W,S,E,N", help="Only features that meet this box, in degrees.")
@click.option("--for-gis", is_flag=True, help="Copy id, time and revision into the properties, where QGIS shows them.")
@click.option("--as-of", metavar="TIME", help="From the archive: the features that lived at this event time.")
@known_at_option
@click.option("--max-age", metavar="DURATION", help="With --as-of: leave out what had been silent for longer.")
@output_option
def export(
    settings: Settings,
    layout: str,
    bbox: str | None,
    for_gis: bool,
    as_of: str | None,
    output: Path | None,
    **of_the_past: str | None,
) -> None:
    """Print the current features as GeoJSON, ordered by id; or those of a past time."""
    from ..text import counted
    from ..ways_out import printing
    from ..ways_out.files.layer import PAST_FEATURES, REVISIONS
    from ..ways_out.files.output import layout_of
    from ..ways_out.view.box import parse_box

    if output is not None:
        source = click.get_current_context().get_parameter_source("layout")
        if source is ParameterSource.COMMANDLINE and layout != layout_of(output):
            raise UsageError(f"The ending of {output} chooses another format than --format: leave that out.")
        if for_gis and layout_of(output) == "jsonl":
            raise UsageError("A .jsonl file has the features unchanged: for a GIS, name a .geojson or a .gpkg.")
    check_outputs(settings, [output])

    def write(features: Iterable[bytes]) -> str:
        if output is None:
            count = printing.write_features(features, sys.stdout.buffer, lines=layout == "jsonl", for_gis=for_gis)
            sys.stdout.flush()
            return f"Exported {counted(count, 'feature')}."
        count = print_lines(features, output, REVISIONS if as_of is None else PAST_FEATURES)
        return f"Exported {counted(count, 'feature')} to {output}."

    if as_of is not None:
        from ..operate.history.history import History

        answer = History(settings).as_of(
            as_of, bbox=bbox, known_at=of_the_past["known_at"], max_age=of_the_past["max_age"]
        )
        say_times(settings, {"as_of": as_of, "known_at": of_the_past["known_at"]})
        report(answer, write(entry.json for entry in answer))
        return
    if any(value is not None for value in of_the_past.values()):
        raise UsageError("--known-at and --max-age ask about the past: add --as-of TIME, or --as-of now.")
    click.echo(write(printing.current_features(settings, None if bbox is None else parse_box(bbox))), err=True)


@cli.group()
def sink() -> None:
    """Keep another system up to date."""


@command(PostgisColumns, Listening, Logs, Connection, parent=sink)
@click.argument("dsn")
@click.option("--table", default="features", show_default=True, help="The table's exact name, without its schema.")
@click.option("--schema", help="The table's schema.  [default: the login's current one]")
@click.option("--until-caught-up", is_flag=True, help="End once the revisions that exist now are in the table.")
@click.option("--start-over", is_flag=True, help="First replace all of the table's rows with the current features.")
def postgis(
    settings: Settings, dsn: str, table: str, schema: str | None, until_caught_up: bool, start_over: bool
) -> int:
    """Keep a PostGIS table current. DSN is postgresql://USER@HOST/DATABASE; PGPASSWORD can hold the password.

    With --port it serves /healthz, /readyz and /metrics.
    """
    if find_spec("psycopg") is None:
        raise StreamAppError("The sink needs psycopg: run `pip install 'stream-app[postgis]'`.")
    from .. import logs
    from ..ways_out.postgis.sink import Sink

    logs.configure(settings)
    writer = Sink(settings, dsn, schema=schema, table=table)
    if "port" in flagged_settings():
        writer.probes.serve()
    writer.run(until_caught_up=until_caught_up, start_over=start_over)
    click.echo(f"Caught up. Revisions read: {writer.read:,}. Dead-lettered: {writer.refused:,}.", err=True)
    return REJECTED if writer.refused else 0


@command(WebhookSigning, Listening, Logs, Connection, parent=sink)
@click.argument("url")
@click.option("--topic", type=click.Choice(["crossings", "state"]), default="crossings", show_default=True)
@_start
@click.option("--group", metavar="NAME", help="Names the stored position, which wins over --from.  [default: by URL]")
@click.option("--until-caught-up", is_flag=True, help="End once the records that exist now are posted.")
def webhook(settings: Settings, url: str, topic: str, start: str, group: str | None, until_caught_up: bool) -> int:
    """Post each crossing, or each revision, to URL: in its feature's order, and at least once.

    With --port it serves /healthz, /readyz and /metrics.
    """
    from .. import logs
    from ..ways_out.webhook_sink import WebhookSink

    logs.configure(settings)
    poster = WebhookSink(settings, url, topic, start, group)
    if "port" in flagged_settings():
        poster.probes.serve()
    poster.run(until_caught_up=until_caught_up)
    click.echo(f"Caught up. Posted: {poster.posted:,}. Dead-lettered: {poster.refused:,}.", err=True)
    return REJECTED if poster.refused else 0
