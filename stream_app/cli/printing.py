"""Where a command prints: data to standard output or the file of `--output`, and messages to standard error."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from ..errors import UsageError
from ..settings import Settings

if TYPE_CHECKING:
    from ..ways_out.files.layer import LineKind


def say(text: str) -> None:
    click.echo(text, err=True)


def check_outputs(settings: Settings, outputs: Iterable[Path | None], inputs: Iterable[str] = ()) -> None:
    """Refuse to write over an input or another output, or among the archive's files."""
    paths = [path.resolve() for path in outputs if path and (path.is_file() or not path.exists())]
    if len(set(paths)) < len(paths) or set(paths) & {Path(name).resolve() for name in inputs}:
        raise UsageError("The files to write would overwrite an input or each other: name new files.")
    archive = Path(settings.archive_path).expanduser().resolve()
    for path in paths:
        # A tool that reads the whole folder would take this file for part of the archive.
        if path.suffix.lower() == ".parquet" and path.is_relative_to(archive) and (archive / "_stream-app").is_dir():
            raise UsageError(f"{path} is inside the archive: name a file outside {archive}.")


@contextmanager
def lines_to(output: Path | None, content: "LineKind") -> Iterator[BinaryIO]:
    """Open the destination for JSON Lines. With an `output`, the lines are converted to that file's format."""
    if output is None:
        yield sys.stdout.buffer
        sys.stdout.flush()
        return
    from ..ways_in.sending import print_to_stderr
    from ..ways_out.files.output import output_file

    with output_file(output, content, print_to_stderr) as file:
        yield file


def print_lines(lines: Iterable[bytes], output: Path | None, content: "LineKind") -> int:
    """Write each line, and return how many there were."""
    from tqdm import tqdm

    count = 0
    with lines_to(output, content) as file:
        if output is not None:
            lines = tqdm(lines, "Reading", unit=" rows", unit_scale=True, disable=None, leave=False)
        for count, line in enumerate(lines, 1):  # noqa: B007
            file.write(line + b"\n")
    return count
