"""Commands that set and show fences."""

import sys

import click

from ..errors import StreamAppError, UsageError
from ..settings import Settings
from ..settings.cluster import Connection, Limits
from ..settings.http import Listening
from ..settings.mapping import Files, RecordMapping
from ..settings.operating import Logs
from ..text import counted, printable
from .options import REJECTED, cli, command, flagged_settings


@cli.group()
def fences() -> None:
    """Set the areas whose enters and exits go to the topic `crossings`."""


@command(RecordMapping, Files, Limits, Connection, parent=fences)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--replace", is_flag=True, help="Also remove the fences that the files lack.")
def load(settings: Settings, files: tuple[str, ...], replace: bool) -> int:
    """Add or replace fences, from any file that `send` reads.

    A fence is a polygon, or a point with a `radius` in metres. If a load is cut short, run it again.
    """
    from ..kafka.topic_setup import sized_to_topics
    from ..ways_in.fences.files import read_fences
    from ..ways_in.fences.writer import FenceWriter
    from ..ways_in.files import total_size

    total_size(files)  # A wrong file name must not make an instance.
    settings = sized_to_topics(settings)
    read = read_fences(files, settings, flagged_settings())
    changed = FenceWriter(settings).write(read.fences, replace=replace and not read.rejected)
    removed = len(changed - {fence.id for fence in read.fences})
    text = f"Loaded {counted(len(read.fences), 'fence')}, {len(changed) - removed:,} of them new or changed"
    if read.rejected:
        text += f"; rejected {read.rejected:,}" + ", so --replace removed none" * replace
    click.echo(text + f"; removed {removed:,}" * bool(removed) + ".", err=True)
    return REJECTED if read.rejected else 0


@command(Connection, parent=fences)
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
def remove(settings: Settings, ids: tuple[str, ...]) -> None:
    """Remove fences. Each feature that is in one exits."""
    from ..core.fences.fence import Fence
    from ..kafka.cluster import Cluster
    from ..ways_in.fences.writer import FenceWriter

    Cluster(settings).topic("events")  # A mistyped name must not make an instance.
    writer = FenceWriter(settings)
    if unknown := sorted(set(ids) - writer.ids):
        raise UsageError(f"There is no fence {unknown[0]!r}, so none was removed: see `stream-app fences list`.")
    click.echo(f"Removed {counted(len(writer.write(map(Fence, ids))), 'fence')}.", err=True)


@command(Connection, parent=fences)
def list_command(settings: Settings) -> None:
    """Print the fences as JSON Lines. It fails if partitions disagree."""
    from ..operate.fences import list_fences

    count, disputed = list_fences(settings, sys.stdout.buffer)
    sys.stdout.flush()
    if disputed:
        raise StreamAppError(
            f"Partitions disagree on {counted(len(disputed), 'fence')}, such as {printable(disputed[0])}, whose lines "
            "have `partitions`: run the last `fences` command again, unless it is still running."
        )
    click.echo(f"Every partition has the same {counted(count, 'fence')}.", err=True)


@command(Limits, Listening, Logs, Connection, parent=fences)
@click.argument("source", metavar="NAME")
@click.option("--until-caught-up", is_flag=True, help="End once the fences equal the features that exist now.")
def follow(settings: Settings, source: str, until_caught_up: bool) -> int:
    """Keep the fences equal to the living features of the instance NAME.

    With --port it serves /healthz, /readyz and /metrics.
    """
    from .. import logs
    from ..operate.fences import FenceFollower

    logs.configure(settings)
    follower = FenceFollower(settings, source)
    if "port" in flagged_settings():
        follower.probes.serve()
    follower.run(until_caught_up=until_caught_up)
    return REJECTED if follower.refused else 0
