"""Commands that say what is going on."""

import json
import sys
import time

import click

from ..errors import WrongCall
from ..settings import Settings
from ..settings.cluster import Connection
from ..settings.operating import Health
from .options import with_settings

_WATCH_S = 2.0
_CHECK_STATUS = {"ok": 0, "down": 1, "warning": 3}

_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.command()
@with_settings(Connection, Health)
@_as_json
@click.option("--watch", is_flag=True, help="Report again every 2 s; with --json, one line each time.")
@click.option("--check", is_flag=True, help="Exit by the verdict: 0 healthy, 1 not processing, 3 needs attention.")
def status(settings: Settings, as_json: bool, watch: bool, check: bool) -> int:
    """Say whether all is well, and if not, why.

    A verdict comes first, then each partition's lag, held events, watermark and counts. It needs no running worker.
    """
    from ..kafka.clients import connect
    from ..operate.snapshot import take_snapshot
    from ..operate.status import status_report, status_text

    if watch and check:
        raise WrongCall("--watch never ends, so it has no exit status for --check: give one of them.")
    admin = connect(settings)
    while True:
        report = status_report(take_snapshot(settings, admin), settings.stall_after)
        if watch and not as_json and sys.stdout.isatty():
            click.clear()
        click.echo(json.dumps(report, indent=None if watch else 2) if as_json else status_text(report) + "\n" * watch)
        if not watch:
            return _CHECK_STATUS[report["verdict"]["level"]] if check else 0
        time.sleep(_WATCH_S)


COMMANDS: list[click.Command] = [status]
