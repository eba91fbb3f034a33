"""Commands that take revisions out."""

import sys

import click

from ..settings import Settings
from ..settings.cluster import Connection
from .options import with_settings


@click.command()
@with_settings(Connection)
@click.argument("topic", type=click.Choice(["state", "audit", "dead-letter"]), default="state")
@click.option(
    "--from",
    "start",
    default="start",
    metavar="PLACE",
    help="start, end, the time at which records were written, or partition:offset,...  [default: start]",
)
@click.option("--follow/--no-follow", default=True, help="Wait for more, or end after what is there.")
def tail(settings: Settings, topic: str, start: str, follow: bool) -> None:
    """Print a topic as JSON Lines and follow it."""
    from ..ways_out import printing

    printing.tail(settings, topic, start, sys.stdout.buffer, follow=follow)


@click.command()
@with_settings(Connection)
@click.option("--format", "layout", type=click.Choice(["geojson", "jsonl"]), default="geojson", show_default=True,
              help="One FeatureCollection, or a Feature on each line.")  # fmt: skip
@click.option("--bbox", metavar="W,S,E,N", help="Only features that meet this box, in degrees.")
@click.option("--for-gis", is_flag=True, help="Copy id, time and revision into the properties, where QGIS shows them.")
def export(settings: Settings, layout: str, bbox: str | None, for_gis: bool) -> None:
    """Print the current features as GeoJSON, in the order of their ids."""
    from ..ways_out import printing

    box = None if bbox is None else printing.parse_box(bbox)
    count = printing.export(settings, sys.stdout.buffer, lines=layout == "jsonl", box=box, for_gis=for_gis)
    sys.stdout.flush()
    click.echo(f"Exported {count:,} feature{'' if count == 1 else 's'}.", err=True)


COMMANDS: list[click.Command] = [tail, export]
