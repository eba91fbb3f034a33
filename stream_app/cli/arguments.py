"""The arguments and options that several commands declare alike."""

from pathlib import Path

import click
from click.shell_completion import CompletionItem

FILE_TO_WRITE = click.Path(dir_okay=False, path_type=Path)
# The values of a PLACE, for the help of each --from.
PLACES = "start, end, the time at which records were written, or partition:offset,..."


def complete_path(context: click.Context, parameter: click.Parameter, incomplete: str) -> list[CompletionItem]:
    """Let the shell complete a file name. Unlike `click.Path`, this leaves checking the file to the command."""
    return [CompletionItem(incomplete, type="file")]


files_argument = click.argument("files", nargs=-1, required=True, metavar="FILE...", shell_complete=complete_path)
follow_option = click.option(
    "--follow/--no-follow", default=True, help="Keep waiting for new records, or stop at the end.  [default: follow]"
)
start_option = click.option(
    "--from", "start", default="start", metavar="PLACE", help=f"Where to begin: {PLACES}  [default: start]"
)
known_at_option = click.option("--known-at", metavar="TIME", help="Use only the events that had arrived by this time.")
results_option = click.option("--results", metavar="NAME", help="Take this reducer's results, and not the features.")
when_option = click.option(
    "--when", multiple=True, metavar="CONDITION", help="Only the records that meet this, such as speed>50."
)
fences_option = click.option(
    "--fences", "fence_files", multiple=True, metavar="FILE", shell_complete=complete_path,
    help="Read the fences (areas to watch) from this file.",
)  # fmt: skip
output_option = click.option(
    "--output",
    "-o",
    type=FILE_TO_WRITE,
    help="Write to a .gpkg, .parquet, .fgb, .csv, .geojson, .gpx, .kml or .jsonl file, instead of standard output.",
)


processes_option = click.option(
    "--processes",
    type=click.IntRange(1, 256),
    metavar="N",
    help="How many processes to use.  [default: one for each core]",
)
