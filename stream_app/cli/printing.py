"""Where a command's lines go: to standard output, or to the file of `--output`."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from ..errors import UsageError
from ..settings import Settings

if TYPE_CHECKING:
    from ..ways_out.files.layer import Content

FILE_TO_WRITE = click.Path(dir_okay=False, path_type=Path)
output_option = click.option(
    "--output",
    "-o",
    type=FILE_TO_WRITE,
    help="Write this file instead: .gpkg, .parquet, .fgb, .csv, .geojson or .jsonl.",
)


def check_outputs(settings: Settings, outputs: Iterable[Path | None], inputs: Iterable[str] = ()) -> None:
    """Refuse to write over an input or another output, or among the archive's files."""
    paths = [path.resolve() for path in outputs if path and (path.is_file() or not path.exists())]
    if len(set(paths)) < len(paths) or set(paths) & {Path(name).resolve() for name in inputs}:
        raise UsageError("The files to write would overwrite an input or each other: name new files.")
    archive = Path(settings.archive_path).expanduser().resolve()
    for path in paths:
        # A reader of the folder would take it for one of the archive's own.
        if path.suffix.lower() == ".parquet" and path.is_relative_to(archive) and (archive / "_stream-app").is_dir():
            raise UsageError(f"{path} is inside the archive: name a file outside {archive}.")


@contextmanager
def lines_to(output: Path | None, content: "Content") -> Iterator[BinaryIO]:
    """What to write JSON Lines to."""
    if output is None:
        yield sys.stdout.buffer
        sys.stdout.flush()
        return
    from ..ways_in.sending import tell
    from ..ways_out.files.output import output_file

    with output_file(output, content, tell) as file:
        yield file


def print_lines(lines: Iterable[bytes], output: Path | None, content: "Content") -> int:
    """Returns their number."""
    from tqdm import tqdm

    count = 0
    with lines_to(output, content) as file:
        if output is not None:
            lines = tqdm(lines, "Reading", unit=" rows", unit_scale=True, disable=None, leave=False)
        for count, line in enumerate(lines, 1):  # noqa: B007
            file.write(line + b"\n")
    return count
