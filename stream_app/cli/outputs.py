"""Commands that print revisions, or pass them on to another system."""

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
from ..settings.reducers import reducer_name
from .arguments import follow_option, known_at_option, output_option, results_option, start_option, when_option
from .history import say_coverage, say_times
from .options import REJECTED, cli, command, prepare_service, refuse_flags
from .printing import check_outputs, print_lines, say
from .uses import SERVICE

# Every sink reads these for its consumer group, its reports to `status`, and the size of its dead letters.
_SINKING = ("session_timeout", *SERVICE, "max_record_size")


@command(
    also=[Connection, "timezone"],
    examples={
        "Watch the revisions as they are published": "tail --from end",
        "Print the rejected records, and stop": "tail dead-letter --no-follow",
        "Watch one customer's long stays": "tail crossings --when crossing=dwell --when customer=acme",
    },
)
@click.argument(
    "topic", metavar="[TOPIC]", type=click.Choice(["state", "crossings", "audit", "dead-letter"]), default="state"
)
@results_option
@when_option
@start_option
@follow_option
def tail(settings: Settings, topic: str, results: str | None, when: tuple[str, ...], start: str, follow: bool) -> None:
    """Print revisions, or another topic, as they arrive.

    Each record is a line of JSON. The TOPIC `state`, the default, has the features' revisions. `crossings` has the
    enters and exits of fences, `audit` has stale events, ties, merges and repairs, and `dead-letter` has the rejected
    records.
    """
    from ..ways_out import printing
    from ..ways_out.line_filter import LineFilter

    role, chosen = _role(topic, results), LineFilter(when, settings.rules.zone)
    printing.tail(settings, role, start, sys.stdout.buffer, follow=follow, when=chosen)


@command(
    also=[Connection, ArchivePath, "timezone"],
    examples={
        "The current features, as a GeoPackage": "export --output now.gpkg",
        "The map as it was, from the archive": "export --as-of 2026-07-13T12:00:00Z --output then.fgb",
    },
)
@click.option("--format", "layout", type=click.Choice(["geojson", "jsonl"]), default="geojson", show_default=True,
              metavar="geojson|jsonl", help="One FeatureCollection, or a Feature on each line.")  # fmt: skip
@click.option("--bbox", metavar="W,S,E,N", help="Only the features that intersect this box, in degrees.")
@click.option("--for-gis", is_flag=True, help="Copy id, time and revision into the properties, where QGIS shows them.")
@results_option
@click.option("--as-of", metavar="TIME", help="Export the features as they were at this event time, from the archive.")
@known_at_option
@click.option("--max-age", metavar="DURATION", help="With --as-of: omit features that had been silent for longer.")
@output_option
def export(
    settings: Settings,
    layout: str,
    bbox: str | None,
    for_gis: bool,
    results: str | None,
    as_of: str | None,
    known_at: str | None,
    max_age: str | None,
    output: Path | None,
) -> None:
    """Write the current or past features as GeoJSON or a GIS file.

    The features are ordered by id. Deleted and expired ones are left out.
    """
    from ..kafka.topics import role_with
    from ..text import counted
    from ..ways_out import printing
    from ..ways_out.files.layer import PAST_FEATURES, RESULTS, REVISIONS
    from ..ways_out.files.output import layout_of
    from ..ways_out.view.box import parse_box

    if output is not None:
        source = click.get_current_context().get_parameter_source("layout")
        if source is ParameterSource.COMMANDLINE and layout != layout_of(output):
            raise UsageError(f"The extension of {output} chooses another format than --format: leave --format out.")
        if for_gis and layout_of(output) == "jsonl":
            raise UsageError("A .jsonl file has the features unchanged: for a GIS, name a .geojson or a .gpkg.")
    if results is not None and as_of is not None:
        raise UsageError("Results have no past: for those of an earlier time, run `stream-app results --known-at`.")
    check_outputs(settings, [output])
    content, noun = (
        (REVISIONS if as_of is None else PAST_FEATURES, "feature") if results is None else (RESULTS, "result")
    )

    def write(features: Iterable[bytes]) -> str:
        if output is None:
            count = printing.write_features(features, sys.stdout.buffer, lines=layout == "jsonl", for_gis=for_gis)
            sys.stdout.flush()
            return f"Exported {counted(count, noun)}."
        return f"Exported {counted(print_lines(features, output, content), noun)} to {output}."

    if as_of is not None:
        from ..archive.reading.history import History

        answer = History(settings).as_of(as_of, bbox=bbox, known_at=known_at, max_age=max_age)
        say_times(settings, {"as_of": as_of, "known_at": known_at})
        say_coverage(answer, write(entry.json for entry in answer))
        return
    if known_at is not None or max_age is not None:
        raise UsageError("--known-at and --max-age ask about the past: add --as-of TIME, or --as-of now.")
    refuse_flags(ArchivePath, "timezone", when="on the current features: add --as-of TIME to ask the archive")
    say(write(printing.current_features(settings, None if bbox is None else parse_box(bbox), role_with(results))))


@cli.group()
def sink() -> None:
    """Keep a PostGIS table or a webhook receiver up to date."""


@command(
    PostgisColumns,
    also=[Listening, Logs, Connection, _SINKING, "timezone"],
    examples={"Keep the table `vans` up to date": "sink postgis postgresql://gis@localhost/maps --table vans"},
    parent=sink,
)
@click.argument("dsn")
@click.option(
    "--table", metavar="NAME", help="The table's exact name, without its schema.  [default: features, or the reducer's]"
)
@click.option("--schema", metavar="NAME", help="The table's schema.  [default: the login's current one]")
@results_option
@when_option
@click.option("--until-caught-up", is_flag=True, help="Stop once the revisions that exist now are in the table.")
@click.option("--start-over", is_flag=True, help="First replace all of the table's rows with the current features.")
def postgis(
    settings: Settings,
    dsn: str,
    table: str | None,
    schema: str | None,
    results: str | None,
    when: tuple[str, ...],
    until_caught_up: bool,
    start_over: bool,
) -> int:
    """Keep a PostGIS table equal to the current features.

    DSN is postgresql://USER@HOST/DATABASE, and PGPASSWORD can hold the password. The table is created if it is missing.
    With --port, the sink serves /healthz, /readyz and /metrics.
    """
    if find_spec("psycopg") is None:
        raise StreamAppError("The sink needs psycopg: run `pip install 'stream-app[postgis]'`.")
    from ..kafka.topics import role_with
    from ..service import await_kafka
    from ..ways_out.line_filter import LineFilter
    from ..ways_out.postgis.sink import Sink

    serve_probes = prepare_service(settings)
    table, chosen = (
        reducer_name(results or "features") if table is None else table,
        LineFilter(when, settings.rules.zone),
    )
    writer = Sink(settings, dsn, schema=schema, table=table, role=role_with(results), when=chosen)
    if not until_caught_up:
        await_kafka(settings, [role_with(results)])
    serve_probes(writer.probes)
    writer.run(until_caught_up=until_caught_up, start_over=start_over)
    say(f"Caught up. Revisions read: {writer.read:,}. Dead-lettered: {writer.refused:,}.")
    return REJECTED if writer.refused else 0


@command(
    WebhookSigning,
    also=[Listening, Logs, Connection, _SINKING, "timezone"],
    examples={"Post each new crossing of a fence": "sink webhook https://alerts.example/crossings --from end"},
    parent=sink,
)
@click.argument("url")
@click.option("--topic", type=click.Choice(["crossings", "state"]), default="crossings", show_default=True,
              metavar="crossings|state", help="Post crossings, or revisions.")  # fmt: skip
@results_option
@when_option
@start_option
@click.option("--group", metavar="NAME",
              help="The name of the saved position, which overrides --from.  [default: by URL]")  # fmt: skip
@click.option("--until-caught-up", is_flag=True, help="Stop once the records that exist now are posted.")
def webhook(
    settings: Settings,
    url: str,
    topic: str,
    results: str | None,
    when: tuple[str, ...],
    start: str,
    group: str | None,
    until_caught_up: bool,
) -> int:
    """Post each crossing, revision or result to a URL.

    Each record is delivered at least once, and a feature's records are delivered in order.
    With --port, the sink serves /healthz, /readyz and /metrics.
    """
    from ..ways_out.line_filter import LineFilter
    from ..ways_out.webhook_sink import WebhookSink

    serve_probes = prepare_service(settings)
    role, chosen = _role(topic, results), LineFilter(when, settings.rules.zone)
    poster = WebhookSink(settings, url, role, start, group, chosen, waits=not until_caught_up)
    serve_probes(poster.probes)
    poster.run(until_caught_up=until_caught_up)
    posted, refused = poster.outcomes["posted"], poster.outcomes["refused"]
    say(f"Caught up. Posted: {posted:,}. Dead-lettered: {refused:,}.")
    return REJECTED if refused else 0


def _role(topic: str, results: str | None) -> str:
    from ..kafka.topics import role_with

    if results is not None and click.get_current_context().get_parameter_source("topic") is not ParameterSource.DEFAULT:
        raise UsageError(f"--results reads a topic of its own, and not {topic}: leave one of them out.")
    return topic if results is None else role_with(results)
