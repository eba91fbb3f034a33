"""The command line. A command parses its call and hands over; it imports what is heavy only when it runs."""

import os
import signal
import sys

import click

from ..exits import exit_with
from ..extensions import core_description
from . import inputs, instance, operating, outputs, replaying


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="stream-app", message=f"%(prog)s, version %(version)s ({core_description()})")
def cli() -> None:
    """Disordered map-feature events in, each feature's state out: in order and exactly once.

    Start with `stream-app demo`. A setting is read from stream-app.toml, then from STREAM_APP_<NAME>, then from its
    flag. Exit status: 0 done, 1 failed, 2 wrong call, 3 done but some records were rejected.
    """


for module in (instance, inputs, outputs, operating, replaying):
    for command in module.COMMANDS:
        cli.add_command(command)


def main() -> None:
    # So that `finally` blocks run, and stop what a command has started.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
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
