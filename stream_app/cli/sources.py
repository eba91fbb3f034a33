"""The flags that the commands which read events from a source share."""

import click

from ..settings import Settings
from .options import refuse_flags


def _checked_source(context: object, parameter: object, name: str | None) -> str | None:
    from ..ways_in.snapshots import checked_source

    return checked_source(name)


source_option = click.option(
    "--source",
    metavar="NAME",
    callback=_checked_source,
    help="Name the events' source. Snapshots are compared per source.",
)
correct_option = click.option(
    "--correct", is_flag=True, help="Make the events win over those already sent for the same feature and time."
)


def check_snapshot_flags(settings: Settings) -> None:
    unused: tuple[str, ...]
    if settings.snapshot:
        unused = ("fixed_time",) if settings.row_time == "use" else ("time_field", "fixed_time")
        refuse_flags(*unused, when="on a snapshot, whose rows all have its time: see --snapshot-time and --row-time")
    else:
        unused = ("snapshot_time", "max_shrink", "delete_after", "row_time")
        refuse_flags(*unused, when="without --snapshot: add that, or leave it out")
