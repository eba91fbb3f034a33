"""Commands that set and show fences."""

import sys
from typing import TYPE_CHECKING

import click

from ..errors import StreamAppError
from ..settings import Settings
from ..settings.cluster import Connection, Limits
from ..settings.fences import Circles
from ..settings.http import Listening
from ..settings.mapping import Files
from ..settings.operating import Logs
from ..text import counted, printable
from .arguments import files_argument
from .fence_flags import fence_template_options, plain_fence_flags
from .options import REJECTED, cli, command, prepare_service
from .printing import say
from .uses import CHECKING_FENCES, MAKING_TOPICS, MAPPING_FENCES, SERVICE

if TYPE_CHECKING:
    from ..ways_in.fences.template import FenceTemplate


@cli.group()
def fences() -> None:
    """Set areas, to be told when features enter and exit them.

    The workers publish each enter and exit to the topic `crossings`: see `tail crossings` and `sink webhook`.
    """


@command(
    also=[Circles, MAPPING_FENCES, Files, Limits, Connection, CHECKING_FENCES, MAKING_TOPICS],
    examples={
        "Make this file the whole set of fences": "fences load depots.geojson --id-field name --replace",
        "Watch each site only for its own customer's vans": "fences load sites.csv --when 'customer={customer}'",
    },
    parent=fences,
)
@files_argument
@click.option("--replace", is_flag=True, help="Also remove the fences that are not in the files.")
@fence_template_options()
def load(settings: Settings, files: tuple[str, ...], replace: bool, template: "FenceTemplate") -> int:
    """Add or replace fences from files.

    A FILE is in any format that `send` reads. A fence is a polygon, or a point with a `radius` in metres. If a load is
    interrupted, run it again.
    """
    from ..ways_in.fences.editing import load_fences

    counts = load_fences(settings, files, plain_fence_flags(settings), template, replace=replace)
    text = f"Loaded {counted(counts.loaded, 'fence')}, {counts.changed:,} of them new or changed"
    if counts.rejected:
        text += f"; rejected {counts.rejected:,}"
    if counts.rejected and replace:
        text += ", so --replace removed none"
    if counts.removed:
        text += f"; removed {counts.removed:,}"
    say(f"{text}.")
    return REJECTED if counts.rejected else 0


@command(
    also=[Connection, CHECKING_FENCES, MAKING_TOPICS],
    examples={"Remove two fences": "fences remove north-depot south-depot"},
    parent=fences,
)
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
def remove(settings: Settings, ids: tuple[str, ...]) -> None:
    """Remove fences by id.

    An `exit` is published for each feature that is inside one of them.
    """
    from ..ways_in.fences.editing import remove_fences

    say(f"Removed {counted(remove_fences(settings, ids), 'fence')}.")


@command(also=[Connection, CHECKING_FENCES], examples={"Save the fences": "fences list > fences.jsonl"}, parent=fences)
def list_command(settings: Settings) -> None:
    """Print the fences as JSON Lines.

    The command fails if the partitions have different fences, as they do after an interrupted load.
    """
    from ..operate.fences import list_fences

    count, disputed = list_fences(settings, sys.stdout.buffer)
    sys.stdout.flush()
    if disputed:
        raise StreamAppError(
            f"Partitions disagree on {counted(len(disputed), 'fence')}, such as {printable(disputed[0])}, whose lines "
            "have `partitions`: run the last `fences` command again, unless it is still running."
        )
    say(f"Every partition has the same {counted(count, 'fence')}.")


@command(
    also=[Circles, "decimal_mark", Limits, Listening, Logs, Connection, CHECKING_FENCES, MAKING_TOPICS, SERVICE],
    examples={"Use the features of the instance `fires` as the fences of `vans`": "fences follow fires --name vans"},
    parent=fences,
)
@click.argument("source", metavar="NAME")
@click.option("--until-caught-up", is_flag=True, help="Stop once the fences equal the features that exist now.")
@click.option(
    "--prefix", default="", metavar="TEXT", help="Start each fence's id with this, and keep all other fences."
)
@fence_template_options()
def follow(settings: Settings, source: str, until_caught_up: bool, prefix: str, template: "FenceTemplate") -> int:
    """Use another instance's features as the fences.

    The fences are kept equal to the current features of the instance NAME.
    With --port, the command serves /healthz, /readyz and /metrics.
    """
    from ..operate.fences import FenceFollower

    serve_probes = prepare_service(settings)
    follower = FenceFollower(settings, source, template, prefix)
    if not until_caught_up:
        follower.await_source()
    serve_probes(follower.probes)
    follower.run(until_caught_up=until_caught_up)
    return REJECTED if follower.refused else 0
