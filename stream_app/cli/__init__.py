"""The command line. A command parses its call and hands over; it imports what is heavy only when it runs."""

import os
import signal
import sys

import click

from ..exits import exit_with

# Each of these modules adds its commands to `cli`.
from . import fences, history, inputs, instance, operating, outputs, replaying  # noqa: F401
from .options import cli


def main() -> None:
    # So that `finally` blocks run, and stop what a command has started.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    # Arrow's own allocator holds on to freed memory, which adds about 100 MiB to an archiver. Arrow reads this once.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    try:
        status = cli(prog_name="stream-app", standalone_mode=False)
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
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails again.
        sys.exit(1)
    except Exception as error:
        exit_with(error)
    sys.exit(status if isinstance(status, int) else 0)
