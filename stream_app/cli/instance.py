"""Commands that run an instance."""

import click

from ..settings import Settings
from ..settings.cluster import Connection, Layout, Limits
from ..settings.http import Listening
from ..settings.operating import Health, Logs
from ..settings.processing import Clock, Conflicts, Folder, Holding, Membership
from .options import with_settings


@click.command()
@with_settings(Connection, Holding, Conflicts, Clock, Layout, Limits, Folder, Membership, Listening, Health, Logs)
def worker(settings: Settings) -> None:
    """Order events and publish each feature's state.

    Start more with the same name to share the partitions. `faust -A stream_app worker` is the same.
    """
    from ..runtime.app import run_worker

    run_worker(settings)


COMMANDS: list[click.Command] = [worker]
