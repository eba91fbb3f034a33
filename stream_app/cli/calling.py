"""Runs a command, and turns the way in which it ends into an exit status."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from ..exits import exit_with
from .help import PROGRAM
from .options import cli


def run_command(arguments: Sequence[str] | None = None, inherited: Mapping[str, Any] | None = None) -> None:
    """Run this process's command line or `arguments`, and exit. `inherited` has defaults for `Settings.load`."""
    # SIGTERM raises SystemExit, so that `finally` blocks run and stop the processes that a command has started.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    # Arrow's own allocator holds on to freed memory, which adds about 100 MiB to an archiver. Arrow reads this once.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    try:
        status = cli(arguments, prog_name=PROGRAM, standalone_mode=False, obj=inherited)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        click.echo(f"Error: {error.format_message()}", err=True)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Otherwise the flush at exit fails again.
        sys.exit(1)
    except Exception as error:
        exit_with(error)
    sys.exit(status if isinstance(status, int) else 0)
